#include "core/random.hpp"
#include "host/kernels.hpp"
#include "host/memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/loss-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// The sum of `term(i, left)` over the vectors of a line. Lanes past the end are left out.
template <class T, class Term>
HWY_INLINE T line_sum(std::size_t length, const Term& term) {
  // Summing in blocks keeps the rounding error of a long line small.
  constexpr std::size_t block = 64 * lanes<T>;
  double total = 0;
  for (std::size_t start = 0; start < length; start += block) {
    Vector<T> sum = splat(T{0});
    for (std::size_t i = start; i < std::min(length, start + block); i += lanes<T>) {
      sum = hn::Add(sum, first_lanes(term(i, length - i), length - i, T{0}));
    }
    total += sum_of_lanes(sum);
  }
  return static_cast<T>(total);
}

template <class T, class Term>
HWY_INLINE void line_store(T* line, std::size_t length, const Term& term) {
  for (std::size_t i = 0; i < length; i += lanes<T>) store(term(i, length - i), line + i, length - i);
}

template <class T>
void channel_affine(const StepRows<T>& s) {
  const Step& step = *s.step;
  const std::size_t channels = step.lines.length;
  // A single channel's parameters serve a whole vector of pixels.
  const bool single = channels == 1;
  const std::size_t pixels = s.rows * step.lines.outer;
  const std::size_t length = single ? pixels : channels;
  const auto place = [&](std::size_t offset) { return offset == none ? nullptr : s.weights + offset; };
  const T* const subtract = place(step.subtract);
  const T* const factors = place(step.weights);
  const T* const shifts = place(step.bias);
  for (std::size_t start = 0; start < pixels * channels; start += length) {
    const T* const x = s.in[0] + start;
    line_store(s.out[0] + start, length, [=](std::size_t i, std::size_t left) HWY_ATTR {
      const auto parameter = [=](const T* values)
                                 HWY_ATTR { return single ? splat(*values) : load(values + i, left); };
      Vector<T> y = load(x + i, left);
      if (subtract != nullptr) y = hn::Sub(y, parameter(subtract));
      if (factors != nullptr) y = hn::Mul(y, parameter(factors));
      return shifts != nullptr ? hn::Add(y, parameter(shifts)) : y;
    });
  }
}

template <class T>
void channel_sums(const StepRows<T>& s) {
  constexpr std::size_t block = 256;
  const std::size_t channels = s.step->lines.length;
  const std::size_t pixels = s.rows * s.step->lines.outer;
  T* const gradient = s.gradient + s.step->weights;
  for (std::size_t first = 0; first < pixels; first += block) {
    const std::size_t end = std::min(pixels, first + block);
    line_store(gradient, channels, [&](std::size_t channel, std::size_t left) HWY_ATTR {
      const auto term = [&](std::size_t pixel) HWY_ATTR {
        const Vector<T> delta = load(s.in[0] + pixel * channels + channel, left);
        return s.in[1] != nullptr ? hn::Mul(delta, load(s.in[1] + pixel * channels + channel, left)) : delta;
      };
      Vector<T> even = splat(T{0});
      Vector<T> odd = even;
      for (std::size_t pixel = first; pixel < end; pixel += 2) {
        even = hn::Add(even, term(pixel));
        if (pixel + 1 < end) odd = hn::Add(odd, term(pixel + 1));
      }
      return hn::Add(load(gradient + channel, left), hn::Add(even, odd));
    });
  }
}

template <class T>
struct Exponentials {
  T peak;
  T total;
};

