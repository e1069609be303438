// Imports an ONNX graph as a network. An import flows through this folder in five steps:
// 1. Parse. `model.cpp` reads the file into a plain `Model`, with the help of `external.cpp` (weight files),
//    `inlining.cpp` (functions and branches) and `pytorch.cpp` (tensors that an exporter has merged).
// 2. Survey. This file drops the nodes that no output needs, `precision.cpp` chooses float32 or float64, and
//    `tracing.cpp` finds the constants that may be trained.
// 3. Translate. This file hands each node, as a `Call`, to its operator in one of the `_operators.cpp` files,
//    `products.cpp` or `reductions.cpp`. The operator folds constant inputs (`constant.cpp`), or adds pending
//    layers through the `LayerBuilder`. Around each call, `whole_numbers.cpp` keeps integers exact and
//    `parameters.cpp` records which of the file's parameters each layer holds.
// 4. Join. `outputs.cpp` puts the graph's outputs side by side in one row.
// 5. Simplify. `simplify.cpp` folds the pending layers together, `weight_origins.cpp` follows the file's
//    tensors through those folds, and `freezing.cpp` freezes the layers that cannot be trained safely.
// A network computes each row of a batch by itself, so a node that mixes rows is declined with an error.
#include <algorithm>
#include <numeric>
#include <set>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "formats/model_file.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

constexpr std::size_t most_nodes = 64 * limits::layers;

Operators all_operators() {
  Operators operators;
  for (const auto add : {add_elementwise_operators, add_shape_operators, add_layer_operators, add_products,
                         add_index_operators, add_reductions, add_ml_operators})
    add(operators);
  return operators;
}

/// Returns why flatnet cannot run a node, whatever its inputs are. It is empty if there is no objection.
std::string objection_to(const Node& node, const Operators& operators) {
  const std::string& domain = node.domain;
  if (!domain.empty() && domain != "ai.onnx" && domain != "ai.onnx.ml" && domain != own_domain)
    return fmt::format("flatnet has no operators of the domain {}", quote(domain));
  if (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN")
    return "flatnet runs feed-forward networks, not recurrent ones";
  if (node.op.starts_with("Random") || node.op == "Multinomial" || node.op == "Bernoulli")
    return "it draws random numbers, which flatnet does not";
  return operators.contains(node.op) ? "" : "flatnet does not have this operator";
}

std::string quoted_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + quote(port.name);
  return names;
}

/// Returns the end of a message, which lists the outputs that need no unsupported node. It is empty if all
/// need one.
std::string other_outputs(const Model& model, const Operators& operators) {
  std::set<std::string_view> blocked;
  for (const Node& node : model.nodes) {
    const auto is_blocked = [&](const std::string& name) { return !name.empty() && blocked.contains(name); };
    if (!objection_to(node, operators).empty() || std::ranges::any_of(node.inputs, is_blocked))
      blocked.insert(node.outputs.begin(), node.outputs.end());
  }
  std::vector<Port> usable = model.outputs;
  std::erase_if(usable, [&](const Port& output) { return blocked.contains(output.name); });
  return usable.empty() ? ""
                        : "; `outputs` can choose among those that do not need it: " + quoted_names(usable);
}

std::vector<Port> chosen_outputs(const std::vector<Port>& all, const std::vector<std::string>& names) {
  std::vector<Port> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &Port::name);
    if (std::ranges::count(names, name) > 1) fail("`outputs` has {} twice", quote(name));
    if (found == all.end()) fail("it has no output {}; its outputs are {}", quote(name), quoted_names(all));
    chosen.push_back(*found);
  }
  return names.empty() ? all : chosen;
}

