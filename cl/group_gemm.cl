// The kernels of `ops::gemm` on a GPU. The grid's second axis cuts the K dimension into chunks. If there are
// several, each writes its sums to `scratch`, and `merge_product` adds them up. It expects `multiply_blocks`
// from block_product.cl, `merge_chunks` from merge.cl, and:
//   STAGING_ELEMENTS  the local memory for the slabs and for split-K
GROUP_KERNEL
kernel void multiply(MATRIX_PARAMETERS(const, a), MATRIX_PARAMETERS(const, b), MATRIX_PARAMETERS(, c),
                     long rows, long columns, long depth, real alpha, real beta, global real* scratch) {
  local vec staging[STAGING_ELEMENTS / LANES];
  Product product = {a + a_offset, b + b_offset, c + c_offset, a_stride, b_stride, c_stride,
                     rows,         columns,      depth,        alpha,    beta,     staging};
  if (get_num_groups(1) > 1) {
    product.c_stride = CEIL_DIV(columns, LANES) * LANES;
    product.c = scratch + get_group_id(1) * rows * product.c_stride;
    product.alpha = 1;
    product.beta = 0;
    product.pads = true;
  }
  multiply_blocks(&product);
}

kernel void merge_product(global real* scratch, int chunks, int splits, MATRIX_PARAMETERS(, c), long rows,
                          long columns, real alpha, real beta) {
  local vec staging[ITEMS];
  const Product product = {0, 0, c + c_offset, 0, 0, c_stride, rows, columns, 0, alpha, beta};
  const long length = rows * CEIL_DIV(columns, LANES) * LANES;
  merge_chunks(scratch, length, chunks, length, splits, false, staging, &product);
}
