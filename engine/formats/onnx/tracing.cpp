// What follows from the graph as a whole, before any node is run.
#include <algorithm>
#include <ranges>

#include "formats/onnx/call.hpp"

namespace flatnet::onnx {

void trace_values(Context& context, const std::vector<const Node*>& nodes) {
  using Kinds = std::set<std::string_view>;
  const Kinds tests{"And", "Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual",
                    "Not", "Or",    "Xor"};
  const Kinds steps{"Binarizer", "Ceil", "Floor", "Round", "Shrink", "Sign", "ThresholdedRelu"};
  const Kinds products{"Conv", "Gemm", "LinearClassifier", "LinearRegressor", "MatMul"};
  const Kinds moves{"Concat",  "Expand", "Flatten", "Gather",  "Identity",  "Pad",
                    "Reshape", "Slice",  "Split",   "Squeeze", "Transpose", "Unsqueeze"};

  for (const Port& input : context.model.inputs) {
    if (input.type == Type::boolean) context.truths.insert(input.name);
  }
  for (const Node* node : nodes) {
    const auto is_truth = [&](std::size_t input) {
      return input < node->inputs.size() && context.truths.contains(node->inputs[input]);
    };
    const auto to = node->attributes.find("to");
    const bool casts = to != node->attributes.end() && to->second.values.size() == 1 &&
                       type_of(to->second.integer(0)) == Type::boolean;
    if (casts || tests.contains(node->op) || (moves.contains(node->op) && is_truth(0)) ||
        ((node->op == "Where" || node->op == "CastLike") && is_truth(1)))
      context.truths.insert(node->outputs.begin(), node->outputs.end());
  }

  for (const Port& output : context.model.outputs) context.before_outputs.insert(output.name);
  for (const Node* node : std::views::reverse(nodes)) {
    if (products.contains(node->op)) continue;
    const auto pass_back = [&](auto& values, bool starts) {
      if (starts ||
          std::ranges::any_of(node->outputs, [&](const std::string& name) { return values.contains(name); }))
        values.insert(node->inputs.begin(), node->inputs.end());
    };
    pass_back(context.before_steps, tests.contains(node->op) || steps.contains(node->op));
    pass_back(context.before_outputs, false);
  }
}

}  // namespace flatnet::onnx
