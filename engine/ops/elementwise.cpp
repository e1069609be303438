// The element-wise operations of flatnet/ops.hpp. Each is a formula that the back end compiles.
#include <algorithm>
#include <cmath>

#include "core/limits.hpp"
#include "expr/parse.hpp"
#include "ops/checks.hpp"

namespace flatnet::ops {
namespace {

/// Returns the extent that all the operands are broadcast to.
Extent common_extent(const Call& call, const std::vector<Tensor>& tensors) {
  Extent extent = tensors[0].extent();
  for (const Tensor& tensor : tensors) {
    const auto side = [&](std::size_t common, std::size_t own) {
      if (common != own && common != 1 && own != 1) {
        call.reject("the shapes {} and {} do not match", to_string(extent), to_string(tensor.extent()));
      }
      return common == 1 ? own : common;
    };
    extent = {side(extent.rows, tensor.rows()), side(extent.columns, tensor.columns())};
  }
  return extent;
}

Tensor elementwise(std::string_view name, std::string_view formula, const std::vector<Named>& operands,
                   const Tensor& out) {
  std::vector<Tensor> tensors;
  for (const Named& operand : operands) {
    if (!operand.value.is_number) tensors.push_back(operand.value.tensor);
  }
  if (tensors.empty() && out.defined()) tensors.push_back(out);
  const Call call(name, tensors);
  return fill(formula, operands, call.result(out, common_extent(call, tensors)));
}

Tensor binary(std::string_view name, std::string_view formula, const Operand& a, const Operand& b,
              const Tensor& out) {
  return elementwise(name, formula, {{"a", a}, {"b", b}}, out);
}

}  // namespace

Tensor fill(std::string_view formula, const std::vector<Named>& operands, const Tensor& out) {
  expr::Graph graph;
  expr::Names names;
  std::vector<Tensor> copies;
  std::vector<Matrix> inputs;
  std::vector<double> scalars;
  const Matrix result = out.matrix();
  for (const auto& [name, operand] : operands) {
    // Numbers are arguments, not constants, so that a new value needs no new program.
    names[name] = operand.is_number ? graph.scalar(scalars.size()) : graph.input(inputs.size());
    if (operand.is_number) {
      scalars.push_back(operand.number);
      continue;
    }
    const Matrix input = operand.tensor.matrix();
    const bool clashes = overlap(input, result) && !same_view(input, result);
    inputs.push_back(clashes ? copies.emplace_back(operand.tensor.clone()).matrix() : input);
  }
  const expr::Program program = graph.program({expr::parse(graph, formula, names)});
  if (out.size() > 0) result.backend->map(program, inputs, scalars, result);
  return out;
}

Tensor map(const std::string& formula, const std::vector<Named>& operands, const Tensor& out) {
  if (operands.size() > limits::map_operands)
    fail("map: {} operands are past the limit of {}", operands.size(), limits::map_operands);
  for (const Named& operand : operands) {
    if (!expr::is_name(operand.name))
      fail("map: {} is not a name that a formula can use", quote(operand.name));
    if (std::ranges::count(operands, operand.name, &Named::name) > 1)
      fail("map: two operands are named {}", quote(operand.name));
  }
  return elementwise("map", formula, operands, out);
}

Tensor add(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("add", "a + b", a, b, out);
}
Tensor subtract(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("subtract", "a - b", a, b, out);
}
Tensor multiply(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("multiply", "a * b", a, b, out);
}
Tensor divide(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("divide", "a / b", a, b, out);
}
Tensor less(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("less", "a < b", a, b, out);
}
Tensor less_equal(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("less_equal", "a <= b", a, b, out);
}
Tensor greater(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("greater", "a > b", a, b, out);
}
Tensor greater_equal(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("greater_equal", "a >= b", a, b, out);
}
Tensor equal(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("equal", "a == b", a, b, out);
}
Tensor not_equal(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("not_equal", "a != b", a, b, out);
}
Tensor minimum(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("minimum", "min(a, b)", a, b, out);
}
Tensor maximum(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("maximum", "max(a, b)", a, b, out);
}
Tensor logical_and(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("logical_and", "a && b", a, b, out);
}
Tensor logical_or(const Operand& a, const Operand& b, const Tensor& out) {
  return binary("logical_or", "a || b", a, b, out);
}

Tensor power(const Operand& a, const Operand& b, const Tensor& out) {
  // The commonest exponents are cheaper, and exact on whole numbers, as plain arithmetic.
  std::string_view formula = "a ^ b";
  if (b.is_number && b.number == 2) formula = "a * a";
  if (b.is_number && b.number == 3) formula = "a * a * a";
  if (b.is_number && b.number == -1) formula = "1 / a";
  return binary("power", formula, a, b, out);
}

Tensor compare_and_set(const Operand& a, const Operand& b, const Outcomes& outcomes, const Tensor& out) {
  if (std::isnan(outcomes.tolerance) || outcomes.tolerance < 0) {
    fail("compare_and_set: the tolerance is {}; it must be at least 0", outcomes.tolerance);
  }
  // Equal infinities differ by NaN, hence a == b. If nothing holds, a or b is NaN, and so is the result.
  return elementwise("compare_and_set",
                     "abs(a - b) <= tolerance || a == b ? same : a < b ? below : a > b ? above : a - b",
                     {{"a", a},
                      {"b", b},
                      {"tolerance", outcomes.tolerance},
                      {"same", outcomes.equal},
                      {"below", outcomes.below},
                      {"above", outcomes.above}},
                     out);
}

}  // namespace flatnet::ops
