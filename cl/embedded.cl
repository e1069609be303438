// The matrix product for a network that is exported as OpenCL C. Each value is a `vec` with a row in each of
// its LANES lanes.

// Keeps a function from being inlined on a CPU. PoCL copies an inlined function's arrays for every work-item
// of a group, which could overflow its stack.
#if defined(__x86_64__) || defined(__aarch64__)
#define OWN_FRAME __attribute__((noinline, unused))
#else
#define OWN_FRAME __attribute__((unused))
#endif

// The size of the sums that are kept in registers at a time. On a CPU that is eight vectors.
#if defined(__AVX512F__)
#define SUM_BYTES 512
#elif defined(__x86_64__) || LANES > 1
#define SUM_BYTES 256
#else
#define SUM_BYTES 64
#endif
#define UNITS_TOGETHER (SUM_BYTES / (int)sizeof(vec))

INLINE void add_units(vec* y, int units, const vec* x, int depth, global const real* weights, int unit_step,
                      int depth_step) {
  vec sums[UNITS_TOGETHER];
  UNROLL
  for (int i = 0; i < units; ++i) sums[i] = y[i];
  _Pragma("unroll 4") for (int k = 0; k < depth; ++k) {
    UNROLL
    for (int i = 0; i < units; ++i)
      sums[i] = MULTIPLY_ADD(x[k], (vec)(weights[k * depth_step + i * unit_step]), sums[i]);
  }
  UNROLL
  for (int i = 0; i < units; ++i) y[i] = sums[i];
}

// Adds x W to y, for UNITS_TOGETHER units at a time. x has `depth` elements, and y has `units`.
INLINE void add_product(vec* y, int units, const vec* x, int depth, global const real* weights, int unit_step,
                        int depth_step) {
  const int whole = units / UNITS_TOGETHER * UNITS_TOGETHER;
  ROLLED
  for (int i = 0; i < whole; i += UNITS_TOGETHER)
    add_units(y + i, UNITS_TOGETHER, x, depth, weights + i * unit_step, unit_step, depth_step);
  if (whole < units)
    add_units(y + whole, units - whole, x, depth, weights + whole * unit_step, unit_step, depth_step);
}