/// Writes e^(x - peak), which cannot overflow. A NaN reaches every result through the total.
template <class T>
HWY_INLINE Exponentials<T> exponentials(const T* x, T* y, std::size_t length) {
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  Vector<T> peak = splat(lowest);
  for (std::size_t i = 0; i < length; i += lanes<T>) {
    peak = hn::Max(peak, first_lanes(load(x + i, length - i), length - i, lowest));
  }
  peak = hn::MaxOfLanes(Tag<T>(), peak);
  return {hn::GetLane(peak), line_sum<T>(length, [=](std::size_t i, std::size_t left) HWY_ATTR {
            const Vector<T> value = math::exp(hn::Sub(load(x + i, left), peak));
            store(value, y + i, left);
            return value;
          })};
}

template <class T>
void softmax_line(const T* x, const T* /*unused*/, T* y, std::size_t length) {
  const Vector<T> total = splat(exponentials(x, y, length).total);
  line_store(y, length,
             [=](std::size_t i, std::size_t left) HWY_ATTR { return hn::Div(load(y + i, left), total); });
}

template <class T>
HWY_INLINE T dot(const T* a, const T* b, std::size_t length) {
  return line_sum<T>(length, [=](std::size_t i, std::size_t left)
                                 HWY_ATTR { return hn::Mul(load(a + i, left), load(b + i, left)); });
}

template <class T>
HWY_INLINE T sum(const T* x, std::size_t length, T origin = 0) {
  return line_sum<T>(length, [=](std::size_t i, std::size_t left)
                                 HWY_ATTR { return hn::Sub(load(x + i, left), splat(origin)); });
}

template <class T>
void softmax_backward_line(const T* dy, const T* y, T* dx, std::size_t length) {
  const Vector<T> mean = splat(dot(dy, y, length));
  line_store(dx, length, [=](std::size_t i, std::size_t left) HWY_ATTR {
    return hn::Mul(load(y + i, left), hn::Sub(load(dy + i, left), mean));
  });
}

template <class T>
void log_softmax_line(const T* x, const T* /*unused*/, T* y, std::size_t length) {
  const Exponentials<T> e = exponentials(x, y, length);
  const Vector<T> log_total = splat(std::log(e.total));
  line_store(y, length, [=](std::size_t i, std::size_t left) HWY_ATTR {
    return hn::Sub(hn::Sub(load(x + i, left), splat(e.peak)), log_total);
  });
}

template <class T>
void log_softmax_backward_line(const T* dy, const T* y, T* dx, std::size_t length) {
  const Vector<T> total = splat(sum(dy, length));
  line_store(dx, length, [=](std::size_t i, std::size_t left) HWY_ATTR {
    return hn::NegMulAdd(math::exp(load(y + i, left)), total, load(dy + i, left));
  });
}

/// Runs a function of contiguous lines, gathering those that are not.
template <class T>
void for_each_line(const StepRows<T>& s, void (*line)(const T*, const T*, T*, std::size_t)) {
  const auto [outer, length, inner] = s.step->lines;
  const T* const second = s.in[1] != nullptr ? s.in[1] : s.in[0];
  T* const gathered = inner == 1 ? nullptr : thread_scratch(ScratchUse::staging).get<T>(3 * length);
  for (std::size_t index = 0; index < s.rows * outer * inner; ++index) {
    if (inner == 1) {
      line(s.in[0] + index * length, second + index * length, s.out[0] + index * length, length);
      continue;
    }
    const std::size_t start = index / inner * length * inner + index % inner;
    for (std::size_t i = 0; i < length; ++i) {
      gathered[i] = s.in[0][start + i * inner];
      gathered[length + i] = second[start + i * inner];
    }
    line(gathered, gathered + length, gathered + 2 * length, length);
    for (std::size_t i = 0; i < length; ++i) s.out[0][start + i * inner] = gathered[2 * length + i];
  }
}