/// Returns, in order, the nodes that the named outputs need, and removes the other outputs from the model. It
/// throws at an unsupported operator, so that the user hears of that before any lesser fault.
std::vector<const Node*> needed_nodes(Model& model, const std::vector<std::string>& names,
                                      const Operators& operators) {
  if (model.nodes.size() > most_nodes)
    fail("it has {} nodes; the limit is {}", model.nodes.size(), most_nodes);
  std::vector<Port> outputs = chosen_outputs(model.outputs, names);
  std::set<std::string_view> needed;
  for (const Port& output : outputs) needed.insert(output.name);
  std::vector<const Node*> nodes;
  for (std::size_t index = model.nodes.size(); index-- > 0;) {
    Node& node = model.nodes[index];
    if (node.domain == own_domain) node.op = node.op.substr(0, node.op.find('_'));
    const auto wanted = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
    if (std::ranges::none_of(node.outputs, wanted)) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    nodes.push_back(&node);
  }
  std::ranges::reverse(nodes);
  for (const Node* node : nodes) {
    const std::string objection = objection_to(*node, operators);
    if (!objection.empty() && !node->in_branch) decline(*node, objection + other_outputs(model, operators));
  }
  model.outputs = std::move(outputs);
  return nodes;
}

/// Returns the number of input columns that a node's weights are made for, or 0 if they do not tell.
std::size_t width_needed(const Model& model, const Node& node) {
  const auto length = [&](const char* name) {
    return node.attributes.contains(name) ? node.attributes.at(name).values.size() : 0;
  };
  if (node.op.starts_with("Linear") && length("intercepts") > 0)
    return length("coefficients") / length("intercepts");
  if (const std::size_t columns =
          std::max({length("offset"), length("scale"), length("imputed_value_floats")});
      columns > 1)
    return columns;
  const auto weights =
      node.inputs.size() > 1 ? model.initializers.find(node.inputs[1]) : model.initializers.end();
  if ((node.op != "MatMul" && node.op != "Gemm") || weights == model.initializers.end() ||
      weights->second.dims.size() != 2)
    return 0;
  return weights->second.dims[length("transB") == 1 && node.attributes.at("transB").values[0] != 0 ? 1 : 0];
}

/// If an input matrix has a dynamic width, gives it the width that the first weights applied to it need.
void fix_open_width(Port& input, const Model& model, const std::vector<const Node*>& nodes) {
  if (input.dims.size() != 2 || input.dims[1] != Port::any_size) return;
  const std::set<std::string_view> keep_width{"Add",      "Cast",    "Clip", "Div", "Flatten",
                                              "Identity", "Imputer", "Log",  "Mul", "Normalizer",
                                              "Relu",     "Scaler",  "Sub",  "Tanh"};
  std::set<std::string_view> alike{input.name};
  for (const Node* node : nodes) {
    if (node->inputs.empty() || !alike.contains(node->inputs[0])) continue;
    if (const std::size_t width = width_needed(model, *node); width > 0) {
      input.dims[1] = static_cast<std::int64_t>(width);
      return;
    }
    if (keep_width.contains(node->op)) alike.insert(node->outputs[0]);
  }
}

/// Returns the batch size in an input's shape, or 0 if it is dynamic. A vector of fixed length is a single
/// row.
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

/// Returns the shape of the network's input. Several inputs of the graph lie side by side in one row.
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

/// Makes each input of the graph a value that nodes can read: its part of the network's input row.
std::vector<flatnet::Port> bind_inputs(Context& context) {
  std::vector<flatnet::Port> ports;
  const Rows row = stored_in_order(0, {context.builder[0].shape.size()});
  std::size_t start = 0;
  for (const Port& input : context.model.inputs) {
    if (input.type == Type::text || input.type == Type::other)
      fail("its input {} is not float32, float64 or whole numbers", quote(input.name));
    const Dims dims = row_dims(input);
    Rows part = row;
    if (context.model.inputs.size() > 1) {
      Dims places(context.budget.spend(count(dims)));
      std::iota(places.begin(), places.end(), start);
      part = context.builder.take(row, 0, places);
    }
    if (input.type == Type::f32) part = as_float32_holds(context, input.name, part);
    context.values[input.name] = context.builder.reshape(part, dims);
    context.exactness[input.name] = exactness_of_input({input.type, input.code});
    context.element_types[input.name] = {input.type, input.code};
    const Dims each = dims[0] == 1 ? dims : with_rank(dims, dims.size() + 1);
    ports.push_back({input.name, {each.begin(), each.end()}, input.code, count(dims)});
    ports.back().dims[0] = Port::any_size;
    start += count(dims);
  }
  return ports;
}

