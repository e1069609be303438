// Passes over the whole graph before any node is imported. They find the constants that training may change,
// the values whose rounding matters, and attention.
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
      "Sign",   "ThresholdedRelu", "Xor",     "Hardmax",        "Mod",
      "TopK"};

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
    if (is_recurrent(node->op) || is_among(node->op, {"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm",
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

std::set<std::string> find_score_products(const Model& model, const std::vector<const Node*>& nodes) {
  using NameViews = std::set<std::string_view>;
  const auto has_any = [](const NameViews& set, std::span<const std::string> names) {
    return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
  };
  NameViews computed;
  for (const Port& input : model.inputs) computed.insert(input.name);
  for (const Node* node : nodes) {
    if (node->body) computed.insert(node->body->inputs.begin(), node->body->inputs.end());
  }
  // An Expand may repeat learnt queries for each row.
  for (const Node* node : nodes) {
    if (node->op == "Expand" || has_any(computed, std::span(node->inputs).first(inputs_with_values(*node))))
      computed.insert(node->outputs.begin(), node->outputs.end());
  }
  NameViews weights;
  NameViews scores;
  std::set<std::string> products;
  for (const Node* node : std::views::reverse(nodes)) {
    const std::vector<std::string>& inputs = node->inputs;
    const bool is_product = is_among(node->op, {"Einsum", "MatMul"}) && inputs.size() == 2;
    const bool is_pair = is_product && computed.contains(inputs[0]) && computed.contains(inputs[1]);
    const bool passes = is_among(node->op, {"Add", "Cast", "CastLike", "Div", "Dropout", "Identity", "Mul",
                                            "Reshape", "Squeeze", "Tanh", "Transpose", "Unsqueeze", "Where"});
    if (node->op == "Attention" || (is_pair && has_any(scores, node->outputs)))
      products.insert(node->outputs.begin(), node->outputs.end());
    if (is_pair || (passes && has_any(weights, node->outputs))) weights.insert(inputs.begin(), inputs.end());
    if (has_any(node->op == "Softmax" ? weights : scores, node->outputs) && (passes || node->op == "Softmax"))
      scores.insert(inputs.begin(), inputs.end());
  }
  return products;
}

}  // namespace flatnet::onnx
