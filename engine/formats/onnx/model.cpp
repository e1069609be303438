#include "formats/onnx/model.hpp"

#include <onnx/onnx_pb.h>

#include <climits>
#include <cmath>
#include <cstring>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/pages.hpp"
#include "formats/half.hpp"
#include "formats/onnx/external.hpp"
#include "formats/onnx/inlining.hpp"
#include "formats/onnx/pytorch.hpp"

namespace flatnet::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::TensorProto;

constexpr const char* own_producer = "flatnet";
/// An export writes this as the doc string of each initialiser that must not be trained.
constexpr const char* frozen_mark = "flatnet: frozen";

/// Returns the value of the metadata entry whose key ends in `key`, or "". `field` is the protobuf field
/// number of the message's metadata.
template <class Message>
std::string noted(const Message& message, int field, std::string_view key) {
  const auto metadata = [](const auto& known) -> decltype(known.metadata_props()) {
    return known.metadata_props();
  };
  for (const auto& entry : newer_fields<::onnx::StringStringEntryProto>(message, field, metadata)) {
    if (entry.key().ends_with(key)) return entry.value();
  }
  return {};
}

template <class Range>
Constant numbers(const Range& range, Type type) {
  Constant result = list({range.begin(), range.end()}, type);
  const auto inexact = [](double value) { return std::abs(value) >= 0x1p53; };
  if (type == Type::integer && std::ranges::any_of(result.values, inexact)) {
    for (const auto value : range) result.texts.push_back(fmt::format("{}", value));
  }
  return result;
}

template <class Range>
Constant strings(const Range& range) {
  Constant result = list(std::vector<double>(static_cast<std::size_t>(range.size())), Type::text);
  result.texts.assign(range.begin(), range.end());
  return result;
}

/// Converts protobuf's tensors and nodes.
class Reader {
 public:
  Reader(const WeightFolder& folder, Budget& budget) : external_(folder), budget_(budget) {}

  Constant tensor(TensorProto proto) {
    try {
      const Dims dims(proto.dims().begin(), proto.dims().end());
      const std::size_t size = count(dims);
      Constant result = values(proto, size);
      if (result.type != Type::other && result.values.size() != size)
        fail("it has {} values, and its shape {} needs {}", result.values.size(), dims_text(dims), size);
      result.dims = dims;
      result.code = proto.data_type();
      budget_.earn(result.values.size());
      return result;
    } catch (const Error& error) {
      fail("tensor {}: {}", quote(proto.name()), error.what());
    }
  }

  Node node(const ::onnx::NodeProto& proto) {
    Node result{proto.op_type(),
                {proto.input().begin(), proto.input().end()},
                {proto.output().begin(), proto.output().end()},
                {},
                proto.name(),
                proto.domain()};
    for (const AttributeProto& each : proto.attribute()) result.attributes[each.name()] = attribute(each);
    result.traced_call = noted(proto, 9, ".fx_node");
    return result;
  }

 private:
  Constant attribute(const AttributeProto& proto) {
    budget_.earn(static_cast<std::size_t>(proto.floats_size()));
    switch (static_cast<int>(proto.type())) {
      case AttributeProto::FLOAT: return scalar(proto.f(), Type::f32);
      case AttributeProto::INT: return scalar(static_cast<double>(proto.i()), Type::integer);
      case AttributeProto::STRING: return text(proto.s());
      case AttributeProto::TENSOR: return tensor(proto.t());
      case AttributeProto::FLOATS: return numbers(proto.floats(), Type::f32);
      case AttributeProto::INTS: return numbers(proto.ints(), Type::integer);
      case AttributeProto::STRINGS: return strings(proto.strings());
      default: return {Type::other};
    }
  }

  Constant values(TensorProto& proto, std::size_t size) {
    switch (proto.data_type()) {
      case TensorProto::FLOAT: return stored<float>(proto, proto.float_data(), size);
      case TensorProto::DOUBLE: return stored<double>(proto, proto.double_data(), size);
      case TensorProto::FLOAT16: return halves<Half>(proto, size);
      case TensorProto::BFLOAT16: return halves<BrainHalf>(proto, size);
      case TensorProto::BOOL:
      case TensorProto::UINT8: return stored<std::uint8_t>(proto, proto.int32_data(), size);
      case TensorProto::INT8: return stored<std::int8_t>(proto, proto.int32_data(), size);
      case TensorProto::UINT16: return stored<std::uint16_t>(proto, proto.int32_data(), size);
      case TensorProto::INT16: return stored<std::int16_t>(proto, proto.int32_data(), size);
      case TensorProto::INT32: return stored<std::int32_t>(proto, proto.int32_data(), size);
      case TensorProto::INT64: return stored<std::int64_t>(proto, proto.int64_data(), size);
      case TensorProto::UINT32: return stored<std::uint32_t>(proto, proto.uint64_data(), size);
      case TensorProto::UINT64: return stored<std::uint64_t>(proto, proto.uint64_data(), size);
      case TensorProto::STRING: return strings(proto.string_data());
      default: return {Type::other};
    }
  }

