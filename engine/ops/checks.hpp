#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "device/backend.hpp"
#include "flatnet/ops.hpp"

namespace flatnet::ops {

/// The checks that every operation makes, with its name for their messages. It lives as long as the
/// operation.
class Call {
 public:
  /// Throws unless the inputs exist, hold real numbers, and share a device and a type.
  Call(std::string_view name, std::vector<Tensor> inputs);

  [[nodiscard]] Backend& backend() const { return *inputs_[0].matrix().backend; }
  [[nodiscard]] DType type() const { return inputs_[0].type(); }
  [[nodiscard]] const Device& device() const { return inputs_[0].device(); }

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    fail("{}: {}", name_, fmt::format(format, std::forward<Args>(args)...));
  }

  /// A vector of `length` values as one contiguous row. `beside` is the tensor that needs that length.
  [[nodiscard]] Tensor row(const Tensor& vector, std::size_t length, const Tensor& beside) const;
  /// Any vector as one contiguous row.
  [[nodiscard]] Tensor row(const Tensor& vector) const;

  /// `out`, checked, or a new tensor. A vector result takes a row or a column alike.
  [[nodiscard]] Tensor result(const Tensor& out, Extent extent, DType type, bool row_or_column = false) const;
  [[nodiscard]] Tensor result(const Tensor& out, Extent extent) const { return result(out, extent, type()); }
  /// Throws if `beta` would read a result that was not given.
  void check_beta(double beta, const Tensor& out) const;

  /// Calls `write` with the result, or, if that overlaps an input, with a copy that then replaces it.
  void write_apart(const Tensor& result, const std::function<void(const Matrix&)>& write) const;

 private:
  DefaultVectorFloats floats_;
  std::string_view name_;
  std::vector<Tensor> inputs_;
};

/// Runs a formula over all of `out`, repeating the operands to fit it.
Tensor fill(std::string_view formula, const std::vector<Named>& operands, const Tensor& out);

/// A reduction into `out`, or into a new tensor, for any extent.
Tensor reduce(const Call& call, Reduction reduction, const Tensor& x, const Tensor& out);

}  // namespace flatnet::ops
