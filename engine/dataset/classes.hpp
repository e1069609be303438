// A classifier's targets come in two forms: one column of class numbers, or a column for each output. These
// functions tell the forms apart and convert between them. A sequence has either form at each step.
#pragma once

#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "core/basics.hpp"
#include "dataset/steps.hpp"
#include "device/matrix.hpp"
#include "flatnet/ops.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

/// Whether targets are one class for each step, in place of a column for each output.
inline bool holds_class_numbers(const Tensor& targets, OutputSteps outputs) {
  return outputs.width > 1 && targets.columns() == outputs.count;
}

/// Returns the class that each row of outputs or targets stands for, or -1 for a row with NaN. A single
/// output stands for class 1 when it is above `threshold`.
inline std::vector<std::int64_t> chosen_classes(const Tensor& outputs, double threshold = 0.5) {
  const Tensor values = outputs.to(Device::host()).to(outputs.type() == DType::f32 ? DType::f32 : DType::f64);
  const Matrix matrix = values.matrix();
  std::vector<std::int64_t> chosen(matrix.rows);
  with_real(matrix.type, [&]<class T>(T) {
    for (std::size_t row = 0; row < matrix.rows; ++row) {
      const T* const own = matrix.row<T>(row);
      T peak = own[0];
      std::int64_t best = matrix.columns == 1 && peak > threshold ? 1 : 0;
      bool has_nan = std::isnan(peak);
      for (std::size_t i = 1; i < matrix.columns; ++i) {
        has_nan |= std::isnan(own[i]);
        best = own[i] > peak ? static_cast<std::int64_t>(i) : best;
        peak = own[i] > peak ? own[i] : peak;
      }
      chosen[row] = has_nan ? -1 : best;
    }
  });
  return chosen;
}

/// Returns the targets with a column for each output, by expanding any class numbers.
inline Tensor one_hot_rows(const Tensor& targets, OutputSteps outputs) {
  if (!holds_class_numbers(targets, outputs)) return targets;
  std::vector<double> places(outputs.width);
  std::iota(places.begin(), places.end(), 0);
  const Tensor row = Tensor::from(places, {1, outputs.width}).to(targets.type()).to(targets.device());
  return ops::map("place == number", {{"place", row}, {"number", by_step(targets, outputs.count)}})
      .reshape({targets.rows(), outputs.count * outputs.width});
}

/// Returns the class of each step of each row, from targets in either form.
inline std::vector<std::int64_t> target_classes(const Tensor& targets, OutputSteps outputs) {
  if (!holds_class_numbers(targets, outputs)) return chosen_classes(by_step(targets, outputs.count));
  const std::vector<double> numbers = targets.to_vector<double>();
  return {numbers.begin(), numbers.end()};
}

}  // namespace flatnet
