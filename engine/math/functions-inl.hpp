// Every operation of a formula but `pow` and `fmod`, written in a few kinds of vector arithmetic. The host's
// portable kernels compile it for their vectors. The host's generated code and OpenCL run it on a `Traced`.
// Each function keeps NaN, and reaches its limits at infinity. `tools/fit_functions.py` makes the
// coefficients.
//
// The file has no guard and no namespace, since Highway needs a copy in each instruction set's namespace. The
// includer provides <array>, <limits>, <numbers> and "expr/graph.hpp". A type V has the operations of
// `Traced`.

inline constexpr double infinity = std::numeric_limits<double>::infinity();

template <class V>
[[gnu::always_inline]] inline V within(V x, double lowest, double highest) {
  return at_most(at_least(x, lowest), highest);
}

template <class V>
[[gnu::always_inline]] inline V sign_bit(V x) {
  return bit_and(x, -0.0);
}

template <class V, std::size_t count>
[[gnu::always_inline]] inline V polynomial(V x, const std::array<double, count>& highest_first) {
  V y = highest_first[0];
#pragma GCC unroll 16
  for (std::size_t i = 1; i < count; ++i) y = mul_add(y, x, highest_first[i]);
  return y;
}

/// The numbers that describe float32 or float64.
struct Format {
  int mantissa_bits;
  double bias;
  /// Adding this to a number rounds the number to an integer, which then stands in the sum's lowest bits.
  double rounder;
  double smallest_normal;
};

template <class V>
[[gnu::always_inline]] inline Format format_of(const V& x) {
  return is_f64(x) ? Format{52, 1023, 0x1.8p52, 0x1p-1022} : Format{23, 127, 0x1.8p23, 0x1p-126};
}

// Exponentials

// NOLINTBEGIN(modernize-use-std-numbers)
/// Each constant is the sum of its parts (Cody and Waite's method). All parts but the last have few bits, so
/// that their multiples are exact even without a fused multiply-add.
inline constexpr std::array ln2_f32{0.693359375, -2.12194440e-4};
inline constexpr std::array ln2_f64{0.69314718036912382, 1.9082149292705877e-10};
inline constexpr std::array pi_f32{3.140625, 9.67502593994140625e-4, 1.509957990978376e-7};
inline constexpr std::array pi_f64{3.1415926534682512, 1.2154201012607932e-10, 4.0445324975919013e-21};
// NOLINTEND(modernize-use-std-numbers)

/// e^x = 2^n * (1 + rest * growth), where `rest` is at most half of ln 2.
template <class V>
struct Exponential {
  V n;
  V biased;  ///< Its lowest bits hold n plus the bias of a float's exponent.
  V rest;
  V growth;

  [[gnu::always_inline]] explicit Exponential(V x) : n(x), biased(x), rest(x), growth(x) {
    constexpr std::array for_f32{0.00139464316, 0.00836657769, 0.0416662823, 0.16666543, 0.5, 1.0};
    constexpr std::array for_f64{2.0924464973088401e-09,
                                 2.5109033588238419e-08,
                                 2.7557242657117627e-07,
                                 2.7557244212204095e-06,
                                 2.4801587360736937e-05,
                                 0.00019841269886130322,
                                 0.0013888888888866691,
                                 0.0083333333333216273,
                                 0.041666666666666699,
                                 0.16666666666666677,
                                 0.5,
                                 1.0};
    const Format format = format_of(x);
    biased = mul_add(x, std::numbers::log2e, format.rounder + format.bias);
    n = biased - (format.rounder + format.bias);
    const std::array ln2 = is_f64(x) ? ln2_f64 : ln2_f32;
    rest = mul_add(n, -ln2[1], mul_add(n, -ln2[0], x));
    growth = is_f64(x) ? polynomial(rest, for_f64) : polynomial(rest, for_f32);
  }

  [[nodiscard, gnu::always_inline]] V mantissa() const { return mul_add(rest, growth, 1.0); }
};

