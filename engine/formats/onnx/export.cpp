// Exports a network as an ONNX graph, one layer or recurrence after another. A sequence is [rows, steps,
// ...]. This file has what crosses the steps. The `write_` files have the other layers, the cells that ONNX
// has operators for, formulas, sliding windows, and the names that an imported network came with.
#include <algorithm>

#include "core/fail.hpp"
#include "formats/model_file.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/onnx/writer.hpp"
#include "network/recurrences.hpp"
#include "network/step_network.hpp"

namespace flatnet::onnx {
namespace {

using Group = std::vector<std::size_t>;

/// Returns a copy with the shapes of one step, or nothing if the network's shapes are those already.
std::optional<FlatNetwork> with_shapes_of_one_step(const FlatNetwork& network) {
  if (!has_sequences(network)) return {};
  FlatNetwork copy = network;
  for (std::size_t index = 0; index < copy.layers.size(); ++index) {
    copy.layer_shapes[index].steps = 0;
    copy.layer_counts[index] = static_cast<std::uint32_t>(copy.layer_shapes[index].size());
  }
  return copy;
}

/// Removes the nodes and the initialisers that no output needs.
void drop_unused(Model& model) {
  std::set<Name> needed;
  for (const Port& output : model.outputs) needed.insert(output.name);
  const auto is_unused = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](const Name& name) { return needed.contains(name); });
  };
  for (std::size_t at = model.nodes.size(); at-- > 0;) {
    const Node& node = model.nodes[at];
    if (is_unused(node)) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    if (node.op != "Scan") continue;
    for (const Node& inner : model.scan_bodies.at(node.name).nodes)
      needed.insert(inner.inputs.begin(), inner.inputs.end());
  }
  std::erase_if(model.nodes, is_unused);
  std::erase_if(model.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
}

