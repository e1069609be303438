// What every step of a network may need to know, and the steps that need no generated code.

typedef struct {
  global const real* weights;
  global const vec* packed;
  global real* gradient;
  global const real* inputs;
  global const real* targets;
  global const long* order;
  global const long* places;
  global real* outputs;
  global real* derivatives;
  global real* losses;
  global real* scatter_operands;
  SparseRows sparse;
  int scatter_stride;
  long input_stride, target_stride, output_stride, derivative_stride, loss_stride;
  bool ordered, placed;
  real loss_scale, report_scale;
  uint dropout_key, position;
  int direction;  // Of a Jacobian.
  int first;      // The rows at hand are `rows` from this one of the launch.
  int rows;
#if !CPU_STYLE
  local vec* room;           // For a product's slabs, and for adding up a group's sums.
  int block, block_step;     // This group's first block of a product, and the way to its next.
  int first_term, end_term;  // Its share of a gradient's terms.
  int zero;                  // As `for_layer` explains.
  bool fresh;                // The gradient holds no sums yet, and maybe no zeros either.
#endif
} Job;

#define JOB_PARAMETERS                                                                                      \
  MATRIX_PARAMETERS(const, weights), global const vec *packed, global real *gradient, long gradient_offset, \
      MATRIX_PARAMETERS(const, inputs), MATRIX_PARAMETERS(const, targets), MATRIX_PARAMETERS(, outputs),    \
      MATRIX_PARAMETERS(, derivatives), MATRIX_PARAMETERS(, losses), global const long *order,              \
      long order_offset, global const long *places, long places_offset, real loss_scale, real report_scale, \
      uint dropout_key, uint position, int direction, int rows, global real *scatter_operands,              \
      int scatter_stride, SPARSE_PARAMETERS

// A negative `order_offset` means that the rows come in their own order, and a negative `places_offset` that
// their places in the batch run on from `position`.
#define JOB_FROM_PARAMETERS          \
  {weights + weights_offset,         \
   packed,                           \
   gradient + gradient_offset,       \
   inputs + inputs_offset,           \
   targets + targets_offset,         \
   order + max(order_offset, 0L),    \
   places + max(places_offset, 0L),  \
   outputs + outputs_offset,         \
   derivatives + derivatives_offset, \
   losses + losses_offset,           \
   scatter_operands,                 \
   SPARSE_FROM_PARAMETERS,           \
   scatter_stride,                   \
   inputs_stride,                    \
   targets_stride,                   \
   outputs_stride,                   \
   derivatives_stride,               \
   losses_stride,                    \
   order_offset >= 0,                \
   places_offset >= 0,               \
   loss_scale,                       \
   report_scale,                     \
   dropout_key,                      \
   position,                         \
   direction,                        \
   0,                                \
   rows}

// The launch covers `members` members of a population from `first_member`, whose rows are the job's.
#define MEMBER_PARAMETERS int first_member, int members, long data_step, long result_step

// Moves a job on to the rows of a later member.
INLINE void skip_members(Job* job, long count, long data_step, long result_step) {
  job->inputs += count * data_step * job->input_stride;
  job->targets += count * data_step * job->target_stride;
  job->outputs += count * result_step * job->output_stride;
  job->losses += count * result_step;
}

// The job of one part of one member's rows in a fused launch. Its rows are still to be chosen.
#define JOB_OF_PART(job, member, part)                     \
  Job job = JOB_FROM_PARAMETERS;                           \
  skip_members(&job, member, data_step, result_step);      \
  job.weights += (first_member + member) * weights_stride; \
  job.gradient += part * GRADIENT_STRIDE + (first_member + member) * MEMBER_STRIDE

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

// The row of the inputs and the targets for one of those at hand.
INLINE long data_row(const Job* job, int row) {
  return job->ordered ? job->order[job->first + row] : job->first + row;
}

// The next tile's rows arrive while this one is worked on. OpenCL's own `prefetch` does nothing on PoCL.
INLINE void fetch_next_rows(const Job* job, global const real* data, long stride, int width) {
#if TEAM_OF_ONE && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
  for (int i = 0; !job->ordered && width <= 256 && i < job->rows; i += max(1, LANES / width)) {
    FOR_VECTORS (j, width) __builtin_prefetch(data + (job->first + job->rows + i) * stride + j, 0, 2);
  }
#endif
}

INLINE void load_rows(const Job* job, global const real* data, long stride, TILE real* y, int pitch,
                      int width) {
  fetch_next_rows(job, data, stride, width);
  FOR_LINE_VECTORS (job->rows, width) {
    store_row(load_global(data + data_row(job, line) * stride + i, count), y + line * pitch + i, pitch,
              count);
  }
}

INLINE void store_rows(const Job* job, TILE const real* x, int pitch, int width) {
  FOR_LINE_VECTORS (job->rows, width) {
    store_global(load_row(x + line * pitch + i, pitch, count),
                 job->outputs + (job->first + line) * job->output_stride + i, count);
  }
}

// A row's values go `step` apart, from `offset` for each direction.
INLINE void store_derivatives(const Job* job, TILE const real* x, int pitch, int width, int step,
                              int offset) {
  FOR_LINE_VECTORS (job->rows, width) {
    global real* row = job->derivatives + (job->first + line) * job->derivative_stride;
    scatter_global(load_row(x + line * pitch + i, pitch, count), row + job->direction * offset + i * step,
                   step, count);
  }
}

