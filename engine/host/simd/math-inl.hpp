// The operations of a formula, for the vectors of one instruction set.
#if defined(FLATNET_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FLATNET_MATH_INL
#undef FLATNET_MATH_INL
#else
#define FLATNET_MATH_INL
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "expr/graph.hpp"
#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE::math {

template <class V>
using Lane = hn::TFromV<V>;

template <class V>
HWY_INLINE V constant(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<Lane<V>>(value));
}

/// Applies a scalar function to each lane. It is for inputs that are rare or hard.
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

/// A vector with the operations that `functions-inl.hpp` is written in.
template <class T>
struct Real {
  using Mask = hn::Mask<Tag<T>>;
  struct Condition {
    Mask mask;

    friend HWY_INLINE HWY_ATTR Real choose(Condition test, Real yes, Real no) {
      return hn::IfThenElse(test.mask, yes.v, no.v);
    }
  };

  Vector<T> v;

  HWY_INLINE HWY_ATTR Real(Vector<T> vector) : v(vector) {}
  HWY_INLINE HWY_ATTR Real(double number) : v(splat(static_cast<T>(number))) {}

  [[nodiscard]] HWY_INLINE HWY_ATTR auto bits() const {
    return hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), v);
  }
  template <class Bits>
  static HWY_INLINE HWY_ATTR Real of_bits(Bits bits) {
    return hn::BitCast(Tag<T>(), bits);
  }

#define FLATNET_FRIEND friend HWY_INLINE HWY_ATTR
  FLATNET_FRIEND bool is_f64(const Real& /*x*/) { return sizeof(T) == 8; }
  FLATNET_FRIEND Real operator+(Real a, Real b) { return hn::Add(a.v, b.v); }
  FLATNET_FRIEND Real operator-(Real a, Real b) { return hn::Sub(a.v, b.v); }
  FLATNET_FRIEND Real operator*(Real a, Real b) { return hn::Mul(a.v, b.v); }
  FLATNET_FRIEND Real operator/(Real a, Real b) { return hn::Div(a.v, b.v); }
  FLATNET_FRIEND Real operator-(Real x) { return hn::Neg(x.v); }
  FLATNET_FRIEND Real mul_add(Real a, Real b, Real c) { return hn::MulAdd(a.v, b.v, c.v); }
  FLATNET_FRIEND Real square_root(Real x) { return hn::Sqrt(x.v); }
  FLATNET_FRIEND Real round_down(Real x) { return hn::Floor(x.v); }
  FLATNET_FRIEND Real magnitude(Real x) { return hn::Abs(x.v); }
  FLATNET_FRIEND Real at_most(Real x, Real limit) { return choose(limit < x, limit, x); }
  FLATNET_FRIEND Real at_least(Real x, Real limit) { return choose(x < limit, limit, x); }
  FLATNET_FRIEND Real bit_and(Real a, Real b) { return hn::And(a.v, b.v); }
  FLATNET_FRIEND Real bit_or(Real a, Real b) { return hn::Or(a.v, b.v); }
  FLATNET_FRIEND Real bit_xor(Real a, Real b) { return hn::Xor(a.v, b.v); }
  FLATNET_FRIEND Real add_bits(Real a, Real b) { return of_bits(hn::Add(a.bits(), b.bits())); }
  FLATNET_FRIEND Real subtract_bits(Real a, Real b) { return of_bits(hn::Sub(a.bits(), b.bits())); }
  FLATNET_FRIEND Real shift_left(Real x, int count) { return of_bits(hn::ShiftLeftSame(x.bits(), count)); }
  FLATNET_FRIEND Real shift_right(Real x, int count) { return of_bits(hn::ShiftRightSame(x.bits(), count)); }
  FLATNET_FRIEND Condition operator<(Real a, Real b) { return {hn::Lt(a.v, b.v)}; }
  FLATNET_FRIEND Condition operator<=(Real a, Real b) { return {hn::Le(a.v, b.v)}; }
  FLATNET_FRIEND Condition operator==(Real a, Real b) { return {hn::Eq(a.v, b.v)}; }
  FLATNET_FRIEND Condition operator!=(Real a, Real b) { return {hn::Not(hn::Eq(a.v, b.v))}; }

  FLATNET_FRIEND Real library_beyond(Real limit, expr::Op function, Real x, Real otherwise) {
    const Condition beyond = limit < magnitude(x);
    if (HWY_LIKELY(hn::AllFalse(Tag<T>(), beyond.mask))) return otherwise;
    const auto each = [function](T angle, T) { return static_cast<T>(expr::evaluate(function, angle)); };
    return choose(beyond, by_lane(x.v, x.v, each), otherwise);
  }
#undef FLATNET_FRIEND
};

#include "math/functions-inl.hpp"

/// Returns 2^n for an integer n from -126 to 127.
template <class V>
HWY_INLINE V two_to_the(V n) {
  const hn::RebindToSigned<hn::DFromV<V>> integers;
  return hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<23>(hn::Add(hn::NearestInt(n), hn::Set(integers, 127))));
}

/// Returns base^exponent for a normal, positive float32 base. The exponent magnifies the logarithm's error,
/// so the logarithm is carried as a sum of two floats. That needs the exact products of a fused multiply-add.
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
  const V rest =
      hn::MulAdd(square, hn::MulAdd(s, polynomial<Real<float>>(square, atanh_series).v, s_low), s_low);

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
  const V mantissa = polynomial<Real<float>>(hn::Clamp(fraction, constant<V>(-1), one), exp2_series).v;
  const V half = hn::Round(hn::Mul(whole, constant<V>(0.5)));
  return hn::Mul(hn::Mul(mantissa, two_to_the(half)), two_to_the(hn::Sub(whole, half)));
}

/// The C library takes only the lanes that `positive_power` cannot. The two round differently, and a lane's
/// result must not depend on its neighbours.
template <class V>
HWY_INLINE V power(V base, V exponent) {
  const auto library = [](Lane<V> a, Lane<V> b) { return std::pow(a, b); };
  if constexpr (sizeof(Lane<V>) == 4 && HWY_NATIVE_FMA) {
    const hn::DFromV<V> tag;
    const V size = hn::Abs(base);
    const auto ordinary =
        hn::And(hn::Ge(size, constant<V>(std::numeric_limits<float>::min())),
                hn::And(hn::Lt(size, constant<V>(infinity)), hn::Lt(hn::Abs(exponent), constant<V>(1e6))));
    V result = positive_power(size, exponent);
    if (const auto negative = hn::Lt(base, constant<V>(0)); !hn::AllFalse(tag, negative)) {
      const V odd_sign = hn::BitCast(tag, hn::ShiftLeft<31>(hn::NearestInt(exponent)));
      const auto whole = hn::Eq(exponent, hn::Round(exponent));
      result =
          hn::IfThenElse(negative, hn::IfThenElse(whole, hn::Xor(result, odd_sign), hn::NaN(tag)), result);
    }
    if (HWY_LIKELY(hn::AllTrue(tag, ordinary))) return result;
    return hn::IfThenElse(ordinary, result, by_lane(base, exponent, library));
  } else {
    return by_lane(base, exponent, library);
  }
}

}  // namespace flatnet::host::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
