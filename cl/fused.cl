// A CPU's fused kernel. Each member's rows are cut into `parts`. A work-item takes a part through every step,
// a tile at a time, and adds to that part's copy of the gradient. The tile lies in global scratch, since
// private memory may overflow the driver's stack. It expects `run_tile`, the strides of JOB_OF_PART, and:
//   FUSED_ROWS, TILE_ELEMENTS  the rows of a tile, and its size
//   ROW_STEP                   a part starts at a multiple of this number of rows
//   PACKED_VECTORS             the size of one member's packed weights
//   TAKES_STEPS                1 if member_update.cl precedes this file
kernel void fused(JOB_PARAMETERS, MEMBER_PARAMETERS, int parts, global real* scratch, STEP_PARAMETERS) {
  global real* tile = scratch + get_group_id(0) * TILE_ELEMENTS;
  FOR_SHARE(task, members * parts, (idx)get_group_id(0), (idx)get_num_groups(0)) {
    const long member = task / parts;
    const long part = task - member * parts;
    JOB_OF_PART(job, member, part);
    job.packed += (first_member + member) * PACKED_VECTORS;
    const int units = CEIL_DIV(rows, ROW_STEP);
    int step = 0;
    do {
      if (TAKES_STEPS && steps > 0) begin_step(&job, step, rows, dropout_keys);
      const int end = step * rows + min((int)(units * (part + 1) / parts) * ROW_STEP, rows);
      for (job.first = step * rows + units * part / parts * ROW_STEP; job.first < end;
           job.first += FUSED_ROWS) {
        job.rows = min(FUSED_ROWS, end - job.first);
        run_tile(&job, tile);
      }
#if TAKES_STEPS
      if (steps > 0)
        update_member(state + state_offset + (first_member + member) * MEMBER_STRIDE, state_stride,
                      job.gradient, scalars + step * RULE_SCALARS);
#if PACKED_VECTORS > 0
      const Sharers alone = {0, 1};
      if (step + 1 < steps) pack_member(job.weights, (global vec*)job.packed, alone);
#endif
#endif
    } while (TAKES_STEPS && ++step < steps);
  }
}
