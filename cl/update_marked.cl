// One optimiser step for the blocks of BLOCK weights whose bits are set in `marks`. It clears their gradient.
// A CPU's item takes a word of marks, and a GPU's one bit.
kernel void update_marked(MATRIX_PARAMETERS(, state), global real* gradient, global const uint* marks,
                          int blocks SCALAR_PARAMETERS) {
  const real scalars[] = {SCALARS 0};
  const int each = CPU_STYLE ? 32 : 1;
  FOR_GRID (item, CEIL_DIV(blocks, each)) {
    uint bits = marks[item * each / 32] >> item * each % 32;
    for (int block = item * each; bits != 0 && block < (item + 1) * each; ++block, bits >>= 1) {
      for (int i = block * BLOCK; (bits & 1) != 0 && i < (block + 1) * BLOCK; i += LANES) {
        apply_rule(state + state_offset + i, state_stride, LANES, LOAD(gradient + i), scalars);
        store_global(ZERO, gradient + i, LANES);
      }
    }
  }
}
