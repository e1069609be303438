// Imports an ONNX graph as a network. An import flows through this folder in five steps:
// 1. Parse. `model.cpp` reads the file into a plain `Model`, with the help of `external.cpp` (weight files),
//    `inlining.cpp` (functions and branches) and `pytorch.cpp` (tensors that an exporter has merged).
// 2. Survey. This file drops the nodes that no output needs, `precision.cpp` chooses float32 or float64,
//    `inputs.cpp` finds each input's rows and steps, and `tracing.cpp` finds the constants that may be
//    trained.
// 3. Translate. This file hands each node, as a `Call`, to its operator in one of the `_operators.cpp` files,
//    `products.cpp`, `reductions.cpp` or `loops.cpp`. The operator folds constant inputs (`constant.cpp`), or
//    adds pending layers through the `LayerBuilder`. Around each call, `whole_numbers.cpp` keeps integers
//    exact and `parameters.cpp` records which of the file's parameters each layer holds. The nodes
//    inside attention add no layers one by one: `scores.cpp` gathers them into one.
// 4. Join. `outputs.cpp` puts the graph's outputs side by side in one row.
// 5. Simplify. `simplify.cpp` folds the pending layers together, `weight_origins.cpp` follows the file's
//    tensors through those folds, and `freezing.cpp` freezes the layers that cannot be trained safely.
// A graph that may have delays (`causal.cpp`) first goes through steps 2 to 5 with its input taken as a
// window. A network computes each row of a batch by itself, so a node that mixes rows is declined with an
// error.
#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "formats/model_file.hpp"
#include "formats/onnx/inputs.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/onnx/scores.hpp"
#include "formats/onnx/whole_numbers.hpp"
#include "network/step_network.hpp"

