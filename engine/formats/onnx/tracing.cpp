// Passes over the whole graph before any node is imported. They find the constants that training may change,
// and the values whose rounding matters.
#include <algorithm>
#include <ranges>

#include "formats/onnx/call.hpp"

namespace flatnet::onnx {

void trace_values(Context& context, const std::vector<const Node*>& nodes) {
  const std::set<std::string_view> step_functions{
      "And",    "ArgMax",          "ArgMin",  "Binarizer",      "Ceil",
      "Equal",  "Floor",           "Greater", "GreaterOrEqual", "Imputer",
      "IsNaN",  "LabelEncoder",    "Less",    "LessOrEqual",    "Not",
      "OneHot", "OneHotEncoder",   "Or",      "Round",          "Shrink",
      "Sign",   "ThresholdedRelu", "Xor"};

  // If all the weights are Constant nodes, nothing tells them from other constants, so all count as
  // trainable.
  const bool nodes_hold_weights = context.model.weight_names().empty();
  const auto& tensors = context.model.initializers;
  for (const auto& [name, tensor] : tensors) {
    if (!context.model.buffers.contains(name)) context.trainable.insert(name);
  }
  for (const Node* node : nodes) {
    const auto is_parameter = [&](const std::string& name) {
      const auto tensor = tensors.find(name);
      return context.trainable.contains(name) &&
             (tensor == tensors.end() || tensor->second.type != Type::integer);
    };
    const auto sources = std::span(node->inputs).first(inputs_with_values(*node));
    if (node->op == "Constant" ? nodes_hold_weights : std::ranges::any_of(sources, is_parameter))
      context.trainable.insert(node->outputs.begin(), node->outputs.end());
  }

  for (const Port& output : context.model.outputs) context.before_outputs.insert(output.name);
  for (const Node* node : std::views::reverse(nodes)) {
    if (is_recurrent(node->op) || is_among(node->op, {"Conv", "ConvTranspose", "Einsum", "Gemm",
                                                      "LinearClassifier", "LinearRegressor", "MatMul"}))
      continue;
    const auto pass_back = [&](auto& values, bool starts) {
      if (starts ||
          std::ranges::any_of(node->outputs, [&](const std::string& name) { return values.contains(name); }))
        values.insert(node->inputs.begin(), node->inputs.end());
    };
    const Type to = cast_target(*node).type;
    const bool truncates = to == Type::integer || to == Type::boolean;
    // The type that CastLike gives is not known yet, and may be an integer.
    if (node->op == "CastLike" && !node->inputs.empty()) context.before_steps.insert(node->inputs[0]);
    pass_back(context.before_steps, step_functions.contains(node->op) || truncates);
    // A division tells 0 from -0, which a scaler does not keep apart.
    const std::size_t divisor = node->op == "Div" ? 1 : 0;
    if ((node->op == "Div" || node->op == "Reciprocal") && divisor < node->inputs.size())
      context.before_steps.insert(node->inputs[divisor]);
    pass_back(context.before_outputs, false);
  }
}

}  // namespace flatnet::onnx
