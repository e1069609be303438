// The device memory of a trainer's weights, gradient and losses.
#pragma once

#include <vector>

#include "core/platform/memory.hpp"
#include "device/compiled.hpp"
#include "flatnet/ranks.hpp"

namespace flatnet {

/// Sums one row over the ranks. A row on a device passes through the host. `own` and `sum` may be the same.
inline void sum_over_ranks(Ranks& ranks, const Matrix& own, const Matrix& sum, Buffer& scratch) {
  const Matrix on_host =
      own.backend->is_host() ? own : scratch.matrix(*Device::host().backend(), own.type, 1, own.columns);
  if (!same_view(own, on_host)) copy(own, on_host);
  with_real(own.type, [&]<class T>(T) { ranks.sum(std::span(on_host.row<T>(), on_host.columns)); });
  if (!same_view(on_host, sum)) copy(on_host, sum);
}

/// Allocates matrices on a plan's device and in its precision. They live as long as this object.
class DeviceArrays {
 public:
  explicit DeviceArrays(const Compiled& compiled) : compiled_(compiled), sums_(zeros(1, 2)) {}

  [[nodiscard]] Backend& backend() const { return compiled_.backend(); }
  [[nodiscard]] const Plan& plan() const { return compiled_.plan(); }

  Matrix zeros(std::size_t rows, std::size_t columns) {
    const Matrix matrix = memory_.emplace_back().matrix(backend(), plan().type(), rows, columns);
    // A large embedding's moments and gradient may be touched only in part.
    constexpr std::size_t lazy_bytes = std::size_t{32} << 20;
    const std::size_t bytes = matrix.size() * size_of(matrix.type);
    backend().is_host() && bytes >= lazy_bytes
        ? platform::clear_lazily({static_cast<std::byte*>(matrix.memory), bytes})
        : backend().zero(matrix);
    return matrix;
  }

  /// Returns the sum of each of one or two rows. The next call overwrites the result.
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
