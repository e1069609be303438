// A fused map: element-wise formulas, with the broadcasts before them and the reductions after them. A slice
// is the elements that one value is broadcast to, or reduced from. It expects:
//   SIGNATURE         the function's head
//   RUNS, RUN_LENGTH  the elements are RUNS runs of RUN_LENGTH consecutive ones
//   STRIDED           0 if each run is a slice; 1 if a run has one element of each of RUN_LENGTH slices
//   SLICE_LENGTH      the elements in a slice
//   REDUCES, SPLITS   1 if any result is a reduction, and the work-items that share each slice of it
//   COMPUTE           handles `count` elements from `element`, which belong to the slices from `slice` on
//   START_TOTALS, COMBINE_TOTALS, STORE_TOTALS  declare the reductions, merge their splits, and store them
SIGNATURE {
#if !REDUCES
  FOR_RUN_VECTORS (run, RUNS, RUN_LENGTH) {
    const idx element = run * RUN_LENGTH + i;
    const idx slice = STRIDED ? run / SLICE_LENGTH * RUN_LENGTH + i : run;
    COMPUTE
  }
#elif SPLITS > 1
  // SPLITS neighbouring work-items share each task, which is one slice or, if STRIDED, one vector of slices.
  const idx vectors = CEIL_DIV(RUN_LENGTH, LANES);
  const idx tasks = STRIDED ? RUNS / SLICE_LENGTH * vectors : RUNS;
  const int split = ITEM % SPLITS;
  idx first = ((idx)TEAM_RANK - (idx)get_local_id(0)) / SPLITS;
  do {
    const idx task = first + ITEM / SPLITS;
    const idx outer = STRIDED ? task / vectors : task;
    const idx slice = STRIDED ? outer * RUN_LENGTH + task % vectors * LANES : outer;
    START_TOTALS
    for (idx k = split; task < tasks && k < (STRIDED ? SLICE_LENGTH : vectors); k += SPLITS) {
      const idx i = (STRIDED ? task % vectors : k) * LANES;
      const idx count = lanes_at(i, RUN_LENGTH);
      const idx element = (STRIDED ? outer * SLICE_LENGTH + k : outer) * RUN_LENGTH + i;
      COMPUTE
    }
    COMBINE_TOTALS
    if (split == 0 && task < tasks) {
      const idx count = lanes_at(task % vectors * LANES, RUN_LENGTH);
      STORE_TOTALS
    }
    ITERATION_BARRIER;
  } while ((first += (idx)TEAM_SIZE / SPLITS) < tasks);
#elif STRIDED
  FOR_RUN_VECTORS (outer, RUNS / SLICE_LENGTH, RUN_LENGTH) {
    const idx slice = outer * RUN_LENGTH + i;
    START_TOTALS
    ROLLED
    for (idx k = 0; k < SLICE_LENGTH; ++k) {
      const idx element = (outer * SLICE_LENGTH + k) * RUN_LENGTH + i;
      COMPUTE
    }
    STORE_TOTALS
  }
#else
  FOR_EACH (slice, RUNS) {
    START_TOTALS
    FOR_VECTORS (i, RUN_LENGTH) {
      const idx count = lanes_at(i, RUN_LENGTH);
      const idx element = slice * RUN_LENGTH + i;
      COMPUTE
    }
    STORE_TOTALS
  }
#endif
}
