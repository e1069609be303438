// One matrix product on a GPU, GROUPS times ROWS x COLUMNS. Each sum starts at START and takes the terms from
// FIRST_TERM up to END_TERM. The multiply-adds read only local memory. An operand that is not there already
// is staged SLAB terms at a time, from the values LEFT(row, k) or RIGHT(k, column). Its terms then lie
// LEFT_PITCH or RIGHT_PITCH apart. So do those of an operand in the tile, unless it is LEFT_BY_ROW, where
// that is the distance between its rows.

// Takes up to LANES terms, so that either layout is read in whole vectors. The item's tile has so many rows
// and columns.
INLINE void OWN(_terms)(vec* sums, local const real* left, local const real* right, int count, int rows,
                        int columns) {
  real factors[TILE_ROWS * LANES];
  UNROLL
  for (int j = 0; j < TILE_ROWS; ++j) {
    vec some = ZERO;
    if (LEFT_BY_ROW) {
      some = READ_OPERAND(left + (WHOLE_TILES ? j : min(j, rows - 1)) * LEFT_PITCH, LEFT_PITCH, count);
    } else if (j % LANES < count) {
      some = READ_OPERAND(left + j % LANES * LEFT_PITCH + j / LANES * LANES, LEFT_PITCH, rows);
    }
    STORE(some, factors + j * LANES);
  }
  UNROLL
  for (int j = 0; j < LANES * TILE_VECTORS; ++j) {
    const int k = j / TILE_VECTORS;
    const int v = j % TILE_VECTORS;
    if (k >= count) continue;
    const vec others = READ_OPERAND(right + k * RIGHT_PITCH + v * ACROSS * LANES, RIGHT_PITCH, columns);
    UNROLL
    for (int i = 0; i < TILE_ROWS; ++i) {
      const real factor = factors[LEFT_BY_ROW ? i * LANES + k : (i / LANES * LANES + k) * LANES + i % LANES];
      sums[i * TILE_VECTORS + v] = MULTIPLY_ADD((vec)(factor), others, sums[i * TILE_VECTORS + v]);
    }
  }
}

// Takes this way's share of so many terms. Two slabs end in zeros, so they need no shorter turn at the end.
INLINE void OWN(_multiply)(uint item, vec* sums, local const real* left, local const real* right, int terms,
                           int rows, int columns) {
  const int left_step = LEFT_BY_ROW ? 1 : LEFT_PITCH;
  int k = WAYS > 1 ? WAY * LANES : 0;
  ROLLED
  for (; k + (HAS_TAIL ? LANES : 1) <= terms; k += WAYS * LANES)
    OWN(_terms)(sums, left + k * left_step, right + k * RIGHT_PITCH, LANES, rows, columns);
  if (HAS_TAIL && k < terms)
    OWN(_terms)(sums, left + k * left_step, right + k * RIGHT_PITCH, terms - k, rows, columns);
}

#if LEFT_ALONG_DEPTH
#define LEFT_CELLS STAGED_CELLS(BLOCK_ROWS, SLAB)
#define FOR_LEFT(k, row) FOR_CELLS(BLOCK_ROWS, SLAB, row, k)
#else
#define LEFT_CELLS STAGED_CELLS(SLAB, BLOCK_ROWS)
#define FOR_LEFT(k, row) FOR_CELLS(SLAB, BLOCK_ROWS, k, row)
#endif
#if RIGHT_ALONG_DEPTH
#define RIGHT_CELLS STAGED_CELLS(BLOCK_COLUMNS, SLAB)
#define FOR_RIGHT(k, column) FOR_CELLS(BLOCK_COLUMNS, SLAB, column, k)
#else
#define RIGHT_CELLS STAGED_CELLS(SLAB, BLOCK_COLUMNS)
#define FOR_RIGHT(k, column) FOR_CELLS(SLAB, BLOCK_COLUMNS, k, column)
#endif
#define FETCH(first)                                                                                 \
  if (!LEFT_BY_ROW)                                                                                  \
    FOR_LEFT (k, row)                                                                                \
      fetched_left[j] =                                                                              \
          (first) + k < end_term && first_row + row < ROWS ? LEFT(first_row + row, (first) + k) : 0; \
  FOR_RIGHT (k, column)                                                                              \
  fetched_right[j] = (first) + k < end_term && first_column + column < COLUMNS                       \
                         ? RIGHT((first) + k, first_column + column)                                 \
                         : 0

