// A GPU's fused kernel. Each member's rows are cut into `parts`. A group takes a part, a tile at a time,
// through every step. It adds what it can of the gradient up in registers, and puts it in the part's copy at
// the end. Only the first `filled` copies hold sums already.
//
// With TAKES_STEPS and some `steps`, a part is a whole batch. The group then updates the weights itself, and
// goes on to the next `rows` rows. Each step has a row of `scalars` for the optimiser, and a key for dropout.
GROUP_KERNEL
kernel void fused(JOB_PARAMETERS, MEMBER_PARAMETERS, int parts, global real* scratch, int filled, int steps,
                  MATRIX_PARAMETERS(, state), global const real* scalars, global const long* dropout_keys) {
  local vec tile[TILE_ELEMENTS / LANES];
  local vec room[ROOM_ELEMENTS / LANES];
  global real* const spills = scratch + get_group_id(0) * SPILL_ELEMENTS;
  int item = get_group_id(0);
  do {
    const long member = item / parts;
    const int part = item - member * parts;
    JOB_OF_PART(job, member, part);
    job.room = room;
    int step = 0;
    do {
      const bool fresh = OVERWRITES && part >= filled;
      const int end = step * rows + slice_start(rows, part + 1, parts);
      job.first = step * rows + slice_start(rows, part, parts);
      job.fresh = fresh;
      if (TAKES_STEPS && steps > 0) {
        job.dropout_key = dropout_keys[step];
        job.position = -step * rows;
      }
      vec held[HELD_VECTORS + 1] = {ZERO};
      do {
        job.rows = min(TILE_ROWS, end - job.first);
        run_tile(&job, (local real*)tile, spills, held);
        job.fresh = false;
        END_OF_TURN;
      } while ((job.first += TILE_ROWS) < end);
      job.fresh = fresh;
      store_held(&job, held);
#if TAKES_STEPS
      barrier(CLK_GLOBAL_MEM_FENCE);
      if (steps > 0)
        update_member(state + state_offset + (first_member + member) * MEMBER_STRIDE, state_stride,
                      job.gradient, scalars + step * RULE_SCALARS);
      barrier(CLK_GLOBAL_MEM_FENCE);
#else
      END_OF_TURN;
#endif
    } while (TAKES_STEPS && ++step < steps);
  } while ((item += get_num_groups(0)) < members * parts);
}