template <class V>
[[gnu::always_inline]] inline V power_of_two(V biased) {
  return shift_left(biased, format_of(biased).mantissa_bits);
}

/// Clamps x to a range that is just wide enough for e^x to reach 0 and infinity.
template <class V>
[[gnu::always_inline]] inline V exponent_range(V x) {
  return is_f64(x) ? within(x, -746, 710) : within(x, -105, 89);
}

/// Clamps x so that 2^n itself just reaches 0 and infinity. That saves steps where a subnormal e^x may become
/// 0.
template <class V>
[[gnu::always_inline]] inline V power_range(V x) {
  return is_f64(x) ? within(x, -709, 709.6) : within(x, -88, 88.5);
}

/// Near both ends of the range 2^n is not a normal number, so it is applied in two halves.
template <class V>
[[gnu::always_inline]] inline V exp(V x) {
  const Exponential<V> e(exponent_range(x));
  const double origin = format_of(x).rounder + format_of(x).bias;
  const V half = mul_add(e.n, 0.5, origin);
  return e.mantissa() * power_of_two(half) * power_of_two(e.biased - (half - origin));
}

/// Like `exp`, but faster, and with 0 in place of the smallest results.
template <class V>
[[gnu::always_inline]] inline V flushed_exp(V x) {
  const Exponential<V> e(power_range(x));
  return e.mantissa() * power_of_two(e.biased);
}

/// Computes half of the result first, since 2^n overflows a little before e^x does.
template <class V>
[[gnu::always_inline]] inline V expm1(V x) {
  const Exponential<V> e(exponent_range(x));
  const V scale = power_of_two(at_least(e.biased - 1.0, format_of(x).rounder));
  const V half = mul_add(scale * e.rest, e.growth, scale - 0.5);
  return half + half;
}

template <class V>
[[gnu::always_inline]] inline V one_plus_exp(V x) {
  const Exponential<V> e(power_range(x));
  return mul_add(e.mantissa(), power_of_two(e.biased), 1.0);
}

template <class V>
[[gnu::always_inline]] inline V sigmoid(V x) {
  return 1.0 / one_plus_exp(-x);
}

template <class V>
[[gnu::always_inline]] inline V silu(V x) {
  return at_least(x, -1000.0) * sigmoid(x);
}

template <class V>
[[gnu::always_inline]] inline V silu_slope(V x) {
  // 1 - sigmoid(x) would lose its digits for a large x.
  const V complement = at_most(flushed_exp(-x), 1 / format_of(x).smallest_normal) * sigmoid(x);
  return mul_add(at_most(silu(x), 1000.0), complement, sigmoid(x));
}

/// With 2x = n ln 2 + 2 rest, and tanh(rest) = odd / even, the rule for a sum of angles needs just one
/// division.
template <class V>
[[gnu::always_inline]] inline V tanh_f64(V x) {
  constexpr std::array above{0.0010574000535699605, 0.11109908703296525, 1.0};
  constexpr std::array below{0.015868206844476214, 0.4444324203662906, 1.0};
  const double origin = format_of(x).rounder + format_of(x).bias - 1;
  const V size = at_most(magnitude(x), 24.0);
  const V biased = mul_add(size, 2 * std::numbers::log2e, origin);
  const V n = biased - origin;
  const V rest = mul_add(n, -ln2_f64[1] / 2, mul_add(n, -ln2_f64[0] / 2, size));
  const V odd = rest * polynomial(rest * rest, above);
  const V even = polynomial(rest * rest, below);
  const V growth = power_of_two(biased) - 0.5;
  return bit_xor(mul_add(growth, even + odd, odd) / mul_add(growth, even + odd, even), sign_bit(x));
}

