// One optimiser step for the blocks of lookup weights whose bits are set in `marks`. It clears their
// gradient. A CPU's work-item takes 32 marks at a time, and a GPU's one. It expects the macros of update.cl,
// and:
//   BLOCK  the weights that share one mark
kernel void update_marked(MATRIX_PARAMETERS(, state), global real* gradient, global const uint* marks,
                          int blocks SCALAR_PARAMETERS) {
  const real scalars[] = {SCALARS 0};
  const int each = CPU_STYLE ? 32 : 1;
  FOR_GRID (task, CEIL_DIV(blocks, each)) {
    uint bits = marks[task * each / 32] >> task * each % 32;
    for (int block = task * each; bits != 0 && block < (task + 1) * each; ++block, bits >>= 1) {
      for (int i = block * BLOCK; (bits & 1) != 0 && i < (block + 1) * BLOCK; i += LANES) {
        apply_rule(state + state_offset + i, state_stride, LANES, LOAD(gradient + i), scalars);
        store_global(ZERO, gradient + i, LANES);
      }
    }
  }
}
