// What the tensor operations share: the checks of their arguments, and the two calls that most of them end
// in.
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

/// Checks the arguments of one operation, and puts its name in the messages. It also sets the floating-point
/// state, so it must live until the operation ends.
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

  /// Returns a vector as one contiguous row, or throws unless it has `length` elements. `beside` is the
  /// tensor that needs that length, for the message.
  [[nodiscard]] Tensor row(const Tensor& vector, std::size_t length, const Tensor& beside) const;
  /// The same for a vector of any length.
  [[nodiscard]] Tensor row(const Tensor& vector) const;

  /// Returns `out` after checking it, or a new tensor if there is no `out`. With `row_or_column`, `out` may
  /// also have the transposed extent.
  [[nodiscard]] Tensor result(const Tensor& out, Extent extent, DType type, bool row_or_column = false) const;
  [[nodiscard]] Tensor result(const Tensor& out, Extent extent) const { return result(out, extent, type()); }
  /// Throws if `beta` would read a result that was not given.
  void check_beta(double beta, const Tensor& out) const;

  /// Calls `write` on the result's matrix. If that overlaps an input or cannot be read back, `write` gets a
  /// copy, which then replaces the result.
  void write_apart(const Tensor& result, const std::function<void(const Matrix&)>& write) const;

 private:
  DefaultVectorFloats floats_;
  std::string_view name_;
  std::vector<Tensor> inputs_;
};

/// Runs a formula over all of `out`, repeating the operands to fit it.
Tensor fill(std::string_view formula, const std::vector<Named>& operands, const Tensor& out);

/// Runs a reduction into `out`, or into a new tensor. x may be empty.
Tensor reduce(const Call& call, Reduction reduction, const Tensor& x, const Tensor& out);

}  // namespace flatnet::ops
