// A GPU's matrix product, result = left x right. A work-group computes one block of the result at a time.
//
//                          +---------------+
//                    right |=====slab======|  A slab is SLAB values of k. The group copies both operands'
//                          |               |  slabs to local memory, multiplies them, and moves on along k.
//           left           +---------------+
//    +--------+--------+   +---+---+---+---+
//    |  slab  |        |   |   |   |   |   |  The block is DOWN x ACROSS register tiles, one for each
//    |        |  k ->  |   +---+---+---+---+  work-item. A tile is TILE_ROWS x TILE_VECTORS vectors of sums.
//    |        |        |   |   |   |   |   |  block_layout.cl says how the tiles interleave.
//    +--------+--------+   +---+---+---+---+
//
// Split-K: SPLIT_K work-items have the same register tile, and take K_STEP values of k each in rotation.
// Their sums are added up at the end of the block.
//
// Besides the block's shape above, it expects:
//   NAME, SIGNATURE              the function's name, and its head
//   GROUPS, ROWS, COLUMNS        the result is GROUPS matrices of this size, as in a grouped convolution
//   FIRST_K, END_K               the range of k that this group sums over
//   FIRST_BLOCK, BLOCK_STEP      the blocks that this group takes, or only the first if ONE_BLOCK is 1
//   LEFT(row, k, more_rows, more_k), RIGHT(k, column, more_k, more_columns)
//                                the piece of an operand that starts so far beyond this element
//   LEFT_PIECE, RIGHT_PIECE      the type of such a piece: `real`, or `vec` if the operand is aligned
//   LEFT_BY_ROW                  1 if left is contiguous along k, and 0 if it is across k. Its slab is too.
//   RIGHT_ALONG_DEPTH            1 if right is contiguous along k. Its slab never is.
//   LEFT_PITCH, RIGHT_PITCH      the distance in local memory from one contiguous run to the next
//   LEFT_IN_PLACE, RIGHT_IN_PLACE        1 if the operand is read from the slot x0 or x1, without a slab
//   SLAB                         0 if nothing is staged. An operand then is in place, or in global memory.
//   WHOLE_TILES                  1 if a register tile may read rows beyond the last
//   WHOLE_PANELS, WHOLE_SLABS    1 if the blocks are known to divide the columns, or the slabs to divide k
//   ONE_SLAB                     1 if one slab is known to hold all of k
//   HAS_TAIL                     1 if k may end within an iteration, with no zeros after it
//   LONG_SUM                     1 to finish PASS_DEPTH values of k at a time, for a smaller rounding error
//   START(row, column, count)    the vector that a sum starts at
//   FINISH(sums, block, again)   keeps the sums, or calls NAMED(_finish) with FINISH_PARAMETERS
//   EPILOGUE(sum, row, column, count)    finishes and stores `count` elements of the result
//   STAGING, UNKNOWN_ZERO        the group's spare local memory, and the 0 of `for_step` in group_job.cl

#define PASS_DEPTH (SLAB > 0 ? CEIL_DIV(1024, SLAB) * SLAB : 1024)
#if RIGHT_ALONG_DEPTH
#define FETCHED_RIGHT vec
#define FETCH_RIGHT RIGHT_COLUMNS
#else
#define FETCHED_RIGHT RIGHT_PIECE
#define FETCH_RIGHT RIGHT_OR_ZERO
#endif

