// The transpose, and the helpers of `ops::gemm`. In the CPU style it expects pack.cl, and:
//   PANEL_VECTORS  the width of the product's register tile

#if CPU_STYLE
kernel void pack_right(global const real* b, long offset, global vec* packed, long depth, long columns,
                       long depth_step, long column_step) {
  const Sharers grid = {get_global_id(0), get_global_size(0)};
  pack(grid, b + offset, packed, 1, 1, depth, columns, PANEL_VECTORS, 0, 0, depth_step, column_step);
}
#endif

// c = alpha * sum + beta * c. With beta = 0 the old value is not read, so a NaN there does not survive.
INLINE void blend(vec sum, real alpha, real beta, global real* c, idx count) {
  store_global(beta == 0 ? alpha * sum : alpha * sum + beta * load_global(c, count), c, count);
}

// A work-item gathers a vector down a column. Neighbours take neighbouring columns, and so share cache lines.
kernel void transpose(global const real* from, long from_offset, long from_stride, global real* to,
                      long to_offset, long to_stride, long rows, long columns, int lower_only) {
  FOR_GRID (task, CEIL_DIV(rows, LANES) * columns) {
    const long band = task / columns;
    const long column = task - band * columns;
    const long row = band * LANES;
    const long count = (lower_only ? min(rows, column) : rows) - row;
    if (count <= 0) continue;
    const vec values = gather_global(from + from_offset + row * from_stride + column, from_stride, count);
    store_global(values, to + to_offset + column * to_stride + row, count);
  }
}
