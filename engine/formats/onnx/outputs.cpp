// Joins a graph's outputs into the network's one output row. The only output that may be left out is a
// classifier's label that follows from its scores.
#include <algorithm>

#include "core/fail.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

/// Whether the node's result ranks the classes as its first input does. Sigmoid does not, since it rounds all
/// large scores to 1.
bool keeps_ranking(const Node& node) {
  return is_among(node.op, {"Cast", "Flatten", "Identity", "LogSoftmax", "Normalizer", "Reshape", "Softmax",
                            "Squeeze", "Unsqueeze", "ZipMap"});
}

/// Follows a value back through the nodes that keep its ranking, and returns the name of the earliest.
std::string ranking_source(const Context& context, std::string name) {
  for (const Node* node = context.producer_of(name); node != nullptr && keeps_ranking(*node);
       node = context.producer_of(name))
    name = node->inputs[0];
  return name;
}

/// Returns the name of the scores, if the output is a classifier's label that the largest of them decides.
std::optional<std::string> scores_of_label(const Context& context, const std::string& output) {
  const std::string label = ranking_source(context, output);
  const Node* const node = context.producer_of(label);
  if (node == nullptr) return std::nullopt;
  if (node->op == "LinearClassifier" && label == node->outputs[0] && node->outputs.size() > 1)
    return node->outputs[1];
  if (node->op != "ArrayFeatureExtractor") return std::nullopt;
  const Node* const chooser = context.producer_of(ranking_source(context, node->inputs[1]));
  if (chooser == nullptr || chooser->op != "ArgMax") return std::nullopt;
  const auto last = chooser->attributes.find("select_last_index");
  if (last != chooser->attributes.end() && last->second.values != std::vector<double>{0}) return std::nullopt;
  return ranking_source(context, chooser->inputs[0]);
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

/// Returns a label as a one-hot row, with a column for each class. It must be the only output.
Rows as_columns(Call& call, const Label& label) {
  if (call.context.model.outputs.size() > 1)
    fail("flatnet cannot give labels of text beside these other outputs; `outputs` chooses some");
  const Dims classes{1, call.context.classes.size()};
  return call.builder.combine("a == a ? a == b : a",
                              {call.builder.reshape(label.place, {1, 1}), places_along(call, classes, 1)});
}

Rows rows_of_output(Context& context, const Port& output, flatnet::Port& port) {
  const Node reader{"Identity", {output.name}};
  Call call{context, reader};
  const Value& value = call.value(0);
  const RowsPlace rows = context.rows_place_of(output.name);
  if (rows.outer != 1) mixes_rows();
  const ElementType element = call.type_of_input(0);
  const auto* const label = std::get_if<Label>(&value);
  const std::int64_t code = output.code != 0 ? output.code : element.code;
  port = {output.name, {}, label != nullptr || output.type == Type::other ? 0 : code};
  const Shared constant = call.is_constant(0) ? call.for_one_row(std::get<Shared>(value)) : nullptr;
  if (constant) {
    constant->require_known();
    require_exact(call.builder, *constant);
  }
  Rows x = label != nullptr ? as_columns(call, *label)
           : constant       ? call.builder.constant_rows(constant->dims, constant->values)
                            : call.rows(0);
  if (context.exactness.at(output.name).size == Exactness::Size::rounded && !constant)
    x = exact_or_nan(call.builder, x);
  if (rows.axis != 0 && x.dims[rows.axis] != 1) mixes_rows();
  x = call.builder.reshape(x, with_rows_first(x.dims, rows.axis));
  // A constant, or the result of a graph without a batch axis, gets such an axis here.
  const bool has_rows = constant ? constant->per_row : !call.one_row();
  if (!has_rows && (x.dims.empty() || x.dims[0] != 1))
    x = call.builder.reshape(x, with_rank(x.dims, x.rank() + 1));
  port.dims.assign(x.dims.begin(), x.dims.end());
  port.dims[0] = Port::any_size;
  port.size = count(x.dims);
  // The only output stays a sequence, if its steps lie one after the other in the row.
  const bool is_alone = context.model.outputs.size() == 1;
  if (is_alone && x.is_sequence() && count(std::span(x.dims).first(x.time)) == 1) return x;
  return call.builder.reshape(call.builder.joined(x), {port.size});
}

}  // namespace

Rows outputs_side_by_side(Context& context, std::vector<flatnet::Port>& ports) {
  std::vector<Port> outputs = context.model.outputs;
  const bool has_classes =
      outputs.size() == 1 && std::holds_alternative<Label>(output_value(context, outputs[0].name));
  // The label follows from the names of the classes and the largest score, so only the scores are kept.
  for (std::size_t label = 0; label < 2 && outputs.size() == 2; ++label) {
    if (scores_of_label(context, outputs[label].name) == ranking_source(context, outputs[1 - label].name))
      outputs = {outputs[1 - label]};
  }
  const bool are_scores = outputs.size() == 1 && !scores_of_label(context, outputs[0].name);
  if (!has_classes && !are_scores) context.classes.clear();
  std::vector<Rows> parts;
  for (const Port& output : outputs) {
    output_value(context, output.name);
    try {
      parts.push_back(rows_of_output(context, output, ports.emplace_back()));
    } catch (const Error& error) {
      if (const Node* const node = context.producer_of(output.name)) decline(*node, error.what());
      fail("its output {}: {}", quote(output.name), error.what());
    }
  }
  if (parts.empty()) fail("it has no output");
  return context.builder.concat(parts, 0);
}

}  // namespace flatnet::onnx
