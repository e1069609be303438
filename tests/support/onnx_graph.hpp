#pragma once

#include "formats/onnx/model.hpp"
#include "formats/onnx/onnx.hpp"
#include "networks.hpp"

/// Small ONNX models, built node by node.
namespace support {

using onnx::Type;

inline constexpr std::int64_t any = onnx::Port::any_size;

inline onnx::Constant whole(double value) { return onnx::scalar(value, Type::integer); }

/// A model whose output is its last node's.
class Graph {
 public:
  explicit Graph(onnx::Integers input, Type type = Type::f32) : type_(type) {
    model.inputs = {{"x", type, std::move(input)}};
  }

  std::string reals(onnx::Dims dims, Values numbers) {
    return constant({type_, std::move(dims), std::move(numbers)});
  }
  std::string number(double value) { return reals({}, {value}); }
  std::string integers(Values numbers) { return constant(onnx::list(std::move(numbers))); }
  std::string operator()(const std::string& op, std::vector<std::string> inputs,
                         onnx::Attributes attributes = {}) {
    std::string name = std::to_string(model.nodes.size()).insert(0, "n");
    model.nodes.push_back({op, std::move(inputs), {name}, std::move(attributes)});
    model.outputs = {{name, type_}};
    return name;
  }

  [[nodiscard]] Network network() const { return import_onnx(serialize(model), ""); }
  [[nodiscard]] Values outputs(const Values& inputs) const {
    return run(Evaluator(network(), Device::host()), inputs);
  }
  void check_on_every_device(const Values& inputs, const Values& expected) const {
    for (const Device& device : all_devices())
      check_each(run(Evaluator(network(), device), inputs), expected, 1e-7);
  }
  void check_declined(const std::vector<std::string>& parts) const {
    check_error([&] { return network(); }, parts);
  }

  onnx::Model model;

 private:
  std::string constant(onnx::Constant value) {
    std::string name = std::to_string(model.initializers.size()).insert(0, "c");
    model.initializers[name] = std::move(value);
    return name;
  }

  Type type_;
};

inline Graph one_node(onnx::Integers input, const std::string& op, onnx::Attributes attributes = {},
                      const Values& list = {}) {
  Graph graph(std::move(input));
  list.empty() ? graph(op, {"x"}, std::move(attributes))
               : graph(op, {"x", graph.integers(list)}, std::move(attributes));
  return graph;
}

}  // namespace support
