// The steps between the products, with a row in each lane: each reads as scalar code for one row.
#include "core/random.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/lanes.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/loss-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// One vector of rows of a step's slots, whose units lie `step` apart.
template <class T>
struct Units {
  const StepRows<T>& s;
  std::size_t start;
  std::size_t step;

  [[nodiscard]] HWY_INLINE Vector<T> in(std::size_t slot, std::size_t unit) const {
    return hn::LoadU(Tag<T>(), s.in[slot] + start + unit * step);
  }
  [[nodiscard]] HWY_INLINE Vector<T> out(std::size_t unit) const {
    return hn::LoadU(Tag<T>(), s.out[0] + start + unit * step);
  }
  HWY_INLINE void put(std::size_t unit, Vector<T> value, std::size_t slot = 0) const {
    hn::StoreU(value, Tag<T>(), s.out[slot] + start + unit * step);
  }
  [[nodiscard]] HWY_INLINE Vector<T> weight(std::size_t place) const { return splat(s.weights[place]); }
  [[nodiscard]] std::size_t length() const { return s.step->lines.length; }
  /// Where these rows' losses go. Only for a line that is a whole row.
  [[nodiscard]] T* losses(std::size_t which) const {
    return s.job->losses.template row<T>(which) + s.first + start;
  }
  [[nodiscard]] std::size_t rows_left() const { return s.rows - std::min(s.rows, start); }
};

template <class T, class Term>
HWY_INLINE Vector<T> sum_of(std::size_t count, const Term& term) {
  CompensatedSum<T> total{splat(T{0}), splat(T{0})};
  for (std::size_t i = 0; i < count; ++i) total.add(term(i));
  return total.sum;
}

template <class T>
void channel_affine(const Units<T>& u) {
  const Step& step = *u.s.step;
  for (std::size_t i = 0; i < u.length(); ++i) {
    Vector<T> y = u.in(0, i);
    if (step.subtract != none) y = hn::Sub(y, u.weight(step.subtract + i));
    if (step.weights != none) y = hn::Mul(y, u.weight(step.weights + i));
    u.put(i, step.bias != none ? hn::Add(y, u.weight(step.bias + i)) : y);
  }
}

template <class T>
struct Exponentials {
  Vector<T> peak;
  Vector<T> total;
};

/// Writes e^(x - peak), which cannot overflow. A NaN reaches every result through the total.
template <class T>
Exponentials<T> exponentials(const Units<T>& u) {
  Vector<T> peak = u.in(0, 0);
  for (std::size_t i = 1; i < u.length(); ++i) peak = hn::Max(peak, u.in(0, i));
  for (std::size_t i = 0; i < u.length(); ++i) u.put(i, math::exp(hn::Sub(u.in(0, i), peak)));
  return {peak, sum_of<T>(u.length(), [&](std::size_t i) HWY_ATTR { return u.out(i); })};
}

template <class T>
void softmax(const Units<T>& u) {
  const Vector<T> total = exponentials(u).total;
  for (std::size_t i = 0; i < u.length(); ++i) u.put(i, hn::Div(u.out(i), total));
}

template <class T>
void log_softmax(const Units<T>& u) {
  const Exponentials<T> e = exponentials(u);
  const Vector<T> log_total = math::log(e.total);
  for (std::size_t i = 0; i < u.length(); ++i) u.put(i, hn::Sub(hn::Sub(u.in(0, i), e.peak), log_total));
}

template <class T>
HWY_INLINE Vector<T> sum(const Units<T>& u, std::size_t slot) {
  return sum_of<T>(u.length(), [&](std::size_t i) HWY_ATTR { return u.in(slot, i); });
}

template <class T>
HWY_INLINE Vector<T> dot(const Units<T>& u) {
  return sum_of<T>(u.length(), [&](std::size_t i) HWY_ATTR { return hn::Mul(u.in(0, i), u.in(1, i)); });
}

template <class T>
void softmax_backward(const Units<T>& u) {
  const Vector<T> mean = dot(u);
  for (std::size_t i = 0; i < u.length(); ++i) u.put(i, hn::Mul(u.in(1, i), hn::Sub(u.in(0, i), mean)));
}

