// The steps of a CPU's tile that has a row in each lane. A slot holds TILE_LANES rows for each unit. The
// lanes past the last row hold copies of it, and reach no result. Each loop over `r` reads as scalar code for
// one row.

#define FOR_ROWS(r) for (int r = 0; r < TILE_LANES; r += LANES)
#define AT(slot, unit) (*(global vec*)((slot) + (unit) * TILE_LANES + r))

// Swaps the vectors and the lanes of a square.
INLINE void transpose_square(vec* square) {
  UNROLL
  for (int round = 1; round < LANES; round *= 2) {
    vec old[LANES];
    UNROLL
    for (int i = 0; i < LANES; ++i) old[i] = square[i];
    UNROLL
    for (int i = 0; i < LANES / 2; ++i) {
      square[i] = (vec)(old[2 * i].even, old[2 * i + 1].even);
      square[i + LANES / 2] = (vec)(old[2 * i].odd, old[2 * i + 1].odd);
    }
  }
}

INLINE global const real* row_of(const Job* job, global const real* data, long stride, int row) {
  return data + data_row(job, min(row, job->rows - 1)) * stride;
}

// Whole squares are transposed. A last one steps back to overlap the one before, so it reads nothing past a
// row.
INLINE void load_lanes(const Job* job, global const real* data, long stride, global real* y, int width) {
  fetch_next_rows(job, data, stride, width);
  FOR_ROWS(r) {
    if (width <= 2) {
      for (int i = r; i < r + LANES; ++i) {
        for (int unit = 0; unit < width; ++unit)
          y[unit * TILE_LANES + i] = row_of(job, data, stride, i)[unit];
      }
      continue;
    }
    global const real* rows[LANES];
    UNROLL
    for (int i = 0; i < LANES; ++i) rows[i] = row_of(job, data, stride, r + i);
    const int count = min(width, LANES);
    ROLLED
    for (int next = 0; next < width; next += LANES) {
      const int unit = min(next, width - count);
      vec square[LANES];
      UNROLL
      for (int i = 0; i < LANES; ++i) square[i] = load_global(rows[i] + unit, count);
      transpose_square(square);
      UNROLL
      for (int i = 0; i < LANES; ++i) {
        if (i < count) AT(y, unit + i) = square[i];
      }
    }
  }
}

// Writes the rows `stride` apart, and their values `step` apart.
INLINE void store_lanes(global const real* x, int width, int rows, global real* to, long stride, int step) {
  if (width <= 2 || step != 1) {
    for (int i = 0; i < rows; ++i) {
      for (int unit = 0; unit < width; ++unit) to[i * stride + unit * step] = x[unit * TILE_LANES + i];
    }
    return;
  }
  const int count = min(width, LANES);
  for (int r = 0; r < rows; r += LANES) {
    ROLLED
    for (int next = 0; next < width; next += LANES) {
      const int unit = min(next, width - count);
      vec square[LANES];
      UNROLL
      for (int i = 0; i < LANES; ++i) square[i] = AT(x, unit + min(i, count - 1));
      transpose_square(square);
      UNROLL
      for (int i = 0; i < LANES; ++i) {
        if (r + i < rows) store_global(square[i], to + (r + i) * stride + unit, count);
      }
    }
  }
}

INLINE void direction_lanes(const Job* job, global real* y, int width) {
  for (int unit = 0; unit < width; ++unit) FOR_ROWS(r) AT(y, unit) = unit == job->direction ? ONE : ZERO;
}

// Adds to `count` places of the gradient, `step` apart, the sums over the rows of a's units, or of their
// products with the one unit at b.
INLINE void sum_lanes(const Job* job, global const real* a, global const real* b, bool weighted, int count,
                      global real* gradient, int step) {
  ROLLED
  for (int unit = 0; unit < count; ++unit) {
    vec sum = ZERO;
    FOR_ROWS(r) {
      const vec term = weighted ? AT(a, unit) * AT(b, 0) : AT(a, unit);
      sum += job->rows == TILE_LANES ? term : first_lanes(term, job->rows - r, ZERO);
    }
    gradient[unit * step] += sum_of_lanes(sum);
  }
}
