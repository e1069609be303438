// A CPU's fused kernel. Each member's rows are cut into `parts`. A work-item takes a part through every step,
// a tile at a time, and adds to that part's copy of the gradient. The tile lies in global scratch, since
// private memory may overflow the driver's stack. It expects `run_tile`, the strides of JOB_OF_PART, and:
//   FUSED_ROWS, TILE_ELEMENTS  the rows of a tile, and its size
//   ROW_STEP                   a part starts at a multiple of this number of rows
//   PACKED_VECTORS             the size of one member's packed weights
kernel void fused(JOB_PARAMETERS, MEMBER_PARAMETERS, int parts, global real* scratch) {
  global real* tile = scratch + get_group_id(0) * TILE_ELEMENTS;
  FOR_SHARE(task, members * parts, (idx)get_group_id(0), (idx)get_num_groups(0)) {
    const long member = task / parts;
    const long part = task - member * parts;
    JOB_OF_PART(job, member, part);
    job.packed += (first_member + member) * PACKED_VECTORS;
    const int steps = CEIL_DIV(rows, ROW_STEP);
    const int end = min((int)(steps * (part + 1) / parts) * ROW_STEP, rows);
    for (job.first = steps * part / parts * ROW_STEP; job.first < end; job.first += FUSED_ROWS) {
      job.rows = min(FUSED_ROWS, end - job.first);
      run_tile(&job, tile);
    }
  }
}
