// The parts of a network's job that only a GPU's groups have.

// Returns the job for the step with this `number`, as `for_layer` does. A compiler would compute every step's
// addresses once, and keep them all in registers that the sums need. It cannot if each step's addresses
// depend on a value of its own, which the compiler does not know to be 0.
INLINE Job for_step(const Job* job, int weights, int number) {
  Job own = *job;
  own.zero = (job->first + number) >> 31;
  own.weights += own.zero;
  return for_layer(&own, weights, 0);
}

INLINE void add_to_gradient(const Job* job, vec sum, idx place, idx count, bool again) {
  store_global(job->fresh && !again ? sum : load_global(job->gradient + place, count) + sum,
               job->gradient + place, count);
}

// Returns the job for a step whose sums an earlier step has already written.
INLINE Job adding_again(Job job) {
  job.fresh = false;
  return job;
}

// Copies `rows` rows of `width` elements. `read` gives a vector, which `write` sees as `value`. Both see
// the vector's `row`, its offset `i` in the row, and its `count` of elements. Each work-item reads
// `in_flight` vectors, at most MOST_IN_FLIGHT, before it waits for the first.
#define MOST_IN_FLIGHT 4
#define FOR_FLIGHT(rows, width, in_flight)                                                          \
  UNROLL                                                                                            \
  for (int j = 0; j < (in_flight); ++j)                                                             \
    for (int task = first + j * (int)TEAM_SIZE, row = in_bank_order((uint)task / vectors, vectors), \
             i = (uint)task % vectors * LANES, count = lanes_at(i, width), once = 1;                \
         once && row < (rows); once = 0)
#define COPY_ROWS(rows, width, in_flight, read, write)                                 \
  const int vectors = CEIL_DIV(width, LANES);                                          \
  ROLLED                                                                               \
  for (int first = (int)TEAM_RANK + job->zero; (uint)first / vectors / 8 * 8 < (rows); \
       first += (in_flight) * (int)TEAM_SIZE) {                                        \
    vec values[MOST_IN_FLIGHT] = {ZERO};                                               \
    FOR_FLIGHT (rows, width, in_flight) values[j] = read;                              \
    FOR_FLIGHT (rows, width, in_flight) {                                              \
      const vec value = values[j];                                                     \
      write;                                                                           \
    }                                                                                  \
  }

// Whether a caller's rows can be moved in whole vectors. That takes a quarter of the instructions.
INLINE bool has_whole_vectors(global const real* data, long stride, int width) {
  return width % LANES == 0 && stride % LANES == 0 && (size_t)data % sizeof(vec) == 0;
}

// These two are the forms of job.cl's `load_rows` and `store_rows` for a GPU's generated steps.
INLINE void group_load_rows(const Job* job, global const real* data, long stride, TILE real* y, int pitch,
                            int width, int in_flight) {
  if (has_whole_vectors(data, stride, width)) {
    COPY_ROWS(job->rows, width, in_flight, *(global const vec*)(data + data_row(job, row) * stride + i),
              store_row(value, y + row * pitch + i, pitch, count));
  } else {
    COPY_ROWS(job->rows, width, in_flight, load_global(data + data_row(job, row) * stride + i, count),
              store_row(value, y + row * pitch + i, pitch, count));
  }
}

INLINE void group_store_rows(const Job* job, TILE const real* x, int pitch, int width) {
  global real* const outputs = job->outputs + job->first * job->output_stride;
  if (has_whole_vectors(outputs, job->output_stride, width)) {
    COPY_ROWS(job->rows, width, 1, load_row(x + row * pitch + i, pitch, count),
              *(global vec*)(outputs + row * job->output_stride + i) = value);
  } else {
    COPY_ROWS(job->rows, width, 1, load_row(x + row * pitch + i, pitch, count),
              store_global(value, outputs + row * job->output_stride + i, count));
  }
}

// These move a slot from the tile to global scratch, and back. The work-item that spills a vector is the one
// that restores it, so global memory needs no barrier. The slot has `runs` runs of `width` elements.
#if !TEAM_OF_GRID
INLINE void spill(const Job* job, local const real* x, int pitch, global real* to, int runs, int width,
                  int in_flight) {
  COPY_ROWS(runs, width, in_flight, load_row(x + row * pitch + i, pitch, count),
            ((global vec*)to)[row * vectors + i / LANES] = value);
}

INLINE void restore(const Job* job, global const real* from, local real* y, int pitch, int runs, int width,
                    int in_flight) {
  COPY_ROWS(runs, width, in_flight, ((global const vec*)from)[row * vectors + i / LANES],
            store_row(value, y + row * pitch + i, pitch, count));
}
#endif

// Narrows a layered launch's job to this group's rows and blocks. The grid's second axis cuts the rows into
// tiles, and the groups along its first axis share a tile.
INLINE void take_tile(Job* job, local vec* staging) {
  job->first = chunk_start(job->rows, get_group_id(1), get_num_groups(1));
  job->rows = chunk_start(job->rows, get_group_id(1) + 1, get_num_groups(1)) - job->first;
  job->staging = staging;
  job->block = get_group_id(0);
  job->block_step = get_num_groups(0);
}

// The part of a gradient launch that serves `count` weights, from the index `weights`. Each group from
// `first_group` on takes one block, and one chunk of its K dimension. If there are several chunks, each has
// its own sums in `scratch`.
typedef struct {
  int first_group, blocks, chunks, weights, count;
  global real* scratch;
} Share;

INLINE bool is_in_share(Share share) {
  return (uint)((int)get_group_id(0) - share.first_group) < share.blocks * share.chunks;
}

// Returns this group's job within a share. A group outside the share gets an empty range of k and a block
// beyond the result. So it can still pass the step's barriers, if the driver cannot skip them.
INLINE Job take_share(const Job* job, local vec* staging, Share share, int depth_per_row) {
  Job own = for_step(job, share.weights, share.first_group);
  own.staging = staging;
  own.block = share.blocks;
  if (!is_in_share(share)) return own;
  const int group = (int)get_group_id(0) - share.first_group;
  const int chunk = group / share.blocks;
  own.block = group - chunk * share.blocks;
  own.first_k = chunk_start(job->rows * depth_per_row, chunk, share.chunks);
  own.end_k = chunk_start(job->rows * depth_per_row, chunk + 1, share.chunks);
  own.fresh = share.chunks > 1;
  if (own.fresh) own.gradient = share.scratch + chunk * share.count;
  return own;
}

INLINE void add_merged(vec sum, global real* to, idx count) {
  store_global(load_global(to, count) + sum, to, count);
}
