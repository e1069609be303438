// The parts of a network's job that only a GPU's groups have.

INLINE void add_to_gradient(const Job* job, vec sum, idx place, idx count) {
  store_global(job->fresh ? sum : load_global(job->gradient + place, count) + sum, job->gradient + place,
               count);
}

// Returns the job for a step whose weights' gradient an earlier step has already written.
INLINE Job adding_again(Job job) {
  job.fresh = false;
  return job;
}

// These move a slot from the tile to global scratch, and back. The work-item that spills a vector is the one
// that restores it, so global memory needs no barrier.
#if !TEAM_OF_GRID
INLINE void spill(const Job* job, local const real* x, int pitch, global real* to, int width) {
  FOR_RUN_VECTORS (row, job->rows, width)
    ((global vec*)to)[task] = load_row(x + row * pitch + i, pitch, count);
}

INLINE void restore(const Job* job, global const real* from, local real* y, int pitch, int width) {
  FOR_RUN_VECTORS (row, job->rows, width)
    store_row(((global const vec*)from)[task], y + row * pitch + i, pitch, count);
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

// Returns this group's job within a share. A group outside the share gets an empty range of k and a block
// beyond the result. It still passes the step's barriers, since PoCL cannot compile many barriers that might
// be skipped.
INLINE Job take_share(const Job* job, local vec* staging, Share share, int depth_per_row) {
  Job own = for_layer(job, share.weights, 0);
  own.staging = staging;
  own.block = share.blocks;
  const int group = (int)get_group_id(0) - share.first_group;
  if (group < 0 || group >= share.blocks * share.chunks) return own;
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
