// The steps of a CPU's tile that has a row in each lane, so that a slot is [unit][row]. The lanes past the
// last row hold copies of that row, and reach no result. It expects:
//   TILE_LANES  the rows of a tile, a multiple of LANES

// Inside FOR_ROWS, AT is one unit of LANES rows, so the body reads like scalar code for one row.
#define FOR_ROWS(r) for (int r = 0; r < TILE_LANES; r += LANES)
#define AT(slot, unit) (*(global vec*)((slot) + (unit) * TILE_LANES + r))

INLINE global const real* row_of(const Job* job, global const real* data, long stride, int row) {
  return data + data_row(job, min(row, job->rows - 1)) * stride;
}

// Loads the job's rows into a slot, transposing a square at a time. The last square steps back to overlap the
// one before, so that nothing is read past the end of a row.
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

// Stores a slot's rows `stride` apart, with each row's elements `step` apart.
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

// Sums each of a's `count` units over the rows, and adds the sums to `gradient`, `step` apart. If `weighted`,
// each row is first multiplied by the one unit at b.
INLINE void sum_lanes(const Job* job, global const real* a, global const real* b, bool weighted, int count,
                      global real* gradient, int step) {
  ROLLED
  for (int unit = 0; unit < count; ++unit) {
    vec sum = ZERO;
    FOR_ROWS(r) {
      const vec value = weighted ? AT(a, unit) * AT(b, 0) : AT(a, unit);
      sum += job->rows == TILE_LANES ? value : first_lanes(value, job->rows - r, ZERO);
    }
    gradient[unit * step] += sum_of_lanes(sum);
  }
}