namespace flatnet::onnx {
namespace {

constexpr std::size_t most_nodes = 64 * limits::layers;

Operators all_operators() {
  Operators operators;
  for (const auto add : {add_elementwise_operators, add_shape_operators, add_layer_operators, add_products,
                         add_index_operators, add_order_operators, add_position_operators, add_reductions,
                         add_ml_operators, add_recurrent_operators, add_attention_operator})
    add(operators);
  return operators;
}

/// Returns why flatnet cannot run a node, whatever its inputs are. It is empty if there is no objection.
std::string objection_to(const Node& node, const Operators& operators) {
  const std::string& domain = node.domain;
  if (!domain.empty() && domain != "ai.onnx" && domain != "ai.onnx.ml" && domain != own_domain)
    return fmt::format("flatnet has no operators of the domain {}", quote(domain));
  if (node.body) return "";
  if (node.op.starts_with("Random") || node.op == "Multinomial" || node.op == "Bernoulli")
    return "it draws random numbers, which flatnet does not";
  return operators.contains(node.op) ? "" : "flatnet does not have this operator";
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
std::vector<const Node*> needed_nodes(Model& model, const LoadOptions& options, const Operators& operators) {
  if (model.nodes.size() > most_nodes)
    fail("it has {} nodes; the limit is {}", model.nodes.size(), most_nodes);
  std::vector<Port> outputs = chosen_outputs(model.outputs, options.outputs);
  std::set<std::string_view> needed;
  for (const auto& [input, output] : options.state) {
    chosen_outputs(model.outputs, {output});
    needed.insert(output);
  }
  // A stream keeps its states to itself, unless they are asked for or are all that the graph gives.
  const auto is_state = [&](const Port& output) { return needed.contains(output.name); };
  if (options.outputs.empty() && !std::ranges::all_of(outputs, is_state)) std::erase_if(outputs, is_state);
  for (const Port& output : outputs) needed.insert(output.name);
  std::vector<const Node*> nodes;
  for (std::size_t index = model.nodes.size(); index-- > 0;) {
    const Node& node = model.nodes[index];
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
  const bool rounds = is_among(op, {"Add", "Div", "Mod", "Mul", "Reciprocal", "Sqrt", "Sub"}) ||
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
  if (constant == nullptr || constant->per_row)
    context.set_rows_place(
        name, {output > 0 ? call.later_rows_axis.value_or(call.rows_axis) : call.rows_axis, call.rows_outer});
  if (call.passes_on) {
    const std::string& source = call.node.inputs[*call.passes_on + output];
    context.set_rows_place(name, context.rows_place_of(source));
    context.exactness[name] = context.exactness.at(source);
    if (context.provenances.contains(source)) context.provenances[name] = context.provenances.at(source);
    return;
  }
  context.exactness[name] = exactness_of_result(call, name);
  if (constant != nullptr) follow_provenance(call, name, *constant);
}

/// Returns the `RowsPlace::outer` of a node's operands, in which they must agree.
std::size_t rows_outer_of(const Call& call) {
  std::set<std::size_t> outers;
  for (const std::string& name : call.node.inputs) {
    const auto found = call.context.values.find(name);
    if (found == call.context.values.end()) continue;
    if (const Constant* known = constant_in(found->second); known == nullptr || known->per_row)
      outers.insert(call.context.rows_place_of(name).outer);
  }
  if (outers.size() > 1 && call.node.op != "If") mixes_rows();
  return outers.empty() ? 1 : *outers.begin();
}

void import_node(Call& call, const Operators& operators) {
  Context& context = call.context;
  const Node& node = call.node;
  if (const std::string objection = objection_to(node, operators); !objection.empty()) throw Error(objection);
  if (node.body) return import_loop(context, node, operators);
  const std::size_t first_layer = call.builder.size();
  call.rows_outer = rows_outer_of(call);
  check_whole_operands(call);
  std::optional<Scores> scores = follow_scores(call);
  Value first = scores ? share(std::move(*scores)) : operators.at(node.op)(call);
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    if (context.rows_places.contains(node.inputs[input]) && !call.followed.contains(input)) mixes_rows();
  }
  if (!std::holds_alternative<Shared>(first) && !call.passes_on) note_parameter_uses(call, first_layer);
  call.more_outputs.insert(call.more_outputs.begin(), as_its_type_holds(call, std::move(first)));
  for (std::size_t i = 0; i < std::min(node.outputs.size(), call.more_outputs.size()); ++i) {
    if (!node.outputs[i].empty()) bind_result(call, i);
  }
}

}  // namespace

// The failure of a node in a branch of an If is only recorded, since that branch may never be taken.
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

namespace {

/// Removes from the network's origin each tensor that some node reads other than as a layer's weights, as to
/// take its norm. The import has made a constant of that other use, so trained values could not go back into
/// the file.
void forget_tensors_read_elsewhere(Network& network, const std::vector<const Node*>& nodes) {
  std::map<std::string_view, std::ptrdiff_t> other_readers;
  for (const Node* node : nodes) {
    if (node->op == "Shape" || node->body) continue;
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

/// Marks the layers that were positive before an export, so that further training keeps them so.
Network with_positive_layers(const Network& network, const std::string& prefixes) {
  const FlatNetwork& flat = network.flat();
  std::vector<Layer> layers = flat.layers;
  for (const LayerOrigin& origin : network.origin().layers) {
    const std::string prefix = origin.factors.name.substr(0, origin.factors.name.find('/') + 1);
    layers[origin.layer].positive = has_matrix(layers[origin.layer].kind) && !prefix.empty() &&
                                    prefixes.find(prefix + " ") != std::string::npos;
  }
  for (Layer& layer : layers) layer.positive |= layer.tied != 0 && layers[layer.tied].positive;
  Network marked(flat.layer_shapes[0], std::move(layers), flat.weights, flat.precision);
  marked.set_origin(network.origin());
  return marked;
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

/// Returns the nodes, each preceded by those of its body, which are what the surveys of a graph look at.
std::vector<const Node*> with_bodies(const std::vector<const Node*>& nodes) {
  std::vector<const Node*> all;
  for (const Node* node : nodes) {
    if (node->body) {
      std::vector<const Node*> inner;
      for (const Node& each : node->body->nodes) inner.push_back(&each);
      std::ranges::copy(with_bodies(inner), std::back_inserter(all));
    }
    all.push_back(node);
  }
  return all;
}

/// One way to read a parsed file, and how far the import got with it.
struct Reading {
  Budget budget;
  std::set<std::string> score_products;
  bool is_part = false;         ///< Only some of the file's outputs are wanted.
  bool tokens_first = false;    ///< The inputs are [tokens, rows, features].
  bool assumes_window = false;  ///< The input is [rows, steps, values], although no operator says so.
  bool has_attended = false;
};

/// Translates the needed nodes. It consumes the model's inputs and initialisers.
Network translate(Model& model, const std::vector<const Node*>& nodes, const LoadOptions& options,
                  Reading& reading) {
  const Operators operators = all_operators();
  Budget budget = reading.budget;
  const std::vector<const Node*> all_nodes = with_bodies(nodes);
  const DType precision = precision_of(model, all_nodes);
  const bool has_attention = !reading.score_products.empty();
  Inputs inputs(model, nodes, options, has_attention, reading.tokens_first);
  if (reading.assumes_window) inputs.assume_window();
  Origin origin{.tensors = model.weight_names()};
  Context context{model, budget, {inputs.shape(), precision, budget, has_attention}, inputs.batch()};
  context.score_products = reading.score_products;

  for (const Node* node : all_nodes) {
    for (const std::string& input : node->inputs) ++context.readers[input];
  }
  for (const Port& output : model.outputs) ++context.readers[output.name];
  for (const auto& [input, output] : options.state) ++context.readers[output];
  trace_values(context, all_nodes);
  context.file_parameters.declared = model.parameters;
  context.file_parameters.likely = model.likely_parameters;
  context.file_parameters.has_attention = has_attention;
  for (auto& [name, constant] : model.initializers) {
    start_provenance(context, name, constant);
    context.exactness[name] = exactness_of(constant, context.builder.precision());
    context.values[name] = share(std::move(constant));
  }
  origin.inputs = inputs.bind(context);
  for (const Node* node : nodes) {
    import_or_decline(context, *node, operators);
    reading.has_attended = context.has_attended;
  }
  inputs.feed_states_back(context);
  const Rows output = outputs_side_by_side(context, origin.outputs);
  context.values.clear();
  for (const std::string& name : context.file_parameters.kept) {
    if (std::ranges::count(origin.tensors, name) == 0) origin.tensors.push_back(name);
  }
  Network network = context.builder.finish(output, std::move(origin), context.file_parameters);
  if (model.metadata.contains(positive_key))
    network = with_positive_layers(network, model.metadata.at(positive_key));
  forget_tensors_read_elsewhere(network, all_nodes);
  network.set_labels(labels_of(context, network, reading.is_part));
  if (model.metadata.contains(unknowns_key))
    network.set_unknowns(unknowns_from_json(model.metadata.at(unknowns_key)));
  if (model.metadata.contains(range_key)) {
    // Options that fix an input or feed a state back leave other inputs than those that the range is of.
    InputRange range = range_from_json(model.metadata.at(range_key));
    if (range.lowest.size() == network.inputs()) network.set_input_range(std::move(range));
  }
  return network;
}

/// Returns the model as a sequence, if taking its input as a window gives a stream with delays.
std::optional<Network> as_causal_stream(const Model& model, const std::vector<const Node*>& nodes,
                                        const LoadOptions& options, Reading reading) {
  if (!reading.score_products.empty() || !may_look_back(model)) return std::nullopt;
  try {
    Model copy = model;
    reading.assumes_window = true;
    Network network = translate(copy, nodes, options, reading);
    if (memories_of(network.flat()).empty()) return std::nullopt;
    return network;
  } catch (const Error&) {
    return std::nullopt;  // The plain import reports the error, if it is the file's fault.
  }
}

/// PyTorch's attention takes [tokens, rows, features] unless it is told otherwise, and a file does not say
/// which it has. Attention along the rows is declined, so the reading that imports is the right one.
Network translate_either_way(Model& model, const std::vector<const Node*>& nodes, const LoadOptions& options,
                             Reading reading) {
  if (reading.score_products.empty() || !may_start_with_tokens(model, options))
    return translate(model, nodes, options, reading);
  Model spare = model;
  try {
    return translate(model, nodes, options, reading);
  } catch (const Error& first) {
    if (reading.has_attended) throw;
    reading.tokens_first = true;
    try {
      return translate(spare, nodes, options, reading);
    } catch (const Error&) {
      if (reading.has_attended) throw;
      throw Error(first.what());
    }
  }
}

/// Returns the end of an error's message, which names the family of models that the inputs suggest if that is
/// out of flatnet's scope.
std::string scope_note(const std::vector<Port>& inputs) {
  for (const Port& input : inputs) {
    if (input.name.starts_with("past_") || input.name == "input_ids")
      return "; it seems to be a language model, and flatnet does not run those";
    if (input.type == Type::integer && input.name.find("edge") != std::string::npos)
      return "; it seems to be a graph network, and flatnet does not run those";
  }
  return "";
}

Network import_network(std::string bytes, const WeightFolder& folder, const LoadOptions& options) {
  Budget budget;
  Model model = parse_model(std::move(bytes), folder, budget);
  const bool is_part = !options.outputs.empty() && model.outputs.size() > 1;
  const std::string note = scope_note(model.inputs);
  try {
    const std::vector<const Node*> nodes = needed_nodes(model, options, all_operators());
    const Reading reading{budget, find_score_products(model, with_bodies(nodes)), is_part};
    if (std::optional<Network> stream = as_causal_stream(model, nodes, options, reading))
      return std::move(*stream);
    return translate_either_way(model, nodes, options, reading);
  } catch (const Error& error) {
    if (note.empty()) throw;
    fail("{}{}", error.what(), note);
  }
}

}  // namespace
}  // namespace flatnet::onnx

flatnet::Network flatnet::import_onnx(std::string bytes, const WeightFolder& folder,
                                      const LoadOptions& options) {
  return onnx::import_network(std::move(bytes), folder, options);
}