template <class T>
void log_softmax_backward(const Units<T>& u) {
  const Vector<T> total = sum(u, 0);
  for (std::size_t i = 0; i < u.length(); ++i)
    u.put(i, hn::NegMulAdd(math::exp(u.in(1, i)), total, u.in(0, i)));
}

template <class T>
void standardize(const Units<T>& u) {
  const Vector<T> count = splat(static_cast<T>(u.length()));
  // Measured from the first value, a badly centred row loses no digits.
  const auto shifted = [&](std::size_t i) HWY_ATTR { return hn::Sub(u.in(0, i), u.in(0, 0)); };
  const Vector<T> mean = hn::Div(sum_of<T>(u.length(), shifted), count);
  for (std::size_t i = 0; i < u.length(); ++i) u.put(i, hn::Sub(shifted(i), mean));
  const Vector<T> squares =
      sum_of<T>(u.length(), [&](std::size_t i) HWY_ATTR { return hn::Mul(u.out(i), u.out(i)); });
  const Vector<T> spread =
      hn::Sqrt(hn::Add(hn::Div(squares, count), splat(static_cast<T>(u.s.step->number))));
  const Vector<T> factor = hn::Div(splat(T{1}), spread);
  for (std::size_t i = 0; i < u.length(); ++i) u.put(i, hn::Mul(u.out(i), factor));
  if (u.s.out[1] != nullptr) u.put(0, factor, 1);
}

template <class T>
void standardize_backward(const Units<T>& u) {
  const Vector<T> count = splat(static_cast<T>(u.length()));
  const Vector<T> mean = hn::Div(sum(u, 0), count);
  const Vector<T> along_y = hn::Div(dot(u), count);
  for (std::size_t i = 0; i < u.length(); ++i)
    u.put(i, hn::Mul(u.in(2, 0), hn::NegMulAdd(u.in(1, i), along_y, hn::Sub(u.in(0, i), mean))));
}

template <class T>
void cross_entropy(const Units<T>& u) {
  const Exponentials<T> e = exponentials(u);
  const Vector<T> share = hn::Div(sum(u, 1), e.total);
  const Vector<T> log_total = math::log(e.total);
  const Vector<T> scale = splat(static_cast<T>(u.s.job->loss_scale));
  const Vector<T> loss = sum_of<T>(u.length(), [&](std::size_t i) HWY_ATTR {
    const Vector<T> target = u.in(1, i);
    u.put(i, hn::Mul(hn::MulSub(u.out(i), share, target), scale));
    const Vector<T> surprise = hn::Sub(log_total, hn::Sub(u.in(0, i), e.peak));
    return hn::IfThenZeroElse(hn::Eq(target, splat(T{0})), hn::Mul(target, surprise));
  });
  for (const std::size_t which : {0, 1}) store(loss, u.losses(which), u.rows_left());
}

template <Loss loss, class T>
void cell_losses(const Units<T>& u) {
  const Step& step = *u.s.step;
  const Vector<T> huber_delta = splat(static_cast<T>(step.number));
  const Vector<T> scale = splat(static_cast<T>(u.s.job->loss_scale));
  Vector<T> trained = splat(T{0});
  Vector<T> reported = trained;
  for (std::size_t i = 0; i < step.lines.size(); ++i) {
    Vector<T> target = u.in(1, i);
    Vector<T> knee = huber_delta;
    if (step.subtract != none) {
      const Vector<T> subtract = u.weight(step.subtract + i % u.length());
      const Vector<T> multiply = u.weight(step.weights + i % u.length());
      reported = hn::Add(reported, unscale<loss, T>(*u.s.job, u.in(0, i), target, knee, subtract, multiply));
    }
    const Penalty<T> result = penalty<loss, T>(u.in(0, i), target, knee);
    trained = hn::Add(trained, result.loss);
    u.put(i, hn::Mul(result.slope, scale));
  }
  store(trained, u.losses(0), u.rows_left());
  store(step.subtract != none ? reported : trained, u.losses(1), u.rows_left());
}

template <class T>
void losses(const Units<T>& u) {
  switch (u.s.step->loss) {
    case Loss::cross_entropy: return cross_entropy(u);
    case Loss::huber: return cell_losses<Loss::huber>(u);
    case Loss::binary_cross_entropy: return cell_losses<Loss::binary_cross_entropy>(u);
    case Loss::formula: return cell_losses<Loss::formula>(u);
    default: return cell_losses<Loss::mean_squared>(u);
  }
}

