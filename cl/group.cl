// What the work-items of a GPU's group do together: barriers, sums, and sharing out a block. It expects:
//   ITEMS       the work-items in a group
//   SUB_GROUPS  1 if neighbouring work-items can exchange values by shuffles

// A loop that contains a barrier must end with this one, and test its condition afterwards. Otherwise PoCL
// may let one work-item's path stand for the whole group's.
#define ITERATION_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GROUP_KERNEL __attribute__((reqd_work_group_size(ITEMS, 1, 1)))

// On a CPU, PoCL runs the GPU style only on request. Unrolled register tiles would double its build time.
#if defined(POCL_DEVICE_ADDRESS_BITS) && (defined(__x86_64__) || defined(__aarch64__))
#undef UNROLL
#define UNROLL ROLLED
#endif

// ITEM is this work-item's number within its group.
#if SUB_GROUPS
#pragma OPENCL EXTENSION cl_intel_subgroups : enable
#define ITEM ((int)(get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id()))
#else
#define ITEM ((int)get_local_id(0))
#endif

INLINE vec fold(vec a, vec b, bool largest) { return largest ? larger(a, b) : a + b; }

// Folds into `value` what the other splits have left in `staging`.
INLINE vec fold_splits(vec value, int splits, int apart, bool largest, local const vec* staging) {
  for (int split = 1; split < splits; ++split) value = fold(value, staging[ITEM + split * apart], largest);
  return value;
}

// Returns the sum or the maximum, in a fixed order, of the values of `splits` work-items whose numbers differ
// by `apart`. The whole group must call it, and only work-items whose `split` is 0 get the result.
INLINE vec combine(vec value, int split, int splits, int apart, bool largest, local vec* staging) {
  if (splits == 1) return value;
#if SUB_GROUPS
  if (apart == 1 && (splits & (splits - 1)) == 0 && splits <= (int)get_max_sub_group_size()) {
    for (uint distance = 1; distance < splits; distance *= 2) {
      const vec other = {
          intel_sub_group_shuffle_xor(value.x, distance), intel_sub_group_shuffle_xor(value.y, distance),
          intel_sub_group_shuffle_xor(value.z, distance), intel_sub_group_shuffle_xor(value.w, distance)};
      value = fold(value, other, largest);
    }
    return value;
  }
#endif
  barrier(CLK_LOCAL_MEM_FENCE);
  staging[ITEM] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  return split == 0 ? fold_splits(value, splits, apart, largest, staging) : value;
}

// The layout of a block, which block_product.cl draws. A panel is a column of blocks. The OWN_ macros place
// the work-item `item` in the block. Work-items beyond the last split only help to copy the slabs.
#define BLOCK_ROWS (DOWN * TILE_ROWS)
#define BLOCK_COLUMNS (ACROSS * TILE_VECTORS * LANES)
#define PANELS CEIL_DIV(COLUMNS, BLOCK_COLUMNS)
#define BLOCKS (CEIL_DIV(ROWS, BLOCK_ROWS) * GROUPS * PANELS)
#define TILE_SUMS (TILE_ROWS * TILE_VECTORS)
#define OWN_SPLIT ((int)(item / (DOWN * ACROSS)))
#define OWN_ROW ((int)(item / ACROSS % DOWN * TILE_ROWS))
#define OWN_COLUMN(v) ((int)(item % ACROSS + (v) * ACROSS) * LANES)
#define NAMED(function) PASTE(NAME, function)
// Adds a block's sums to those that stay in registers from tile to tile. Without the condition, a compiler
// puts every such addition off to the end of the tile, which takes twice the registers.
#define KEEP_IN_REGISTERS(sums) \
  if (works) NAMED(_add)(kept_sums, sums)

// FOR_SLAB_ELEMENTS visits this work-item's elements of a slab, and numbers them with `j`. The slab's source
// is `runs` runs of `length` consecutive elements. Neighbouring work-items take neighbouring elements, so
// that their reads coalesce.
#define SIDE_BY_SIDE(length) ((length) < ITEMS ? (length) : ITEMS)
#define RUNS_AT_ONCE(length) (ITEMS / SIDE_BY_SIDE(length))
#define SLAB_FETCHES(runs, length) (CEIL_DIV(runs, RUNS_AT_ONCE(length)) * CEIL_DIV(length, ITEMS))
#define FOR_SLAB_ELEMENTS(runs, length, run, offset)                                                 \
  UNROLL                                                                                             \
  for (int j = 0; j < SLAB_FETCHES(runs, length); ++j)                                               \
    for (int run = item / SIDE_BY_SIDE(length) + j / CEIL_DIV(length, ITEMS) * RUNS_AT_ONCE(length), \
             offset = item % SIDE_BY_SIDE(length) + j % CEIL_DIV(length, ITEMS) * ITEMS, once = 1;   \
         once && (ITEMS % SIDE_BY_SIDE(length) == 0 || item < RUNS_AT_ONCE(length) * (length)) &&    \
         ((runs) % RUNS_AT_ONCE(length) == 0 || run < (runs)) && offset < (length);                  \
         once = 0)

// Reads a vector of an operand in local memory. On the layered path that is always a slab, whose vectors are
// aligned. A slot of a fused tile may have unaligned rows.
#if TEAM_OF_GRID
#define READ_OPERAND(from, pitch, count) (*(local const vec*)(from))
#else
#define READ_OPERAND load_row
#endif

// Returns where a chunk starts, if `length` things are cut evenly into `chunks`.
INLINE idx chunk_start(idx length, int chunk, int chunks) { return (long)length * chunk / chunks; }
