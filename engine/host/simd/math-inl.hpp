// Highway's functions are right only in part of their range. These are right for every input.
#if defined(FLATNET_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FLATNET_MATH_INL
#undef FLATNET_MATH_INL
#else
#define FLATNET_MATH_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE::math {

template <class V>
using Lane = hn::TFromV<V>;

template <class V>
HWY_INLINE V constant(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<Lane<V>>(value));
}

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// The C library's function of each lane, for inputs that are rare or hard.
template <class V, class Function>
HWY_NOINLINE V by_lane(V a, V b, Function function) {
  const hn::DFromV<V> tag;
  std::array<Lane<V>, hn::MaxLanes(tag)> first;
  std::array<Lane<V>, hn::MaxLanes(tag)> second;
  hn::StoreU(a, tag, first.data());
  hn::StoreU(b, tag, second.data());
  std::ranges::transform(first, second, first.begin(), function);
  return hn::LoadU(tag, first.data());
}

/// Just wide enough that e^x reaches 0 and infinity.
template <class V>
HWY_INLINE V clamp_exponent(V x) {
  constexpr bool single = sizeof(Lane<V>) == 4;
  return hn::Min(hn::Max(x, constant<V>(single ? -105 : -750)), constant<V>(single ? 89 : 710));
}

template <class V>
HWY_INLINE V exp(V x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(hn::DFromV<V>(), clamp_exponent(x)));
}

template <class V>
HWY_INLINE V expm1(V x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Expm1(hn::DFromV<V>(), clamp_exponent(x)));
}

template <class V>
HWY_INLINE V log(V x) {
  const V zero = constant<V>(0);
  V y = hn::IfThenElse(hn::Lt(x, constant<V>(infinity)), hn::Log(hn::DFromV<V>(), x), x);
  y = hn::IfThenElse(hn::Eq(x, zero), constant<V>(-infinity), y);
  return hn::IfThenElse(hn::Lt(x, zero), constant<V>(not_a_number), y);
}

/// Scaling by x / ((1 + x) - 1) undoes the rounding of 1 + x.
template <class V>
HWY_INLINE V log1p(V x) {
  const V one = constant<V>(1);
  const V sum = hn::Add(one, x);
  const V y = hn::Mul(log(sum), hn::Div(x, hn::Sub(sum, one)));
  return hn::IfThenElse(hn::Or(hn::Eq(sum, one), hn::Eq(x, constant<V>(infinity))), x, y);
}

template <class V>
HWY_INLINE bool is_small_angle(V x) {
  return hn::AllTrue(hn::DFromV<V>(), hn::Lt(hn::Abs(x), constant<V>(200)));
}

template <class V>
HWY_INLINE V sin(V x) {
  if (is_small_angle(x)) return hn::Sin(hn::DFromV<V>(), x);
  return by_lane(x, x, [](Lane<V> angle, Lane<V>) { return std::sin(angle); });
}

template <class V>
HWY_INLINE V cos(V x) {
  if (is_small_angle(x)) return hn::Cos(hn::DFromV<V>(), x);
  return by_lane(x, x, [](Lane<V> angle, Lane<V>) { return std::cos(angle); });
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  return hn::Div(constant<V>(1), hn::Add(constant<V>(1), exp(hn::Neg(x))));
}

template <class V>
HWY_INLINE V softplus(V x) {
  return hn::Add(relu(x), log1p(exp(hn::Neg(hn::Abs(x)))));
}

template <class V, std::size_t count>
HWY_INLINE V polynomial(V x, const std::array<double, count>& highest_first) {
  V y = constant<V>(highest_first[0]);
  for (std::size_t i = 1; i < count; ++i) y = hn::MulAdd(y, x, constant<V>(highest_first[i]));
  return y;
}

/// In float32, the same minimax fit as in `cl/common.cl`.
template <class V>
HWY_INLINE V tanh(V x) {
  if constexpr (sizeof(Lane<V>) == 8) {
    // Highway would convert NaN to an integer.
    const auto is_nan = hn::IsNaN(x);
    return hn::IfThenElse(is_nan, x, hn::Tanh(hn::DFromV<V>(), hn::IfThenZeroElse(is_nan, x)));
  } else {
    constexpr std::array above{1.3385429e-8, 2.06366443e-5, 3.49750761e-3, 0.133827293, 1.0};
    constexpr std::array below{7.79071519e-7, 3.28859902e-4, 2.58845508e-2, 0.467160505, 1.0};
    const V size = hn::Abs(x);
    const V square = hn::Mul(x, x);
    const V ratio = hn::Div(hn::Mul(size, polynomial(square, above)), polynomial(square, below));
    const auto saturated = hn::Or(hn::Gt(size, constant<V>(9.02)), hn::Gt(ratio, constant<V>(1)));
    return hn::CopySign(hn::IfThenElse(saturated, constant<V>(1), ratio), x);
  }
}

