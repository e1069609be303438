// Vectors and loops for every program. It follows functions.cl, and the generator defines:
//   idx             an index
//   CPU_STYLE       1 if a work-item should own consecutive work, 0 if neighbours should interleave
//   TILE            the address space of the values that pass between steps
//   TEAM_RANK/SIZE  the work-items that share a step: one alone, a group, or the whole grid

#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// PoCL splits a vstore into pieces, where a store through a loosely aligned pointer stays whole.
#if CPU_STYLE && defined(__clang__)
typedef vec loose_vec __attribute__((aligned(sizeof(real))));
#define STORE_TO(space, value, address) (*(space loose_vec*)(address) = (value))
#else
#define STORE_TO(space, value, address) STORE(value, address)
#endif

#define MATRIX_PARAMETERS(qualifier, name) global qualifier real *name, long name##_offset, long name##_stride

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

// A GPU keeps an array in registers only if every index into it is a constant.
#if CPU_STYLE
#define FOR_LANES(i, count) for (int i = 0; i < min(count, (idx)LANES); ++i)
#else
#define FOR_LANES(i, count)       \
  UNROLL                          \
  for (int i = 0; i < LANES; ++i) \
    if (i < (count))
#endif

// The driver compiles for this processor itself, so Clang's built-in functions are available.
#if CPU_STYLE && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define NATIVE_CPU 1
// Copies fewer elements than a vector has, in at most four moves.
#define COPY_PART(to, from, count)                                                           \
  UNROLL                                                                                     \
  for (int piece = LANES / 2; piece > 0; piece /= 2) {                                       \
    const idx done = (count) & ~(2 * piece - 1);                                             \
    if ((count) & piece) __builtin_memcpy((to) + done, (from) + done, piece * sizeof(real)); \
  }
#else
#define NATIVE_CPU 0
#define COPY_PART(to, from, count)
#endif

// Defines loads and stores of `count` elements that lie `step` apart, but of at most one vector. They touch
// no memory beyond those elements.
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
    if (NATIVE_CPU && step == 1) {                                                                    \
      COPY_PART(to, lane, count)                                                                      \
      return;                                                                                         \
    }                                                                                                 \
    FOR_LANES (i, count) to[i * step] = lane[i];                                                      \
  }                                                                                                   \
  INLINE vec load_##name(space const real* from, idx count) { return gather_##name(from, 1, count); } \
  INLINE void store_##name(vec values, space real* to, idx count) { scatter_##name(values, to, 1, count); }

DEFINE_ACCESS(global, global)
DEFINE_ACCESS(tile, TILE)

// Returns `values` in the first `count` lanes, and `rest` in the others.
INLINE vec first_lanes(vec values, idx count, vec rest) {
  if (count >= LANES) return values;
  real lane[LANES];
  UNROLL
  for (int i = 0; i < LANES; ++i) lane[i] = i;
  return LOAD(lane) < (vec)(count) ? values : rest;
}

// These two load and store a vector of a slot, at a multiple of LANES from the start of a row. If the rows'
// `pitch` is a whole number of vectors, a GPU moves the vector in one instruction.
#define IS_ALIGNED(pitch) (!CPU_STYLE && (pitch) % LANES == 0)
INLINE vec load_row(TILE const real* from, idx pitch, idx count) {
  // A slot has a vector to spare at its end, so a CPU can read a whole one and clear the other lanes.
  if (NATIVE_CPU) return first_lanes(LOAD(from), count, ZERO);
  return IS_ALIGNED(pitch) ? *(TILE const vec*)from : load_tile(from, count);
}
INLINE void store_row(vec values, TILE real* to, idx pitch, idx count) {
  if (IS_ALIGNED(pitch)) {
    *(TILE vec*)to = values;
  } else {
    store_tile(values, to, count);
  }
}

// Returns how many lanes of the vector at `i` lie within `length` elements. If `length` is a constant, the
// result is one of two constants.
INLINE idx lanes_at(idx i, idx length) {
  if (length <= LANES) return length;
  return length % LANES == 0 || i + LANES <= length ? LANES : length % LANES;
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

// These two pass a NaN on. The drivers' own min and max differ in what they do with one.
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
INLINE vec relu(vec x) { return x < ZERO ? ZERO : x; }

// A compensated (Kahan) sum, whose error does not grow with the number of values added.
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
