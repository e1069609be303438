// What one launch of a kernel is given: its arguments and its grid.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <vector>

#include "core/basics.hpp"
#include "device/matrix.hpp"
#include "schedule/tuning.hpp"

namespace flatnet::opencl {

/// A kernel's arguments, in order.
class Arguments {
 public:
  struct Value {
    std::array<std::byte, 8> bytes;
    std::size_t size;
  };

  Arguments& buffer(const Matrix& matrix) { return add(matrix.memory); }
  /// Adds the buffer, the offset and the stride, as `MATRIX_PARAMETERS` declares them.
  Arguments& matrix(const Matrix& matrix) { return buffer(matrix).longs(matrix.offset, matrix.stride); }
  Arguments& real(DType type, double value) {
    return type == DType::f32 ? add(static_cast<float>(value)) : add(value);
  }
  template <class... Numbers>
  Arguments& ints(Numbers... numbers) {
    return (add(static_cast<std::uint32_t>(numbers)), ...);
  }
  template <class... Numbers>
  Arguments& longs(Numbers... numbers) {
    return (add(static_cast<std::uint64_t>(numbers)), ...);
  }

  [[nodiscard]] const std::vector<Value>& values() const { return values_; }

 private:
  template <class T>
  Arguments& add(T value) {
    values_.push_back({{}, sizeof(T)});
    std::memcpy(values_.back().bytes.data(), static_cast<const void*>(&value), sizeof(T));
    return *this;
  }

  std::vector<Value> values_;
};

/// Kernels loop over their work, so a grid may have any number of groups. The runtime may also shrink the
/// groups, which only a `GROUP_KERNEL` cannot take.
struct Grid {
  std::size_t groups = 1;
  std::size_t group_size = 1;
  std::size_t height = 1;  ///< The size of the second axis.
  static constexpr std::size_t most_height = 32768;

  /// Returns a grid for `tasks` independent pieces of work, which touch `values` values in all.
  static Grid covering(const Tuning& tuning, std::size_t tasks, std::size_t values) {
    if (tuning.style == Style::cpu) return {std::clamp<std::size_t>(tasks, 1, tuning.cpu_groups(values))};
    return {std::clamp<std::size_t>(ceil_div(tasks, tuning.group_size), 1, 8 * tuning.groups),
            tuning.group_size};
  }
};

}  // namespace flatnet::opencl
