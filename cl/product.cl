// A CPU's matrix product, result = left x right. A work-item computes one register tile at a time.
//
//                     +-------+-------+
//               right | panel |       |  k runs over SEGMENTS x TAPS x DEPTH values. A dense layer needs
//        left         +-------+-------+  only DEPTH. A convolution's window takes the other two.
//    +------------+   +-------+-------+
//    | k ->       |   | tile  |       |  A tile is TILE_ROWS x TILE_VECTORS vectors of sums. For each k it
//    +------------+   +-------+-------+  broadcasts one element of each row, and reads one row of its panel.
//
// It expects those sizes and these macros, of which `Source::product` gives some a default:
//   SIGNATURE                  the function's head
//   GROUPS, ROWS, COLUMNS      the result is GROUPS matrices of this size, as in a grouped convolution
//   PASSES                     the parts in which a gradient's long sum is added up, to round less
//   LEFT, LEFT_START(row)      the left operand, and where a row's segment starts in it
//   LEFT_STEP, TAP_STEP        the distances in LEFT from one k to the next, and from one tap to the next
//   PADDED, ZEROS              1 if a negative start means padding, and the zeros that are then read instead
//   ON_INPUT(i, tap)           0 for a tap of tile row i that is known to be on the padding
//   HAS_SEGMENT                0 for a segment that no row of the tile needs
//   RESULT_ROW(row)            where a row goes in the result, or -1 if the row only fills its tile
//   DEPTHWISE                  1 if LEFT has a value for each column
//   RIGHT(k, v)                the panel's vector v
//   WHOLE_TILES                1 if a tile may read rows beyond the last
//   START(row, column, count)  the vector that a sum starts at
//   EPILOGUE(sum, row, column, count)  finishes and stores `count` elements; EPILOGUE_LOOP may unroll it
SIGNATURE {
  const idx row_tiles = CEIL_DIV(ROWS, TILE_ROWS);
  const idx panels = CEIL_DIV(COLUMNS, TILE_VECTORS * LANES);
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
        if (!(HAS_SEGMENT)) continue;
        global const real* lefts[TILE_ROWS];
        UNROLL
        for (int i = 0; i < TILE_ROWS; ++i) {
          // A tile that overhangs the last row repeats it, unless the rows beyond are there to be read.
          const idx start = LEFT_START(WHOLE_TILES ? first_row + i : min(first_row + i, (idx)(ROWS - 1)));
          lefts[i] = PADDED && start < 0 ? ZEROS : LEFT + start + (DEPTHWISE ? first_column : 0);
        }
        UNROLL
        for (int tap = 0; tap < TAPS; ++tap) {
          // With a k of 32 bits, every address would need widening.
          for (long k = 0; k < DEPTH; ++k) {
            vec right[TILE_VECTORS];
            UNROLL
            for (int v = 0; v < TILE_VECTORS; ++v) right[v] = RIGHT(k, v);
            UNROLL
            for (int i = 0; i < TILE_ROWS; ++i) {
              if (!ON_INPUT(i, tap)) continue;
              const long offset = tap * TAP_STEP + k * LEFT_STEP;
#if DEPTHWISE
              const vec left =
                  load_row(lefts[i] + offset, COLUMNS, NATIVE_CPU ? LANES : lanes_at(first_column, COLUMNS));
#else
              const real left = lefts[i][offset];
#endif
              UNROLL
              for (int v = 0; v < TILE_VECTORS; ++v)
                sums[i][v] = MULTIPLY_ADD((vec)(left), right[v], sums[i][v]);
            }
          }
        }
      }
      // A rolled loop cannot index registers. It reads this copy, so that `sums` can stay in them.
      vec results[TILE_ROWS * TILE_VECTORS];
      UNROLL
      for (int j = 0; j < TILE_ROWS * TILE_VECTORS; ++j)
        results[j] = sums[j / TILE_VECTORS][j % TILE_VECTORS];
      EPILOGUE_LOOP
      for (int j = 0; j < TILE_ROWS * TILE_VECTORS; ++j) {
        const idx in_tiles = first_row + j / TILE_VECTORS;
        const idx row = RESULT_ROW(in_tiles);
        const idx column = first_column + j % TILE_VECTORS * LANES;
        if (in_tiles < ROWS && row >= 0 && column < COLUMNS) {
          EPILOGUE(results[j], row, column, lanes_at(column, COLUMNS));
        }
      }
    }
}
