// A GPU's fused kernel. Each member's rows are cut into `parts`. A group takes a part through every step, a
// tile at a time. It keeps as much of the gradient as fits in registers, and at the end stores that in the
// part's copy of the gradient. It expects `run_tile`, `store_kept_sums`, the strides of JOB_OF_PART, and:
//   FUSED_ROWS, TILE_ELEMENTS  the rows of a tile, and its size in local memory
//   STAGING_ELEMENTS           the size of `Job::staging`
//   SPILL_ELEMENTS             the size of each group's scratch in global memory
//   KEPT_VECTORS               the vectors of the gradient that each work-item keeps in registers
//   OVERWRITES                 1 if only the first `filled` copies hold sums, and the rest are overwritten
//   TAKES_STEPS                1 if member_update.cl precedes this file
//
// With TAKES_STEPS and `steps` above 0, a part is a whole batch. The group then updates the weights itself,
// and goes on to the next `rows` rows. Each such training step has its own `scalars` and dropout key.
GROUP_KERNEL
kernel void fused(JOB_PARAMETERS, MEMBER_PARAMETERS, int parts, global real* scratch, int filled, int steps,
                  MATRIX_PARAMETERS(, state), global const real* scalars, global const long* dropout_keys) {
  local vec tile[TILE_ELEMENTS / LANES];
  local vec staging[STAGING_ELEMENTS / LANES];
  global real* const spills = scratch + get_group_id(0) * SPILL_ELEMENTS;
  int task = get_group_id(0);
  do {
    const long member = task / parts;
    const int part = task - member * parts;
    JOB_OF_PART(job, member, part);
    job.staging = staging;
    int step = 0;
    do {
      const bool fresh = OVERWRITES && part >= filled;
      const int end = step * rows + chunk_start(rows, part + 1, parts);
      job.first = step * rows + chunk_start(rows, part, parts);
      job.fresh = fresh;
      if (TAKES_STEPS && steps > 0) {
        job.dropout_key = dropout_keys[step];
        job.position = -step * rows;
      }
      vec kept_sums[KEPT_VECTORS + 1] = {ZERO};
      do {
        job.rows = min(FUSED_ROWS, end - job.first);
        run_tile(&job, (local real*)tile, spills, kept_sums);
        job.fresh = false;
        ITERATION_BARRIER;
      } while ((job.first += FUSED_ROWS) < end);
      job.fresh = fresh;
      store_kept_sums(&job, kept_sums);
#if TAKES_STEPS
      barrier(CLK_GLOBAL_MEM_FENCE);
      if (steps > 0)
        update_member(state + state_offset + (first_member + member) * MEMBER_STRIDE, state_stride,
                      job.gradient, scalars + step * RULE_SCALARS);
      barrier(CLK_GLOBAL_MEM_FENCE);
#else
      ITERATION_BARRIER;
#endif
    } while (TAKES_STEPS && ++step < steps);
  } while ((task += get_num_groups(0)) < members * parts);
}
