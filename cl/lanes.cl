// The steps of a CPU's tile that has a row in each lane. A slot holds a line of LINE rows for each unit. The
// lanes past the last row hold copies of it, and reach no result. Each loop over `r` reads as scalar code for
// one row.

#define FOR_ROWS(r) for (int r = 0; r < LINE; r += LANES)
#define AT(slot, unit) (*(global vec*)((slot) + (unit) * LINE + r))

// Swaps the vectors and the lanes of a square.
INLINE void turn(vec* square) {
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
  const int own = job->first + min(row, job->rows - 1);
  return data + (job->ordered ? job->order[own] : own) * stride;
}

// Whole squares are turned. A last one steps back to overlap the one before, so it reads nothing past a row.
INLINE void load_lanes(const Job* job, global const real* data, long stride, global real* y, int width) {
  fetch_next_rows(job, data, stride, width);
  FOR_ROWS(r) {
    if (width <= 2) {
      for (int i = r; i < r + LANES; ++i) {
        for (int unit = 0; unit < width; ++unit) y[unit * LINE + i] = row_of(job, data, stride, i)[unit];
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
      turn(square);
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
      for (int unit = 0; unit < width; ++unit) to[i * stride + unit * step] = x[unit * LINE + i];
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
      turn(square);
      UNROLL
      for (int i = 0; i < LANES; ++i) {
        if (r + i < rows) store_global(square[i], to + (r + i) * stride + unit, count);
      }
    }
  }
}

INLINE void seed_lanes(const Job* job, global real* y, int width) {
  for (int unit = 0; unit < width; ++unit) FOR_ROWS(r) AT(y, unit) = unit == job->direction ? ONE : ZERO;
}

// (x - subtract) * factor + shift. Each is a place in the weights, or negative if it is absent.
INLINE void affine_lanes(const Job* job, global const real* x, global real* y, int width, int subtract,
                         int factor, int shift) {
  for (int unit = 0; unit < width; ++unit) {
    FOR_ROWS(r) {
      vec value = AT(x, unit);
      if (subtract >= 0) value -= job->weights[subtract + unit];
      if (factor >= 0) value *= job->weights[factor + unit];
      AT(y, unit) = shift >= 0 ? value + job->weights[shift + unit] : value;
    }
  }
}

// Adds to `count` places of the gradient, `step` apart, the sums over the rows of a's lines, or of their
// products with b's. A step of 0 for b repeats its one line.
INLINE void sum_lanes(const Job* job, global const real* a, global const real* b, bool weighted, int b_step,
                      int count, global real* gradient, int step) {
  ROLLED
  for (int unit = 0; unit < count; ++unit) {
    vec sum = ZERO;
    FOR_ROWS(r) {
      const vec term = weighted ? AT(a, unit) * AT(b, unit * b_step) : AT(a, unit);
      sum += job->rows == LINE ? term : first_lanes(term, job->rows - r, ZERO);
    }
    gradient[unit * step] += sum_of_lanes(sum);
  }
}

// Writes e^(x - peak), which cannot overflow, and returns its sum. A NaN reaches every result through it.
INLINE vec exponential_lanes(global const real* x, global real* y, int r, int width, vec* peak) {
  *peak = AT(x, 0);
  for (int unit = 1; unit < width; ++unit) *peak = AT(x, unit) > *peak ? AT(x, unit) : *peak;
  Sum total = NO_SUM;
  ROLLED
  for (int unit = 0; unit < width; ++unit) add_to(&total, AT(y, unit) = exp(AT(x, unit) - *peak));
  return total.sum;
}

INLINE void softmax_lanes(global const real* x, global real* y, int width) {
  ROLLED
  FOR_ROWS(r) {
    vec peak;
    const vec total = exponential_lanes(x, y, r, width, &peak);
    for (int unit = 0; unit < width; ++unit) AT(y, unit) /= total;
  }
}

INLINE void record_lanes(const Job* job, int r, vec trained, vec reported) {
  store_global(trained, job->losses + job->first + r, job->rows - r);
  store_global(reported, job->losses + job->loss_stride + job->first + r, job->rows - r);
}

INLINE void cross_entropy_lanes(const Job* job, global const real* logits, global const real* targets,
                                global real* delta, int width) {
  ROLLED
  FOR_ROWS(r) {
    vec peak;
    const vec total = exponential_lanes(logits, delta, r, width, &peak);
    const vec log_total = log(total);
    vec mass = ZERO;
    for (int unit = 0; unit < width; ++unit) mass += AT(targets, unit);
    vec loss = ZERO;
    for (int unit = 0; unit < width; ++unit) {
      const vec target = AT(targets, unit);
      AT(delta, unit) = (AT(delta, unit) * (mass / total) - target) * job->loss_scale;
      loss += target == ZERO ? ZERO : target * (log_total - (AT(logits, unit) - peak));
    }
    record_lanes(job, r, loss, loss);
  }
}

// `subtract` and `factor` are the output scaling, if any.
INLINE void cell_loss_lanes(const Job* job, int loss, real huber_delta, global const real* predictions,
                            global const real* targets, global real* delta, int width, int subtract,
                            int factor) {
  ROLLED
  FOR_ROWS(r) {
    vec trained = ZERO;
    vec reported = ZERO;
    for (int unit = 0; unit < width; ++unit) {
      const vec prediction = AT(predictions, unit);
      vec target = AT(targets, unit);
      vec knee = (vec)(huber_delta);
      if (subtract >= 0) {
        reported += unscale(job, loss, prediction, &target, &knee, (vec)(job->weights[subtract + unit]),
                            (vec)(job->weights[factor + unit]));
      }
      trained += penalty(loss, prediction, target, knee);
      AT(delta, unit) = penalty_slope(loss, prediction, target, knee) * job->loss_scale;
    }
    record_lanes(job, r, trained, subtract >= 0 ? reported : trained);
  }
}
