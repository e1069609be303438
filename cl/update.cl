// One optimiser step: sums the gradient's copies in order, clears them, and applies RULE. `state` has three
// rows, the weights and two moments.
kernel void update(global real* state, long state_offset, long state_stride, global real* gradients,
                   long gradient_offset, long gradient_stride, int copies, int length SCALAR_PARAMETERS) {
  FOR_GRID (item, CEIL_DIV(length, LANES)) {
    const idx i = item * LANES;
    const idx count = length - i;
    vec gradient = ZERO;
    for (int copy = 0; copy < copies; ++copy) {
      global real* part = gradients + gradient_offset + copy * gradient_stride + i;
      gradient += load_global(part, count);
      store_global(ZERO, part, count);
    }
    vec values[3];
    UNROLL
    for (int row = 0; row < 3; ++row)
      values[row] = load_global(state + state_offset + row * state_stride + i, count);
    RULE(values, gradient);
    UNROLL
    for (int row = 0; row < 3; ++row)
      store_global(values[row], state + state_offset + row * state_stride + i, count);
  }
}
