// Gives an export the inputs, the outputs and the names of weights that the network was imported with.
#include <fmt/format.h>

#include <algorithm>

#include "formats/onnx/writer.hpp"
#include "network/origin.hpp"

namespace flatnet::onnx {
namespace {

void rename(Model& model, const Name& from, const Name& to) {
  for (Node& node : model.nodes) {
    std::ranges::replace(node.inputs, from, to);
    std::ranges::replace(node.outputs, from, to);
  }
  for (auto& [scan, body] : model.scan_bodies) {
    for (Node& node : body.nodes) std::ranges::replace(node.inputs, from, to);
  }
}

/// Writes the nodes between an export's first input or output and the imported file's inputs or outputs.
class PortWriter {
 public:
  explicit PortWriter(Model& model) : model_(model), real_(model.inputs[0].type) {}

  void write_inputs(const std::vector<flatnet::Port>& ports) {
    const Port whole = model_.inputs[0];
    Names parts;
    begin("inputs/");
    model_.inputs.erase(model_.inputs.begin());
    for (const flatnet::Port& port : ports) {
      model_.inputs.insert(model_.inputs.begin() + std::ssize(parts),
                           {port.name, real_, port.dims, code_of(port)});
      const Name reals =
          move_axis(cast(port.name, code_of(port), writer_.real_code()), port, rows_axis(port), 0);
      parts.push_back(ports.size() == 1 ? reals : reshape(reals, rows_first(port), flat_dims({port})));
    }
    const Name all = ports.size() == 1 ? parts[0] : writer_.node("Concat", parts, {{"axis", integer(1)}});
    rename(model_, whole.name,
           reshape(all, ports.size() == 1 ? rows_first(ports[0]) : flat_dims(ports), whole.dims));
    model_.nodes.insert(model_.nodes.begin(), nodes_.begin(), nodes_.end());
  }

  void write_outputs(const std::vector<flatnet::Port>& ports, const Name& whole) {
    const Integers dims = model_.outputs[0].dims;
    begin("outputs/");
    Names results;
    for (std::size_t start = 0; const flatnet::Port& port : ports) {
      Name part = whole;
      if (ports.size() > 1) part = writer_.slice(reshape(whole, dims, flat_dims(ports)), {start, port.size});
      part = reshape(part, ports.size() == 1 ? dims : flat_dims({port}), rows_first(port));
      results.push_back(cast(move_axis(part, port, 0, rows_axis(port)), writer_.real_code(), code_of(port)));
      start += port.size;
    }
    model_.nodes.insert(model_.nodes.end(), nodes_.begin(), nodes_.end());
    model_.outputs.erase(model_.outputs.begin());
    for (std::size_t i = 0; i < ports.size(); ++i) {
      // A graph may return one of its inputs, whose name is then taken.
      const bool is_taken = std::ranges::count(model_.inputs, ports[i].name, &Port::name) > 0;
      const Name name = ports[i].name + (is_taken ? "_output" : "");
      model_.outputs.insert(model_.outputs.begin() + static_cast<std::ptrdiff_t>(i),
                            {name, real_, ports[i].dims, code_of(ports[i])});
      rename(model_, results[i], name);
    }
  }

 private:
  /// The dims of a matrix that holds these ports side by side.
  static Integers flat_dims(const std::vector<flatnet::Port>& ports) {
    std::size_t size = 0;
    for (const flatnet::Port& port : ports) size += port.size;
    return {Port::any_size, static_cast<std::int64_t>(size)};
  }

  /// A file of sequences may have its rows on another axis than the first, as in [steps, rows, values].
  static std::ptrdiff_t rows_axis(const flatnet::Port& port) {
    const auto rows = std::ranges::find(port.dims, Port::any_size);
    return rows == port.dims.end() ? 0 : rows - port.dims.begin();
  }
  static Integers rows_first(const flatnet::Port& port) {
    Integers dims = port.dims;
    if (std::erase(dims, Port::any_size) > 0) dims.insert(dims.begin(), Port::any_size);
    return dims;
  }
  Name move_axis(const Name& x, const flatnet::Port& port, std::ptrdiff_t from, std::ptrdiff_t to) {
    if (from == to) return x;
    Dims axes = in_order(port.dims.size());
    axes.erase(axes.begin() + from);
    axes.insert(axes.begin() + to, static_cast<std::size_t>(from));
    return writer_.transpose(x, axes);
  }

  void begin(const char* prefix) {
    nodes_.clear();
    writer_.begin(prefix);
  }
  /// Returns the code of a port's element type. Reals take the network's precision.
  [[nodiscard]] std::int64_t code_of(const flatnet::Port& port) const {
    const Type type = type_of(port.element);
    return type == Type::integer || type == Type::boolean ? port.element : writer_.real_code();
  }
  Name cast(const Name& x, std::int64_t from, std::int64_t to) {
    return from == to ? x : writer_.cast(x, to);
  }
  Name reshape(const Name& x, const Integers& from, const Integers& to) {
    return from == to ? x : writer_.node("Reshape", {x, writer_.constant(list({to.begin(), to.end()}))});
  }

