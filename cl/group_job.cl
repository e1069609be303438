// The parts of a network's job that only a GPU's groups have.

INLINE void add_to_gradient(const Job* job, vec sum, idx place, idx count) {
  store_global(job->fresh ? sum : load_global(job->gradient + place, count) + sum, job->gradient + place,
               count);
}

// For a step that is not the first to add to its weights' gradient.
INLINE Job adding_again(Job job) {
  job.fresh = false;
  return job;
}

// The item that spills a vector is the one that restores it, so global memory needs no barrier.
#if !TEAM_OF_GRID
INLINE void spill(const Job* job, local const real* x, int pitch, global real* to, int width) {
  FOR_LINE_VECTORS (job->rows, width) ((global vec*)to)[item] = load_row(x + line * pitch + i, pitch, count);
}

INLINE void restore(const Job* job, global const real* from, local real* y, int pitch, int width) {
  FOR_LINE_VECTORS (job->rows, width)
    store_row(((global const vec*)from)[item], y + line * pitch + i, pitch, count);
}
#endif

// On the layered path the grid's second axis cuts the rows into tiles, and the groups along its first share a
// tile.
INLINE void take_tile(Job* job, local vec* room) {
  job->first = slice_start(job->rows, get_group_id(1), get_num_groups(1));
  job->rows = slice_start(job->rows, get_group_id(1) + 1, get_num_groups(1)) - job->first;
  job->room = room;
  job->block = get_group_id(0);
  job->block_step = get_num_groups(0);
}

// The groups from `first_group` on each take one slice of one block of the gradient of `count` weights. With
// several slices, each has sums of its own in `scratch`.
typedef struct {
  int first_group, blocks, slices, weights, count;
  global real* scratch;
} Share;

// Any other group gets no terms, and a block beyond the result. It still passes the step's few barriers,
// since PoCL cannot compile many barriers that might be skipped.
INLINE Job take_share(const Job* job, local vec* room, Share share, int terms_in_row) {
  Job own = for_layer(job, share.weights, 0);
  own.room = room;
  own.block = share.blocks;
  const int group = (int)get_group_id(0) - share.first_group;
  if (group < 0 || group >= share.blocks * share.slices) return own;
  const int slice = group / share.blocks;
  own.block = group - slice * share.blocks;
  own.first_term = slice_start(job->rows * terms_in_row, slice, share.slices);
  own.end_term = slice_start(job->rows * terms_in_row, slice + 1, share.slices);
  own.fresh = share.slices > 1;
  if (own.fresh) own.gradient = share.scratch + slice * share.count;
  return own;
}

INLINE void add_merged(vec sum, global real* to, idx count) {
  store_global(load_global(to, count) + sum, to, count);
}
