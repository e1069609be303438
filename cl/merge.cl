// Sums `copies` copies of `length` values on a GPU, as a tree in a fixed order: each of `ways` items takes
// every so many copies, and the first adds up theirs. MERGED(sum, i, count) gets the result. It runs in
// groups of any size.
INLINE void NAME(global real* values, long stride, int copies, idx length, int ways, bool clears,
                 local vec* room, PARAMETERS) {
  ways = min(ways, (int)get_local_size(0));
  const int vectors = get_local_size(0) / ways;
  const int way = ITEM / vectors;
  idx first = get_group_id(0) * vectors * LANES;
  do {
    const idx i = first + ITEM % vectors * LANES;
    const idx count = length - i;
    vec sum = ZERO;
    for (int copy = way; way < ways && count > 0 && copy < copies; copy += ways) {
      sum += load_global(values + copy * stride + i, count);
      if (clears) store_global(ZERO, values + copy * stride + i, count);
    }
    room[ITEM] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (way == 0 && count > 0) {
      MERGED(fold_ways(sum, ways, vectors, false, room), i, count);
    }
    END_OF_TURN;
  } while ((first += get_num_groups(0) * vectors * LANES) < length);
}