template <class T>
void weigh_rows(const Units<T>& u) {
  for (std::size_t i = 0; i < u.length(); ++i) u.put(i, hn::Mul(u.in(0, i), u.in(1, 0)));
  for (const std::size_t which : {0, 1})
    store(hn::Mul(load(u.losses(which), u.rows_left()), u.in(1, 0)), u.losses(which), u.rows_left());
}

/// Calls `function` for each vector of rows of each line.
template <class T>
void for_each_line(const StepRows<T>& s, Lines lines, void (*function)(const Units<T>&)) {
  const std::size_t step = lines.inner * s.line;
  for (std::size_t outer = 0; outer < lines.outer; ++outer) {
    for (std::size_t inner = 0; inner < step; inner += lanes<T>)
      function({s, outer * lines.length * step + inner, step});
  }
}

// Plain loops, which the compiler vectorises for each instruction set.
template <class T>
void dropout(const StepRows<T>& s) {
  const Lines lines = s.step->lines;
  const std::size_t line = s.line;
  const std::uint32_t threshold = random::dropout_threshold(s.step->number);
  const auto gain = static_cast<T>(1 / (1 - s.step->number));
  const std::uint32_t layer_key = random::mix(s.job->dropout_key, static_cast<std::uint32_t>(s.step->layer));
  std::array<std::uint32_t, panel_width<T>> keys;
  for (std::size_t row = 0; row < keys.size(); ++row)
    keys[row] = random::mix(layer_key, s.job->place(s.first + std::min(row, s.rows - 1)));
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const auto unit = static_cast<std::uint32_t>(i % lines.length * lines.outer + i / lines.length);
    const T* const x = s.in[0] + i * line;
    T* const y = s.out[0] + i * line;
    for (std::size_t row = 0; row < line; ++row)
      y[row] = x[row] * (random::mix(keys[row], unit) >= threshold ? gain : T{0});
  }
}

template <class T>
void move_units(const StepRows<T>& s) {
  const Step& step = *s.step;
  const Lines lines = step.lines;
  const bool turns = step.kind == StepKind::transpose;
  for (std::size_t outer = 0; outer < lines.outer; ++outer) {
    for (std::size_t i = 0; i < lines.length; ++i) {
      const std::size_t from =
          (turns ? outer * lines.length : outer * step.from.stride + step.from.offset) + i;
      const std::size_t to = turns ? i * lines.outer + outer : outer * step.to.stride + step.to.offset + i;
      for (std::size_t row = 0; row < s.line; row += lanes<T>)
        hn::StoreU(hn::LoadU(Tag<T>(), s.in[0] + from * s.line + row), Tag<T>(),
                   s.out[0] + to * s.line + row);
    }
  }
}

template <class T>
void run_step(const StepRows<T>& s) {
  const Lines lines = s.step->lines;
  switch (s.step->kind) {
    case StepKind::map: return run_formula(s, s.in[0], lines.size() * s.line);
    case StepKind::channel_affine: return for_each_line(s, lines, channel_affine<T>);
    case StepKind::transpose:
    case StepKind::copy_columns: return move_units(s);
    case StepKind::softmax: return for_each_line(s, lines, softmax<T>);
    case StepKind::softmax_backward: return for_each_line(s, lines, softmax_backward<T>);
    case StepKind::log_softmax: return for_each_line(s, lines, log_softmax<T>);
    case StepKind::log_softmax_backward: return for_each_line(s, lines, log_softmax_backward<T>);
    case StepKind::standardize: return for_each_line(s, lines, standardize<T>);
    case StepKind::standardize_backward: return for_each_line(s, lines, standardize_backward<T>);
    case StepKind::dropout: return dropout(s);
    case StepKind::loss: return for_each_line(s, {1, lines.size()}, losses<T>);
    case StepKind::weigh_rows: return for_each_line(s, lines, weigh_rows<T>);
    default:
      std::fill_n(s.out[0], lines.size() * s.line, T{0});
      std::fill_n(s.out[0] + s.job->direction * s.line, s.line, T{1});
  }
}

}  // namespace

void run_lane_step(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { run_step(*arguments); });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(run_lane_step);

void run_lane_step(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(run_lane_step)(rows); }

}  // namespace flatnet::host
#endif
