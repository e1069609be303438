// What the work-items of a GPU's group do together: barriers and sums. It expects:
//   ITEMS       the work-items in a group
//   SUB_GROUPS  1 if neighbouring work-items can exchange values by shuffles

// A loop that contains a barrier must end with this one, and test its condition afterwards. Otherwise PoCL
// may let one work-item's path stand for the whole group's.
#define ITERATION_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
// AMD's compiler would take so many registers that a group had its compute unit to itself.
#if defined(__AMDGCN__) && !FLOAT64
#define GROUP_KERNEL __attribute__((reqd_work_group_size(ITEMS, 1, 1), amdgpu_waves_per_eu(2)))
#else
#define GROUP_KERNEL __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
#endif

// On a CPU, PoCL runs the GPU style only on request. Unrolled register tiles would double its build time.
#if defined(POCL_DEVICE_ADDRESS_BITS) && (defined(__x86_64__) || defined(__aarch64__))
#undef UNROLL
#define UNROLL ROLLED
#define PARTLY_UNROLL ROLLED
#else
#define PARTLY_UNROLL _Pragma("unroll 4")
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
  PARTLY_UNROLL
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

// Returns the row that takes the place of `row`, where neighbouring work-items go through a tile's rows of so
// many `vectors`. Any 8 of them then touch different banks. Rows change places within each group of 8.
INLINE int in_bank_order(uint row, int vectors) {
  if (TEAM_OF_GRID || (vectors != 2 && vectors != 4)) return row;
  return row / 8 * 8 + row % (8 / vectors) * vectors + row % 8 / (8 / vectors);
}

// Returns where a chunk starts, if `length` things are cut evenly into `chunks`.
INLINE idx chunk_start(idx length, int chunk, int chunks) {
  const idx each = length / chunks;
  return chunk * each + min((idx)chunk, length - each * chunks);
}