template <class T>
void standardize(const StepRows<T>& s) {
  const std::size_t length = s.step->lines.length;
  const auto count = static_cast<T>(length);
  for (std::size_t row = 0; row < s.rows; ++row) {
    const T* const x = s.in[0] + row * length;
    // Measured from the first value, a badly centred row loses no digits.
    const T origin = x[0];
    const Vector<T> mean = splat(sum(x, length, origin) / count);
    const auto centred = [=](std::size_t i, std::size_t left)
                             HWY_ATTR { return hn::Sub(hn::Sub(load(x + i, left), splat(origin)), mean); };
    const T squares = line_sum<T>(length, [=](std::size_t i, std::size_t left) HWY_ATTR {
      return hn::Mul(centred(i, left), centred(i, left));
    });
    const T factor = 1 / std::sqrt(squares / count + static_cast<T>(s.step->number));
    line_store(s.out[0] + row * length, length, [=](std::size_t i, std::size_t left) HWY_ATTR {
      return hn::Mul(centred(i, left), splat(factor));
    });
    if (s.out[1] != nullptr) s.out[1][row] = factor;
  }
}

template <class T>
void standardize_backward(const StepRows<T>& s) {
  const std::size_t length = s.step->lines.length;
  for (std::size_t row = 0; row < s.rows; ++row) {
    const T* const dy = s.in[0] + row * length;
    const T* const y = s.in[1] + row * length;
    const Vector<T> mean = splat(sum(dy, length) / static_cast<T>(length));
    const Vector<T> along_y = splat(dot(dy, y, length) / static_cast<T>(length));
    const Vector<T> factor = splat(s.in[2][row]);
    line_store(s.out[0] + row * length, length, [=](std::size_t i, std::size_t left) HWY_ATTR {
      return hn::Mul(factor, hn::NegMulAdd(load(y + i, left), along_y, hn::Sub(load(dy + i, left), mean)));
    });
  }
}

// Plain loops, which the compiler vectorises for each instruction set.
template <class T>
void dropout(const StepRows<T>& s) {
  const auto pixels = static_cast<std::uint32_t>(s.step->lines.outer);
  const std::size_t channels = s.step->lines.length;
  const std::uint32_t threshold = random::dropout_threshold(s.step->number);
  const auto gain = static_cast<T>(1 / (1 - s.step->number));
  const std::uint32_t layer_key = random::mix(s.job->dropout_key, static_cast<std::uint32_t>(s.step->layer));
  const T* x = s.in[0];
  T* y = s.out[0];
  for (std::size_t row = 0; row < s.rows; ++row) {
    const std::uint32_t key = random::mix(layer_key, s.job->place(s.first + row));
    for (std::uint32_t pixel = 0; pixel < pixels; ++pixel, x += channels, y += channels) {
      for (std::size_t channel = 0; channel < channels; ++channel) {
        const bool kept = random::mix(key, static_cast<std::uint32_t>(channel) * pixels + pixel) >= threshold;
        y[channel] = x[channel] * (kept ? gain : T{0});
      }
    }
  }
}

template <class T>
T cross_entropy(const T* logits, const T* targets, T* delta, std::size_t length, T scale) {
  const Exponentials<T> e = exponentials(logits, delta, length);
  const T mass = sum(targets, length);
  const Vector<T> log_total = splat(std::log(e.total));
  return line_sum<T>(length, [=](std::size_t i, std::size_t left) HWY_ATTR {
    const Vector<T> target = load(targets + i, left);
    store(hn::Mul(hn::MulSub(load(delta + i, left), splat(mass / e.total), target), splat(scale)), delta + i,
          left);
    const Vector<T> surprise = hn::Sub(log_total, hn::Sub(load(logits + i, left), splat(e.peak)));
    return hn::IfThenZeroElse(hn::Eq(target, splat(T{0})), hn::Mul(target, surprise));
  });
}