class Exporter {
 public:
  explicit Exporter(const Network& network)
      : layers_(network.flat().layers),
        shapes_(network.flat().layer_shapes),
        copy_(with_shapes_of_one_step(network.flat())),
        network_(copy_ ? *copy_ : network.flat()),
        origin_(network.origin()),
        exposes_memory_(has_state_but_no_window(network.flat())) {
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      for (const std::size_t used : layers_used_by(layers_[index], shapes_)) users_[used].push_back(index);
    }
  }

  Model run() {
    values_[0] = "input";
    model_.inputs = {port("input", shapes_.front())};
    model_.outputs = {port("output", shapes_.back())};
    if (exposes_memory_) add_memory_inputs();
    for (const Group& group : group_recurrences(layers_, shapes_)) {
      if (group[0] == 0 || write_as_known_cell(group)) continue;
      if (layers_[group[0]].kind == LayerKind::state && !exposes_memory_) {
        write_scan(group);
        continue;
      }
      for (const std::size_t index : group) values_[index] = write_whole(index);
    }
    if (exposes_memory_) add_memory_outputs();
    if (model_.nodes.empty() || model_.nodes.back().outputs[0] != values_.back())
      writer_.node("Identity", {values_.back()});
    model_.nodes.back().outputs[0] = "output";
    // A cell's operator replaces layers before it, and nothing reads the source of a state that starts at 0.
    if (copy_) drop_unused(model_);
    return std::move(model_);
  }

 private:
  [[nodiscard]] Port port(Name name, Shape shape) const {
    Port result{std::move(name), writer_.real(), {Port::any_size}};
    for (const std::size_t size : dims_of(shape)) result.dims.push_back(static_cast<std::int64_t>(size));
    return result;
  }

  /// Marks the initialisers of a layer that training leaves alone, so that an import freezes the layer again.
  void mark_if_frozen(std::size_t layer) {
    if (!has_frozen_weights(network_, layer)) return;
    const std::string prefix = prefix_of(layer);
    for (auto own = model_.initializers.lower_bound(prefix);
         own != model_.initializers.end() && own->first.starts_with(prefix); ++own)
      model_.buffers.insert(own->first);
  }

  /// Writes a layer for all its steps at once.
  Name write_whole(std::size_t index) {
    const Layer& layer = layers_[index];
    const std::size_t source = layer.sources[0];
    const std::size_t steps = shapes_[index].steps;
    writer_.begin(prefix_of(index));
    if (layer.kind == LayerKind::state) return writer_.unsqueeze(given_[index], 1);
    if (layer.kind == LayerKind::delay)
      return exposes_memory_ ? oldest_of(given_[index], index) : delayed(index);
    if (layer.kind == LayerKind::last_step) return end_of(source, layer.reverse);
    if (layer.kind == LayerKind::join_steps || layer.kind == LayerKind::split_steps)
      return writer_.reshape(values_[source], dims_of(shapes_[index]));
    const bool attends = layer.kind == LayerKind::attention;
    Names sources;
    for (const std::size_t each : layer.sources)
      sources.push_back(attends ? values_[each] : at_each_step(each, steps));
    if (attends) return write_attention(writer_, layer, shapes_, sources);
    Name result = write_layer(writer_, network_, index, std::move(sources), steps);
    mark_if_frozen(index);
    return result;
  }

  /// Returns a layer's values. Where a sequence is wanted and the layer is none, they are repeated.
  Name at_each_step(std::size_t layer, std::size_t steps) {
    if (shapes_[layer].steps == steps) return values_[layer];
    return repeated(values_[layer], dims_of(shapes_[layer]), steps);
  }
  Name repeated(const Name& x, Dims dims, std::size_t steps) {
    dims.insert(dims.begin(), {1, steps});
    return writer_.node("Expand", {writer_.unsqueeze(x, 1), writer_.integers(dims)});
  }

  /// Returns a sequence's last step, or with `reverse` its first.
  Name end_of(std::size_t layer, bool reverse) {
    if (const auto known = ends_.find({layer, reverse}); known != ends_.end()) return known->second;
    const Name step = writer_.constant(integer(reverse ? 0 : shapes_[layer].steps - 1));
    return writer_.node("Gather", {values_[layer], step}, {{"axis", integer(1)}});
  }

  Name delayed(std::size_t delay) {
    const std::size_t steps = shapes_[delay].steps;
    Dims pads(2 * (1 + dims_of(shapes_[delay]).size()));
    // A delay that is longer than the window keeps its length, since that matters to a stream after an
    // import.
    pads[1] = layers_[delay].steps;
    return writer_.slice(writer_.node("Pad", {values_[layers_[delay].sources[0]], writer_.integers(pads)}),
                         {0, steps});
  }

  // A memory is what a state or a delay carries from one step to the next. A state's memory is one step, and
  // a delay's is a sequence of its source's latest steps, the oldest first.

  [[nodiscard]] Shape memory_shape(std::size_t index) const {
    Shape shape = shapes_[index];
    shape.steps = layers_[index].kind == LayerKind::delay ? layers_[index].steps : 0;
    check_shape(shape);
    return shape;
  }
  Name oldest_of(const Name& memory, std::size_t delay) {
    return layers_[delay].steps == 1 ? memory : writer_.slice(memory, {0, 1});
  }
  /// Returns a delay's next memory. `newest` is a sequence of one step.
  Name shifted(const Name& memory, std::size_t delay, const Name& newest) {
    const std::size_t kept = layers_[delay].steps - 1;
    if (kept == 0) return newest;
    return writer_.node("Concat", {writer_.slice(memory, {1, kept}), newest}, {{"axis", integer(1)}});
  }

  /// Returns a memory's first value, or "" if that is 0.
  Name start_of(std::size_t index) {
    if (exposes_memory_) return given_[index];
    const std::size_t source = layers_[index].sources[0];
    if (shapes_[source].steps > 0) return {};
    if (shapes_[source].pixels() == 1) return values_[source];
    return writer_.reshape(values_[source], {shapes_[source].size()});
  }
  Name zeros(Shape shape) {
    const Name rows = writer_.node("Shape", {values_[0]}, {{"end", integer(1)}});
    const Name sizes =
        writer_.node("Concat", {rows, writer_.integers(dims_of(shape))}, {{"axis", integer(0)}});
    return writer_.node("ConstantOfShape", {sizes}, {{"value", list({0}, writer_.real())}});
  }

  /// Returns a name for a memory's input or output that none of an imported file's ports has.
  [[nodiscard]] Name memory_port_name(std::string_view side, std::size_t number) const {
    Name name = fmt::format("state_{}_{}", side, number);
    const auto is_in = [&](const auto& ports) {
      return std::ranges::count(ports, name, &flatnet::Port::name) > 0;
    };
    while (is_in(origin_.inputs) || is_in(origin_.outputs)) name += '_';
    return name;
  }
  void add_memory_inputs() {
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      if (!is_memory(layers_[index])) continue;
      given_[index] = memory_port_name("in", model_.inputs.size() - 1);
      model_.inputs.push_back(port(given_[index], memory_shape(index)));
    }
  }
  void add_memory_outputs() {
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      const Layer& layer = layers_[index];
      if (!is_memory(layer)) continue;
      writer_.begin(prefix_of(index));
      writer_.node("Identity", {layer.kind == LayerKind::state
                                    ? end_of(layer.next, false)
                                    : shifted(given_[index], index, values_[layer.sources[0]])});
      const Name name = model_.nodes.back().outputs[0] = memory_port_name("out", model_.outputs.size() - 1);
      model_.outputs.push_back(port(name, memory_shape(index)));
    }
  }

  static bool holds(const Group& group, std::size_t layer) {
    return std::ranges::binary_search(group, layer);
  }

  /// Writes a recurrence as an LSTM, GRU or RNN node, if it is such a cell and that node gives all that later
  /// layers use of it. ONNX Runtime has these operators only in float32.
  bool write_as_known_cell(const Group& group) {
    const std::optional<KnownCell> cell =
        writer_.is_float64() ? std::nullopt : find_known_cell(network_, group);
    if (!cell) return false;
    const Layer& h = layers_[cell->states[0]];
    const std::size_t last_state = layers_[cell->states.back()].next;
    for (const std::size_t member : group) {
      for (const std::size_t user : users_[member]) {
        const bool takes_end =
            layers_[user].kind == LayerKind::last_step && layers_[user].reverse == h.reverse;
        if (!holds(group, user) && member != h.next && (member != last_state || !takes_end)) return false;
      }
    }
    // The last gate is in the recurrence, so no other nodes have this prefix.
    writer_.begin(prefix_of(cell->gates.back()));
    Names inputs;
    Names starts;
    for (const std::size_t input : cell->inputs) inputs.push_back(at_each_step(input, shapes_[h.next].steps));
    for (const std::size_t state : cell->states) starts.push_back(start_of(state));
    const Name x = inputs.size() == 1 ? inputs[0] : writer_.node("Concat", inputs, {{"axis", integer(2)}});
    const Names results = write_known_cell(writer_, network_, *cell, x, starts);
    mark_if_frozen(cell->gates.back());
    values_[h.next] = results[0];
    for (std::size_t k = 0; k < starts.size(); ++k)
      ends_[{layers_[cell->states[k]].next, h.reverse}] = results[k + 1];
    return true;
  }

  /// A Scan node while it is written.
  struct ScanNode {
    Group memories;
    Group results;  ///< The layers whose values are needed after the loop.
    Names operands;
    ScanBody body;
    std::map<std::size_t, Name> steps;  ///< Each sequence's value within the body.
  };

  /// Writes any recurrence as a Scan, whose state is the recurrence's memories.
  void write_scan(const Group& group) {
    ScanNode scan;
    std::ranges::copy_if(group, std::back_inserter(scan.memories),
                         [&](std::size_t member) { return is_memory(layers_[member]); });
    std::ranges::copy_if(group, std::back_inserter(scan.results), [&](std::size_t member) {
      return std::ranges::any_of(users_[member], [&](std::size_t user) { return !holds(group, user); });
    });
    // Such a recurrence only serves as the unread source of a state.
    if (scan.results.empty()) return;
    add_scan_operands(scan, group);
    fill_body(scan, group);
    const std::size_t inputs = scan.operands.size() - scan.memories.size();
    const std::size_t outputs = scan.results.size();
    Attributes attributes{{"num_scan_inputs", integer(inputs)},
                          {"scan_input_axes", integer_list(Dims(inputs, 1))},
                          {"scan_output_axes", integer_list(Dims(outputs, 1))}};
    if (layers_[group[0]].reverse) {
      attributes["scan_input_directions"] = integer_list(Dims(inputs, 1));
      attributes["scan_output_directions"] = integer_list(Dims(outputs, 1));
    }
    const Names names = writer_.results("Scan", scan.operands, attributes, scan.body.outputs.size());
    model_.scan_bodies[model_.nodes.back().name] = std::move(scan.body);
    for (std::size_t k = 0; k < outputs; ++k) values_[scan.results[k]] = names[scan.memories.size() + k];
  }

  void add_scan_operands(ScanNode& scan, const Group& group) {
    const std::string prefix = prefix_of(group[0]);
    writer_.begin(prefix);
    const auto add = [&](const Name& operand, Shape within) {
      scan.operands.push_back(operand);
      return scan.body.inputs
          .emplace_back(port(fmt::format("{}step_{}", prefix, scan.body.inputs.size()), within))
          .name;
    };
    for (const std::size_t memory : scan.memories) {
      const Name start = start_of(memory);
      given_[memory] = add(start.empty() ? zeros(memory_shape(memory)) : start, memory_shape(memory));
    }
    for (const std::size_t member : group) {
      for (const std::size_t used : layers_used_by(layers_[member], shapes_)) {
        if (shapes_[used].steps > 0 && !holds(group, used) && !scan.steps.contains(used))
          scan.steps[used] = add(values_[used], shapes_[used].step());
      }
    }
    // A Scan counts its steps by its inputs, so a roll-out gets one that the body ignores.
    const Shape first = shapes_[group[0]];
    if (scan.steps.empty()) add(repeated(scan.operands[0], dims_of(first.step()), first.steps), first.step());
  }

  /// The body's nodes are first written into the main graph, so that their weights become its initialisers.
  void fill_body(ScanNode& scan, const Group& group) {
    const std::ptrdiff_t first_node = std::ssize(model_.nodes);
    const auto at_step = [&](std::size_t layer) {
      return shapes_[layer].steps > 0 ? scan.steps.at(layer) : values_[layer];
    };
    for (const std::size_t member : group) {
      const Layer& layer = layers_[member];
      writer_.begin(prefix_of(member));
      if (layer.kind == LayerKind::state) {
        scan.steps[member] = given_[member];
      } else if (layer.kind == LayerKind::delay) {
        scan.steps[member] = writer_.squeeze(oldest_of(given_[member], member), 1);
      } else {
        Names sources(layer.sources.size());
        std::ranges::transform(layer.sources, sources.begin(), at_step);
        scan.steps[member] = write_layer(writer_, network_, member, std::move(sources), 0);
        mark_if_frozen(member);
      }
    }
    writer_.begin(prefix_of(group[0]));
    // Each output of a graph needs a name of its own, which no input has.
    const auto give = [&](const Name& value, Shape shape) {
      scan.body.outputs.push_back(port(writer_.node("Identity", {value}), shape));
    };
    for (const std::size_t memory : scan.memories) {
      const Layer& layer = layers_[memory];
      give(layer.kind == LayerKind::state
               ? at_step(layer.next)
               : shifted(given_[memory], memory, writer_.unsqueeze(at_step(layer.sources[0]), 1)),
           memory_shape(memory));
    }
    for (const std::size_t result : scan.results) give(at_step(result), shapes_[result].step());
    scan.body.nodes.assign(model_.nodes.begin() + first_node, model_.nodes.end());
    model_.nodes.erase(model_.nodes.begin() + first_node, model_.nodes.end());
  }

  std::span<const Layer> layers_;
  std::span<const Shape> shapes_;
  std::optional<FlatNetwork> copy_;
  const FlatNetwork& network_;  ///< Its shapes are those of one step.
  const Origin& origin_;
  bool exposes_memory_;  ///< A call of the file is one step, with the memories as further inputs and outputs.
  std::vector<Group> users_ = std::vector<Group>(layers_.size());
  Names values_ = Names(layers_.size());
  Names given_ =
      Names(layers_.size());  ///< Each memory as a step finds it: an input of the file or of a Scan's body.
  /// The ends of sequences that a cell's operator gives, by the layer and by whether the end is the first
  /// step.
  std::map<std::pair<std::size_t, bool>, Name> ends_;
  Model model_;
  Writer writer_{model_, model_.nodes, network_.precision == DType::f32 ? Type::f32 : Type::f64};
};

}  // namespace
}  // namespace flatnet::onnx

std::string flatnet::export_onnx(const Network& network) {
  require_finite_weights(network.flat());
  onnx::Model model = onnx::Exporter(network).run();
  onnx::restore_names(model, network);
  onnx::share_tied_weights(model, network.flat());
  try {
    if (network.labels() != Labels()) model.metadata[onnx::labels_key] = labels_to_json(network.labels());
  } catch (const std::exception&) {
    fail("a label is not UTF-8 text");
  }
  if (!network.unknowns().empty()) model.metadata[onnx::unknowns_key] = unknowns_to_json(network.unknowns());
  if (network.input_range() != InputRange())
    model.metadata[onnx::range_key] = range_to_json(network.input_range());
  for (std::size_t layer = 0; layer < network.flat().layers.size(); ++layer) {
    if (network.flat().layers[layer].positive)
      model.metadata[onnx::positive_key] += onnx::prefix_of(layer) + " ";
  }
  return onnx::serialize(model);
}
