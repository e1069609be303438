// The layers of the table-driven path. It learns a network only when it runs, so their code cannot be
// generated.

// A parameter for each value of a vector. Lines are pixels with a value for each channel, or, where `planes`
// is not 0, whole channels of an image that has so many.
INLINE vec channel_parameter(global const real* values, int planes, int line, int i, int count) {
  return planes != 0 ? (vec)(values[line % max(planes, 1)]) : load_global(values + i, count);
}

// (x - subtract) * factor + shift. Each is a place in the weights, or negative if it is absent.
INLINE void channel_affine(const Job* job, TILE const real* x, TILE real* y, int lines, int length,
                           int planes, int subtract, int factor, int shift) {
  FOR_LINE_VECTORS (lines, length) {
    vec value = load_tile(x + line * length + i, count);
    if (subtract >= 0) value -= channel_parameter(job->weights + subtract, planes, line, i, count);
    if (factor >= 0) value *= channel_parameter(job->weights + factor, planes, line, i, count);
    if (shift >= 0) value += channel_parameter(job->weights + shift, planes, line, i, count);
    store_tile(value, y + line * length + i, count);
  }
}

// The functions of one line see it through `length` and `step`, and its vector at `i`.
#define GET(values) gather_tile((values) + i * step, step, lanes_at(i, length))
#define PUT(value, values) scatter_tile(value, (values) + i * step, step, lanes_at(i, length))
#define WITHIN(value) first_lanes(value, lanes_at(i, length), ZERO)

INLINE real line_peak(TILE const real* x, int length, int step) {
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

INLINE real line_dot(TILE const real* a, TILE const real* b, int length, int step) {
  Sum total = NO_SUM;
  FOR_VECTORS (i, length) add_to(&total, GET(a) * GET(b));
  return sum_of_lanes(total.sum);
}

INLINE real line_sum(TILE const real* x, real origin, int length) {
  const int step = 1;
  Sum total = NO_SUM;
  FOR_VECTORS (i, length) add_to(&total, WITHIN(GET(x) - origin));
  return sum_of_lanes(total.sum);
}

INLINE int line_start(int line, int length, int step) { return line / step * step * (length - 1) + line; }

INLINE void softmax(TILE const real* x, TILE real* y, int lines, int length, int step) {
  FOR_EACH (line, lines) {
    const int start = line_start(line, length, step);
    const real total = exponentials(x + start, y + start, line_peak(x + start, length, step), length, step);
    FOR_VECTORS (i, length) PUT(GET(y + start) / total, y + start);
  }
}

INLINE void softmax_backward(TILE const real* dy, TILE const real* y, TILE real* dx, int lines, int length,
                             int step) {
  FOR_EACH (line, lines) {
    const int start = line_start(line, length, step);
    const real mean = line_dot(dy + start, y + start, length, step);
    FOR_VECTORS (i, length) PUT(GET(y + start) * (GET(dy + start) - mean), dx + start);
  }
}

INLINE void log_softmax(TILE const real* x, TILE real* y, int lines, int length, int step) {
  FOR_EACH (line, lines) {
    const int start = line_start(line, length, step);
    const real peak = line_peak(x + start, length, step);
    const real log_total = log(exponentials(x + start, y + start, peak, length, step));
    FOR_VECTORS (i, length) PUT(GET(x + start) - peak - log_total, y + start);
  }
}

INLINE void log_softmax_backward(TILE const real* dy, TILE const real* y, TILE real* dx, int lines,
                                 int length, int step) {
  FOR_EACH (line, lines) {
    const int start = line_start(line, length, step);
    Sum sums = NO_SUM;
    FOR_VECTORS (i, length) add_to(&sums, GET(dy + start));
    const real total = sum_of_lanes(sums.sum);
    FOR_VECTORS (i, length) PUT(GET(dy + start) - exp(GET(y + start)) * total, dx + start);
  }
}

// Returns 1 / spread. Measured from the first value, a badly centred row loses no digits.
INLINE real standardize_line(TILE const real* x, TILE real* y, int length, real epsilon) {
  const int step = 1;
  const real origin = x[0];
  const real mean = line_sum(x, origin, length) / length;
  FOR_VECTORS (i, length) PUT(GET(x) - origin - mean, y);
  const real factor = 1 / sqrt(line_dot(y, y, length, step) / length + epsilon);
  FOR_VECTORS (i, length) PUT(GET(y) * factor, y);
  return factor;
}

INLINE void standardize_backward_line(TILE const real* dy, TILE const real* y, real factor, TILE real* dx,
                                      int length) {
  const int step = 1;
  const real mean = line_sum(dy, 0, length) / length;
  const real along_y = line_dot(dy, y, length, step) / length;
  FOR_VECTORS (i, length) PUT(factor * (GET(dy) - mean - GET(y) * along_y), dx);
}
