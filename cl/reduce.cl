// The tensor reductions, without barriers or atomics. A slice is the row or column that gives one result. A
// first kernel reduces parts of each slice, and `merge_parts` merges them in a fixed order. It expects:
//   KIND  the reduction, as one of KIND_SUM, KIND_MEAN and the other constants that the generator defines

#define IS_SUM (KIND == KIND_SUM || KIND == KIND_MEAN)
#define IS_POSITION (KIND == KIND_ARGMIN || KIND == KIND_ARGMAX)
#define IS_LARGEST (KIND == KIND_MAX || KIND == KIND_ARGMAX)
#define IS_EXTREME (KIND == KIND_MIN || KIND == KIND_MAX || IS_POSITION)

// The result for one part. A sum is a + b, where b is what rounding lost. A product is a. An extreme is a, at
// position n. A variance has n values, whose distances from the slice's first value have the mean a and the
// sum of squared deviations b.
typedef struct {
  real a, b;
  long n;
} Partial;

// A `Partial` in each lane, while it is being computed. An extreme's b is the step at which it was seen.
typedef struct {
  vec a, b;
} Running;

#if IS_POSITION
typedef long result;
#else
typedef real result;
#endif

// With `final`, a kernel writes results and not partials. `divisor` is a mean's or a variance's.
#define OUTPUT_PARAMETERS \
  global Partial *partials, global result *out, long out_offset, int final, real divisor, int root
#define OUTPUT(partial, index) output(partial, index, partials, out + out_offset, final, divisor, root)

INLINE void output(Partial p, long index, global Partial* partials, global result* out, bool final,
                   real divisor, bool root) {
  if (!final) {
    partials[index] = p;
  } else if (IS_POSITION) {
    out[index] = p.n;
  } else if (IS_SUM) {
    // An infinite sum has no meaningful remainder.
    out[index] = (isfinite(p.a) ? p.a + p.b : p.a) / divisor;
  } else if (KIND == KIND_VARIANCE) {
    out[index] = root ? sqrt(p.b / divisor) : p.b / divisor;
  } else {
    out[index] = p.a;
  }
}

// What a + b lost in rounding to `sum`, by Knuth's two-sum.
#define ROUNDED_AWAY(a, b, sum) (((a) - ((sum) - ((sum) - (a)))) + ((b) - ((sum) - (a))))

INLINE Running begin(vec x) {
  const Running running = {x, KIND == KIND_VARIANCE ? x - x : ZERO};
  return running;
}

// Returns `r` with one more value, which is number `step`, counted from 0.
INLINE Running take(Running r, vec x, int step) {
  Running next = r;
  if (IS_SUM) {
    next.a = r.a + x;
    next.b = r.b + ROUNDED_AWAY(r.a, x, next.a);
  } else if (KIND == KIND_PRODUCT) {
    next.a = r.a * x;
  } else if (KIND == KIND_VARIANCE) {
    // Welford's update.
    next.a = r.a + (x - r.a) * (1 / (real)(step + 1));
    next.b = r.b + (x - r.a) * (x - next.a);
  } else {
    next.a = IS_LARGEST ? larger(r.a, x) : smaller(r.a, x);
    if (IS_POSITION) next.b = next.a == r.a || r.a != r.a ? r.b : (vec)(step);
  }
  return next;
}

INLINE Partial merge(Partial p, Partial q) {
  Partial both = p;
  if (IS_SUM) {
    both.a = p.a + q.a;
    both.b = p.b + q.b + ROUNDED_AWAY(p.a, q.a, both.a);
  } else if (KIND == KIND_PRODUCT) {
    both.a = p.a * q.a;
  } else if (KIND == KIND_VARIANCE) {
    // Chan's rule for the union of two samples.
    both.n = p.n + q.n;
    const real share = (real)q.n / (real)both.n;
    both.a = p.a + (q.a - p.a) * share;
    both.b = p.b + q.b + (q.a - p.a) * (q.a - p.a) * share * (real)p.n;
  } else if (isnan(p.a) != isnan(q.a)) {
    both = isnan(q.a) ? q : p;
  } else if (p.a == q.a || isnan(p.a)) {
    both = q.n < p.n ? q : p;
  } else {
    both = (q.a > p.a) == IS_LARGEST ? q : p;
  }
  return both;
}

