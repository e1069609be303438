// The macros and helpers that the generated functions, such as `exp_of`, need. The generator defines:
//   real, vec  the element, and a vector of LANES elements, which may be just one
//   FLOAT64    1 if `real` is double

#define INLINE static inline __attribute__((always_inline))
// PoCL compiles a kernel's body three times over, but a function that the body calls only once.
#define OUT_OF_LINE static __attribute__((noinline))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
#if LANES == 1
#define OF_LANES(name) name
#define LOAD(address) (*(address))
#define STORE(value, address) (*(address) = (value))
#else
#define OF_LANES(name) PASTE(name, LANES)
#define LOAD(address) OF_LANES(vload)(0, address)
#define STORE(value, address) OF_LANES(vstore)(value, 0, address)
#endif

// PoCL 3.1 compiles `mad` to two instructions, and `fma` is slow where the hardware lacks it.
#if defined(__FMA__) || defined(__aarch64__)
#define MULTIPLY_ADD fma
#else
#define MULTIPLY_ADD mad
#endif

#if FLOAT64
#define REAL_TYPE double
#define BITS_TYPE ulong
#else
#define REAL_TYPE float
#define BITS_TYPE uint
#endif
// The generated functions, such as `exp_of`, work on a value's bits with these.
#define BITS(x) OF_LANES(PASTE(as_, BITS_TYPE))(x)
#define OF_BITS(x) OF_LANES(PASTE(as_, REAL_TYPE))(x)

// PoCL's `any` tests the lanes one by one.
#if LANES == 1
#define ANY(condition) (condition)
#elif defined(__x86_64__) && __clang_major__ >= 14
#define ANY(condition) __builtin_reduce_or(condition)
#else
#define ANY(condition) any(condition)
#endif

// Applies a scalar function to each lane. In PoCL's vector sin and cos, a huge lane corrupts its neighbours,
// and in its double pow so does a 0, an infinity or a NaN. Its scalar functions are right.
#define RETURN_BY_LANE(expression, first, second)    \
  real a[LANES], b[LANES];                           \
  STORE(first, a);                                   \
  STORE(second, b);                                  \
  for (int i = 0; i < LANES; ++i) a[i] = expression; \
  return LOAD(a)

// The generated sine and cosine leave angles beyond `limit` to the driver's function. Such angles are rare,
// so that call is not inlined.
#define DEFINE_BEYOND(function, by_lane, beyond)                                                \
  static __attribute__((noinline)) vec by_lane(vec x) { RETURN_BY_LANE(function(a[i]), x, x); } \
  INLINE vec beyond(vec x, vec otherwise, vec limit) {                                          \
    if (!ANY(fabs(x) > limit)) return otherwise;                                                \
    return fabs(x) > limit ? by_lane(x) : otherwise;                                            \
  }

DEFINE_BEYOND(sin, sin_by_lane, sin_beyond)
DEFINE_BEYOND(cos, cos_by_lane, cos_beyond)

static vec power(vec base, vec exponent) {
  if (!FLOAT64) return pow(base, exponent);
  RETURN_BY_LANE(pow(a[i], b[i]), base, exponent);
}

// PoCL's fmod is not exact for a large quotient. In this long division every subtraction is exact.
static real fmod_by_lane(real dividend, real divisor) {
  real rest = fabs(dividend);
  const real least = fabs(divisor);
  if (!(rest < INFINITY && least > 0)) return NAN;
  real part = least;
  while (part + part <= rest) part += part;
  for (; rest >= least; part /= 2) rest -= rest >= part ? part : 0;
  return dividend == 0 ? dividend : dividend < 0 ? -rest : rest;
}

static vec fmod_of(vec dividend, vec divisor) { RETURN_BY_LANE(fmod_by_lane(a[i], b[i]), dividend, divisor); }