  /// Reads 16-bit floats as float32. That is exact, and a graph may only move them or cast them to a wider
  /// type.
  template <class T>
  Constant halves(TensorProto& proto, std::size_t size) {
    Constant result = stored<std::uint16_t>(proto, proto.int32_data(), size);
    for (double& value : result.values)
      value = static_cast<float>(T{static_cast<std::uint16_t>(static_cast<std::int64_t>(value))});
    result.type = Type::f32;
    return result;
  }

  /// Reads values that are stored in the typed `field`, as raw bytes, or in an external file.
  template <class T, class Field>
  Constant stored(TensorProto& proto, const Field& field, std::size_t size) {
    const Type type = type_of(proto.data_type());
    const bool external = proto.data_location() == TensorProto::EXTERNAL;
    if (!external && proto.raw_data().empty()) return numbers(field, type);
    values_read_ += size;
    if (values_read_ > 2 * limits::weights) fail("the model has more than {} weights", limits::weights);
    std::map<std::string, std::string> entries;
    for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
    std::string outside = external && size > 0 ? external_.read(entries, size * sizeof(T)) : "";
    std::string& bytes = external ? outside : *proto.mutable_raw_data();
    if (bytes.size() != size * sizeof(T))
      fail("it has {} bytes, and its shape needs {}", bytes.size(), size * sizeof(T));
    if constexpr (std::is_floating_point_v<T>) return list(drain_as_doubles<T>(bytes), type);
    std::vector<T> typed(size);
    if (size > 0) std::memcpy(typed.data(), bytes.data(), bytes.size());
    return numbers(typed, type);
  }

  ExternalData external_;
  Budget& budget_;
  std::size_t values_read_ = 0;
};

Port read_port(const ::onnx::ValueInfoProto& proto) {
  const auto& tensor = proto.type().tensor_type();
  Port port{proto.name(), type_of(tensor.elem_type()), {}, tensor.elem_type(), tensor.has_shape()};
  for (const auto& dim : tensor.shape().dim())
    port.dims.push_back(dim.dim_value() > 0 ? dim.dim_value() : Port::any_size);
  return port;
}

ExporterNotes notes_of(const ::onnx::ModelProto& proto) {
  ExporterNotes notes{proto.producer_name(), noted(proto.graph(), 16, "graph_signature")};
  const auto read_folds = [&](const auto& values, int field) {
    for (const auto& value : values) {
      if (std::string list = noted(value, field, ".folded_from"); !list.empty())
        notes.folded_from[value.name()] = std::move(list);
    }
  };
  read_folds(proto.graph().initializer(), 16);
  read_folds(proto.graph().value_info(), 4);
  return notes;
}

TensorProto::DataType code_of(Type type) {
  switch (type) {
    case Type::f32: return TensorProto::FLOAT;
    case Type::f64: return TensorProto::DOUBLE;
    case Type::integer: return TensorProto::INT64;
    case Type::boolean: return TensorProto::BOOL;
    case Type::text: return TensorProto::STRING;
    case Type::other: break;
  }
  return TensorProto::FLOAT16;
}

template <class T>
std::string raw(const std::vector<double>& values) {
  const std::vector<T> typed(values.begin(), values.end());
  return {reinterpret_cast<const char*>(typed.data()), typed.size() * sizeof(T)};
}

void write_tensor(const Constant& constant, TensorProto& proto) {
  proto.set_data_type(code_of(constant.type));
  for (const std::size_t dim : constant.dims) proto.add_dims(static_cast<std::int64_t>(dim));
  if (constant.type == Type::f32) proto.set_raw_data(raw<float>(constant.values));
  if (constant.type == Type::f64) proto.set_raw_data(raw<double>(constant.values));
  if (constant.type == Type::integer) proto.set_raw_data(raw<std::int64_t>(constant.values));
  if (constant.type == Type::boolean) proto.set_raw_data(raw<std::uint8_t>(constant.values));
  for (const std::string& each : constant.texts) proto.add_string_data(each);
}

void write_attribute(const std::string& name, const Constant& value, AttributeProto& proto) {
  proto.set_name(name);
  const bool one = value.dims.empty();
  if (name == "value") {
    proto.set_type(AttributeProto::TENSOR);
    write_tensor(value, *proto.mutable_t());
  } else if (value.type == Type::text) {
    proto.set_type(one ? AttributeProto::STRING : AttributeProto::STRINGS);
    for (const std::string& each : value.texts) one ? proto.set_s(each) : proto.add_strings(each);
  } else if (value.type == Type::integer) {
    proto.set_type(one ? AttributeProto::INT : AttributeProto::INTS);
    for (const std::int64_t each : value.integers()) one ? proto.set_i(each) : proto.add_ints(each);
  } else {
    proto.set_type(one ? AttributeProto::FLOAT : AttributeProto::FLOATS);
    for (const double each : value.values)
      one ? proto.set_f(static_cast<float>(each)) : proto.add_floats(static_cast<float>(each));
  }
}