  Model& model_;
  Type real_;
  std::vector<Node> nodes_;
  Writer writer_{model_, nodes_, real_};
};

/// Finds the constants that hold this tensor's values, in a layer and in those tied to it, and replaces them
/// by one initialiser with the tensor's name and shape.
void name_tensor(Model& model, const FlatNetwork& network, std::size_t layer, const TensorOrigin& origin,
                 const NamedWeights& tensor) {
  const Constant own{model.inputs[0].type, tensor.dims, tensor.values};
  const auto earlier = model.initializers.find(tensor.name);
  if (earlier != model.initializers.end() && earlier->second.values != own.values) return;
  Budget budget;
  budget.earn(own.values.size());
  // A grouped ConvTranspose is exported with its weights in the file's own order.
  const Dims axes = origin.groups > 1 ? Dims() : origin.axes;
  const Constant stored = axes.empty() ? own : transpose(own, axes, budget);
  for (std::size_t user = layer; user < network.layers.size(); ++user) {
    if (user != layer && network.layers[user].tied != layer) continue;
    const auto found = std::ranges::find_if(model.initializers, [&](const auto& entry) {
      return entry.first.starts_with(fmt::format("layer{}/", user)) && entry.second.type == own.type &&
             (entry.second.values == own.values || entry.second.values == stored.values);
    });
    if (found == model.initializers.end()) continue;
    std::vector<Node> nodes;
    Writer writer(model, nodes, own.type);
    writer.begin(found->first + "/");
    const bool as_stored = found->second.values == stored.values &&
                           (found->second.dims == stored.dims || found->second.values != own.values);
    Name name = tensor.name;
    if (as_stored && !axes.empty()) name = writer.transpose(name, axes);
    if (found->second.dims != (as_stored ? stored.dims : own.dims))
      name = writer.node("Reshape", {name, writer.integers(found->second.dims)});
    rename(model, found->first, name);
    model.nodes.insert(model.nodes.begin(), nodes.begin(), nodes.end());
    if (model.buffers.contains(found->first)) model.buffers.insert(tensor.name);
    model.initializers.erase(found);
    model.initializers[tensor.name] = own;
  }
}

}  // namespace

void share_tied_weights(Model& model, const FlatNetwork& network) {
  // A name ends in a counter, so this gives a layer's initialisers in the order in which they were written.
  const auto initializers_of = [&](std::size_t layer) {
    const Name prefix = prefix_of(layer);
    Names names;
    for (auto own = model.initializers.lower_bound(prefix);
         own != model.initializers.end() && own->first.starts_with(prefix); ++own)
      names.push_back(own->first);
    std::ranges::sort(names, {}, [](const Name& name) { return std::pair(name.size(), name); });
    return names;
  };
  std::map<Name, Name> shared;
  for (std::size_t layer = 1; layer < network.layers.size(); ++layer) {
    if (network.layers[layer].tied == 0) continue;
    const Names own = initializers_of(layer);
    const Names owners = initializers_of(network.layers[layer].tied);
    for (std::size_t k = 0; k < std::min(own.size(), owners.size()); ++k) {
      const Constant& copy = model.initializers[own[k]];
      const Constant& original = model.initializers[owners[k]];
      if (copy.type != original.type || copy.dims != original.dims || copy.values != original.values)
        continue;
      shared[own[k]] = owners[k];
      model.initializers.erase(own[k]);
    }
  }
  const auto redirect = [&](std::vector<Node>& nodes) {
    for (Node& node : nodes) {
      for (Name& input : node.inputs) {
        if (const auto found = shared.find(input); found != shared.end()) input = found->second;
      }
    }
  };
  redirect(model.nodes);
  for (auto& [scan, body] : model.scan_bodies) redirect(body.nodes);
}

void restore_names(Model& model, const Network& network) {
  const Origin& origin = network.origin();
  if (origin.inputs.empty()) return;
  // The imported file may itself be an export, whose generated names could clash with the new ones.
  const auto is_made_up = [](const std::string& name) {
    return name.starts_with("layer") && name.find('/') != std::string::npos;
  };
  const Name whole = "outputs/all";
  rename(model, model.outputs[0].name, whole);
  for (const LayerOrigin& layer : origin.layers) {
    // A layer that has had something folded into it no longer holds the file's tensors as they were.
    if (layer != LayerOrigin{layer.layer, layer.factors, layer.shifts}) continue;
    for (const NamedWeights& tensor : tensors_of(network.flat(), layer)) {
      const TensorOrigin& own = tensor.name == layer.factors.name ? layer.factors : layer.shifts;
      if (!is_made_up(tensor.name) && tensor.name != model.inputs[0].name && own.whole == 0)
        name_tensor(model, network.flat(), layer.layer, own, tensor);
    }
  }
  PortWriter writer(model);
  writer.write_inputs(origin.inputs);
  writer.write_outputs(origin.outputs, whole);
}

}  // namespace flatnet::onnx
