// `ir::MatMul`: products of two slots' matrices. The matrices are small, and a row's stay in the cache, so
// nothing is staged. A work-item computes one register tile at a time, and neighbouring work-items take
// neighbouring columns. It expects:
//   SIGNATURE                              the function's head
//   BATCHES, ROWS, COLUMNS, DEPTH          the matrices in each of the job's rows, and their sizes
//   TILE_ROWS, TILE_VECTORS                the size of a register tile
//   LEFT(n, i, k), RIGHT(n, k), RESULT(n, i)  the address of an element, or of a matrix's row, in the job's
//                                          `row`
//   RIGHT_PITCH, RESULT_PITCH              a number that divides the start and the length of each such row
//   LEFT_RUN                               LANES if left is read in aligned vectors along k, and otherwise 1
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
    for (idx first_k = 0; first_k < DEPTH; first_k += LEFT_RUN) {
      vec right[LEFT_RUN][TILE_VECTORS];
      UNROLL
      for (int j = 0; j < LEFT_RUN * TILE_VECTORS; ++j) {
        const idx column = columns[j % TILE_VECTORS];
        right[j / TILE_VECTORS][j % TILE_VECTORS] = load_row(
            RIGHT(matrix, first_k + j / TILE_VECTORS) + column, RIGHT_PITCH, lanes_at(column, COLUMNS));
      }
      UNROLL
      for (int i = 0; i < TILE_ROWS; ++i) {
        TILE const real* const from = LEFT(
            matrix, ROWS % TILE_ROWS == 0 ? first_row + i : min(first_row + i, (idx)(ROWS - 1)), first_k);
        real left[LANES];
        if (LEFT_RUN > 1) {
          STORE(*(TILE const vec*)from, left);
        } else {
          left[0] = *from;
        }
        UNROLL
        for (int j = 0; j < LEFT_RUN * TILE_VECTORS; ++j) {
          const int v = j % TILE_VECTORS;
          sums[i][v] = MULTIPLY_ADD((vec)(left[j / TILE_VECTORS]), right[j / TILE_VECTORS][v], sums[i][v]);
        }
      }
    }
    UNROLL
    for (int i = 0; i < TILE_ROWS; ++i) {
      UNROLL
      for (int v = 0; v < TILE_VECTORS; ++v) {
        if (first_row + i < ROWS && first_column + v * LANES < COLUMNS)
          store_row(sums[i][v], RESULT(matrix, first_row + i) + columns[v], RESULT_PITCH,
                    lanes_at(columns[v], COLUMNS));
      }
    }
  }
}
