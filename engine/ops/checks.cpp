#include "ops/checks.hpp"

#include <algorithm>

namespace flatnet::ops {
namespace {

bool is_vector(const Tensor& tensor) { return tensor.rows() == 1 || tensor.columns() == 1; }

}  // namespace

Call::Call(std::string_view name, std::vector<Tensor> inputs) : name_(name), inputs_(std::move(inputs)) {
  if (inputs_.empty()) reject("it needs a tensor, not numbers alone");
  for (const Tensor& input : inputs_) {
    if (!input.defined()) reject("a tensor was never given a value");
    if (input.type() == DType::i64) reject("it takes float32 or float64, not int64; convert with to(DType)");
    if (input.type() != type())
      reject("one tensor is {} and another {}", to_string(type()), to_string(input.type()));
    if (!input.matrix().backend->shares_memory_with(backend())) {
      reject("one tensor is on {} and another on {}; move one with to()", device().info().id,
             input.device().info().id);
    }
  }
}

Tensor Call::row(const Tensor& vector) const {
  if (!is_vector(vector)) reject("a {} tensor is not a vector", to_string(vector.extent()));
  return (vector.contiguous() ? vector : vector.clone()).reshape({1, vector.size()});
}

Tensor Call::row(const Tensor& vector, std::size_t length, const Tensor& beside) const {
  if (!is_vector(vector) || vector.size() != length) {
    reject("a {} tensor needs a vector of {}, not {}", to_string(beside.extent()), length,
           to_string(vector.extent()));
  }
  return row(vector);
}

Tensor Call::result(const Tensor& out, Extent extent, DType type, bool row_or_column) const {
  if (!out.defined()) return Tensor::uninitialized(extent, type, device());
  const bool fits =
      out.extent() == extent || (row_or_column && out.extent() == Extent{extent.columns, extent.rows});
  if (!fits) reject("the result is {}, but out is {}", to_string(extent), to_string(out.extent()));
  if (out.type() != type) reject("the result is {}, but out is {}", to_string(type), to_string(out.type()));
  if (!out.matrix().backend->shares_memory_with(backend())) {
    reject("the inputs are on {}, but out is on {}", device().info().id, out.device().info().id);
  }
  return out;
}

void Call::check_beta(double beta, const Tensor& out) const {
  if (beta != 0 && !out.defined()) reject("beta is {}, so it needs an out tensor to add to", beta);
}

void Call::write_apart(const Tensor& result, const std::function<void(const Matrix&)>& write) const {
  if (result.size() == 0) return;
  const Matrix place = result.matrix();
  check_writable(place);
  // A product reads its result back between the blocks of a long sum.
  const bool clashes =
      (place.callers != nullptr && !place.callers->readable) ||
      std::ranges::any_of(inputs_, [&](const Tensor& input) { return overlap(input.matrix(), place); });
  const Tensor target = clashes ? result.clone() : result;
  write(target.matrix());
  if (clashes) result.copy_from(target);
}

}  // namespace flatnet::ops
