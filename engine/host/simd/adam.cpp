#include "core/basics.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/adam.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

template <class T>
void adam(const Update& update, Range part) {
  const auto scalar = [&](std::size_t index)
                          HWY_ATTR { return splat(static_cast<T>(update.scalars[index])); };
  const Vector<T> step = scalar(0);
  const Vector<T> epsilon = scalar(1);
  const Vector<T> keep = scalar(2);
  const Vector<T> fresh1 = scalar(3);
  const Vector<T> fresh2 = scalar(4);
  const Vector<T> zero = splat(T{0});
  T* const weights = update.state.row<T>(0) + part.start;
  T* const means = update.state.row<T>(1) + part.start;
  T* const squares = update.state.row<T>(2) + part.start;
  T* const gradients = update.gradients.row<T>() + part.start;
  const std::size_t copies = update.gradients.rows;
  const std::size_t stride = update.gradients.stride;
  for (std::size_t i = 0; i < part.count; i += lanes<T>) {
    const std::size_t left = part.count - i;
    Vector<T> g = zero;
    for (std::size_t copy = 0; copy < copies; ++copy) {
      g = hn::Add(g, load(gradients + copy * stride + i, left));
      store(zero, gradients + copy * stride + i, left);
    }
    Vector<T> m = load(means + i, left);
    m = hn::MulAdd(fresh1, hn::Sub(g, m), m);
    m = hn::IfThenZeroElse(hn::Lt(hn::Abs(m), splat(static_cast<T>(1e-30))), m);
    Vector<T> v = load(squares + i, left);
    v = hn::MulAdd(fresh2, hn::MulSub(g, g, v), v);
    store(m, means + i, left);
    store(v, squares + i, left);
    const Vector<T> move = hn::Div(hn::Mul(step, m), hn::Add(hn::Sqrt(v), epsilon));
    store(hn::MulSub(keep, load(weights + i, left), move), weights + i, left);
  }
}

}  // namespace

void run_adam(const Update& update, Range part) {
  with_real(update.state.type, [&]<class T>(T) HWY_ATTR { adam<T>(update, part); });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(run_adam);

void run_adam(const Update& update, Range part) { HWY_DYNAMIC_DISPATCH(run_adam)(update, part); }

}  // namespace flatnet::host
#endif