// With `whole`, all slices will be merged into one result. Positions then count over the whole matrix, and a
// variance measures every value from the matrix's first. A part is `steps` vectors long.
#define INPUT_PARAMETERS                                                                              \
  global const real *x, long offset, long stride, long rows, long columns, global const real *factor, \
      long factor_offset, int weighted, int whole, long parts, int steps

kernel void reduce_rows(INPUT_PARAMETERS, OUTPUT_PARAMETERS) {
  // A CPU's part is consecutive vectors. A GPU's parts interleave, so that neighbours read neighbours.
  const long jump = CPU_STYLE ? LANES : parts * LANES;
  FOR_GRID (task, rows * parts) {
    const long row = task / parts;
    const long first = (task - row * parts) * (CPU_STYLE ? steps : 1) * LANES;
    global const real* slice = x + offset + row * stride;
    const real origin = KIND == KIND_VARIANCE ? (whole ? x[offset] : slice[0]) : 0;
    Running running = begin(ZERO);
    int step = 0;
    long count = LANES;
    for (long i = first; step < steps && i < columns; i += jump, ++step) {
      count = columns - i;
      vec value = load_global(slice + i, count) - origin;
      if (IS_SUM && weighted) value *= load_global(factor + factor_offset + i, count);
      const Running next = step == 0 ? begin(value) : take(running, value, step);
      running.a = first_lanes(next.a, count, running.a);
      running.b = first_lanes(next.b, count, running.b);
    }
    real a[LANES], b[LANES];
    STORE(running.a, a);
    STORE(running.b, b);
    Partial total;
    for (int lane = 0; lane < min((long)LANES, columns - first); ++lane) {
      Partial p = {a[lane], b[lane], lane < count ? step : step - 1};
      if (IS_EXTREME) p.n = (whole ? row * columns : 0) + first + (long)b[lane] * jump + lane;
      total = lane == 0 ? p : merge(total, p);
    }
    OUTPUT(total, task);
  }
}

kernel void reduce_columns(INPUT_PARAMETERS, OUTPUT_PARAMETERS) {
  const long vectors = CEIL_DIV(columns, LANES);
  FOR_GRID (task, parts * vectors) {
    const long part = task / vectors;
    const long column = (task - part * vectors) * LANES;
    const long count = columns - column;
    const long first = part * steps;
    const int length = min((long)steps, rows - first);
    global const real* top = x + offset + column;
    const vec origin = KIND == KIND_VARIANCE ? (whole ? (vec)(x[offset]) : load_global(top, count)) : ZERO;
    Running running = begin(ZERO);
    for (int step = 0; step < length; ++step) {
      vec value = load_global(top + (first + step) * stride, count) - origin;
      if (IS_SUM && weighted) value *= factor[factor_offset + first + step];
      running = step == 0 ? begin(value) : take(running, value, step);
    }
    real a[LANES], b[LANES];
    STORE(running.a, a);
    STORE(running.b, b);
    for (int lane = 0; lane < min((long)LANES, count); ++lane) {
      Partial p = {a[lane], b[lane], length};
      if (IS_EXTREME) p.n = whole ? (first + (long)b[lane]) * columns + column + lane : first + (long)b[lane];
      OUTPUT(p, (column + lane) * parts + part);
    }
  }
}

// Merges every `run` consecutive parts of a slice into one.
kernel void merge_parts(global const Partial* from, long slices, long parts, int run, OUTPUT_PARAMETERS) {
  const long runs = CEIL_DIV(parts, run);
  FOR_GRID (task, slices * runs) {
    const long slice = task / runs;
    const long first = (task - slice * runs) * run;
    Partial total = from[slice * parts + first];
    for (long part = first + 1; part < min(parts, first + run); ++part)
      total = merge(total, from[slice * parts + part]);
    OUTPUT(total, task);
  }
}
