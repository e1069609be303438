// Applies an element-wise formula to tensors, and an optimiser's rule to the weights, on several threads.
#include <algorithm>
#include <utility>

#include "core/basics.hpp"
#include "core/limits.hpp"
#include "host/kernels.hpp"
#include "host/memory.hpp"
#include "host/operations.hpp"
#include "host/threads.hpp"

namespace flatnet::host {
namespace {

constexpr std::size_t staged_values = 2048;
constexpr std::size_t weights_of_one_core = std::size_t{1} << 17;
constexpr std::size_t larger_than_cache = std::size_t{24} << 20;

template <class T>
class Mapper {
 public:
  Mapper(const Formula& formula, std::span<const Matrix> inputs, std::span<const double> scalars,
         const Matrix& out)
      : formula_(formula), inputs_(inputs), scalars_(scalars), out_(out) {}

  void run(Share share) const {
    const auto is_flat = [&](const Matrix& each) { return each.size() == 1 || is_dense(each); };
    if (out_.contiguous() && std::ranges::all_of(inputs_, is_flat)) {
      const Range part = share.of(out_.size(), staged_values);
      run_span(0, part.start, part.count);
    } else if (out_.columns < 128) {
      run_staged(share.of(out_.rows));
    } else if (out_.rows < share.count) {
      const Range part = share.of(out_.columns, 64);
      for (std::size_t row = 0; row < out_.rows; ++row) run_span(row, part.start, part.count);
    } else {
      const Range part = share.of(out_.rows);
      for (std::size_t row = part.start; row < part.start + part.count; ++row) run_span(row, 0, out_.columns);
    }
  }

 private:
  using Inputs = std::array<typename FormulaCall<T>::Input, limits::map_operands>;
  using Access = typename FormulaCall<T>::Input::Access;

  [[nodiscard]] bool is_dense(const Matrix& input) const {
    return input.extent() == out_.extent() && input.contiguous();
  }
  [[nodiscard]] static const T* row_of(const Matrix& input, std::size_t row) {
    return input.row<T>(input.rows == 1 ? 0 : row);
  }

  void evaluate_into(T* out, const Inputs& inputs, std::size_t count, bool stream) const {
    const FormulaCall<T> call{&formula_, std::span(inputs).first(inputs_.size()), scalars_, &out, {1, count},
                              stream};
    evaluate(&call);
  }

  /// A span may run past its row's end when every matrix is contiguous.
  void run_span(std::size_t row, std::size_t start, std::size_t count) const {
    Inputs inputs;
    bool in_place = false;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const bool repeated = inputs_[i].size() == 1 || inputs_[i].columns != out_.columns;
      inputs[i] = {row_of(inputs_[i], row) + (repeated ? 0 : start),
                   repeated ? Access::single : Access::element, 0};
      in_place |= inputs_[i].row<T>() == out_.row<T>();
    }
    const bool stream = !in_place && out_.size() * sizeof(T) > larger_than_cache && count >= staged_values;
    evaluate_into(out_.row<T>(row) + start, inputs, count, stream);
  }

  /// Short rows would waste the vectors, so many are gathered into one span.
  void run_staged(Range rows) const {
    const std::size_t columns = out_.columns;
    const std::size_t band = staged_values / columns;
    T* const staging = thread_scratch(ScratchUse::staging).get<T>((inputs_.size() + 1) * staged_values);
    for (std::size_t first = rows.start; first < rows.start + rows.count; first += band) {
      const std::size_t count = std::min(band, rows.start + rows.count - first);
      Inputs inputs;
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        const Matrix& input = inputs_[i];
        T* const gathered = staging + (i + 1) * staged_values;
        const bool usable = input.size() == 1 || is_dense(input);
        inputs[i] = {usable ? row_of(input, first) : gathered,
                     input.size() == 1 ? Access::single : Access::element, 0};
        // A repeated row is the same in every band.
        if (usable || (input.rows == 1 && first != rows.start)) continue;
        for (std::size_t row = 0; row < count; ++row) {
          const T* const source = row_of(input, first + row);
          for (std::size_t j = 0; j < columns; ++j)
            gathered[row * columns + j] = source[input.columns == 1 ? 0 : j];
        }
      }
      evaluate_into(out_.contiguous() ? out_.row<T>(first) : staging, inputs, count * columns, false);
      for (std::size_t row = 0; !out_.contiguous() && row < count; ++row) {
        std::copy_n(staging + row * columns, columns, out_.row<T>(first + row));
      }
    }
  }

  const Formula& formula_;
  std::span<const Matrix> inputs_;
  std::span<const double> scalars_;
  Matrix out_;
};

template <class T>
void update_share(const Update& update, const Formula& formula, Range part) {
  for (std::size_t start = part.start; start < part.start + part.count; start += staged_values) {
    const std::size_t count = std::min(staged_values, part.start + part.count - start);
    T* const gradient = update.gradients.row<T>() + start;
    for (std::size_t copy = 1; copy < update.gradients.rows; ++copy) {
      T* const other = update.gradients.row<T>(copy) + start;
      for (std::size_t i = 0; i < count; ++i) gradient[i] += other[i];
      std::fill_n(other, count, T{0});
    }
    const std::array outputs{update.state.row<T>(0) + start, update.state.row<T>(1) + start,
                             update.state.row<T>(2) + start};
    const auto whole = [](const T* data) {
      return typename FormulaCall<T>::Input{data, FormulaCall<T>::Input::Access::element, 0};
    };
    const std::array inputs{whole(outputs[0]), whole(outputs[1]), whole(outputs[2]), whole(gradient)};
    const FormulaCall<T> call{&formula, inputs, update.scalars, outputs.data(), {1, count}};
    evaluate(&call);
    std::fill_n(gradient, count, T{0});
  }
}

}  // namespace

void map(const expr::Program& program, std::span<const Matrix> inputs, std::span<const double> scalars,
         const Matrix& out) {
  const Formula formula(program);
  with_real(out.type, [&]<class T>(T) {
    const Mapper<T> mapper(formula, inputs, scalars, out);
    in_parallel(threads_for(out.size()), [&](Share share) { mapper.run(share); });
  });
}

void update(const Update& update) {
  if (update.marks) return update_lookups(update);
  const std::size_t count = update.state.columns;
  // Weights that one core has just used are updated faster there than they could pass to another and back.
  const bool stays =
      update.gradients.rows == 1 && update.layer_starts.empty() && count <= weights_of_one_core;
  const Formula formula = update.is_adam ? Formula() : Formula(*update.rule);
  in_parallel(stays ? 1 : threads_for(count * 8), [&](Share share) {
    const auto update_part = [&](std::size_t start, std::size_t end) {
      const Range own = share.of(end - start, 64);
      if (update.is_adam) return run_adam(update, {start + own.start, own.count});
      with_real(update.state.type,
                [&]<class T>(T) { update_share<T>(update, formula, {start + own.start, own.count}); });
    };
    std::size_t done = 0;
    for (const std::size_t start : update.layer_starts) {
      // A part starts at a whole vector.
      const std::size_t end = std::min(count, round_up(start - std::min(start, update.first_weight), 64));
      update_part(std::exchange(done, end), end);
    }
    update_part(done, count);
  });
}

}  // namespace flatnet::host
