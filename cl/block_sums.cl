// A GPU's plain sums over k, ROWS x COLUMNS of them: the gradient of a bias or of a depthwise convolution.
// Blocks and split-K are as in block_product.cl, whose macros it expects, but for those of the operands.
//   SUMMAND(row, k, column, count)  the vector to add
//   IN_FLIGHT                       how many of them a work-item reads at once
//   LONG_SUM                        1 for a compensated sum
SIGNATURE {
  const uint item = ITEM + UNKNOWN_ZERO;
  idx block = FIRST_BLOCK;
  do {
    const idx row = FIRST_ROW_OF(block);
    const idx column = FIRST_COLUMN_OF(block) + OWN_COLUMN(0);
    const bool works = WORKS_IN(block);
    const idx end_k = works ? END_K : 0;
    Sum total = NO_SUM;
    ROLLED
    for (idx first = FIRST_K + (SPLIT_K % 8 == 0 ? in_bank_order(OWN_SPLIT, ACROSS) : OWN_SPLIT);
         first < end_k; first += IN_FLIGHT * SPLIT_K) {
      vec sum = ZERO;
      UNROLL
      for (int j = 0; j < IN_FLIGHT; ++j) {
        const idx k = first + j * SPLIT_K;
        sum += j == 0 || k < end_k ? SUMMAND(row, k, column, lanes_at(column, COLUMNS)) : ZERO;
      }
      if (LONG_SUM) {
        add_to(&total, sum);
      } else {
        total.sum += sum;
      }
    }
    FINISH(&total.sum, block, false);
    if (!ONE_BLOCK) ITERATION_BARRIER;
  } while (!ONE_BLOCK && (block += BLOCK_STEP) < BLOCKS);
}
