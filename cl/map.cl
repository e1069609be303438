// Cell-wise formulas, with the broadcasts before them and the reductions after them. The cells are RUNS runs
// of RUN. Where ACROSS is 0 a run is a line. Otherwise it has one cell of each of RUN lines, and LENGTH runs
// make those up. CELLS works on the `count` cells from `cell`, whose lines' own values start at `own`.
SIGNATURE {
#if !REDUCES
  FOR_LINE_VECTORS (RUNS, RUN) {
    const idx cell = line * RUN + i;
    const idx own = ACROSS ? line / LENGTH * RUN + i : line;
    CELLS
  }
#elif WAYS > 1
  // So many neighbouring items of a GPU's group share each line, or each vector of lines.
  const idx vectors = CEIL_DIV(RUN, LANES);
  const idx shares = ACROSS ? RUNS / LENGTH * vectors : RUNS;
  const int way = ITEM % WAYS;
  idx first = ((idx)TEAM_RANK - (idx)get_local_id(0)) / WAYS;
  do {
    const idx share = first + ITEM / WAYS;
    const idx line = ACROSS ? share / vectors : share;
    const idx own = ACROSS ? line * RUN + share % vectors * LANES : line;
    START_TOTALS
    for (idx k = way; share < shares && k < (ACROSS ? LENGTH : vectors); k += WAYS) {
      const idx i = (ACROSS ? share % vectors : k) * LANES;
      const idx count = lanes_at(i, RUN);
      const idx cell = (ACROSS ? line * LENGTH + k : line) * RUN + i;
      CELLS
    }
    COMBINE_TOTALS
    if (way == 0 && share < shares) {
      const idx count = lanes_at(share % vectors * LANES, RUN);
      STORE_TOTALS
    }
    END_OF_TURN;
  } while ((first += (idx)TEAM_SIZE / WAYS) < shares);
#elif ACROSS
  FOR_LINE_VECTORS (RUNS / LENGTH, RUN) {
    const idx own = line * RUN + i;
    START_TOTALS
    ROLLED
    for (idx k = 0; k < LENGTH; ++k) {
      const idx cell = (line * LENGTH + k) * RUN + i;
      CELLS
    }
    STORE_TOTALS
  }
#else
  FOR_EACH (own, RUNS) {
    START_TOTALS
    FOR_VECTORS (i, RUN) {
      const idx count = lanes_at(i, RUN);
      const idx cell = own * RUN + i;
      CELLS
    }
    STORE_TOTALS
  }
#endif
}
