// The inner loops of block_product.cl, which it precedes. They multiply operands that lie in local memory
// into one work-item's register tile. `left` and `right` point at the tile's first row and column. `rows` and
// `columns` are how far the result reaches from there.

// Returns the distance from `left` to the tile's row i, if each row is contiguous along k.
INLINE int NAMED(_row_start)(int i, int rows) {
  return (WHOLE_TILES ? ROW_OFFSET(i) : min(ROW_OFFSET(i), rows - 1)) * LEFT_PITCH;
}

// Adds the products for one value of k.
INLINE void NAMED(_multiply_one)(vec* sums, local const real* left, local const real* right, int rows,
                                 int columns) {
  real factors[CEIL_DIV(TILE_ROWS, LANES) * LANES];
  UNROLL
  for (int i = 0; i < TILE_ROWS; i += ROW_RUN) {
    if (LEFT_BY_ROW) {
      factors[i] = left[NAMED(_row_start)(i, rows)];
    } else {
      STORE(READ_OPERAND(left + ROW_OFFSET(i), LEFT_PITCH, rows), factors + i);
    }
  }
  UNROLL
  for (int v = 0; v < TILE_VECTORS; ++v) {
    const vec rights = READ_OPERAND(right + v * ACROSS * LANES, RIGHT_PITCH, columns);
    UNROLL
    for (int i = 0; i < TILE_ROWS; ++i)
      sums[i * TILE_VECTORS + v] = MULTIPLY_ADD((vec)(factors[i]), rights, sums[i * TILE_VECTORS + v]);
  }
}

// Adds the products for LANES values of k, and reads `left` in whole vectors along k. Only one row of it is
// needed at a time, which leaves more registers for the sums.
INLINE void NAMED(_multiply_lanes)(vec* sums, local const real* left, local const real* right, int rows,
                                   int columns) {
  UNROLL
  for (int v = 0; v < TILE_VECTORS; ++v) {
    vec rights[LANES];
    UNROLL
    for (int k = 0; k < LANES; ++k)
      rights[k] = READ_OPERAND(right + k * RIGHT_PITCH + v * ACROSS * LANES, RIGHT_PITCH, columns);
    UNROLL
    for (int i = 0; i < TILE_ROWS; ++i) {
      real factors[LANES];
      STORE(READ_OPERAND(left + NAMED(_row_start)(i, rows), LEFT_PITCH, LANES), factors);
      UNROLL
      for (int k = 0; k < LANES; ++k)
        sums[i * TILE_VECTORS + v] = MULTIPLY_ADD((vec)(factors[k]), rights[k], sums[i * TILE_VECTORS + v]);
    }
  }
}

// Multiplies this work-item's share of `depth` values of k. Slabs are padded with zeros, so only an operand
// that is read in place needs a loop for its last few values.
INLINE void NAMED(_multiply)(uint item, vec* sums, local const real* left, local const real* right, int depth,
                             int rows, int columns) {
  const int left_step = LEFT_BY_ROW ? 1 : LEFT_PITCH;
  const int first = SPLIT_K > 1 ? OWN_SPLIT * K_STEP : 0;
  int rest = depth - first;
  left += first * left_step;
  right += first * RIGHT_PITCH;
  ROLLED
  for (; rest >= (HAS_TAIL ? K_STEP : 1); rest -= SPLIT_K * K_STEP) {
    UNROLL
    for (int k = 0; k < K_STEP; k += LEFT_BY_ROW ? LANES : 1) {
      if (LEFT_BY_ROW) {
        NAMED(_multiply_lanes)(sums, left + k, right + k * RIGHT_PITCH, rows, columns);
      } else {
        NAMED(_multiply_one)(sums, left + k * LEFT_PITCH, right + k * RIGHT_PITCH, rows, columns);
      }
    }
    left += SPLIT_K * K_STEP * left_step;
    right += SPLIT_K * K_STEP * RIGHT_PITCH;
  }
#if ONE_SLAB
  UNROLL
#else
  ROLLED
#endif
  for (; HAS_TAIL && rest > 0; --rest, left += left_step, right += RIGHT_PITCH)
    NAMED(_multiply_one)(sums, left, right, rows, columns);
}
