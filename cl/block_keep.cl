// Keeps a gradient's sums from one fused tile to the next, as each work-item has them. Adding up the splits
// and storing by weight then happen once for all the tiles. It follows block_finish.cl, and also expects:
//   IN_REGISTERS  1 if `kept` is the work-item's registers, and 0 if it is the group's scratch

#if IN_REGISTERS
INLINE void NAMED(_keep)(uint item, const vec* sums, idx block, bool fresh, vec* kept) {
  UNROLL
  for (int j = 0; j < TILE_SUMS; ++j) kept[j] += sums[j];
}

INLINE void NAMED(_store_kept)(const Job* job, vec* kept) { NAMED(_finish)(kept, 0, false, job); }
#else
// The work-items' vectors interleave in the scratch, so that their accesses coalesce.
#define KEPT(j) (kept + item)[(block * TILE_SUMS + (j)) * DOWN * ACROSS * SPLIT_K]

INLINE void NAMED(_keep)(uint item, vec* sums, idx block, bool fresh, global vec* kept) {
  if (!fresh) {
    UNROLL
    for (int j = 0; j < TILE_SUMS; ++j) sums[j] += KEPT(j);
  }
  UNROLL
  for (int j = 0; j < TILE_SUMS; ++j) KEPT(j) = sums[j];
}

INLINE void NAMED(_store_kept)(const Job* job, global const vec* kept) {
  const uint item = ITEM + UNKNOWN_ZERO;
  idx block = 0;
  do {
    vec sums[TILE_SUMS];
    UNROLL
    for (int j = 0; j < TILE_SUMS; ++j) sums[j] = WORKS_IN(block) ? KEPT(j) : ZERO;
    NAMED(_finish)(sums, block, false, job);
    if (!ONE_BLOCK) ITERATION_BARRIER;
  } while (!ONE_BLOCK && ++block < BLOCKS);
}

#undef KEPT
#endif
