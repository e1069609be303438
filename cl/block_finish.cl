// The end of a block on a GPU. It precedes block_product.cl or block_sums.cl, and expects the same macros.

// Adds up a block's split-K sums, and hands each vector of the result to EPILOGUE.
INLINE void NAMED(_finish)(vec* sums, idx group, idx first_row, idx first_column, FINISH_PARAMETERS) {
  const uint item = ITEM + UNKNOWN_ZERO;
  UNROLL
  for (int j = 0; j < TILE_SUMS; ++j) {
    const idx row = first_row + OWN_ROW + j / TILE_VECTORS;
    const idx column = first_column + OWN_COLUMN(j % TILE_VECTORS);
    const vec sum = combine(sums[j], OWN_SPLIT, SPLIT_K, DOWN * ACROSS, false, STAGING);
    if (OWN_SPLIT == 0 && row < ROWS && column < COLUMNS) {
      EPILOGUE(sum, row, column, lanes_at(column, COLUMNS));
    }
  }
}

INLINE void NAMED(_add)(vec* totals, const vec* sums) {
  UNROLL
  for (int j = 0; j < TILE_SUMS; ++j) totals[j] += sums[j];
}
