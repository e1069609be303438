// What every step of a network may need to know, and the steps that only move values.

typedef struct {
  global const real* weights;
  global const vec* packed;
  global real* gradient;
  global const real* inputs;
  global const real* targets;
  global const long* order;
  global real* outputs;
  global real* losses;
  long input_stride, target_stride, output_stride, loss_stride;
  bool ordered;
  real loss_scale;
  uint dropout_key, position;
  int first;  // The rows at hand are `rows` from this one of the launch.
  int rows;
} Job;

#define JOB_PARAMETERS                                                                                       \
  global const real *weights, global const vec *packed, global real *gradient, global const real *inputs,    \
      long input_offset, long input_stride, global const real *targets, long target_offset,                  \
      long target_stride, global real *outputs, long output_offset, long output_stride, global real *losses, \
      long loss_offset, long loss_stride, global const long *order, long order_offset, real loss_scale,      \
      uint dropout_key, uint position, int rows

// A negative `order_offset` means that the rows come in their own order.
#define JOB_FROM_PARAMETERS       \
  {weights,                       \
   packed,                        \
   gradient,                      \
   inputs + input_offset,         \
   targets + target_offset,       \
   order + max(order_offset, 0L), \
   outputs + output_offset,       \
   losses + loss_offset,          \
   input_stride,                  \
   target_stride,                 \
   output_stride,                 \
   loss_stride,                   \
   order_offset >= 0,             \
   loss_scale,                    \
   dropout_key,                   \
   position,                      \
   0,                             \
   rows}

// A step reads the slots a, b and c, and writes y and z.
#define SLOT_PARAMETERS TILE const real *a, TILE const real *b, TILE const real *c, TILE real *y, TILE real *z
#define STEP_PARAMETERS const Job *job, SLOT_PARAMETERS

// Runs the statement after it for each vector of each of `lines` lines, with `line`, `i` and `count` set.
#if TEAM_OF_ONE
#define FOR_LINE_VECTORS(lines, length)      \
  for (idx line = 0; line < (lines); ++line) \
    for (idx i = 0, count; count = lanes_at(i, length), i < (length); i += LANES)
#else
#define FOR_LINE_VECTORS(lines, length)                                                                  \
  FOR_EACH (item, (lines) * CEIL_DIV(length, LANES))                                                     \
    for (idx line = item / CEIL_DIV(length, LANES), i = (item - line * CEIL_DIV(length, LANES)) * LANES, \
             count = lanes_at(i, length);                                                                \
         count > 0; count = 0)
#endif

INLINE void load_rows(const Job* job, global const real* data, long stride, TILE real* y, int width) {
  FOR_LINE_VECTORS (job->rows, width) {
    const long row = job->ordered ? job->order[job->first + line] : job->first + line;
    store_tile(load_global(data + row * stride + i, count), y + line * width + i, count);
  }
}

INLINE void store_rows(const Job* job, TILE const real* x, int width) {
  FOR_LINE_VECTORS (job->rows, width) {
    store_global(load_tile(x + line * width + i, count),
                 job->outputs + (job->first + line) * job->output_stride + i, count);
  }
}

INLINE void copy_columns(TILE const real* x, int x_stride, TILE real* y, int y_stride, int runs, int length) {
  FOR_LINE_VECTORS (runs, length) {
    store_tile(load_tile(x + line * x_stride + i, count), y + line * y_stride + i, count);
  }
}

// Each row goes from [outer][length] to [length][outer].
INLINE void transpose_rows(TILE const real* x, TILE real* y, int rows, int outer, int length) {
  FOR_LINE_VECTORS (rows* length, outer) {
    const int row = line / length;
    store_tile(gather_tile(x + (row * outer + i) * length + (line - row * length), length, count),
               y + line * outer + i, count);
  }
}

INLINE Job one_row(const Job* job, int row) {
  Job narrowed = *job;
  narrowed.first += row;
  narrowed.rows = 1;
  return narrowed;
}

// Narrows a gradient step to this slice of the grid's rows and its own gradient copy. Returns the first row.
INLINE int take_slice(Job* job, int gradient_stride) {
  const long slice = get_global_id(1);
  const int first = job->rows * slice / get_global_size(1);
  job->rows = job->rows * (slice + 1) / get_global_size(1) - first;
  job->gradient += slice * gradient_stride;
  return first;
}
