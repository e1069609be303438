#pragma once

#include <vector>

#include "device/compiled.hpp"

namespace flatnet {

/// Matrices on a plan's device, in its precision, that live as long as this does.
class DeviceArrays {
 public:
  explicit DeviceArrays(const Compiled& compiled) : compiled_(compiled), sums_(zeros(1, 2)) {}

  [[nodiscard]] Backend& backend() const { return compiled_.backend(); }
  [[nodiscard]] const Plan& plan() const { return compiled_.plan(); }

  Matrix zeros(std::size_t rows, std::size_t columns) {
    const Matrix matrix = memory_.emplace_back().matrix(backend(), plan().type(), rows, columns);
    backend().zero(matrix);
    return matrix;
  }

  /// Of one or two rows. The result holds until the next call.
  Matrix row_sums(const Matrix& values) {
    const Matrix sums = sums_.column_range(0, values.rows);
    backend().reduce({.per = Per::row}, values, sums);
    return sums;
  }

 private:
  const Compiled& compiled_;
  std::vector<Buffer> memory_;
  Matrix sums_;
};

}  // namespace flatnet
