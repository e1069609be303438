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
}

/// Writes the nodes between an export's one input or output, and the ports of an origin.
class PortWriter {
 public:
  explicit PortWriter(Model& model)
      : model_(model), real_(model.inputs[0].type), real_code_(real_ == Type::f32 ? 1 : 11) {}

  void write_inputs(const std::vector<flatnet::Port>& ports) {
    const Port whole = model_.inputs[0];
    Names parts;
    begin("inputs/");
    for (const flatnet::Port& port : ports) {
      const Name reals = cast(port.name, code_of(port), real_code_);
      parts.push_back(ports.size() == 1 ? reals
                                        : reshape(reals, port.dims,
                                                  {Port::any_size, static_cast<std::int64_t>(port.size)}));
    }
    const Name row = ports.size() == 1
                         ? reshape(parts[0], ports[0].dims, whole.dims)
                         : reshape(writer_.node("Concat", parts, {{"axis", integer(1)}}),
                                   {Port::any_size, static_cast<std::int64_t>(size_of(ports))}, whole.dims);
    rename(model_, whole.name, row);
    model_.nodes.insert(model_.nodes.begin(), nodes_.begin(), nodes_.end());
    model_.inputs = ports_of(ports);
  }

  void write_outputs(const std::vector<flatnet::Port>& ports, const Name& whole) {
    const Integers dims = model_.outputs[0].dims;
    const Integers flat{Port::any_size, static_cast<std::int64_t>(size_of(ports))};
    begin("outputs/");
    std::vector<Name> results;
    std::size_t start = 0;
    for (const flatnet::Port& port : ports) {
      const Name part =
          ports.size() == 1
              ? whole
              : writer_.node("Slice", {reshape(whole, dims, flat), writer_.integers({start}),
                                       writer_.integers({start + port.size}), writer_.integers({1})});
      results.push_back(cast(
          reshape(part,
                  ports.size() == 1 ? dims : Integers{Port::any_size, static_cast<std::int64_t>(port.size)},
                  port.dims),
          real_code_, code_of(port)));
      start += port.size;
    }
    model_.nodes.insert(model_.nodes.end(), nodes_.begin(), nodes_.end());
    for (std::size_t i = 0; i < ports.size(); ++i) {
      // A graph may give one of its inputs back, whose name is then taken.
      const bool is_taken = std::ranges::count(model_.inputs, ports[i].name, &Port::name) > 0;
      outputs_.push_back(
          {ports[i].name + (is_taken ? "_output" : ""), real_, ports[i].dims, code_of(ports[i])});
      rename(model_, results[i], outputs_.back().name);
    }
    model_.outputs = outputs_;
  }

 private:
  static std::size_t size_of(const std::vector<flatnet::Port>& ports) {
    std::size_t size = 0;
    for (const flatnet::Port& port : ports) size += port.size;
    return size;
  }

  void begin(const char* prefix) {
    nodes_.clear();
    writer_.begin(prefix);
  }
  /// Reals follow the network's precision.
  [[nodiscard]] std::int64_t code_of(const flatnet::Port& port) const {
    return type_of(port.element) == Type::integer || type_of(port.element) == Type::boolean ? port.element
                                                                                            : real_code_;
  }
  [[nodiscard]] std::vector<Port> ports_of(const std::vector<flatnet::Port>& ports) const {
    std::vector<Port> result;
    result.reserve(ports.size());
    for (const flatnet::Port& port : ports) result.push_back({port.name, real_, port.dims, code_of(port)});
    return result;
  }
  Name cast(const Name& x, std::int64_t from, std::int64_t to) {
    return from == to ? x : writer_.node("Cast", {x}, {{"to", integer(static_cast<std::size_t>(to))}});
  }
  Name reshape(const Name& x, const Integers& from, const Integers& to) {
    return from == to ? x : writer_.node("Reshape", {x, writer_.constant(list({to.begin(), to.end()}))});
  }

  Model& model_;
  Type real_;
  std::int64_t real_code_;
  std::vector<Node> nodes_;
  Writer writer_{model_, nodes_, real_};
  std::vector<Port> outputs_;
};

/// Replaces the constants of a layer, and of those tied to it, that hold this tensor's values.
void name_tensor(Model& model, const FlatNetwork& network, std::size_t layer, const TensorOrigin& origin,
                 const NamedWeights& tensor) {
  const Constant own{model.inputs[0].type, tensor.dims, tensor.values};
  const auto earlier = model.initializers.find(tensor.name);
  if (earlier != model.initializers.end() && earlier->second.values != own.values) return;
  Budget budget;
  budget.earn(own.values.size());
  const Constant stored = origin.axes.empty() ? own : transpose(own, origin.axes, budget);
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
    if (as_stored && !origin.axes.empty())
      name = writer.node("Transpose", {name}, {{"perm", integer_list(origin.axes)}});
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

void restore_names(Model& model, const Network& network) {
  const Origin& origin = network.origin();
  if (origin.inputs.empty()) return;
  // The file that it came from may be an export too, whose names must not meet the new ones.
  const auto is_made_up = [](const std::string& name) {
    return name.starts_with("layer") && name.find('/') != std::string::npos;
  };
  const Name whole = "outputs/all";
  rename(model, model.outputs[0].name, whole);
  for (const LayerOrigin& layer : origin.layers) {
    const bool is_as_in_file = layer == LayerOrigin{layer.layer, layer.factors, layer.shifts};
    for (const NamedWeights& tensor :
         is_as_in_file ? tensors_of(network.flat(), layer) : std::vector<NamedWeights>()) {
      if (!is_made_up(tensor.name) && tensor.name != model.inputs[0].name)
        name_tensor(model, network.flat(), layer.layer,
                    tensor.name == layer.factors.name ? layer.factors : layer.shifts, tensor);
    }
  }
  PortWriter writer(model);
  writer.write_inputs(origin.inputs);
  writer.write_outputs(origin.outputs, whole);
}

}  // namespace flatnet::onnx