INLINE void store_losses(const Job* job, TILE const real* trained, TILE const real* reported) {
  FOR_LINE_VECTORS (1, job->rows) {
    store_global(load_tile(trained + i, count), job->losses + job->first + i, count);
    store_global(load_tile(reported + i, count), job->losses + job->loss_stride + job->first + i, count);
  }
}

INLINE void load_direction(const Job* job, TILE real* y, int pitch) {
  FOR_EACH (i, job->rows * pitch) y[i] = i % pitch == job->direction ? 1 : 0;
}

INLINE void copy_columns(TILE const real* x, int x_stride, TILE real* y, int y_stride, int runs, int length) {
  FOR_LINE_VECTORS (runs, length) {
    store_tile(load_tile(x + line * x_stride + i, count), y + line * y_stride + i, count);
  }
}

// Each row goes from [outer][length] to [length][outer].
INLINE void transpose_rows(TILE const real* x, TILE real* y, int rows, int outer, int length) {
  // An image's few channels would leave most of a vector empty.
  if (TEAM_OF_ONE && outer <= LANES / 2) {
    for (int row = 0; row < rows; ++row, x += outer * length, y += outer * length) {
      for (long place = 0; place < length; ++place) {
        for (int k = 0; k < outer; ++k) y[place * outer + k] = x[k * length + place];
      }
    }
    return;
  }
  FOR_LINE_VECTORS (rows* length, outer) {
    const int row = line / length;
    store_tile(gather_tile(x + (row * outer + i) * length + (line - row * length), length, count),
               y + line * outer + i, count);
  }
}

// Place j of y's lines is the sum of x's places from `sources[starts[j]]` up to `sources[starts[j + 1]]`.
INLINE void gather_places(TILE const real* x, TILE real* y, constant int* starts, constant int* sources,
                          int outer, int x_length, int y_length, int inner) {
  FOR_LINE_VECTORS (outer* y_length, inner) {
    const int place = line % y_length;
    TILE const real* from = x + line / y_length * x_length * inner + i;
    vec sum = ZERO;
    for (int k = starts[place]; k < starts[place + 1]; ++k) {
      const vec term = load_tile(from + sources[k] * inner, count);
      sum = k == starts[place] ? term : sum + term;
    }
    store_tile(sum, y + line * inner + i, count);
  }
}

// The weights of the channels from `cell` on, for a vector that may pass from one pixel to the next.
INLINE vec cycle_channels(global const real* weights, int channels, int cell) {
  real lane[LANES];
  UNROLL
  for (int i = 0; i < LANES; ++i) lane[i] = weights[(cell + i) % channels];
  return LOAD(lane);
}

// Adds each channel's sum over the pixels to `gradient`.
INLINE void channel_sums(TILE const real* x, global real* gradient, int pixels, int channels) {
  FOR_LINE_VECTORS (1, channels) {
    Sum total = NO_SUM;
    for (int first = 0; first < pixels; first += 256) {
      vec sum = ZERO;
      for (int pixel = first; pixel < min(pixels, first + 256); ++pixel)
        sum += load_tile(x + pixel * channels + i, count);
      add_to(&total, sum);
    }
    store_global(load_global(gradient + i, count) + total.sum, gradient + i, count);
  }
}

// The same function as `random::mix` on the host.
INLINE uint mix_bits(uint key, uint counter) {
  uint bits = key ^ (counter * 0x9e3779b9U);
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return bits ^ (bits >> 16);
}

INLINE void dropout_mask(const Job* job, TILE real* y, int pixels, int channels, uint layer, uint threshold,
                         real gain) {
  const uint layer_key = mix_bits(job->dropout_key, layer);
  FOR_EACH (i, job->rows * pixels * channels) {
    const int line = i / channels;
    const int row = line / pixels;
    const uint unit = (i - line * channels) * pixels + (line - row * pixels);
    const uint place = job->placed ? (uint)job->places[job->first + row] : job->position + job->first + row;
    y[i] = mix_bits(mix_bits(layer_key, place), unit) >= threshold ? gain : 0;
  }
}

// A step's function counts its weights from its first, so that layers of one shape can share the function.
INLINE Job for_layer(const Job* job, int weights, int packed) {
  Job own = *job;
  own.weights += weights;
  own.gradient += weights;
  own.packed += packed;
#if !CPU_STYLE
  // A compiler would work out every layer's addresses once, and keep them all in registers that the sums
  // need. It cannot if they depend on a 0 that it does not know.
  own.zero = (job->first + weights) >> 31;
#endif
  return own;
}

INLINE Job one_row(const Job* job, int row) {
  Job narrowed = *job;
  narrowed.first += row;
  narrowed.rows = 1;
  return narrowed;
}

// Narrows a CPU's gradient step to this slice of the grid's rows and its own gradient copy. Returns the first
// row.
INLINE int take_slice(Job* job, int gradient_stride) {
  const long slice = get_global_id(1);
  const int first = job->rows * slice / get_global_size(1);
  job->rows = job->rows * (slice + 1) / get_global_size(1) - first;
  job->gradient += slice * gradient_stride;
  return first;
}
