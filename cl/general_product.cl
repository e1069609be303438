// The operands of `ops::gemm` on a GPU, c = alpha * a b + beta * c, and how group_gemm.cl stores its results.

typedef struct {
  global const real* a;
  global const real* b;
  global real* c;
  long a_stride, b_stride, c_stride;
  long rows, columns, depth;
  real alpha, beta;
  local vec* staging;
  bool pads;  // The rows of c are padded to whole vectors.
} Product;

// With `again`, c already has its own part and that of earlier values of k.
INLINE void store_product(const Product* p, vec sum, long row, long column, bool again) {
  blend(sum, p->alpha, again ? 1 : p->beta, p->c + row * p->c_stride + column,
        p->pads ? LANES : p->columns - column);
}

// Stores a merged sum. `i` is its index in a result whose rows are padded to whole vectors.
INLINE void store_merged(const Product* p, vec sum, long i) {
  const long pitch = CEIL_DIV(p->columns, LANES) * LANES;
  store_product(p, sum, i / pitch, i - i / pitch * pitch, false);
}