template <class V>
[[gnu::always_inline]] inline V tanh(V x) {
  if (is_f64(x)) return tanh_f64(x);
  constexpr std::array above{1.33545838e-08, 2.06090286e-05, 0.0034955849, 0.133810228, 1.0};
  constexpr std::array below{7.77652724e-07, 0.000328562954, 0.0258769698, 0.467143383, 1.0};
  const V near = within(x, -10, 10);
  const V square = near * near;
  return within(near * polynomial(square, above) / polynomial(square, below), -1, 1);
}

// sinh and cosh square e^(|x| / 2), since e^x overflows before they do.

template <class V>
[[gnu::always_inline]] inline V sinh(V x) {
  const V growth = expm1(magnitude(x) * 0.5);
  const V root = growth + 1.0;
  return bit_xor(growth * 0.5 * (growth + 2.0) * (1.0 + 1.0 / (root * root)), sign_bit(x));
}

template <class V>
[[gnu::always_inline]] inline V cosh(V x) {
  const V root = expm1(magnitude(x) * 0.5) + 1.0;
  const V half = root * 0.5 * root;
  return half + 0.25 / half;
}

// Logarithms

/// Returns ln((1 + s) / (1 - s)), for an s of at most a third.
template <class V>
[[gnu::always_inline]] inline V twice_atanh(V s) {
  constexpr std::array for_f32{0.140122389, 0.139995682, 0.200108497, 0.333332066};
  constexpr std::array for_f64{0.085092198524359272, 0.041700802156666425, 0.06053038236948647,
                               0.066504871475005195, 0.076932799568204202, 0.090908719615499997,
                               0.11111111984925351,  0.14285714273925415,  0.20000000000078638,
                               0.33333333333333154};
  const V square = s * s;
  const V twice = s + s;
  return mul_add(twice * square, is_f64(s) ? polynomial(square, for_f64) : polynomial(square, for_f32),
                 twice);
}

/// ln x = n ln 2 + rest, where n is whole and `rest` is at most half of ln 2.
template <class V>
struct Logarithm {
  V x;
  V n;
  V rest;

  [[gnu::always_inline]] explicit Logarithm(V value) : x(value), n(value), rest(value) {
    const Format format = format_of(x);
    const auto subnormal = x < format.smallest_normal;
    const V bits = add_bits(choose(subnormal, x * 0x1p60, x), 1.0);
    // x = 2^n * mantissa, with the mantissa between the square roots of 1/2 and 2.
    const V biased = shift_right(subtract_bits(bits, std::numbers::sqrt2 / 2), format.mantissa_bits);
    const V mantissa = subtract_bits(bits, power_of_two(biased));
    const double origin = format.rounder + format.bias;
    n = bit_or(biased, format.rounder) - choose(subnormal, origin + 60, origin);
    rest = twice_atanh((mantissa - 1.0) / (mantissa + 1.0));
  }

  /// Returns `y` if x is positive and finite, and otherwise what a logarithm to any base gives.
  [[nodiscard, gnu::always_inline]] V with_limits(V y) const {
    const V outside = choose(x == 0.0, -infinity, std::numeric_limits<double>::quiet_NaN());
    return choose(x <= 0.0, outside, choose(x < infinity, y, x));
  }
};

template <class V>
[[gnu::always_inline]] inline V log(V x) {
  const Logarithm<V> parts(x);
  return parts.with_limits(mul_add(parts.n, std::numbers::ln2, parts.rest));
}

template <class V>
[[gnu::always_inline]] inline V log2(V x) {
  const Logarithm<V> parts(x);
  return parts.with_limits(mul_add(parts.rest, std::numbers::log2e, parts.n));
}

/// log10(2) is split into two parts, and multiples of the first are exact. The other errors are then so small
/// that a power of ten gives an exact integer.
template <class V>
[[gnu::always_inline]] inline V log10(V x) {
  constexpr std::array of_two{77.0 / 256, 2.48745663981195214e-4};
  const Logarithm<V> parts(x);
  const V small = mul_add(parts.rest, std::numbers::log10e, parts.n * of_two[1]);
  return parts.with_limits(mul_add(parts.n, of_two[0], small));
}

