// Vectors, loops and scalar functions for every program. The generator defines before this:
//   real, vec, idx  the element, a vector of LANES elements, and an index
//   FLOAT64         1 if `real` is double
//   CPU_STYLE       1 if a work-item should own consecutive work, 0 if neighbours should interleave
//   TILE            the address space of the values that pass between steps
//   TEAM_RANK/SIZE  the work-items that share a step: one alone, a group, or the whole grid

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define LOAD(address) PASTE(vload, LANES)(0, address)
#define STORE(value, address) PASTE(vstore, LANES)(value, 0, address)

// PoCL splits a vstore into pieces, where a store through a loosely aligned pointer stays whole.
#if CPU_STYLE && defined(__clang__)
typedef vec loose_vec __attribute__((aligned(sizeof(real))));
#define STORE_TO(space, value, address) (*(space loose_vec*)(address) = (value))
#else
#define STORE_TO(space, value, address) STORE(value, address)
#endif

// PoCL 3.1 compiles `mad` to two instructions, and `fma` is slow where the hardware lacks it.
#if defined(__FMA__) || defined(__aarch64__)
#define MULTIPLY_ADD fma
#else
#define MULTIPLY_ADD mad
#endif

// Counts the terms of a product. With 32 bits a CPU would widen every address again.
#if CPU_STYLE
typedef long Depth;
#else
typedef idx Depth;
#endif

#define ZERO ((vec)(0))
#define ONE ((vec)(1))

#if CPU_STYLE
#define FOR_SHARE(i, count, rank, size)                                                          \
  for (idx i = (long)(count) * (rank) / (size), i##_end = (long)(count) * ((rank) + 1) / (size); \
       i < i##_end; ++i)
#else
#define FOR_SHARE(i, count, rank, size) for (idx i = (rank); i < (count); i += (size))
#endif
#define FOR_EACH(i, count) FOR_SHARE(i, count, (idx)TEAM_RANK, (idx)TEAM_SIZE)
#define FOR_GRID(i, count) FOR_SHARE(i, count, (idx)get_global_id(0), (idx)get_global_size(0))
#define FOR_VECTORS(i, length) for (idx i = 0; i < (length); i += LANES)

// Access to up to a vector's worth of `count` values that lie `step` apart, and to no memory beyond them.
#define DEFINE_ACCESS(name, space)                                                                    \
  INLINE vec gather_##name(space const real* from, idx step, idx count) {                             \
    if (step == 1 && count >= LANES) return LOAD(from);                                               \
    real lane[LANES];                                                                                 \
    UNROLL                                                                                            \
    for (int i = 0; i < LANES; ++i) lane[i] = i < count ? from[i * step] : 0;                         \
    return LOAD(lane);                                                                                \
  }                                                                                                   \
  INLINE void scatter_##name(vec values, space real* to, idx step, idx count) {                       \
    if (step == 1 && count >= LANES) {                                                                \
      STORE_TO(space, values, to);                                                                    \
      return;                                                                                         \
    }                                                                                                 \
    real lane[LANES];                                                                                 \
    STORE_TO(private, values, lane);                                                                  \
    for (int i = 0; i < min(count, (idx)LANES); ++i) to[i * step] = lane[i];                          \
  }                                                                                                   \
  INLINE vec load_##name(space const real* from, idx count) { return gather_##name(from, 1, count); } \
  INLINE void store_##name(vec values, space real* to, idx count) { scatter_##name(values, to, 1, count); }

DEFINE_ACCESS(global, global)
DEFINE_ACCESS(tile, TILE)

// How many of a line's values the vector at `i` holds. For a constant length it is one of two constants.
INLINE idx lanes_at(idx i, idx length) {
  if (length <= LANES) return length;
  return length % LANES == 0 || i + LANES <= length ? LANES : length % LANES;
}

// `values` in the first `count` lanes and `rest` in the others.
INLINE vec first_lanes(vec values, idx count, vec rest) {
  if (count >= LANES) return values;
  real lane[LANES];
  UNROLL
  for (int i = 0; i < LANES; ++i) lane[i] = i;
  return LOAD(lane) < (vec)(count) ? values : rest;
}

#define SUM_OF_FOUR(v) (((v).x + (v).z) + ((v).y + (v).w))

INLINE real sum_of_lanes(vec values) {
#if LANES == 2
  return values.x + values.y;
#elif LANES == 4
  return SUM_OF_FOUR(values);
#elif LANES == 8
  return SUM_OF_FOUR(values.lo + values.hi);
#else
  return SUM_OF_FOUR((values.lo + values.hi).lo + (values.lo + values.hi).hi);
#endif
}

// Comparing and selecting keeps NaN, where min and max differ among drivers.
INLINE vec smaller(vec a, vec b) { return a < b || a != a ? a : b; }
INLINE vec larger(vec a, vec b) { return a > b || a != a ? a : b; }
INLINE real largest_lane(vec values) {
  real lane[LANES];
  STORE(values, lane);
  real peak = lane[0];
  UNROLL
  for (int i = 1; i < LANES; ++i) peak = peak > lane[i] || peak != peak ? peak : lane[i];
  return peak;
}
INLINE vec signum(vec x) { return x > ZERO ? ONE : (x < ZERO ? -ONE : x); }
INLINE vec relu(vec x) { return x < ZERO ? ZERO : x; }
INLINE vec sigmoid(vec x) { return ONE / (ONE + exp(-x)); }
INLINE vec softplus(vec x) { return relu(x) + log1p(exp(-fabs(x))); }

// PoCL's float tanh is slow and stops one step short of 1. This is a minimax fit, within 4 units in the last
// place.
INLINE vec saturating_tanh(vec x) {
#if FLOAT64
  return tanh(x);
#else
  const vec u = x * x;
  const vec above = (((1.3385429e-8f * u + 2.06366443e-5f) * u + 3.49750761e-3f) * u + 0.133827293f) * u + 1;
  const vec below = (((7.79071519e-7f * u + 3.28859902e-4f) * u + 2.58845508e-2f) * u + 0.467160505f) * u + 1;
  return fabs(x) > 9.02f ? signum(x) : larger(smaller(x * above / below, ONE), -ONE);
#endif
}

// In PoCL's vector sin and cos a huge lane corrupts its neighbours, and in its double pow so does a 0, an
// infinity or a NaN. Its scalar functions are right.
#define RETURN_BY_LANE(expression, first, second)    \
  real a[LANES], b[LANES];                           \
  STORE(first, a);                                   \
  STORE(second, b);                                  \
  for (int i = 0; i < LANES; ++i) a[i] = expression; \
  return LOAD(a)

static vec sine(vec x) {
  if (all(fabs(x) < (vec)(65536))) return sin(x);
  RETURN_BY_LANE(sin(a[i]), x, x);
}

static vec cosine(vec x) {
  if (all(fabs(x) < (vec)(65536))) return cos(x);
  RETURN_BY_LANE(cos(a[i]), x, x);
}

static vec power(vec base, vec exponent) {
  if (!FLOAT64) return pow(base, exponent);
  RETURN_BY_LANE(pow(a[i], b[i]), base, exponent);
}

// Kahan's sum, whose error does not grow with the number of terms.
typedef struct {
  vec sum, excess;
} Sum;

#define NO_SUM {ZERO, ZERO}

INLINE void add_to(Sum* total, vec term) {
  const vec corrected = term - total->excess;
  const vec sum = total->sum + corrected;
  total->excess = isfinite(sum) ? (sum - total->sum) - corrected : ZERO;
  total->sum = sum;
}
