// Each member's rows are cut into `parts`. A group takes a part, a tile at a time, through every step, and
// adds to that part's copy of the gradient. A CPU's tile is in global scratch, not private memory, which may
// overflow the driver's stack.
kernel void fused(JOB_PARAMETERS, MEMBER_PARAMETERS, int parts, global real* scratch) {
#if CPU_STYLE
  global real* tile = scratch + get_group_id(0) * TILE_ELEMENTS;
#else
  local real tile[TILE_ELEMENTS] __attribute__((aligned(32)));
#endif
  FOR_SHARE(item, members * parts, (idx)get_group_id(0), (idx)get_num_groups(0)) {
    const long member = item / parts;
    const long part = item - member * parts;
    Job job = JOB_FROM_PARAMETERS;
    skip_members(&job, member, data_step, result_step);
    job.weights += (first_member + member) * weights_stride;
    job.packed += (first_member + member) * PACKED_VECTORS;
    job.gradient += part * GRADIENT_STRIDE + (first_member + member) * MEMBER_STRIDE;
    const int steps = CEIL_DIV(rows, ROW_STEP);
    const int end = min((int)(steps * (part + 1) / parts) * ROW_STEP, rows);
    for (job.first = steps * part / parts * ROW_STEP; job.first < end; job.first += TILE_ROWS) {
      job.rows = min(TILE_ROWS, end - job.first);
      run_tile(&job, tile);
    }
  }
}