SIGNATURE {
  const uint item = ITEM + UNKNOWN_ZERO;
  idx block = FIRST_BLOCK;
  do {
    const idx first_column = FIRST_COLUMN_OF(block);
    const idx group = GROUP_OF(block);
    const idx first_row = FIRST_ROW_OF(block);
    const int rows = min((idx)(ROWS - first_row), (idx)BLOCK_ROWS) - OWN_ROW;
    const int columns = min((idx)(COLUMNS - first_column), (idx)BLOCK_COLUMNS) - OWN_COLUMN(0);
    const bool works = WORKS_IN(block);
    idx first_k = FIRST_K;
    do {
      const idx end_k = LONG_SUM ? min((idx)END_K, first_k + PASS_DEPTH) : END_K;
      vec sums[TILE_SUMS];
      UNROLL
      for (int v = 0; v < TILE_VECTORS; ++v) {
        const idx column = first_column + OWN_COLUMN(v);
        const bool starts = (SPLIT_K == 1 || OWN_SPLIT == 0) && HAS_COLUMN(column);
        const vec start = starts ? START(0, column, lanes_at(column, COLUMNS)) : ZERO;
        UNROLL
        for (int i = 0; i < TILE_ROWS; ++i) sums[i * TILE_VECTORS + v] = start;
      }
#if RIGHT_IN_PLACE
      if (works)
        NAMED(_multiply)(item, sums, x0 + first_k * LEFT_PITCH + first_row + OWN_ROW,
                         x1 + first_k * RIGHT_PITCH + first_column + OWN_COLUMN(0), end_k - first_k, rows,
                         columns);
#elif SLAB == 0
      // Where local memory is only more global memory, slabs would be copies for nothing.
      ROLLED
      for (idx k = first_k + OWN_SPLIT; works && k < end_k; k += SPLIT_K) {
        UNROLL
        for (int j = 0; j < TILE_SUMS; ++j) {
          const idx row = first_row + OWN_ROW + min(ROW_OFFSET(j / TILE_VECTORS), rows - 1);
          sums[j] =
              MULTIPLY_ADD((vec)(LEFT(row, k, 0, 0)),
                           RIGHT_COLUMNS(k, first_column + OWN_COLUMN(j % TILE_VECTORS), 0, 0), sums[j]);
        }
      }
#else
      local real* const right_slab = (local real*)STAGING;
      local real* const left_slab = right_slab + SLAB * RIGHT_PITCH;
      // A register that only some work-items set would be reserved for it throughout the kernel.
      LEFT_PIECE fetched_left[PIECES_EACH(LEFT_RUNS, LEFT_LENGTH)] = {(LEFT_PIECE)(0)};
      FETCHED_RIGHT fetched_right[PIECES_EACH(RIGHT_RUNS, RIGHT_LENGTH)] = {(FETCHED_RIGHT)(0)};
      idx first = first_k;
      FETCH(first);
      barrier(CLK_LOCAL_MEM_FENCE);
      // This loop must not be marked ROLLED: Mesa's compiler would make invalid SPIR-V of it, and abort.
      do {
#if LEFT_IN_PLACE
        local const real* const left = x0 + (first_row + OWN_ROW) * LEFT_PITCH + first;
#else
        local const real* const left = left_slab + OWN_ROW * (LEFT_BY_ROW ? LEFT_PITCH : 1);
        FOR_PIECES(LEFT_RUNS, LEFT_LENGTH, STAGED_LEFT = fetched_left[j]);
#endif
        FOR_PIECES(RIGHT_RUNS, RIGHT_LENGTH, STAGED_RIGHT = fetched_right[j]);
        barrier(CLK_LOCAL_MEM_FENCE);
        // The next slab is on its way into registers while this one is multiplied.
        if (!ONE_SLAB && first + SLAB < end_k) {
          FETCH(first + SLAB);
        }
        const int depth = WHOLE_SLABS ? SLAB : min(end_k - first, (idx)SLAB);
        if (works) NAMED(_multiply)(item, sums, left, right_slab + OWN_COLUMN(0), depth, rows, columns);
        // After the last slab's barrier, the result may overwrite a left operand that was read in place.
        barrier(CLK_LOCAL_MEM_FENCE);
      } while (!ONE_SLAB && (first += SLAB) < end_k);
#endif
      // No k is negative, but the compiler cannot know that. So it keeps no result's address between passes.
      FINISH(sums, block + (LONG_SUM && first_k < 0), LONG_SUM && first_k > FIRST_K);
      if (LONG_SUM || !ONE_BLOCK) ITERATION_BARRIER;
    } while (LONG_SUM && (first_k += PASS_DEPTH) < END_K);
  } while (!ONE_BLOCK && (block += BLOCK_STEP) < BLOCKS);
}

#undef PASS_DEPTH
#undef FETCHED_RIGHT
#undef FETCH_RIGHT
