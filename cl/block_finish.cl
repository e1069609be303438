// Adds up the ways' sums of a block. EPILOGUE then does what remains to be done with each, and stores it.
INLINE void OWN(_finish)(vec* sums, idx group, idx first_row, idx first_column, FINISH_PARAMETERS) {
  const uint item = ITEM + UNKNOWN_ZERO;
  UNROLL
  for (int j = 0; j < TILE_SUMS; ++j) {
    const idx row = first_row + OWN_ROW + j / TILE_VECTORS;
    const idx column = first_column + OWN_COLUMN(j % TILE_VECTORS);
    const vec sum = combine(sums[j], WAY, WAYS, DOWN * ACROSS, false, ROOM);
    if (WAY == 0 && row < ROWS && column < COLUMNS) {
      EPILOGUE(sum, row, column, lanes_at(column, COLUMNS));
    }
  }
}

INLINE void OWN(_add)(vec* totals, const vec* sums) {
  UNROLL
  for (int j = 0; j < TILE_SUMS; ++j) totals[j] += sums[j];
}
