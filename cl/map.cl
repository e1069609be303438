// A formula of each value of up to three slots: an activation, its backward pass, or a sum.
INLINE void NAME(STEP_PARAMETERS) {
  FOR_LINE_VECTORS (1, VALUES) store_tile(FORMULA, y + i, count);
}
