// The end of a block on a GPU. It precedes block_product.cl or block_sums.cl, and expects the same macros.

// Adds up a block's split-K sums, and hands each vector of the result to EPILOGUE. `again` says that an
// earlier pass over k has already stored its part of these sums.
INLINE void NAMED(_finish)(vec* sums, idx block, bool again, FINISH_PARAMETERS) {
  const uint item = ITEM + UNKNOWN_ZERO;
  UNROLL
  for (int j = 0; j < TILE_SUMS; ++j)
    sums[j] = combine(sums[j], OWN_SPLIT, SPLIT_K, DOWN * ACROSS, false, STAGING);
  if (DOWN * ACROSS < ITEMS && OWN_SPLIT > 0) return;
  const idx group = GROUP_OF(block);
  const idx first_row = FIRST_ROW_OF(block) + OWN_ROW;
  const idx rows = ROWS - first_row;
  UNROLL
  for (int v = 0; v < TILE_VECTORS; ++v) {
    const idx column = FIRST_COLUMN_OF(block) + OWN_COLUMN(v);
    if (!HAS_COLUMN(column)) return;
    UNROLL
    for (int i = 0; i < TILE_ROWS; ++i) {
      if (ROW_OFFSET(i) >= rows) break;
      const idx row = first_row + ROW_OFFSET(i);
      EPILOGUE(sums[i * TILE_VECTORS + v], row, column, lanes_at(column, COLUMNS));
    }
  }
}
