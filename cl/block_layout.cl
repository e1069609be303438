// Where each work-item of a GPU's group lies in a block, which block_product.cl draws. These macros are
// expanded there and in block_sums.cl, where `item` is the work-item's number and the block's shape is known.

#define NAMED(function) PASTE(NAME, function)

// A panel is a column of blocks.
#define BLOCK_ROWS (DOWN * TILE_ROWS)
#define BLOCK_COLUMNS (ACROSS * TILE_VECTORS * LANES)
#define PANELS CEIL_DIV(COLUMNS, BLOCK_COLUMNS)
#define BLOCKS (CEIL_DIV(ROWS, BLOCK_ROWS) * GROUPS * PANELS)
#define TILE_SUMS (TILE_ROWS * TILE_VECTORS)
#define FIRST_ROW_OF(block) ((block) / PANELS / GROUPS * BLOCK_ROWS)
#define FIRST_COLUMN_OF(block) ((block) % PANELS * BLOCK_COLUMNS)
#define GROUP_OF(block) ((block) / PANELS % GROUPS)

// Neighbouring work-items form a patch of register tiles, which is 8 down and 2 across where the block's
// shape allows. The numbers here are the work-items of one patch:
//
//      0  1     Work-items 1 apart read the same left operand, and those 2 apart the same right operand.
//      8  9     NVIDIA's local memory serves such a paired read in half the time.
//      2  3
//     10 11     A slot's rows are an odd number of vectors apart. So the patch's 8 rows lie in different
//      4  5     banks when it reads them, and so do the vectors that any 8 neighbours write.
//     12 13
//      6  7
//     14 15
#define PATCH_ACROSS (2 - ACROSS % 2)
#define PATCH_DOWN (DOWN % 8 == 0 ? 8 : DOWN % 4 == 0 ? 4 : 2 - DOWN % 2)
#define OWN_PATCH ((SPLIT_K > 1 ? item % (DOWN * ACROSS) : item) / (PATCH_DOWN * PATCH_ACROSS))
#define ROW_IN_PATCH \
  (PATCH_DOWN * PATCH_ACROSS == 16 ? (item & 6) + item / 8 % 2 : item / PATCH_ACROSS % PATCH_DOWN)

// The rows of a patch's register tiles interleave, in runs of as many rows as one read of `left` gives.
// ROW_OFFSET is the distance from a tile's first row to its row i.
#define ROW_RUN (LEFT_BY_ROW ? 1 : LANES)
#define ROW_OFFSET(i) ((i) / ROW_RUN * ROW_RUN * PATCH_DOWN + (i) % ROW_RUN)
#define OWN_ROW ((int)(OWN_PATCH / (ACROSS / PATCH_ACROSS) * PATCH_DOWN * TILE_ROWS + ROW_IN_PATCH * ROW_RUN))
#define OWN_COLUMN(v) \
  (((int)(OWN_PATCH % (ACROSS / PATCH_ACROSS) * PATCH_ACROSS + item % PATCH_ACROSS) + (v) * ACROSS) * LANES)
#define OWN_SPLIT ((int)(item / (DOWN * ACROSS)))

// Whether any of this work-item's register tile lies within the result. If not, it only helps to copy slabs.
#define WORKS_IN(block)                                                                                 \
  ((DOWN * ACROSS * SPLIT_K == ITEMS || OWN_SPLIT < SPLIT_K) && FIRST_ROW_OF(block) + OWN_ROW < ROWS && \
   HAS_COLUMN(FIRST_COLUMN_OF(block) + OWN_COLUMN(0)))
#define HAS_COLUMN(column) (WHOLE_PANELS || (column) < COLUMNS)
