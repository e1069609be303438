// A CPU's fused kernel. Each member's rows are cut into `parts`. A work-item takes a part, a tile at a time,
// through every step, and adds to that part's copy of the gradient. Its tile is in global scratch, not
// private memory, which may overflow the driver's stack.
kernel void fused(JOB_PARAMETERS, MEMBER_PARAMETERS, int parts, global real* scratch) {
  global real* tile = scratch + get_group_id(0) * TILE_ELEMENTS;
  FOR_SHARE(item, members * parts, (idx)get_group_id(0), (idx)get_num_groups(0)) {
    const long member = item / parts;
    const long part = item - member * parts;
    JOB_OF_PART(job, member, part);
    job.packed += (first_member + member) * PACKED_VECTORS;
    const int steps = CEIL_DIV(rows, ROW_STEP);
    const int end = min((int)(steps * (part + 1) / parts) * ROW_STEP, rows);
    for (job.first = steps * part / parts * ROW_STEP; job.first < end; job.first += TILE_ROWS) {
      job.rows = min(TILE_ROWS, end - job.first);
      run_tile(&job, tile);
    }
  }
}
