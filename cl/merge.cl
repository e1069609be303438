// Sums `copies` arrays of `length` values on a GPU, in a fixed order and in groups of any size. For each
// vector, `splits` work-items take the copies in rotation, and the first then adds up their sums. It expects:
//   NAME, PARAMETERS       the function's name, and its further parameters
//   MERGED(sum, i, count)  takes the `count` sums from index `i`
INLINE void NAME(global real* values, long stride, int copies, idx length, int splits, bool clears,
                 local vec* staging, PARAMETERS) {
  splits = min(splits, (int)get_local_size(0));
  const int vectors = get_local_size(0) / splits;
  const int split = ITEM / vectors;
  idx first = get_group_id(0) * vectors * LANES;
  do {
    const idx i = first + ITEM % vectors * LANES;
    const idx count = length - i;
    vec sum = ZERO;
    for (int copy = split; split < splits && count > 0 && copy < copies; copy += splits) {
      sum += load_global(values + copy * stride + i, count);
      if (clears) store_global(ZERO, values + copy * stride + i, count);
    }
    staging[ITEM] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (split == 0 && count > 0) {
      MERGED(fold_splits(sum, splits, vectors, false, staging), i, count);
    }
    ITERATION_BARRIER;
  } while ((first += get_num_groups(0) * vectors * LANES) < length);
}
