// A GPU's fused kernel. Each member's rows are cut into `parts`. A group takes a part through every step, a
// tile at a time. It keeps the gradient's sums in registers, or in its scratch where those do not suffice. At
// the end it stores them in the part's copy of the gradient. It expects `run_tile`, `store_kept_sums`, the
// strides of JOB_OF_PART, and:
//   FUSED_ROWS, TILE_ELEMENTS  the rows of a tile, and its size in local memory
//   STAGING_ELEMENTS           the size of `Job::staging`
//   SPILL_ELEMENTS             the size of each group's scratch in global memory
//   KEPT_VECTORS               the vectors of the gradient that each work-item keeps in registers
//   KEEPS_IN_SCRATCH           0 if each tile adds the sums that have no registers straight to the copy
//   OVERWRITES                 1 if only the first `filled` copies hold sums, and the rest are overwritten
//   ONE_MEMBER                 1 if there is no population. Each part then has a group of its own.
//   TAKES_STEPS                1 if member_update.cl precedes this file
GROUP_KERNEL
kernel void fused(JOB_PARAMETERS, MEMBER_PARAMETERS, int parts, global real* scratch, int filled,
                  STEP_PARAMETERS) {
  local vec tile[TILE_ELEMENTS / LANES];
  local vec staging[STAGING_ELEMENTS / LANES];
  global real* const spills = scratch + get_group_id(0) * SPILL_ELEMENTS;
  int task = get_group_id(0);
  do {
    const int member = ONE_MEMBER ? 0 : task / parts;
    const int part = task - member * parts;
    JOB_OF_PART(job, (long)member, part);
    job.staging = staging;
    int step = 0;
    do {
      // Parts are whole tiles where there are enough rows, since a short tile takes nearly as long.
      const int unit = rows / FUSED_ROWS >= parts ? FUSED_ROWS : 1;
      const int units = unit > 1 ? CEIL_DIV(rows, FUSED_ROWS) : rows;
      const int end = step * rows + min(rows, unit * chunk_start(units, part + 1, parts));
      job.first = step * rows + unit * chunk_start(units, part, parts);
      const bool is_fresh_copy = OVERWRITES && part >= filled;
      job.fresh = KEEPS_IN_SCRATCH || is_fresh_copy;
      if (TAKES_STEPS && steps > 0) begin_step(&job, step, rows, dropout_keys);
      vec kept_sums[KEPT_VECTORS + 1] = {ZERO};
      do {
        job.rows = min(FUSED_ROWS, end - job.first);
        run_tile(&job, (local real*)tile, spills, kept_sums);
        job.fresh = false;
        ITERATION_BARRIER;
      } while ((job.first += FUSED_ROWS) < end);
      job.fresh = is_fresh_copy;
      store_kept_sums(&job, spills, kept_sums);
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
  } while (!ONE_MEMBER && (task += get_num_groups(0)) < members * parts);
}
