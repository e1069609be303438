// One optimiser step from the sum of the gradient's copies, which it clears if the next gradient needs that.
kernel void update(MATRIX_PARAMETERS(, state), MATRIX_PARAMETERS(, gradients), int copies, int length,
                   int clears, int ways SCALAR_PARAMETERS) {
  const real scalars[] = {SCALARS 0};
  state += state_offset;
  gradients += gradients_offset;
#if CPU_STYLE
  FOR_GRID (item, CEIL_DIV(length, LANES)) {
    const idx i = item * LANES;
    vec gradient = ZERO;
    for (int copy = 0; copy < copies; ++copy) {
      global real* part = gradients + copy * gradients_stride + i;
      gradient += load_global(part, length - i);
      if (clears) store_global(ZERO, part, length - i);
    }
    apply_rule(state + i, state_stride, length - i, gradient, scalars);
  }
#else
  local vec room[ITEMS];
  update_by_tree(gradients, gradients_stride, copies, length, ways, clears, room, state, state_stride,
                 scalars);
#endif
}