ElementType type_of_result(const Call& call, const Value& result, std::size_t output) {
  if (const Constant* const constant = constant_in(result)) return {constant->type, constant->code};
  if (call.passes_on) return call.type_of_input(*call.passes_on + output);
  if (output > 0 && call.later_type) return *call.later_type;
  return call.result_type ? *call.result_type : call.type_of_input(0);
}

/// Returns a node's first result as its ONNX type would hold it. flatnet computes every type in the network's
/// one precision, so float32 may need rounding, and integers may need wrapping or a check that they are
/// exact.
Value as_its_type_holds(const Call& call, Value result) {
  const std::string& op = call.node.op;
  const ElementType element = type_of_result(call, result, 0);
  if (element.is_half() && !only_moves(op) && !is_among(op, {"Concat", "Constant", "ConstantOfShape", "If"}))
    fail("it computes in float16 or bfloat16, which flatnet lacks");
  const bool rounds = is_among(op, {"Add", "Div", "Mul", "Reciprocal", "Sqrt", "Sub"}) ||
                      (op.starts_with("Cast") && call.type_of_input(0).type != Type::f32);
  if (const auto* const x = std::get_if<Rows>(&result); x != nullptr && element.type == Type::f32 && rounds)
    return as_float32_holds(call.context, call.node.outputs[0], *x);
  return exact_result(call, std::move(result), element);
}

/// Gives one of a node's results its name, and records what later nodes must know of it.
void bind_result(Call& call, std::size_t output) {
  Context& context = call.context;
  const std::string& name = call.node.outputs[output];
  const ElementType element = type_of_result(call, call.more_outputs[output], output);
  const auto [place, is_new] = context.values.emplace(name, std::move(call.more_outputs[output]));
  if (!is_new) fail("it gives {}, which exists already", quote(name));
  context.producers[name] = &call.node;
  context.element_types[name] = element;
  const Constant* const constant = constant_in(place->second);
  if (call.rows_axis != 0 && constant == nullptr && !call.one_row()) context.rows_axes[name] = call.rows_axis;
  if (call.passes_on) {
    const std::string& source = call.node.inputs[*call.passes_on + output];
    context.exactness[name] = context.exactness.at(source);
    if (context.provenances.contains(source)) context.provenances[name] = context.provenances.at(source);
    return;
  }
  context.exactness[name] = exactness_of_result(call, name);
  if (constant != nullptr) follow_provenance(call, name, *constant);
}

void import_node(Call& call, const Operators& operators) {
  Context& context = call.context;
  const Node& node = call.node;
  if (const std::string objection = objection_to(node, operators); !objection.empty()) throw Error(objection);
  const std::size_t first_layer = call.builder.size();
  check_whole_operands(call);
  Value first = operators.at(node.op)(call);
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    if (context.rows_axes.contains(node.inputs[input]) && !call.followed.contains(input)) mixes_rows();
  }
  if (!std::holds_alternative<Shared>(first) && !call.passes_on) note_parameter_uses(call, first_layer);
  call.more_outputs.insert(call.more_outputs.begin(), as_its_type_holds(call, std::move(first)));
  for (std::size_t i = 0; i < std::min(node.outputs.size(), call.more_outputs.size()); ++i) {
    if (!node.outputs[i].empty()) bind_result(call, i);
  }
}

/// The failure of a node in a branch of an If is only recorded, since that branch may never be taken.
void import_or_decline(Context& context, const Node& node, const Operators& operators) {
  try {
    Call call{context, node};
    import_node(call, operators);
  } catch (const Error& error) {
    if (!node.in_branch) decline(node, error.what());
    for (const std::string& name : node.outputs)
      context.values.emplace(name,
                             Failure{fmt::format("{} in its branch: {}", printable(node.op.substr(0, 64)),
                                                 quote(error.what()))});
  }
}

