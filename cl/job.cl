// The job, which is what every step of a network may need to know, and the steps that need no generated code.
// The fields that come from parameters are those of `Job` in engine/device/pipeline.hpp.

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
  int time;       // In a loop, the step of the sequence.
  int first;      // The step works on `rows` rows, from this row of the launch.
  int rows;
#if !CPU_STYLE
  local vec* staging;     // For a product's slabs, and for adding up the work-items' sums.
  int block, block_step;  // This group's first block of a product, and the distance to its next.
  int first_k, end_k;     // This group's chunk of a gradient's K dimension.
  int zero;               // As `for_step` in group_job.cl explains.
  bool fresh;  // The gradient's sums may hold anything, so a step overwrites them instead of adding.
#endif
} Job;

#define JOB_PARAMETERS                                                                                      \
  MATRIX_PARAMETERS(const, weights), global const vec *packed, global real *gradient, long gradient_offset, \
      MATRIX_PARAMETERS(const, inputs), MATRIX_PARAMETERS(const, targets), MATRIX_PARAMETERS(, outputs),    \
      MATRIX_PARAMETERS(, derivatives), MATRIX_PARAMETERS(, losses), global const long *order,              \
      long order_offset, global const long *places, long places_offset, real loss_scale, real report_scale, \
      uint dropout_key, uint position, int direction, int time, int rows, global real *scatter_operands,    \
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
   time,                             \
   0,                                \
   rows}

// A launch covers `members` members of a population, from `first_member`, whose rows the job points at.
// `data_step` and `result_step` are as in `Members`: the rows from one member to the next.
#define MEMBER_PARAMETERS int first_member, int members, long data_step, long result_step

// As in `OwnSteps`. If `steps` is above 0, a part is a whole batch. Its group then updates the weights
// itself, and goes on to the next `rows` rows. Each such training step has its own `scalars` and dropout key.
#define STEP_PARAMETERS \
  int steps, MATRIX_PARAMETERS(, state), global const real *scalars, global const long *dropout_keys

INLINE void begin_step(Job* job, int step, int rows, global const long* dropout_keys) {
  job->dropout_key = dropout_keys[step];
  job->position = -step * rows;
}

// Moves a job on to the rows of a later member.
INLINE void skip_members(Job* job, long count, long data_step, long result_step) {
  job->inputs += count * data_step * job->input_stride;
  job->targets += count * data_step * job->target_stride;
  job->outputs += count * result_step * job->output_stride;
  job->losses += count * result_step;
}

// Declares the job for one part of one member's rows in a fused launch. The caller sets `first` and `rows`.
// GRADIENT_STRIDE is the distance between copies of the gradient, and MEMBER_STRIDE that between members.
#define JOB_OF_PART(job, member, part)                     \
  Job job = JOB_FROM_PARAMETERS;                           \
  skip_members(&job, member, data_step, result_step);      \
  job.weights += (first_member + member) * weights_stride; \
  job.gradient += part * GRADIENT_STRIDE + (first_member + member) * MEMBER_STRIDE

// Shares `runs` runs of `length` elements among the team, a vector at a time. The next statement sees the
// run's number as `run`, the vector's offset in the run as `i`, and its count of elements as `count`.
#if TEAM_OF_ONE
#define FOR_RUN_VECTORS(run, runs, length) \
  for (idx run = 0; run < (runs); ++run)   \
    for (idx i = 0, count; count = lanes_at(i, length), i < (length); i += LANES)
#else
#define FOR_RUN_VECTORS(run, runs, length)                                                             \
  FOR_EACH (task, (runs) * CEIL_DIV(length, LANES))                                                    \
    for (idx run = task / CEIL_DIV(length, LANES), i = (task - run * CEIL_DIV(length, LANES)) * LANES, \
             count = lanes_at(i, length);                                                              \
         count > 0; count = 0)
#endif

// Returns the row of the inputs and the targets that is the job's row `row`.
INLINE long data_row(const Job* job, int row) {
  return job->ordered ? job->order[job->first + row] : job->first + row;
}

// Prefetches the next tile's rows on a CPU. OpenCL's own `prefetch` does nothing on PoCL.
INLINE void fetch_next_rows(const Job* job, global const real* data, long stride, int width) {
#if TEAM_OF_ONE && NATIVE_CPU
  for (int i = 0; !job->ordered && width <= 256 && i < job->rows; i += max(1, LANES / width)) {
    FOR_VECTORS (j, width) __builtin_prefetch(data + (job->first + job->rows + i) * stride + j, 0, 2);
  }
#endif
}

INLINE void load_rows(const Job* job, global const real* data, long stride, TILE real* y, int pitch,
                      int width) {
  fetch_next_rows(job, data, stride, width);
  FOR_RUN_VECTORS (row, job->rows, width) {
    store_row(load_global(data + data_row(job, row) * stride + i, count), y + row * pitch + i, pitch, count);
  }
}

