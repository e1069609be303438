#include <algorithm>
#include <numeric>
#include <set>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "formats/model_file.hpp"
#include "formats/onnx/call.hpp"
#include "formats/onnx/onnx.hpp"

namespace flatnet::onnx {
namespace {

constexpr std::size_t most_nodes = 64 * limits::layers;

Operators all_operators() {
  Operators operators;
  for (const auto add :
       {add_cell_operators, add_shape_operators, add_layer_operators, add_reductions, add_ml_operators})
    add(operators);
  return operators;
}

/// The nodes that the outputs need, in order. An unknown operator is named before any lesser fault.
std::vector<const Node*> needed_nodes(Model& model, const Operators& operators) {
  if (model.nodes.size() > most_nodes)
    fail("it has {} nodes; the limit is {}", model.nodes.size(), most_nodes);
  std::set<std::string_view> needed;
  for (const Port& output : model.outputs) needed.insert(output.name);
  std::vector<const Node*> nodes;
  for (std::size_t index = model.nodes.size(); index-- > 0;) {
    Node& node = model.nodes[index];
    const auto wanted = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
    if (std::ranges::none_of(node.outputs, wanted)) continue;
    if (node.domain == own_domain) node.op = node.op.substr(0, node.op.find('_'));
    needed.insert(node.inputs.begin(), node.inputs.end());
    nodes.push_back(&node);
  }
  std::ranges::reverse(nodes);
  for (const Node* node : nodes) {
    const std::string& domain = node->domain;
    if (!domain.empty() && domain != "ai.onnx" && domain != "ai.onnx.ml" && domain != own_domain)
      decline(*node, fmt::format("flatnet has no operators of the domain {}", quote(domain)));
    if (node->op == "LSTM" || node->op == "GRU" || node->op == "RNN")
      decline(*node, "flatnet runs feed-forward networks, not recurrent ones");
    if (!operators.contains(node->op)) decline(*node, "flatnet does not have this operator");
  }
  return nodes;
}

/// The rows that an input's shape is for. A list of fixed length is a single row.
std::size_t batch_of(const Port& input) {
  if (input.dims.empty()) fail("its input {} has no shape", quote(input.name));
  if (input.dims[0] == Port::any_size) return 0;
  return input.dims.size() == 1 ? 1 : static_cast<std::size_t>(input.dims[0]);
}

Dims row_dims(const Port& input) {
  Dims dims(input.dims.begin(), input.dims.end());
  if (batch_of(input) != 1) dims[0] = 1;
  if (std::ranges::count(std::span(input.dims).subspan(1), Port::any_size) > 0)
    fail("its input {} has an open size besides the first; export it with the others fixed",
         quote(input.name));
  count(dims);
  return dims;
}

/// Several inputs lie side by side in a row.
Shape input_shape(const Model& model) {
  if (model.inputs.empty()) fail("it has no input");
  std::size_t size = 0;
  for (const Port& input : model.inputs) {
    size += count(row_dims(input));
    if (batch_of(input) != batch_of(model.inputs[0])) fail("its inputs differ in their count of rows");
  }
  const Dims dims = row_dims(model.inputs[0]);
  if (model.inputs.size() > 1 || dims.size() < 3) return {size};
  return {dims[1], size / dims[1] / dims.back(), dims.back()};
}

DType precision_of(const Model& model, const std::vector<const Node*>& nodes) {
  std::set<std::string_view> computed;
  bool wide = false;
  for (const Port& input : model.inputs) {
    computed.insert(input.name);
    wide = wide || input.type == Type::f64;
  }
  for (const Node* node : nodes) {
    const auto is_computed = [&](const std::string& name) { return computed.contains(name); };
    if (node->op == "Shape" || std::ranges::none_of(node->inputs, is_computed)) continue;
    computed.insert(node->outputs.begin(), node->outputs.end());
    const auto to = node->attributes.find("to");
    if (to != node->attributes.end() && to->second.values.size() == 1)
      wide = wide || type_of(to->second.integer(0)) == Type::f64;
  }
  return wide ? DType::f64 : DType::f32;
}

/// Whole numbers may be moved about, but must become reals before any arithmetic.
void check_input_types(const Model& model, const std::vector<const Node*>& nodes) {
  std::set<std::string_view> whole;
  for (const Port& input : model.inputs) {
    if (input.type == Type::text || input.type == Type::other)
      fail("its input {} is not float32, float64 or whole numbers", quote(input.name));
    if (input.type == Type::integer) whole.insert(input.name);
  }
  const std::set<std::string_view> converts{"Cast", "Shape", "Scaler", "LinearRegressor", "LinearClassifier"};
  const std::set<std::string_view> moves{"Concat", "Flatten", "Identity", "Reshape", "Transpose"};
  for (const Node* node : nodes) {
    const auto is_whole = [&](const std::string& name) { return whole.contains(name); };
    if (converts.contains(node->op) || std::ranges::none_of(node->inputs, is_whole)) continue;
    if (!moves.contains(node->op)) decline(*node, "it computes with an input of whole numbers");
    whole.insert(node->outputs.begin(), node->outputs.end());
  }
}

void bind_inputs(Context& context) {
  const Rows row = stored_in_order(0, {context.composer[0].shape.size()});
  std::size_t start = 0;
  for (const Port& input : context.model.inputs) {
    const Dims dims = row_dims(input);
    Rows part = row;
    if (context.model.inputs.size() > 1) {
      Dims places(context.budget.spend(count(dims)));
      std::iota(places.begin(), places.end(), start);
      part = context.composer.take(row, 0, places);
    }
    context.values[input.name] = context.composer.reshape(part, dims);
    start += count(dims);
  }
}

void run(Context& context, const Node& node, const Operators& operators) {
  try {
    Call call{context, node};
    Value first = operators.at(node.op)(call);
    call.more_outputs.insert(call.more_outputs.begin(), std::move(first));
    for (std::size_t i = 0; i < std::min(node.outputs.size(), call.more_outputs.size()); ++i) {
      if (node.outputs[i].empty()) continue;
      if (!context.values.emplace(node.outputs[i], std::move(call.more_outputs[i])).second)
        fail("it gives {}, which exists already", quote(node.outputs[i]));
      context.producers[node.outputs[i]] = &node;
    }
  } catch (const Error& error) {
    decline(node, error.what());
  }
}

Labels labels_of(const Context& context, const Network& network) {
  const Model& model = context.model;
  if (model.metadata.contains(labels_key)) return labels_from_json(model.metadata.at(labels_key));
  Labels labels;
  if (model.inputs.size() > 1 && model.inputs.size() == network.inputs()) {
    for (const Port& input : model.inputs) labels.inputs.push_back(input.name);
  }
  if (context.classes.size() > 1 && context.classes.size() == network.outputs())
    labels.classes = context.classes;
  return labels;
}

Network import_network(std::string bytes, const std::filesystem::path& folder) {
  Budget budget;
  Model model = parse_model(std::move(bytes), folder, budget);
  const Operators operators = all_operators();
  const std::vector<const Node*> nodes = needed_nodes(model, operators);
  check_input_types(model, nodes);
  Context context{
      model, budget, {input_shape(model), precision_of(model, nodes), budget}, batch_of(model.inputs[0])};
  for (auto& [name, constant] : model.initializers) context.values[name] = share(std::move(constant));
  for (const Node* node : nodes) {
    for (const std::string& input : node->inputs) ++context.readers[input];
  }
  trace_values(context, nodes);
  bind_inputs(context);
  for (const Node* node : nodes) run(context, *node, operators);
  const Rows output = outputs_side_by_side(context);
  context.values.clear();
  Network network = context.composer.finish(output);
  network.set_labels(labels_of(context, network));
  return network;
}

}  // namespace
}  // namespace flatnet::onnx

flatnet::Network flatnet::import_onnx(std::string bytes, const std::filesystem::path& folder) {
  return onnx::import_network(std::move(bytes), folder);
}