template <Loss loss, class T>
void cell_losses(const StepRows<T>& s) {
  const Step& step = *s.step;
  const std::size_t channels = step.lines.length;
  const bool scaled = step.subtract != none;
  const Vector<T> huber_delta = splat(static_cast<T>(step.number));
  const Vector<T> scale = splat(static_cast<T>(s.job->loss_scale));
  T* const trained_losses = s.job->losses.template row<T>(0) + s.first;
  T* const reported_losses = s.job->losses.template row<T>(1) + s.first;
  for (std::size_t row = 0, start = 0; row < s.rows; ++row) {
    Vector<T> trained = splat(T{0});
    Vector<T> reported = trained;
    for (std::size_t pixel = 0; pixel < step.lines.outer; ++pixel, start += channels) {
      for (std::size_t i = 0; i < channels; i += lanes<T>) {
        const std::size_t left = channels - i;
        const Vector<T> prediction = load(s.in[0] + start + i, left);
        Vector<T> target = load(s.in[1] + start + i, left);
        Vector<T> knee = huber_delta;
        if (scaled) {
          const Vector<T> subtract = load(s.weights + step.subtract + i, left);
          const Vector<T> multiply = load(s.weights + step.weights + i, left);
          const Vector<T> own = unscale<loss, T>(*s.job, prediction, target, knee, subtract, multiply);
          reported = hn::Add(reported, first_lanes(own, left, T{0}));
        }
        const Penalty<T> result = penalty<loss, T>(prediction, target, knee);
        trained = hn::Add(trained, first_lanes(result.loss, left, T{0}));
        store(hn::Mul(result.slope, scale), s.out[0] + start + i, left);
      }
    }
    trained_losses[row] = sum_of_lanes(trained);
    reported_losses[row] = scaled ? sum_of_lanes(reported) : trained_losses[row];
  }
}

template <class T>
void losses(const StepRows<T>& s) {
  if (s.step->loss == Loss::mean_squared) cell_losses<Loss::mean_squared>(s);
  if (s.step->loss == Loss::huber) cell_losses<Loss::huber>(s);
  if (s.step->loss == Loss::binary_cross_entropy) cell_losses<Loss::binary_cross_entropy>(s);
  if (s.step->loss == Loss::formula) cell_losses<Loss::formula>(s);
  if (s.step->loss != Loss::cross_entropy) return;
  const std::size_t length = s.step->lines.length;
  for (std::size_t row = 0; row < s.rows; ++row) {
    const std::size_t start = row * length;
    const T loss = cross_entropy(s.in[0] + start, s.in[1] + start, s.out[0] + start, length,
                                 static_cast<T>(s.job->loss_scale));
    for (const std::size_t which : {0, 1}) s.job->losses.template row<T>(which)[s.first + row] = loss;
  }
}

template <class T>
void weigh_rows(const StepRows<T>& s) {
  const std::size_t length = s.step->lines.length;
  for (std::size_t row = 0; row < s.rows; ++row) {
    const T weight = s.in[1][row];
    for (std::size_t i = row * length; i < (row + 1) * length; ++i) s.out[0][i] = s.in[0][i] * weight;
    for (const std::size_t which : {0, 1}) s.job->losses.template row<T>(which)[s.first + row] *= weight;
  }
}

template <class T>
void run_step(const StepRows<T>& s) {
  switch (s.step->kind) {
    case StepKind::channel_affine: return channel_affine(s);
    case StepKind::channel_sums: return channel_sums(s);
    case StepKind::softmax: return for_each_line(s, softmax_line<T>);
    case StepKind::softmax_backward: return for_each_line(s, softmax_backward_line<T>);
    case StepKind::log_softmax: return for_each_line(s, log_softmax_line<T>);
    case StepKind::log_softmax_backward: return for_each_line(s, log_softmax_backward_line<T>);
    case StepKind::weigh_rows: return weigh_rows(s);
    case StepKind::standardize: return standardize(s);
    case StepKind::standardize_backward: return standardize_backward(s);
    case StepKind::dropout: return dropout(s);
    default: return losses(s);
  }
}

}  // namespace

void run_row_step(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { run_step(*arguments); });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(run_row_step);

void run_row_step(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(run_row_step)(rows); }

}  // namespace flatnet::host
#endif
