// A GPU's matrix product, result = left x right. A work-group computes one block of the result at a time.
//
//                          +---------------+
//                    right |=====slab======|  A slab is SLAB values of k. The group copies both operands'
//                          |               |  slabs to local memory, multiplies them, and moves on along k.
//           left           +---------------+
//    +--------+--------+   +---+---+---+---+
//    |  slab  |        |   | 0 | 1 | 2 | 3 |  The block is DOWN x ACROSS register tiles, one for each
//    |        |  k ->  |   +---+---+---+---+  work-item. A tile is TILE_ROWS x TILE_VECTORS vectors of sums,
//    |        |        |   | 4 | 5 | 6 | 7 |  and its vectors interleave with its neighbours'.
//    +--------+--------+   +---+---+---+---+
//
// Split-K: SPLIT_K work-items have the same register tile, and take LANES values of k each in rotation. Their
// sums are added up at the end of the block. group.cl defines OWN_SPLIT and the other macros of a group.
//
// Besides the block's shape above, it expects:
//   NAME, SIGNATURE              the function's name, and its head
//   GROUPS, ROWS, COLUMNS        the result is GROUPS matrices of this size, as in a grouped convolution
//   FIRST_K, END_K               the range of k that this group sums over
//   FIRST_BLOCK, BLOCK_STEP      the blocks that this group takes, or only the first if ONE_BLOCK is 1
//   LEFT(row, k), RIGHT(k, column)       an operand's element, to be copied to a slab
//   LEFT_ALONG_DEPTH, RIGHT_ALONG_DEPTH  1 if those elements are neighbours along k
//   LEFT_PITCH, RIGHT_PITCH      the distance in local memory from one k to the next
//   LEFT_BY_ROW                  1 if left is read in place from the slot x0, with its rows LEFT_PITCH apart
//   SLAB                         0 if both operands are read in place, from the slots x0 and x1
//   WHOLE_TILES                  1 if a register tile may read rows beyond the last
//   HAS_TAIL                     1 if k may end within a vector, with no zeros after it
//   LONG_SUM                     1 to sum 16 slabs at a time, which keeps the rounding error small
//   START(row, column, count)    the vector that a sum starts at
//   FINISH(sums, group, row, column)     keeps the sums, or calls NAMED(_finish) with FINISH_PARAMETERS
//   EPILOGUE(sum, row, column, count)    finishes and stores `count` elements of the result
//   STAGING, UNKNOWN_ZERO        the group's spare local memory, and the 0 of `for_layer` in job.cl

// Adds the products for `count` values of k, at most LANES, so that either layout of `left` is read in whole
// vectors. `rows` and `columns` are the extent of this work-item's tile.
INLINE void NAMED(_multiply_lanes)(vec* sums, local const real* left, local const real* right, int count,
                                   int rows, int columns) {
  real factors[TILE_ROWS * LANES];
  UNROLL
  for (int j = 0; j < TILE_ROWS; ++j) {
    vec lefts = ZERO;
    if (LEFT_BY_ROW) {
      lefts = READ_OPERAND(left + (WHOLE_TILES ? j : min(j, rows - 1)) * LEFT_PITCH, LEFT_PITCH, count);
    } else if (j % LANES < count) {
      lefts = READ_OPERAND(left + j % LANES * LEFT_PITCH + j / LANES * LANES, LEFT_PITCH, rows);
    }
    STORE(lefts, factors + j * LANES);
  }
  UNROLL
  for (int j = 0; j < LANES * TILE_VECTORS; ++j) {
    const int k = j / TILE_VECTORS;
    const int v = j % TILE_VECTORS;
    if (k >= count) continue;
    const vec rights = READ_OPERAND(right + k * RIGHT_PITCH + v * ACROSS * LANES, RIGHT_PITCH, columns);
    UNROLL
    for (int i = 0; i < TILE_ROWS; ++i) {
      const real factor = factors[LEFT_BY_ROW ? i * LANES + k : (i / LANES * LANES + k) * LANES + i % LANES];
      sums[i * TILE_VECTORS + v] = MULTIPLY_ADD((vec)(factor), rights, sums[i * TILE_VECTORS + v]);
    }
  }
}

// Split-K: multiplies this work-item's share of `depth` values of k. Slabs are padded with zeros, so only an
// operand that is read in place needs a shorter last iteration.
INLINE void NAMED(_multiply)(uint item, vec* sums, local const real* left, local const real* right, int depth,
                             int rows, int columns) {
  const int left_step = LEFT_BY_ROW ? 1 : LEFT_PITCH;
  int k = SPLIT_K > 1 ? OWN_SPLIT * LANES : 0;
  ROLLED
  for (; k + (HAS_TAIL ? LANES : 1) <= depth; k += SPLIT_K * LANES)
    NAMED(_multiply_lanes)(sums, left + k * left_step, right + k * RIGHT_PITCH, LANES, rows, columns);
  if (HAS_TAIL && k < depth)
    NAMED(_multiply_lanes)(sums, left + k * left_step, right + k * RIGHT_PITCH, depth - k, rows, columns);
}