/// In float32: the Taylor series near 0, and Abramowitz and Stegun's 7.1.26 beyond.
template <class V>
HWY_INLINE V erf(V x) {
  if constexpr (sizeof(Lane<V>) == 8) {
    return by_lane(x, x, [](double value, double) { return std::erf(value); });
  } else {
    constexpr std::array series{-1.0 / 6894720, 1.0 / 685440, -1.0 / 75600, 1.0 / 9360, -1.0 / 1320,
                                1.0 / 216,      -1.0 / 42,    1.0 / 10,     -1.0 / 3,   1.0};
    constexpr std::array tail{1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0};
    const V one = constant<V>(1);
    const V square = hn::Mul(x, x);
    const V near = hn::Mul(hn::Mul(x, constant<V>(2 * std::numbers::inv_sqrtpi)), polynomial(square, series));
    const V t = hn::Div(one, hn::MulAdd(hn::Abs(x), constant<V>(0.3275911), one));
    const V far = hn::NegMulAdd(polynomial(t, tail), exp(hn::Neg(square)), one);
    return hn::IfThenElse(hn::Ge(square, one), hn::CopySign(far, x), near);
  }
}

/// 2^n for a whole n from -126 to 127.
template <class V>
HWY_INLINE V power_of_two(V n) {
  const hn::RebindToSigned<hn::DFromV<V>> integers;
  return hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<23>(hn::Add(hn::NearestInt(n), hn::Set(integers, 127))));
}

/// base^exponent for a normal, positive float32 base. The logarithm is carried as a sum of two floats, since
/// the exponent magnifies its error; that needs exact products, so a fused multiply-add.
template <class V>
HWY_INLINE V positive_power(V base, V exponent) {
  const hn::DFromV<V> tag;
  const hn::RebindToSigned<decltype(tag)> integers;
  const V one = constant<V>(1);
  // base = 2^octave * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const auto bits = hn::BitCast(integers, base);
  const auto octaves = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(integers, 0x3f3504f3)));
  const V f = hn::Sub(hn::BitCast(tag, hn::Sub(bits, hn::ShiftLeft<23>(octaves))), one);
  const V octave = hn::ConvertTo(tag, octaves);

  // ln(1 + f) = 2 atanh(s), where s + s_low = f / (2 + f).
  const V inverse = hn::Div(one, hn::Add(f, constant<V>(2)));
  const V s = hn::Mul(f, inverse);
  const V s_low = hn::Mul(hn::NegMulAdd(s, f, hn::NegMulAdd(s, constant<V>(2), f)), inverse);
  const V square = hn::Mul(s, s);
  constexpr std::array atanh_series{1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3};
  const V rest = hn::MulAdd(square, hn::MulAdd(s, polynomial(square, atanh_series), s_low), s_low);

  // log2(base) = high + low.
  constexpr double scale = 2 * std::numbers::log2e;
  const V high = hn::MulAdd(s, constant<V>(scale), octave);
  V low = hn::MulAdd(s, constant<V>(scale), hn::Sub(octave, high));
  low = hn::MulAdd(s, constant<V>(scale - static_cast<float>(scale)), low);
  low = hn::MulAdd(rest, constant<V>(scale), low);

  // The result is 2^whole * 2^fraction. The clamps only matter where it is 0 or infinite.
  const V whole =
      hn::Round(hn::Clamp(hn::Mul(exponent, hn::Add(high, low)), constant<V>(-200), constant<V>(200)));
  const V fraction = hn::MulAdd(exponent, low, hn::MulSub(exponent, high, whole));
  constexpr std::array exp2_series{
      1.5252733804059841e-5, 1.5403530393381610e-4, 1.3333558146428443e-3, 9.6181291076284772e-3,
      5.5504108664821580e-2, 0.24022650695910071,   std::numbers::ln2,     1.0};
  const V mantissa = polynomial(hn::Clamp(fraction, constant<V>(-1), one), exp2_series);
  const V half = hn::Round(hn::Mul(whole, constant<V>(0.5)));
  return hn::Mul(hn::Mul(mantissa, power_of_two(half)), power_of_two(hn::Sub(whole, half)));
}

template <class V>
HWY_INLINE V power(V base, V exponent) {
  if constexpr (sizeof(Lane<V>) == 4 && HWY_NATIVE_FMA) {
    const hn::DFromV<V> tag;
    const V size = hn::Abs(base);
    const auto ordinary =
        hn::And(hn::Ge(size, constant<V>(std::numeric_limits<float>::min())),
                hn::And(hn::Lt(size, constant<V>(infinity)), hn::Lt(hn::Abs(exponent), constant<V>(1e6))));
    if (HWY_LIKELY(hn::AllTrue(tag, ordinary))) {
      const V result = positive_power(size, exponent);
      const auto negative = hn::Lt(base, constant<V>(0));
      if (hn::AllFalse(tag, negative)) return result;
      const V odd_sign = hn::BitCast(tag, hn::ShiftLeft<31>(hn::NearestInt(exponent)));
      const auto whole = hn::Eq(exponent, hn::Round(exponent));
      return hn::IfThenElse(
          negative, hn::IfThenElse(whole, hn::Xor(result, odd_sign), constant<V>(not_a_number)), result);
    }
  }
  return by_lane(base, exponent, [](Lane<V> a, Lane<V> b) { return std::pow(a, b); });
}

}  // namespace flatnet::host::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
