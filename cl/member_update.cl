// An optimiser step that one group of a fused kernel takes by itself. It expects rule.cl, and:
//   TRAINABLE     the start and the end of each run of trainable weights
//   RULE_SCALARS  the number of scalars for each step

constant int trainable[] = {TRAINABLE};

INLINE void update_member(global real* state, long stride, global real* gradient, global const real* given) {
  real scalars[RULE_SCALARS];
  UNROLL
  for (int k = 0; k < RULE_SCALARS; ++k) scalars[k] = given[k];
  for (int run = 0; run < sizeof trainable / sizeof *trainable; run += 2) {
    const int end = trainable[run + 1];
    for (int i = trainable[run] + TEAM_RANK * LANES; i < end; i += TEAM_SIZE * LANES) {
      apply_rule(state + i, stride, end - i, load_global(gradient + i, end - i), scalars);
      // A CPU's steps add to the gradient, where a GPU's overwrite it.
      if (CPU_STYLE) store_global(ZERO, gradient + i, end - i);
    }
  }
}