/// Scaling by x / ((1 + x) - 1) undoes the rounding of 1 + x.
template <class V>
[[gnu::always_inline]] inline V log1p(V x) {
  const V sum = x + 1.0;
  return choose(sum == 1.0, x, choose(x == infinity, x, log(sum) * (x / (sum - 1.0))));
}

template <class V>
[[gnu::always_inline]] inline V softplus(V x) {
  const V small = flushed_exp(bit_or(x, -0.0));
  return at_least(x, 0.0) + twice_atanh(small / (small + 2.0));
}

// Angles

/// Up to this size, subtracting a multiple of pi from an angle is accurate enough. The C library takes larger
/// angles.
template <class V>
[[gnu::always_inline]] inline double largest_angle(const V& x) {
  return is_f64(x) ? 1e6 : 6000;
}

/// Returns sin(x - multiple * pi), negated if the lowest bit of `parity` is set.
template <class V>
[[gnu::always_inline]] inline V reduced_sine(V x, V multiple, V parity) {
  constexpr std::array for_f32{2.60878101e-06, -0.000198110498, 0.00833308739, -0.166666604};
  constexpr std::array for_f64{2.7221760605260621e-15,  -7.6430904776064392e-13, 1.6058943673398974e-10,
                               -2.5052106955298474e-08, 2.75573192120812e-06,    -0.00019841269841215005,
                               0.0083333333333332118,   -0.16666666666666666};
  const std::array pi = is_f64(x) ? pi_f64 : pi_f32;
  const V rest = mul_add(multiple, -pi[2], mul_add(multiple, -pi[1], mul_add(multiple, -pi[0], x)));
  const V square = rest * rest;
  const V y =
      mul_add(rest * square, is_f64(x) ? polynomial(square, for_f64) : polynomial(square, for_f32), rest);
  return bit_xor(within(y, -1, 1), shift_left(parity, is_f64(x) ? 63 : 31));
}

template <class V>
[[gnu::always_inline]] inline V sin(V x) {
  const double rounder = format_of(x).rounder;
  const V parity = mul_add(x, std::numbers::inv_pi, rounder);
  return library_beyond(largest_angle(x), expr::Op::sin, x, reduced_sine(x, parity - rounder, parity));
}

template <class V>
[[gnu::always_inline]] inline V cos(V x) {
  const double rounder = format_of(x).rounder;
  const V parity = mul_add(x, std::numbers::inv_pi, 0.5) + rounder;
  return library_beyond(largest_angle(x), expr::Op::cos, x, reduced_sine(x, parity - rounder - 0.5, parity));
}

/// Finds the angle's distance from the nearest multiple of 45 degrees, where a short polynomial is enough.
template <class V>
[[gnu::always_inline]] inline V atan(V x) {
  constexpr std::array for_f32{0.0805989481, -0.138797295, 0.199779157, -0.33332955};
  constexpr std::array for_f64{-0.017919595720866755, 0.038075897359086466,  -0.050397511934606225,
                               0.058479882244405736,  -0.066631175734488915, 0.07692061392818926,
                               -0.090908978228830345, 0.11111110785672172,   -0.14285714280239339,
                               0.19999999999953993,   -0.33333333333333198};
  const V size = magnitude(x);
  const auto steep = std::numbers::sqrt2 + 1 < size;
  const auto middling = std::numbers::sqrt2 - 1 < size;
  const V rest = choose(steep, -1.0, choose(middling, size - 1.0, size)) /
                 choose(steep, size, choose(middling, size + 1.0, 1.0));
  const V nearest = choose(steep, std::numbers::pi / 2, choose(middling, std::numbers::pi / 4, 0.0));
  const V square = rest * rest;
  const V angle =
      mul_add(rest * square, is_f64(x) ? polynomial(square, for_f64) : polynomial(square, for_f32), rest);
  return bit_xor(nearest + angle, sign_bit(x));
}

