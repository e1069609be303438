// `ops::gemm` on a GPU. The grid's second axis splits the depth. With several slices each writes its sums to
// `scratch`, in rows of whole vectors, and a second kernel merges them.
GROUP_KERNEL
kernel void multiply(MATRIX_PARAMETERS(const, a), MATRIX_PARAMETERS(const, b), MATRIX_PARAMETERS(, c),
                     long rows, long columns, long depth, real alpha, real beta, global real* scratch) {
  local vec room[ROOM_ELEMENTS / LANES];
  Product product = {a + a_offset, b + b_offset, c + c_offset, a_stride, b_stride, c_stride,
                     rows,         columns,      depth,        alpha,    beta,     room};
  if (get_num_groups(1) > 1) {
    product.c_stride = CEIL_DIV(columns, LANES) * LANES;
    product.c = scratch + get_group_id(1) * rows * product.c_stride;
    product.alpha = 1;
    product.beta = 0;
    product.pads = true;
  }
  multiply_blocks(&product);
}

kernel void merge_product(global real* scratch, int slices, int ways, MATRIX_PARAMETERS(, c), long rows,
                          long columns, real alpha, real beta) {
  local vec room[ITEMS];
  const Product product = {0, 0, c + c_offset, 0, 0, c_stride, rows, columns, 0, alpha, beta};
  const long length = rows * CEIL_DIV(columns, LANES) * LANES;
  merge_slices(scratch, length, slices, length, ways, false, room, &product);
}