// FETCH reads this work-item's elements of the slabs that start at k = `first` into registers.
#if LEFT_ALONG_DEPTH
#define LEFT_FETCHES SLAB_FETCHES(BLOCK_ROWS, SLAB)
#define FOR_LEFT(k, row) FOR_SLAB_ELEMENTS(BLOCK_ROWS, SLAB, row, k)
#else
#define LEFT_FETCHES SLAB_FETCHES(SLAB, BLOCK_ROWS)
#define FOR_LEFT(k, row) FOR_SLAB_ELEMENTS(SLAB, BLOCK_ROWS, k, row)
#endif
#if RIGHT_ALONG_DEPTH
#define RIGHT_FETCHES SLAB_FETCHES(BLOCK_COLUMNS, SLAB)
#define FOR_RIGHT(k, column) FOR_SLAB_ELEMENTS(BLOCK_COLUMNS, SLAB, column, k)
#else
#define RIGHT_FETCHES SLAB_FETCHES(SLAB, BLOCK_COLUMNS)
#define FOR_RIGHT(k, column) FOR_SLAB_ELEMENTS(SLAB, BLOCK_COLUMNS, k, column)
#endif
#define FETCH(first)                                                                              \
  if (!LEFT_BY_ROW)                                                                               \
    FOR_LEFT (k, row)                                                                             \
      fetched_left[j] =                                                                           \
          (first) + k < end_k && first_row + row < ROWS ? LEFT(first_row + row, (first) + k) : 0; \
  FOR_RIGHT (k, column)                                                                           \
  fetched_right[j] =                                                                              \
      (first) + k < end_k && first_column + column < COLUMNS ? RIGHT((first) + k, first_column + column) : 0

SIGNATURE {
  const uint item = ITEM + UNKNOWN_ZERO;
  idx block = FIRST_BLOCK;
  do {
    const idx first_column = block % PANELS * BLOCK_COLUMNS;
    const idx group = block / PANELS % GROUPS;
    const idx first_row = block / PANELS / GROUPS * BLOCK_ROWS;
    const idx rows = min((idx)(ROWS - first_row - OWN_ROW), (idx)TILE_ROWS);
    const idx columns = min((idx)(COLUMNS - first_column - OWN_COLUMN(0)), (idx)LANES);
    const bool works = OWN_SPLIT < SPLIT_K && rows > 0 && columns > 0;

    vec sums[TILE_SUMS];
    UNROLL
    for (int j = 0; j < TILE_SUMS; ++j) {
      const idx column = first_column + OWN_COLUMN(j % TILE_VECTORS);
      sums[j] = OWN_SPLIT == 0 && column < COLUMNS ? START(0, column, lanes_at(column, COLUMNS)) : ZERO;
    }
#if SLAB == 0
    if (works)
      NAMED(_multiply)(item, sums, x0 + first_row + OWN_ROW, x1 + first_column + OWN_COLUMN(0), END_K, rows,
                       columns);
#else
    local real* const right_slab = (local real*)STAGING;
    local real* const left_slab = right_slab + SLAB * RIGHT_PITCH;
    const idx first_k = FIRST_K;
    const idx end_k = END_K;
    vec totals[TILE_SUMS] = {ZERO};
    real fetched_left[LEFT_FETCHES];
    real fetched_right[RIGHT_FETCHES];
    idx first = first_k;
    FETCH(first);
    barrier(CLK_LOCAL_MEM_FENCE);
    do {
      if (!LEFT_BY_ROW)
        FOR_LEFT (k, row) left_slab[k * LEFT_PITCH + row] = fetched_left[j];
      FOR_RIGHT (k, column) right_slab[k * RIGHT_PITCH + column] = fetched_right[j];
      barrier(CLK_LOCAL_MEM_FENCE);
      // The next slab is on its way into registers while this one is multiplied.
      if (first + SLAB < end_k) {
        FETCH(first + SLAB);
      }
#if LEFT_BY_ROW
      local const real* const left = x0 + (first_row + OWN_ROW) * LEFT_PITCH + first;
#else
      local const real* const left = left_slab + OWN_ROW;
#endif
      const int depth = min(end_k - first, (idx)SLAB) + UNKNOWN_ZERO;
      if (works) NAMED(_multiply)(item, sums, left, right_slab + OWN_COLUMN(0), depth, rows, columns);
      if (LONG_SUM && (first - first_k) / SLAB % 16 == 15) {
        UNROLL
        for (int j = 0; j < TILE_SUMS; ++j) {
          totals[j] += sums[j];
          sums[j] = ZERO;
        }
      }
      // After the last slab's barrier, the result may overwrite a left operand that was read in place.
      barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += SLAB) < end_k);
    if (LONG_SUM) NAMED(_add)(sums, totals);
#endif
    FINISH(sums, group, first_row, first_column);
    if (!ONE_BLOCK) ITERATION_BARRIER;
  } while (!ONE_BLOCK && (block += BLOCK_STEP) < BLOCKS);
}

#undef FETCH
#undef LEFT_FETCHES
#undef FOR_LEFT
#undef RIGHT_FETCHES
#undef FOR_RIGHT
