// One matrix product on a CPU, GROUPS times ROWS x COLUMNS, in register tiles of TILE_ROWS x TILE_VECTORS.
// Each sum starts at START and runs over SEGMENTS of TAPS of DEPTH terms. A row's terms lie LEFT_STEP apart
// in LEFT from LEFT_START, and its taps TAP_STEP apart. Padding is either a negative start, if it is PADDED,
// or a tap that is not ON_INPUT. A DEPTHWISE product has a value on the left for each column. EPILOGUE does
// what remains to be done with a sum, and stores it.
SIGNATURE {
  const idx row_tiles = CEIL_DIV(ROWS, TILE_ROWS);
  const idx panels = CEIL_DIV(COLUMNS, TILE_VECTORS * LANES);
  // A gradient's long sum is added up in PASSES, which keeps its rounding error small.
  for (idx pass = 0; pass < PASSES; ++pass)
    FOR_EACH (tile, GROUPS * panels * row_tiles) {
      const idx group = GROUPS == 1 ? 0 : tile / (panels * row_tiles);
      const idx in_group = tile - group * panels * row_tiles;
      const idx panel = panels == 1 ? 0 : in_group / row_tiles;
      const idx first_row = (in_group - panel * row_tiles) * TILE_ROWS;
      const idx first_column = panel * TILE_VECTORS * LANES;

      vec sums[TILE_ROWS][TILE_VECTORS];
      UNROLL
      for (int v = 0; v < TILE_VECTORS; ++v) {
        const idx column = first_column + v * LANES;
        UNROLL
        for (int i = 0; i < TILE_ROWS; ++i) {
          sums[i][v] = column < COLUMNS
                           ? START(min(first_row + i, (idx)(ROWS - 1)), column, lanes_at(column, COLUMNS))
                           : ZERO;
        }
      }
      for (idx segment = 0; segment < SEGMENTS; ++segment) {
        // A tile that overhangs the last row repeats it, unless the rows beyond are there to be read.
        idx starts[TILE_ROWS];
        UNROLL
        for (int i = 0; i < TILE_ROWS; ++i)
          starts[i] = LEFT_START(WHOLE_TILES ? first_row + i : min(first_row + i, (idx)(ROWS - 1)));
        UNROLL
        for (int tap = 0; tap < TAPS; ++tap) {
          // With 32 bits every address would be widened again.
          for (long k = 0; k < DEPTH; ++k) {
            vec right[TILE_VECTORS];
            UNROLL
            for (int v = 0; v < TILE_VECTORS; ++v) right[v] = RIGHT(k, v);
            UNROLL
            for (int i = 0; i < TILE_ROWS; ++i) {
              if (!ON_INPUT(i, tap)) continue;
              const long term = tap * TAP_STEP + k * LEFT_STEP;
#if DEPTHWISE
              const vec left = PADDED && starts[i] < 0 ? ZERO
                                                       : load_tile(LEFT + starts[i] + term + first_column,
                                                                   lanes_at(first_column, COLUMNS));
#else
              const real left = PADDED && starts[i] < 0 ? 0 : (LEFT + starts[i])[term];
#endif
              UNROLL
              for (int v = 0; v < TILE_VECTORS; ++v)
                sums[i][v] = MULTIPLY_ADD((vec)(left), right[v], sums[i][v]);
            }
          }
        }
      }
      // Through a copy, the loop below may stay rolled while the sums stay in registers.
      vec results[TILE_ROWS * TILE_VECTORS];
      UNROLL
      for (int j = 0; j < TILE_ROWS * TILE_VECTORS; ++j)
        results[j] = sums[j / TILE_VECTORS][j % TILE_VECTORS];
      EPILOGUE_LOOP
      for (int j = 0; j < TILE_ROWS * TILE_VECTORS; ++j) {
        const idx row = first_row + j / TILE_VECTORS;
        const idx column = first_column + j % TILE_VECTORS * LANES;
        if (row < ROWS && column < COLUMNS) {
          EPILOGUE(results[j], row, column, lanes_at(column, COLUMNS));
        }
      }
    }
}
