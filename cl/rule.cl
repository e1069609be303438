// One optimiser step for a vector of weights. `state` has three rows: the weights and two moments. It
// expects:
//   RULE(values, gradient)  replaces the three vectors in `values` by the optimiser's formula
INLINE void apply_rule(global real* state, long stride, idx count, vec gradient, const real* scalars) {
  vec values[3];
  UNROLL
  for (int row = 0; row < 3; ++row) values[row] = load_global(state + row * stride, count);
  RULE(values, gradient);
  UNROLL
  for (int row = 0; row < 3; ++row) store_global(values[row], state + row * stride, count);
}
