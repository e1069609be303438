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

/// The earliest value that ranks the classes as this one does.
std::string scores_behind(const Context& context, std::string name) {
  for (const Node* node = nullptr;
       (node = producer_of(context, name)) != nullptr && keeps_ranking(context, *node);)
    name = node->inputs[0];
  return name;
}

/// Whether the decision is a classifier's label, and `output` holds the scores that it was chosen by.
bool is_label_of(const Context& context, const Decision& decision, const std::string& output) {
  const Node* chooser = decision.origin;
  const std::string scores = scores_behind(context, output);
  if (chooser->op == "LinearClassifier") return chooser->outputs.size() > 1 && chooser->outputs[1] == scores;
  if (chooser->op != "ArgMax") {
    const std::set<std::string_view> thresholds{"Binarizer", "Greater", "GreaterOrEqual"};
    chooser = producer_of(context, scores_behind(context, chooser->inputs[0]));
    if (chooser == nullptr || !thresholds.contains(chooser->op)) return false;
    if (chooser->inputs.size() > 1 && !std::holds_alternative<Shared>(context.values.at(chooser->inputs[1])))
      return false;
  }
  return scores_behind(context, chooser->inputs[0]) == scores;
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
    if (decision == nullptr || (given.size() == 1 && is_label_of(context, *decision, given[0]))) continue;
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
