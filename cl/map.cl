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
