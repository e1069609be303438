// `ir::MatMul`: products of two slots' matrices. The matrices are small, and a row's stay in the cache, so
// nothing is staged. A work-item computes one register tile at a time, and neighbouring work-items take
// neighbouring columns. It expects:
//   SIGNATURE                              the function's head
//   BATCHES, ROWS, COLUMNS, DEPTH          the matrices in each of the job's rows, and their sizes
//   TILE_ROWS, TILE_VECTORS                the size of a register tile
//   LEFT(n, i, k), RIGHT(n, k), RESULT(n, i)  the address of an element, or of a matrix's row, in the job's
//   `row`
SIGNATURE {
  const idx panels = CEIL_DIV(COLUMNS, TILE_VECTORS * LANES);
  const idx tiles = CEIL_DIV(ROWS, TILE_ROWS) * panels;
  FOR_EACH (task, job->rows * BATCHES * tiles) {
    const idx row = task / (BATCHES * tiles);
    const idx matrix = task / tiles - row * BATCHES;
    const idx tile = task - task / tiles * tiles;
    const idx first_row = tile / panels * TILE_ROWS;
    const idx first_column = (tile - tile / panels * panels) * TILE_VECTORS * LANES;
    // A tile that overhangs the matrix repeats the last row, and the last vector.
    idx columns[TILE_VECTORS];
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLL
    for (int v = 0; v < TILE_VECTORS; ++v) {
      columns[v] = min(first_column + v * LANES, (idx)((COLUMNS - 1) / LANES * LANES));
      UNROLL
      for (int i = 0; i < TILE_ROWS; ++i) sums[i][v] = ZERO;
    }
    for (idx k = 0; k < DEPTH; ++k) {
      vec right[TILE_VECTORS];
      UNROLL
      for (int v = 0; v < TILE_VECTORS; ++v)
        right[v] = load_tile(RIGHT(matrix, k) + columns[v], lanes_at(columns[v], COLUMNS));
      UNROLL
      for (int i = 0; i < TILE_ROWS; ++i) {
        const real left =
            *LEFT(matrix, ROWS % TILE_ROWS == 0 ? first_row + i : min(first_row + i, (idx)(ROWS - 1)), k);
        UNROLL
        for (int v = 0; v < TILE_VECTORS; ++v) sums[i][v] = MULTIPLY_ADD((vec)(left), right[v], sums[i][v]);
      }
    }
    UNROLL
    for (int i = 0; i < TILE_ROWS; ++i) {
      UNROLL
      for (int v = 0; v < TILE_VECTORS; ++v) {
        if (first_row + i < ROWS && first_column + v * LANES < COLUMNS)
          store_tile(sums[i][v], RESULT(matrix, first_row + i) + columns[v], lanes_at(columns[v], COLUMNS));
      }
    }
  }
}