template <class V>
[[gnu::always_inline]] inline V asin(V x) {
  return atan(x / square_root((1.0 - x) * (1.0 + x)));
}

/// It doubles the half angle, since π / 2 - asin(x) would lose its digits near 1.
template <class V>
[[gnu::always_inline]] inline V acos(V x) {
  return atan(square_root((1.0 - x) / (1.0 + x))) * 2.0;
}

/// Two zeros and two infinities have no quotient, and get the angles that C gives them.
template <class V>
[[gnu::always_inline]] inline V atan2(V y, V x) {
  const V rise = magnitude(y);
  const V run = magnitude(x);
  const V angle = atan(choose(rise == run, choose(run == 0.0, 0.0, 1.0), rise / run));
  return bit_xor(choose(bit_or(sign_bit(x), 1.0) < 0.0, std::numbers::pi - angle, angle), sign_bit(y));
}

// The normal distribution

/// Returns Φ(x) for an x from -1000 to 0. In float32 it is a polynomial to the power of -8.
template <class V>
[[gnu::always_inline]] inline V lower_tail(V x) {
  if (is_f64(x)) {
    constexpr std::array above{
        1.5990502700820164e-05, 0.00037614965065341005, 0.004130125876757873, 0.027304169050571325,
        0.11740787807328779,    0.33072409499977617,    0.57375682827537156,  0.5};
    constexpr std::array below{4.0082299789522214e-05, 0.00094286435134919504, 0.010392854116178053,
                               0.069382830473724816,   0.30458892477516225,    0.8953741562030888,
                               1.7136513922394436,     1.9453982173536077,     1.0};
    return flushed_exp(x * x * -0.5) * (polynomial(-x, above) / polynomial(-x, below));
  }
  constexpr std::array root{2.95290242e-06, 1.51550649e-05, 9.06260586e-05, -0.000162659997, 0.00101041669,
                            -0.00941465463, 0.0488256207,   -0.10876128,    1.09050775};
  V power = polynomial(x, root);
  for (int squaring = 0; squaring < 3; ++squaring) power = power * power;
  return 1.0 / power;
}

/// Returns -|x|, clamped to the range of `lower_tail`.
template <class V>
[[gnu::always_inline]] inline V mirrored(V x) {
  return at_least(bit_or(x, -0.0), -1000.0);
}

template <class V>
[[gnu::always_inline]] inline V gelu(V x) {
  return mul_add(mirrored(x), lower_tail(mirrored(x)), at_least(x, 0.0));
}

template <class V>
[[gnu::always_inline]] inline V gelu_slope(V x) {
  constexpr std::array over_tail{-1.64465987e-05, -1.0041616e-05, 0.00216110097, 0.0215762479,
                                 0.110394665,     -0.636238313,   0.797923532,   1.00000063};
  constexpr double peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const V left = mirrored(x);
  const V slope = is_f64(x) ? mul_add(left * peak, flushed_exp(left * left * -0.5), lower_tail(left))
                            : lower_tail(left) * polynomial(left, over_tail);
  return choose(x <= 0.0, slope, 1.0 - slope);
}

template <class V>
[[gnu::always_inline]] inline V erf(V x) {
  if (is_f64(x)) {
    constexpr std::array near_zero{1.4726894796464883e-06, -1.4845952093944885e-05, 0.00012053339297521406,
                                   -0.0008548297841845711, 0.0052239773740532704,   -0.026866170632953483,
                                   0.11283791670925558,    -0.37612638903183476,    1.1283791670955126};
    const V far = mul_add(lower_tail(mirrored(x * std::numbers::sqrt2)), -2.0, 1.0);
    return choose(x * x < 0.25, x * polynomial(x * x, near_zero), bit_xor(far, sign_bit(x)));
  }
  constexpr std::array above{1.98658662e-06, 0.000284569479, 0.00388387779,
                             0.0531034676,   0.193558748,    1.12837914};
  constexpr std::array below{3.7418289e-05, 0.00118568256, 0.0152083637, 0.115355571, 0.504869528, 1.0};
  const V near = within(x, -4.5, 4.5);
  const V square = near * near;
  return within(near * polynomial(square, above) / polynomial(square, below), -1, 1);
}

