// Plain sums on a GPU, ROWS x COLUMNS of them, of TERM(row, k, column, count) for k from FIRST_TERM up to
// END_TERM.
SIGNATURE {
  const uint item = ITEM + UNKNOWN_ZERO;
  idx block = FIRST_BLOCK;
  do {
    const idx row = block / PANELS;
    const idx first_column = block % PANELS * BLOCK_COLUMNS;
    const idx column = first_column + OWN_COLUMN(0);
    const idx end_term = END_TERM;
    const bool works = WAY < WAYS && column < COLUMNS;
    Sum total = NO_SUM;
    for (idx k = FIRST_TERM + WAY; works && k < end_term; k += WAYS) {
      const vec term = TERM(row, k, column, lanes_at(column, COLUMNS));
      if (LONG_SUM) {
        add_to(&total, term);
      } else {
        total.sum += term;
      }
    }
    FINISH(&total.sum, 0, row, first_column);
    if (!ONE_BLOCK) END_OF_TURN;
  } while (!ONE_BLOCK && (block += BLOCK_STEP) < BLOCKS);
}