SIGNATURE {
  const uint item = ITEM + UNKNOWN_ZERO;
  idx block = FIRST_BLOCK;
  do {
    const idx first_column = block % PANELS * BLOCK_COLUMNS;
    const idx group = block / PANELS % GROUPS;
    const idx first_row = block / PANELS / GROUPS * BLOCK_ROWS;
    const idx rows = min((idx)(ROWS - first_row - OWN_ROW), (idx)TILE_ROWS);
    const idx columns = min((idx)(COLUMNS - first_column - OWN_COLUMN(0)), (idx)LANES);
    const bool works = WAY < WAYS && rows > 0 && columns > 0;

    vec sums[TILE_SUMS];
    UNROLL
    for (int j = 0; j < TILE_SUMS; ++j) {
      const idx column = first_column + OWN_COLUMN(j % TILE_VECTORS);
      sums[j] = WAY == 0 && column < COLUMNS ? START(0, column, lanes_at(column, COLUMNS)) : ZERO;
    }
#if SLAB == 0
    if (works)
      OWN(_multiply)(item, sums, x0 + first_row + OWN_ROW, x1 + first_column + OWN_COLUMN(0), END_TERM, rows,
                     columns);
#else
    local real* const right_slab = (local real*)ROOM;
    local real* const left_slab = right_slab + SLAB * RIGHT_PITCH;
    const idx first_term = FIRST_TERM;
    const idx end_term = END_TERM;
    vec totals[TILE_SUMS] = {ZERO};
    real fetched_left[LEFT_CELLS];
    real fetched_right[RIGHT_CELLS];
    idx first = first_term;
    FETCH(first);
    barrier(CLK_LOCAL_MEM_FENCE);
    do {
      if (!LEFT_BY_ROW)
        FOR_LEFT (k, row) left_slab[k * LEFT_PITCH + row] = fetched_left[j];
      FOR_RIGHT (k, column) right_slab[k * RIGHT_PITCH + column] = fetched_right[j];
      barrier(CLK_LOCAL_MEM_FENCE);
      // The next slab is on its way into registers while this one is multiplied.
      if (first + SLAB < end_term) {
        FETCH(first + SLAB);
      }
#if LEFT_BY_ROW
      local const real* const left = x0 + (first_row + OWN_ROW) * LEFT_PITCH + first;
#else
      local const real* const left = left_slab + OWN_ROW;
#endif
      const int terms = min(end_term - first, (idx)SLAB) + UNKNOWN_ZERO;
      if (works) OWN(_multiply)(item, sums, left, right_slab + OWN_COLUMN(0), terms, rows, columns);
      // A long sum is added up in parts, which keeps its rounding error small.
      if (LONG_SUM && (first - first_term) / SLAB % 16 == 15) {
        UNROLL
        for (int j = 0; j < TILE_SUMS; ++j) {
          totals[j] += sums[j];
          sums[j] = ZERO;
        }
      }
      // After the last of these, the result may take the left operand's place in the tile.
      barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += SLAB) < end_term);
    if (LONG_SUM) OWN(_add)(sums, totals);
#endif
    FINISH(sums, group, first_row, first_column);
    if (!ONE_BLOCK) END_OF_TURN;
  } while (!ONE_BLOCK && (block += BLOCK_STEP) < BLOCKS);
}

#undef FETCH
#undef LEFT_CELLS
#undef FOR_LEFT
#undef RIGHT_CELLS
#undef FOR_RIGHT
