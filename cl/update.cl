// One optimiser step from the sum of the gradient's copies, which it sets to 0 if `clears`. It expects
// rule.cl, on a GPU `update_by_tree` from merge.cl, and:
//   SCALAR_PARAMETERS, SCALARS  the formula's scalars, as parameters and as a list that ends in a comma
kernel void update(MATRIX_PARAMETERS(, state), MATRIX_PARAMETERS(, gradients), int copies, int length,
                   int clears, int splits SCALAR_PARAMETERS) {
  const real scalars[] = {SCALARS 0};
  state += state_offset;
  gradients += gradients_offset;
#if CPU_STYLE
  FOR_GRID (task, CEIL_DIV(length, LANES)) {
    const idx i = task * LANES;
    vec gradient = ZERO;
    for (int copy = 0; copy < copies; ++copy) {
      global real* part = gradients + copy * gradients_stride + i;
      gradient += load_global(part, length - i);
      if (clears) store_global(ZERO, part, length - i);
    }
    apply_rule(state + i, state_stride, length - i, gradient, scalars);
  }
#else
  local vec staging[ITEMS];
  update_by_tree(gradients, gradients_stride, copies, length, splits, clears, staging, state, state_stride,
                 scalars);
#endif
}
