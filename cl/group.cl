// What the work-items of a GPU's group do together. The generator defines before this:
//   ITEMS       the work-items in a group
//   SUB_GROUPS  1 if neighbouring ones can exchange values directly

// A loop that holds a barrier ends with one, and a loop tests its condition after that. Otherwise PoCL may
// let one item's path stand for the whole group's.
#define END_OF_TURN barrier(CLK_LOCAL_MEM_FENCE)
#define GROUP_KERNEL __attribute__((reqd_work_group_size(ITEMS, 1, 1)))

// PoCL on a CPU takes this schedule only on request, and needs twice as long to build the unrolled tiles.
#if defined(POCL_DEVICE_ADDRESS_BITS) && (defined(__x86_64__) || defined(__aarch64__))
#undef UNROLL
#define UNROLL ROLLED
#endif

#if SUB_GROUPS
#pragma OPENCL EXTENSION cl_intel_subgroups : enable
#define ITEM ((int)(get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id()))
#else
#define ITEM ((int)get_local_id(0))
#endif

INLINE vec fold(vec a, vec b, bool largest) { return largest ? larger(a, b) : a + b; }

// Folds into `value` what the other ways have left in `room`.
INLINE vec fold_ways(vec value, int ways, int apart, bool largest, local const vec* room) {
  for (int way = 1; way < ways; ++way) value = fold(value, room[ITEM + way * apart], largest);
  return value;
}

// The sum or the maximum, in a fixed order, of the values of `ways` items that lie `apart`. Every item must
// call it, and only those whose `way` is 0 get the result.
INLINE vec combine(vec value, int way, int ways, int apart, bool largest, local vec* room) {
  if (ways == 1) return value;
#if SUB_GROUPS
  if (apart == 1 && (ways & (ways - 1)) == 0 && ways <= (int)get_max_sub_group_size()) {
    for (uint distance = 1; distance < ways; distance *= 2) {
      const vec other = {
          intel_sub_group_shuffle_xor(value.x, distance), intel_sub_group_shuffle_xor(value.y, distance),
          intel_sub_group_shuffle_xor(value.z, distance), intel_sub_group_shuffle_xor(value.w, distance)};
      value = fold(value, other, largest);
    }
    return value;
  }
#endif
  barrier(CLK_LOCAL_MEM_FENCE);
  room[ITEM] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  return way == 0 ? fold_ways(value, ways, apart, largest, room) : value;
}

// A group works on one block of a result at a time. Its items are WAYS layers of DOWN x ACROSS register
// tiles, each of TILE_ROWS x TILE_VECTORS. The layers split the terms of each sum, and any further items only
// help to stage them.
#define BLOCK_ROWS (DOWN * TILE_ROWS)
#define BLOCK_COLUMNS (ACROSS * TILE_VECTORS * LANES)
#define PANELS CEIL_DIV(COLUMNS, BLOCK_COLUMNS)
#define BLOCKS (CEIL_DIV(ROWS, BLOCK_ROWS) * GROUPS * PANELS)
#define TILE_SUMS (TILE_ROWS * TILE_VECTORS)
#define WAY ((int)(item / (DOWN * ACROSS)))
#define OWN_ROW ((int)(item / ACROSS % DOWN * TILE_ROWS))
#define OWN_COLUMN(v) ((int)(item % ACROSS + (v) * ACROSS) * LANES)
#define OWN(function) PASTE(NAME, function)
// Without the condition a compiler puts every such addition off to the end of the tile, which takes twice the
// registers.
#define HOLD(sums) \
  if (works) OWN(_add)(held, sums)

// Visits an item's cells of a slab, whose source has `lines` runs of `run` neighbouring values. Neighbouring
// items take neighbouring values, and an item's own lie a constant distance apart.
#define SIDE_BY_SIDE(run) ((run) < ITEMS ? (run) : ITEMS)
#define LINES_AT_ONCE(run) (ITEMS / SIDE_BY_SIDE(run))
#define STAGED_CELLS(lines, run) (CEIL_DIV(lines, LINES_AT_ONCE(run)) * CEIL_DIV(run, ITEMS))
#define FOR_CELLS(lines, run, line, cell)                                                     \
  UNROLL                                                                                      \
  for (int j = 0; j < STAGED_CELLS(lines, run); ++j)                                          \
    for (int line = item / SIDE_BY_SIDE(run) + j / CEIL_DIV(run, ITEMS) * LINES_AT_ONCE(run), \
             cell = item % SIDE_BY_SIDE(run) + j % CEIL_DIV(run, ITEMS) * ITEMS, once = 1;    \
         once && (ITEMS % SIDE_BY_SIDE(run) == 0 || item < LINES_AT_ONCE(run) * (run)) &&     \
         ((lines) % LINES_AT_ONCE(run) == 0 || line < (lines)) && cell < (run);               \
         once = 0)

// Only a tile can have rows that are not whole vectors, and a grid has only slabs in local memory.
#if TEAM_OF_GRID
#define READ_OPERAND(from, pitch, count) (*(local const vec*)(from))
#else
#define READ_OPERAND load_row
#endif

// Where slice `slice` of `slices` starts among so many terms.
INLINE idx slice_start(idx terms, int slice, int slices) { return (long)terms * slice / slices; }
