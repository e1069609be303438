// The cell-wise losses, for either layout of a tile.
#if defined(FLATNET_LOSS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FLATNET_LOSS_INL
#undef FLATNET_LOSS_INL
#else
#define FLATNET_LOSS_INL
#endif

#include "device/pipeline.hpp"
#include "host/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {

template <class T>
struct Penalty {
  Vector<T> loss;
  Vector<T> slope;
};

template <Loss loss, class T>
HWY_INLINE Penalty<T> penalty(Vector<T> prediction, Vector<T> target, Vector<T> huber_delta) {
  const Vector<T> error = hn::Sub(prediction, target);
  if constexpr (loss == Loss::mean_squared) {
    return {hn::Mul(error, error), hn::Add(error, error)};
  } else if constexpr (loss == Loss::huber) {
    const Vector<T> slope = larger(smaller(error, huber_delta), hn::Neg(huber_delta));
    return {hn::Mul(slope, hn::NegMulAdd(slope, splat(T{0.5}), error)), slope};
  } else if constexpr (loss == Loss::formula) {
    // Earlier steps have worked out the loss and its slope, which come in place of the two.
    return {prediction, target};
  } else {
    return {hn::NegMulAdd(target, prediction, math::softplus(prediction)),
            hn::Sub(math::sigmoid(prediction), target)};
  }
}

/// Returns the loss after an output scaling, and brings the target and Huber's knee to the units before it.
template <Loss loss, class T>
HWY_INLINE Vector<T> unscale(const Job& job, Vector<T> prediction, Vector<T>& target, Vector<T>& knee,
                             Vector<T> origin, Vector<T> unit) {
  const Vector<T> scale = splat(static_cast<T>(job.report_scale));
  const Vector<T> output = hn::Mul(hn::Sub(prediction, origin), hn::Mul(unit, scale));
  const Vector<T> reported = penalty<loss, T>(output, hn::Mul(target, scale), hn::Mul(knee, scale)).loss;
  target = hn::Add(hn::Div(target, unit), origin);
  knee = hn::Div(knee, hn::Abs(unit));
  return reported;
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
