// A GPU's plain sums over k, ROWS x COLUMNS of them: the gradient of a bias or of a depthwise convolution.
// Blocks and split-K are as in block_product.cl, whose macros it expects, but for those of the operands.
//   SUMMAND(row, k, column, count)  the vector to add
//   LONG_SUM                        1 for a compensated sum
SIGNATURE {
  const uint item = ITEM + UNKNOWN_ZERO;
  idx block = FIRST_BLOCK;
  do {
    const idx row = block / PANELS;
    const idx first_column = block % PANELS * BLOCK_COLUMNS;
    const idx column = first_column + OWN_COLUMN(0);
    const idx end_k = END_K;
    const bool works = OWN_SPLIT < SPLIT_K && column < COLUMNS;
    Sum total = NO_SUM;
    for (idx k = FIRST_K + OWN_SPLIT; works && k < end_k; k += SPLIT_K) {
      const vec summand = SUMMAND(row, k, column, lanes_at(column, COLUMNS));
      if (LONG_SUM) {
        add_to(&total, summand);
      } else {
        total.sum += summand;
      }
    }
    FINISH(&total.sum, 0, row, first_column);
    if (!ONE_BLOCK) ITERATION_BARRIER;
  } while (!ONE_BLOCK && (block += BLOCK_STEP) < BLOCKS);
}
