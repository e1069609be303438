#include "formats/onnx/writer.hpp"

#include <fmt/format.h>

namespace flatnet::onnx {

Name prefix_of(std::size_t layer) { return fmt::format("layer{}/", layer); }

Name Writer::fresh(const std::string& kind) { return fmt::format("{}{}_{}", prefix_, kind, names_++); }

Name Writer::node(const std::string& op, Names inputs, Attributes attributes) {
  Name name = fresh(op);
  nodes_.push_back({op, std::move(inputs), {name}, std::move(attributes), name});
  return name;
}

Names Writer::results(const std::string& op, Names inputs, Attributes attributes, std::size_t outputs) {
  const Name first = node(op, std::move(inputs), std::move(attributes));
  Names& names = nodes_.back().outputs;
  while (names.size() < outputs) names.push_back(fmt::format("{}_{}", first, names.size()));
  return names;
}

Name Writer::constant(Constant value) {
  // A function has no initialisers.
  if (&nodes_ != &model_.nodes) return node("Constant", {}, {{"value", std::move(value)}});
  Name name = fresh("constant");
  model_.initializers[name] = std::move(value);
  return name;
}

Name Writer::reshape(const Name& x, Dims dims) {
  dims.insert(dims.begin(), 0);
  return node("Reshape", {x, integers(dims)});
}

Name Writer::function(const std::string& op, Names inputs, Attributes attributes, const Body& body) {
  Function defined{{.op = op, .attributes = attributes}};
  for (std::size_t i = 0; i < inputs.size(); ++i)
    defined.signature.inputs.push_back(fmt::format("input{}", i));
  Writer inner(model_, defined.nodes, real_);
  defined.signature.outputs = {body(inner, defined.signature.inputs)};
  defined.signature.op += fmt::format("_{}", model_.functions.size());
  Name name = node(defined.signature.op, std::move(inputs), std::move(attributes));
  nodes_.back().domain = own_domain;
  model_.functions.push_back(std::move(defined));
  return name;
}

}  // namespace flatnet::onnx
