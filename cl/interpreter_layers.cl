// The layers of interpreter.cl. They are written out, since the interpreter sees its network only as it runs.

// Returns the per-channel parameters for the vector at `i` of a run. If `planes` is 0, a run has one value
// for each channel. Otherwise a run is one whole channel of an image with `planes` channels.
INLINE vec channel_parameter(global const real* values, int planes, int run, int i, int count) {
  return planes != 0 ? (vec)(values[run % max(planes, 1)]) : load_global(values + i, count);
}

// y = (x - subtract) * factor + shift. Each of the three is an index into the weights, or negative if absent.
INLINE void channel_affine(const Job* job, TILE const real* x, TILE real* y, int runs, int length, int planes,
                           int subtract, int factor, int shift) {
  FOR_RUN_VECTORS (run, runs, length) {
    vec value = load_tile(x + run * length + i, count);
    if (subtract >= 0) value -= channel_parameter(job->weights + subtract, planes, run, i, count);
    if (factor >= 0) value *= channel_parameter(job->weights + factor, planes, run, i, count);
    if (shift >= 0) value += channel_parameter(job->weights + shift, planes, run, i, count);
    store_tile(value, y + run * length + i, count);
  }
}

// A slice is `length` elements that lie `step` apart. GET and PUT access its vector at `i`, and WITHIN clears
// the lanes beyond its end.
#define GET(values) gather_tile((values) + i * step, step, lanes_at(i, length))
#define PUT(value, values) scatter_tile(value, (values) + i * step, step, lanes_at(i, length))
#define WITHIN(value) first_lanes(value, lanes_at(i, length), ZERO)

INLINE real slice_peak(TILE const real* x, int length, int step) {
  vec peaks = (vec)(-INFINITY);
  FOR_VECTORS (i, length) peaks = fmax(peaks, first_lanes(GET(x), lanes_at(i, length), peaks));
  return largest_lane(peaks);
}

// Writes e^(x - peak), which cannot overflow, and returns its sum. A NaN reaches every result through it.
INLINE real exponentials(TILE const real* x, TILE real* y, real peak, int length, int step) {
  Sum total = NO_SUM;
  FOR_VECTORS (i, length) {
    const vec value = exp(GET(x) - peak);
    PUT(value, y);
    add_to(&total, WITHIN(value));
  }
  return sum_of_lanes(total.sum);
}

INLINE real slice_dot(TILE const real* a, TILE const real* b, int length, int step) {
  Sum total = NO_SUM;
  FOR_VECTORS (i, length) add_to(&total, GET(a) * GET(b));
  return sum_of_lanes(total.sum);
}

INLINE real slice_sum(TILE const real* x, real origin, int length) {
  const int step = 1;
  Sum total = NO_SUM;
  FOR_VECTORS (i, length) add_to(&total, WITHIN(GET(x) - origin));
  return sum_of_lanes(total.sum);
}

INLINE int slice_start(int slice, int length, int step) { return slice / step * step * (length - 1) + slice; }

INLINE void softmax(TILE const real* x, TILE real* y, int slices, int length, int step) {
  FOR_EACH (slice, slices) {
    const int start = slice_start(slice, length, step);
    const real total = exponentials(x + start, y + start, slice_peak(x + start, length, step), length, step);
    FOR_VECTORS (i, length) PUT(GET(y + start) / total, y + start);
  }
}

INLINE void softmax_backward(TILE const real* dy, TILE const real* y, TILE real* dx, int slices, int length,
                             int step) {
  FOR_EACH (slice, slices) {
    const int start = slice_start(slice, length, step);
    const real mean = slice_dot(dy + start, y + start, length, step);
    FOR_VECTORS (i, length) PUT(GET(y + start) * (GET(dy + start) - mean), dx + start);
  }
}

INLINE void log_softmax(TILE const real* x, TILE real* y, int slices, int length, int step) {
  FOR_EACH (slice, slices) {
    const int start = slice_start(slice, length, step);
    const real peak = slice_peak(x + start, length, step);
    const real log_total = log(exponentials(x + start, y + start, peak, length, step));
    FOR_VECTORS (i, length) PUT(GET(x + start) - peak - log_total, y + start);
  }
}

INLINE void log_softmax_backward(TILE const real* dy, TILE const real* y, TILE real* dx, int slices,
                                 int length, int step) {
  FOR_EACH (slice, slices) {
    const int start = slice_start(slice, length, step);
    Sum sums = NO_SUM;
    FOR_VECTORS (i, length) add_to(&sums, GET(dy + start));
    const real total = sum_of_lanes(sums.sum);
    FOR_VECTORS (i, length) PUT(GET(dy + start) - exp(GET(y + start)) * total, dx + start);
  }
}

// Gives y a mean of 0 and a variance of 1, and returns the factor that it scaled by. It subtracts the first
// value beforehand, so that a row far from 0 loses no digits.
INLINE real standardize(TILE const real* x, TILE real* y, int length, real epsilon) {
  const int step = 1;
  const real origin = x[0];
  const real mean = slice_sum(x, origin, length) / length;
  FOR_VECTORS (i, length) PUT(GET(x) - origin - mean, y);
  const real factor = 1 / sqrt(slice_dot(y, y, length, step) / length + epsilon);
  FOR_VECTORS (i, length) PUT(GET(y) * factor, y);
  return factor;
}

INLINE void standardize_backward(TILE const real* dy, TILE const real* y, real factor, TILE real* dx,
                                 int length) {
  const int step = 1;
  const real mean = slice_sum(dy, 0, length) / length;
  const real along_y = slice_dot(dy, y, length, step) / length;
  FOR_VECTORS (i, length) PUT(factor * (GET(dy) - mean - GET(y) * along_y), dx);
}