INLINE void store_rows(const Job* job, TILE const real* x, int pitch, int width) {
  FOR_RUN_VECTORS (row, job->rows, width) {
    store_global(load_row(x + row * pitch + i, pitch, count),
                 job->outputs + (job->first + row) * job->output_stride + i, count);
  }
}

// Stores each row's elements `step` apart. Each direction starts `offset` further on.
INLINE void store_derivatives(const Job* job, TILE const real* x, int pitch, int width, int step,
                              int offset) {
  FOR_RUN_VECTORS (row, job->rows, width) {
    global real* to = job->derivatives + (job->first + row) * job->derivative_stride;
    scatter_global(load_row(x + row * pitch + i, pitch, count), to + job->direction * offset + i * step, step,
                   count);
  }
}

INLINE void store_losses(const Job* job, TILE const real* trained, TILE const real* reported) {
  FOR_RUN_VECTORS (run, 1, job->rows) {
    store_global(load_tile(trained + i, count), job->losses + job->first + i, count);
    store_global(load_tile(reported + i, count), job->losses + job->loss_stride + job->first + i, count);
  }
}

INLINE void load_direction(const Job* job, TILE real* y, int pitch) {
  FOR_EACH (i, job->rows * pitch) y[i] = i % pitch == job->direction ? 1 : 0;
}

INLINE void copy_columns(TILE const real* x, int x_stride, TILE real* y, int y_stride, int runs, int length) {
  FOR_RUN_VECTORS (run, runs, length) {
    store_tile(load_tile(x + run * x_stride + i, count), y + run * y_stride + i, count);
  }
}

// Transposes each row from [outer][length] to [length][outer].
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
  FOR_RUN_VECTORS (run, rows * length, outer) {
    const int row = run / length;
    store_tile(gather_tile(x + (row * outer + i) * length + (run - row * length), length, count),
               y + run * outer + i, count);
  }
}

// `ir::Gather`: element j of each slice of y is the sum of the elements of x's slice that `sources` lists,
// from `starts[j]` up to `starts[j + 1]`. If it is `weighted`, each is multiplied by its factor.
INLINE void gather_places(TILE const real* x, TILE real* y, constant int* starts, constant int* sources,
                          bool weighted, constant real* factors, int outer, int x_length, int y_length,
                          int inner) {
  FOR_RUN_VECTORS (run, outer * y_length, inner) {
    const int place = run % y_length;
    TILE const real* from = x + run / y_length * x_length * inner + i;
    vec sum = ZERO;
    for (int k = starts[place]; k < starts[place + 1]; ++k) {
      const vec value = load_tile(from + sources[k] * inner, count);
      if (weighted) {
        sum = MULTIPLY_ADD((vec)(factors[k]), value, sum);
      } else {
        sum = k == starts[place] ? value : sum + value;
      }
    }
    store_tile(sum, y + run * inner + i, count);
  }
}

// Returns the per-channel weights for the vector at `element`, which may span several pixels.
INLINE vec cycle_channels(global const real* weights, int channels, int element) {
  real lane[LANES];
  UNROLL
  for (int i = 0; i < LANES; ++i) lane[i] = weights[(element + i) % channels];
  return LOAD(lane);
}

// Adds each channel's sum over the pixels to `gradient`.
INLINE void channel_sums(TILE const real* x, global real* gradient, int pixels, int channels) {
  FOR_RUN_VECTORS (run, 1, channels) {
    Sum total = NO_SUM;
    for (int first = 0; first < pixels; first += 256) {
      vec sum = ZERO;
      for (int pixel = first; pixel < min(pixels, first + 256); ++pixel)
        sum += load_row(x + pixel * channels + i, 1, count);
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
    const int pixel = i / channels;
    const int row = pixel / pixels;
    const uint unit = (i - pixel * channels) * pixels + (pixel - row * pixels);
    const uint place = job->placed ? (uint)job->places[job->first + row] : job->position + job->first + row;
    y[i] = mix_bits(mix_bits(layer_key, place), unit) >= threshold ? gain : 0;
  }
}

// Returns the job with its weights and gradient moved on to a step's first weight. A step's function counts
// from there, so layers of one shape can share the function.
INLINE Job for_layer(const Job* job, int weights, int packed) {
  Job own = *job;
  own.weights += weights;
  own.gradient += weights;
  own.packed += packed;
  return own;
}

INLINE Job one_row(const Job* job, int row) {
  Job narrowed = *job;
  narrowed.first += row;
  narrowed.rows = 1;
  return narrowed;
}

// Narrows a CPU's gradient step to one chunk of the rows, which the grid's second axis picks, and to that
// chunk's copy of the gradient. Returns the chunk's first row.
INLINE int take_chunk(Job* job, int gradient_stride) {
  const long chunk = get_global_id(1);
  const int first = job->rows * chunk / get_global_size(1);
  job->rows = job->rows * (chunk + 1) / get_global_size(1) - first;
  job->gradient += chunk * gradient_stride;
  return first;
}