/// Removes from the network's origin each tensor that some node reads other than as a layer's weights, as to
/// take its norm. The import has made a constant of that other use, so trained values could not go back into
/// the file.
void forget_tensors_read_elsewhere(Network& network, const std::vector<const Node*>& nodes) {
  std::map<std::string_view, std::ptrdiff_t> other_readers;
  for (const Node* node : nodes) {
    if (node->op == "Shape") continue;
    for (const std::string& input : node->inputs) ++other_readers[input];
  }
  Origin origin = network.origin();
  for (const LayerOrigin& layer : network.origin().layers) {
    const auto uses = 1 + std::ranges::count(network.flat().layers, layer.layer, &Layer::tied);
    for (const TensorOrigin* tensor : {&layer.factors, &layer.shifts}) other_readers[tensor->name] -= uses;
  }
  for (LayerOrigin& layer : origin.layers) {
    for (TensorOrigin* tensor : {&layer.factors, &layer.shifts}) {
      if (const auto found = other_readers.find(tensor->name);
          found != other_readers.end() && found->second > 0)
        *tensor = {};
    }
  }
  network.set_origin(std::move(origin));
}

Labels labels_of(const Context& context, const Network& network, bool is_part) {
  const Model& model = context.model;
  if (model.metadata.contains(labels_key)) {
    Labels own = labels_from_json(model.metadata.at(labels_key));
    if (is_part) own.targets = own.classes = {};
    return own;
  }
  Labels labels;
  if (model.inputs.size() > 1 && model.inputs.size() == network.inputs()) {
    for (const Port& input : model.inputs) labels.inputs.push_back(input.name);
  }
  if (context.classes.size() > 1 && context.classes.size() == network.outputs())
    labels.classes = context.classes;
  return labels;
}

Network import_network(std::string bytes, const WeightFolder& folder,
                       const std::vector<std::string>& outputs) {
  Budget budget;
  Model model = parse_model(std::move(bytes), folder, budget);
  const bool has_several = model.outputs.size() > 1;
  const Operators operators = all_operators();
  const std::vector<const Node*> nodes = needed_nodes(model, outputs, operators);
  for (Port& input : model.inputs) fix_open_width(input, model, nodes);
  Origin origin{.tensors = model.weight_names()};
  Context context{
      model, budget, {input_shape(model), precision_of(model, nodes), budget}, batch_of(model.inputs[0])};

  for (const Node* node : nodes) {
    for (const std::string& input : node->inputs) ++context.readers[input];
  }
  for (const Port& output : model.outputs) ++context.readers[output.name];
  trace_values(context, nodes);
  context.file_parameters.declared = model.parameters;
  for (auto& [name, constant] : model.initializers) {
    start_provenance(context, name, constant);
    context.exactness[name] = exactness_of(constant, context.builder.precision());
    context.values[name] = share(std::move(constant));
  }
  origin.inputs = bind_inputs(context);
  for (const Node* node : nodes) import_or_decline(context, *node, operators);
  const Rows output = outputs_side_by_side(context, origin.outputs);
  context.values.clear();
  Network network = context.builder.finish(output, std::move(origin), context.file_parameters);
  forget_tensors_read_elsewhere(network, nodes);
  network.set_labels(labels_of(context, network, !outputs.empty() && has_several));
  if (model.metadata.contains(unknowns_key))
    network.set_unknowns(unknowns_from_json(model.metadata.at(unknowns_key)));
  return network;
}

}  // namespace
}  // namespace flatnet::onnx

flatnet::Network flatnet::import_onnx(std::string bytes, const WeightFolder& folder,
                                      const std::vector<std::string>& outputs) {
  return onnx::import_network(std::move(bytes), folder, outputs);
}
