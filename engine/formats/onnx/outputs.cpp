// Which of a graph's outputs a network gives. None is left out unless the others tell it.
#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "formats/onnx/call.hpp"

namespace flatnet::onnx {
namespace {

const Node* producer_of(const Context& context, const std::string& name) {
  const auto found = context.producers.find(name);
  return found == context.producers.end() ? nullptr : found->second;
}

/// Whether the node's result ranks the classes as its first input does.
bool keeps_ranking(const Context& context, const Node& node) {
  const std::set<std::string_view> always{"Cast",       "Exp",        "Flatten",   "Identity",
                                          "LogSoftmax", "Normalizer", "Reshape",   "Sigmoid",
                                          "Softmax",    "Squeeze",    "Unsqueeze", "ZipMap"};
  if (always.contains(node.op)) return true;
  if ((node.op != "Mul" && node.op != "Div") || node.inputs.size() != 2) return false;
  const auto* const factor = std::get_if<Shared>(&context.values.at(node.inputs[1]));
  return factor != nullptr && (*factor)->values.size() == 1 && (*factor)->values[0] > 0;
}

/// The earliest value that ranks the classes as a later one does.
struct Scores {
  std::string name;
  bool became_probabilities = false;  ///< On the way to the later one.
};

Scores scores_behind(const Context& context, const std::string& name) {
  const Node* node = producer_of(context, name);
  Scores scores{name};
  for (; node != nullptr && keeps_ranking(context, *node); node = producer_of(context, scores.name)) {
    scores.name = node->inputs[0];
    scores.became_probabilities |= node->op == "Softmax" || node->op == "LogSoftmax" || node->op == "Sigmoid";
  }
  return scores;
}

/// The scores that a label is chosen by: the largest, a probability above 0.5 or a logit above 0.
std::optional<std::string> scores_of_label(Context& context, const Node& chooser) {
  if (chooser.op == "LinearClassifier") return chooser.outputs.size() > 1 ? chooser.outputs[1] : "";
  std::string operand = scores_behind(context, chooser.inputs[0]).name;
  if (chooser.op == "ArgMax") return operand;
  const Node* const test = producer_of(context, operand);
  if (test == nullptr || (test->op != "Binarizer" && test->op != "Greater" && test->op != "GreaterOrEqual"))
    return std::nullopt;
  const Call call{context, *test};
  if (call.has(1) && (!call.is_constant(1) || count(call.dims(1)) != 1)) return std::nullopt;
  const Scores scores = scores_behind(context, test->inputs[0]);
  if (call.real(1, "threshold", 0) != (scores.became_probabilities ? 0.5 : 0)) return std::nullopt;
  return scores.name;
}

/// Whether it is a classifier's label beside its own probabilities, or beside its scores and nothing else.
bool is_told_by(Context& context, const Decision& decision, const std::vector<std::string>& outputs) {
  const std::optional<std::string> deciding = scores_of_label(context, *decision.origin);
  return std::ranges::any_of(outputs, [&](const std::string& output) {
    const Scores scores = scores_behind(context, output);
    return scores.name == deciding && (scores.became_probabilities || outputs.size() == 1);
  });
}

Value& output_value(Context& context, const std::string& name) {
  const auto found = context.values.find(name);
  if (found != context.values.end()) return found->second;
  for (const Node& node : context.model.nodes) {
    if (std::ranges::count(node.outputs, name) > 0)
      decline(node, fmt::format("flatnet does not compute its output {}", quote(name)));
  }
  fail("no node gives its output {}", quote(name));
}

void check_none_is_lost(Context& context, const std::vector<std::string>& given) {
  for (const Port& output : context.model.outputs) {
    const Value& value = output_value(context, output.name);
    if (std::holds_alternative<Shared>(value)) {
      fail(
          "its output {} does not depend on its input, and flatnet cannot give a constant; export the model "
          "without that output",
          quote(output.name));
    }
    const auto* const decision = std::get_if<Decision>(&value);
    if (decision == nullptr || is_told_by(context, *decision, given)) continue;
    decline(
        *decision->origin,
        fmt::format("flatnet cannot give the whole numbers of the output {}; export the scores behind them "
                    "in its place",
                    quote(output.name)));
  }
}

}  // namespace

Rows outputs_side_by_side(Context& context) {
  std::vector<Rows> parts;
  std::vector<std::string> names;
  for (const Port& output : context.model.outputs) {
    Value& value = output_value(context, output.name);
    if (const auto* padded = std::get_if<Padded>(&value)) value = pad(context.composer, *padded);
    const auto* x = std::get_if<Rows>(&value);
    if (x == nullptr) continue;
    try {
      parts.push_back(context.composer.reshape(*x, {count(x->dims)}));
      names.push_back(output.name);
    } catch (const Error& error) {
      decline(*context.producers.at(output.name), error.what());
    }
  }
  check_none_is_lost(context, names);
  if (parts.empty()) fail("it has no output");
  return context.composer.concat(parts, 0);
}

}  // namespace flatnet::onnx
