// Adam's update in one pass over the weights. The other optimisers run as formulas.
#include "core/basics.hpp"
#include "host/kernels.hpp"
#include "host/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/adam.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

template <class T>
class AdamStep {
 public:
  explicit AdamStep(const Update& update)
      : step_(scalar(update, 0)),
        epsilon_(scalar(update, 1)),
        keep_(scalar(update, 2)),
        fresh1_(scalar(update, 3)),
        fresh2_(scalar(update, 4)),
        weights_(update.state.row<T>(0)),
        means_(update.state.row<T>(1)),
        squares_(update.state.row<T>(2)) {}

  /// Updates up to a vector's worth of the `count` weights from `i` on, whose gradient is `g`.
  template <bool skips_zeros>
  HWY_INLINE void apply(Vector<T> g, std::size_t i, std::size_t count) const {
    const auto replace = [&](Vector<T> old, Vector<T> fresh, T* array) HWY_ATTR {
      store(skips_zeros ? hn::IfThenElse(hn::Eq(g, splat(T{0})), old, fresh) : fresh, array + i, count);
    };
    const Vector<T> old_m = load(means_ + i, count);
    const Vector<T> old_v = load(squares_ + i, count);
    const Vector<T> old_w = load(weights_ + i, count);
    Vector<T> m = hn::MulAdd(fresh1_, hn::Sub(g, old_m), old_m);
    m = hn::IfThenZeroElse(hn::Lt(hn::Abs(m), splat(static_cast<T>(1e-30))), m);
    const Vector<T> v = hn::MulAdd(fresh2_, hn::MulSub(g, g, old_v), old_v);
    const Vector<T> move = hn::Div(hn::Mul(step_, m), hn::Add(hn::Sqrt(v), epsilon_));
    replace(old_m, m, means_);
    replace(old_v, v, squares_);
    replace(old_w, hn::MulSub(keep_, old_w, move), weights_);
  }

  HWY_INLINE void prefetch(std::size_t i) const {
    for (const T* const array : {weights_, means_, squares_}) prefetch_for_writing(array + i);
  }

 private:
  static Vector<T> scalar(const Update& update, std::size_t index) {
    return splat(static_cast<T>(update.scalars[index]));
  }

  Vector<T> step_;
  Vector<T> epsilon_;
  Vector<T> keep_;
  Vector<T> fresh1_;
  Vector<T> fresh2_;
  T* weights_;
  T* means_;
  T* squares_;
};

template <class T>
void adam(const Update& update, Range part) {
  const AdamStep<T> step(update);
  T* const gradients = update.gradients.row<T>();
  const std::size_t copies = update.gradients.rows;
  const std::size_t stride = update.gradients.stride;
  for (std::size_t i = part.start, end = part.start + part.count; i < end; i += lanes<T>) {
    Vector<T> g = splat(T{0});
    for (std::size_t copy = 0; copy < copies; ++copy) {
      g = hn::Add(g, load(gradients + copy * stride + i, end - i));
      store(splat(T{0}), gradients + copy * stride + i, end - i);
    }
    step.template apply<false>(g, i, end - i);
  }
}

template <class T>
void adam_on_blocks(const Update& update, std::span<const std::uint32_t> blocks) {
  constexpr std::size_t ahead = 12;
  const AdamStep<T> step(update);
  T* const gradient = update.gradients.row<T>();
  for (std::size_t k = 0; k < blocks.size(); ++k) {
    const std::size_t later = blocks[std::min(k + ahead, blocks.size() - 1)] * LookupSums::block;
    step.prefetch(later);
    prefetch_for_writing(gradient + later);
    for (std::size_t done = 0; done < LookupSums::block; done += lanes<T>) {
      const std::size_t i = blocks[k] * LookupSums::block + done;
      step.template apply<true>(load(gradient + i, lanes<T>), i, lanes<T>);
      store(splat(T{0}), gradient + i, lanes<T>);
    }
  }
}

void update_range(const Update& update, Range part) {
  with_real(update.state.type, [&]<class T>(T) HWY_ATTR { adam<T>(update, part); });
}

void update_blocks(const Update& update, std::span<const std::uint32_t> blocks) {
  with_real(update.state.type, [&]<class T>(T) HWY_ATTR { adam_on_blocks<T>(update, blocks); });
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_DISPATCH(void run_adam(const Update& update, Range part), update_range, update, part)
FLATNET_DISPATCH(void run_adam_on_blocks(const Update& update, std::span<const std::uint32_t> blocks),
                 update_blocks, update, blocks)
