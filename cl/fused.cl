// Each group takes its share of the rows, a tile at a time, through every step, and adds to its own copy of
// the gradient. A CPU's tile is in global scratch, not private memory, which may overflow the driver's stack.
kernel void fused(JOB_PARAMETERS, global real* scratch) {
  const long group = get_group_id(0);
#if CPU_STYLE
  global real* tile = scratch + group * TILE_ELEMENTS;
#else
  local real tile[TILE_ELEMENTS] __attribute__((aligned(32)));
#endif
  Job job = JOB_FROM_PARAMETERS;
  job.gradient += group * GRADIENT_STRIDE;
  const int end = rows * (group + 1) / get_num_groups(0);
  for (int first = rows * group / get_num_groups(0); first < end; first += TILE_ROWS) {
    job.first = first;
    job.rows = min(TILE_ROWS, end - first);
    run_tile(&job, tile);
  }
}