void write_node(const Node& node, ::onnx::NodeProto& proto) {
  proto.set_op_type(node.op);
  proto.set_name(node.name);
  proto.set_domain(node.domain);
  for (const std::string& input : node.inputs) proto.add_input(input);
  for (const std::string& output : node.outputs) proto.add_output(output);
  for (const auto& [name, value] : node.attributes) write_attribute(name, value, *proto.add_attribute());
}

void write_port(const Port& port, ::onnx::ValueInfoProto& proto) {
  proto.set_name(port.name);
  auto& tensor = *proto.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(port.code != 0 ? static_cast<int>(port.code) : code_of(port.type));
  for (const std::int64_t size : port.dims) {
    auto& dim = *tensor.mutable_shape()->add_dim();
    size == Port::any_size ? dim.set_dim_param("rows") : dim.set_dim_value(size);
  }
}

void write_scan_body(const ScanBody& body, ::onnx::NodeProto& scan) {
  AttributeProto& attribute = *scan.add_attribute();
  attribute.set_name("body");
  attribute.set_type(AttributeProto::GRAPH);
  ::onnx::GraphProto& graph = *attribute.mutable_g();
  graph.set_name(scan.name() + "/body");
  for (const Port& port : body.inputs) write_port(port, *graph.add_input());
  for (const Port& port : body.outputs) write_port(port, *graph.add_output());
  for (const Node& node : body.nodes) write_node(node, *graph.add_node());
}

template <class Proto>
void import_own_domain(Proto& proto) {
  auto& own = *proto.add_opset_import();
  own.set_domain(own_domain);
  own.set_version(1);
}

void write_function(const Function& function, std::int64_t opset, ::onnx::FunctionProto& proto) {
  proto.set_name(function.signature.op);
  proto.set_domain(own_domain);
  proto.add_opset_import()->set_version(opset);
  if (std::ranges::count(function.nodes, own_domain, &Node::domain) > 0) import_own_domain(proto);
  for (const std::string& input : function.signature.inputs) proto.add_input(input);
  for (const std::string& output : function.signature.outputs) proto.add_output(output);
  for (const auto& [name, value] : function.signature.attributes) proto.add_attribute(name);
  for (const Node& node : function.nodes) write_node(node, *proto.add_node());
}

}  // namespace

std::vector<std::string> Model::weight_names() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : initializers) {
    if (tensor.type != Type::integer && !tensor.dims.empty()) names.push_back(name);
  }
  return names;
}

Model parse_model(std::string bytes, const WeightFolder& folder, Budget& budget) {
  ::onnx::ModelProto proto;
  if (bytes.size() > INT_MAX || !proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      !proto.has_graph()) {
    fail("it starts like an ONNX file, but is damaged or cut short");
  }
  std::string().swap(bytes);
  Model model{.opset = opset_in(proto, 0), .keeps_equal_tensors = proto.producer_name() == own_producer};
  if (proto.opset_import().empty()) fail("it names no ONNX operator set, so it is damaged or cut short");
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  const ExporterNotes notes = notes_of(proto);
  Reader reader(folder, budget);
  const ::onnx::GraphProto& graph = proto.graph();
  for (TensorProto& tensor : *proto.mutable_graph()->mutable_initializer()) {
    const std::string name = tensor.name();
    if (tensor.doc_string() == frozen_mark) model.buffers.insert(name);
    Constant& constant = model.initializers[name] = reader.tensor(std::move(tensor));
    constant.origin = {name, constant.dims};
  }
  for (const auto& input : graph.input()) {
    if (!model.initializers.contains(input.name())) model.inputs.push_back(read_port(input));
  }
  for (const auto& output : graph.output()) model.outputs.push_back(read_port(output));
  model.nodes = inline_nodes(proto, budget, [&](const ::onnx::NodeProto& node) { return reader.node(node); });
  restore_module_tensors(model, notes, budget);
  return model;
}

std::string serialize(const Model& model) {
  ::onnx::ModelProto proto;
  proto.set_ir_version(8);
  proto.set_producer_name(own_producer);
  proto.add_opset_import()->set_version(model.opset);
  if (!model.functions.empty()) import_own_domain(proto);
  for (const Function& function : model.functions)
    write_function(function, model.opset, *proto.add_functions());
  for (const auto& [key, value] : model.metadata) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  ::onnx::GraphProto& graph = *proto.mutable_graph();
  graph.set_name("network");
  for (const Port& port : model.inputs) write_port(port, *graph.add_input());
  for (const Port& port : model.outputs) write_port(port, *graph.add_output());
  for (const auto& [name, constant] : model.initializers) {
    TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(name);
    if (model.buffers.contains(name)) tensor.set_doc_string(frozen_mark);
    write_tensor(constant, tensor);
  }
  for (const Node& node : model.nodes) write_node(node, *graph.add_node());
  for (::onnx::NodeProto& node : *graph.mutable_node()) {
    if (model.scan_bodies.contains(node.name())) write_scan_body(model.scan_bodies.at(node.name()), node);
  }
  if (proto.ByteSizeLong() > INT_MAX) fail("an ONNX file holds at most 2 GiB");
  return proto.SerializeAsString();
}

}  // namespace flatnet::onnx