// All operations

/// Unlike `at_least` and `at_most`, these two keep a NaN on either side.
template <class V>
[[gnu::always_inline]] inline V larger(V a, V b) {
  return choose(a == a, at_least(b, a), a);  // NOLINT(misc-redundant-expression)
}

template <class V>
[[gnu::always_inline]] inline V smaller(V a, V b) {
  return choose(a == a, at_most(b, a), a);  // NOLINT(misc-redundant-expression)
}

/// Applies an operation to as many of the operands as it takes. An operation without operands returns `a`.
template <expr::Op op, class V>
[[gnu::always_inline]] inline V apply(V a, V b, V c) {
  using expr::Op;
  if constexpr (arity(op) == 0) return a;
  if constexpr (op == Op::negate) return -a;
  if constexpr (op == Op::abs) return magnitude(a);
  if constexpr (op == Op::sign) return choose(0.0 < magnitude(a), bit_or(sign_bit(a), 1.0), a);
  if constexpr (op == Op::floor) return round_down(a);
  if constexpr (op == Op::sqrt) return square_root(a);
  if constexpr (op == Op::exp) return exp(a);
  if constexpr (op == Op::expm1) return expm1(a);
  if constexpr (op == Op::log) return log(a);
  if constexpr (op == Op::log1p) return log1p(a);
  if constexpr (op == Op::log2) return log2(a);
  if constexpr (op == Op::log10) return log10(a);
  if constexpr (op == Op::sin) return sin(a);
  if constexpr (op == Op::cos) return cos(a);
  if constexpr (op == Op::asin) return asin(a);
  if constexpr (op == Op::acos) return acos(a);
  if constexpr (op == Op::atan) return atan(a);
  if constexpr (op == Op::atan2) return atan2(a, b);
  if constexpr (op == Op::sinh) return sinh(a);
  if constexpr (op == Op::cosh) return cosh(a);
  if constexpr (op == Op::tanh) return tanh(a);
  if constexpr (op == Op::sigmoid) return sigmoid(a);
  if constexpr (op == Op::softplus) return softplus(a);
  if constexpr (op == Op::erf) return erf(a);
  if constexpr (op == Op::gelu) return gelu(a);
  if constexpr (op == Op::gelu_slope) return gelu_slope(a);
  if constexpr (op == Op::silu) return silu(a);
  if constexpr (op == Op::silu_slope) return silu_slope(a);
  if constexpr (op == Op::relu) return at_least(a, 0.0);
  if constexpr (op == Op::add) return a + b;
  if constexpr (op == Op::subtract) return a - b;
  if constexpr (op == Op::multiply) return a * b;
  if constexpr (op == Op::divide) return a / b;
  if constexpr (op == Op::min) return smaller(a, b);
  if constexpr (op == Op::max) return larger(a, b);
  if constexpr (op == Op::less) return choose(a < b, 1.0, 0.0);
  if constexpr (op == Op::less_equal) return choose(a <= b, 1.0, 0.0);
  if constexpr (op == Op::equal) return choose(a == b, 1.0, 0.0);
  if constexpr (op == Op::not_equal) return choose(a != b, 1.0, 0.0);
  if constexpr (op == Op::logical_and) return choose(a != 0.0, choose(b != 0.0, 1.0, 0.0), 0.0);
  if constexpr (op == Op::logical_or) return choose(a != 0.0, 1.0, choose(b != 0.0, 1.0, 0.0));
  if constexpr (op == Op::gate) return choose(0.0 < a, b, 0.0);
  if constexpr (op == Op::select) return choose(a != 0.0, b, c);
}
