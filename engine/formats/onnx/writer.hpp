// What the exporter's files share: a writer of nodes, and the functions that write each family of layers.
#pragma once

#include <functional>

#include "expr/graph.hpp"
#include "flatnet/network.hpp"
#include "formats/onnx/model.hpp"
#include "ir/geometry.hpp"

namespace flatnet::onnx {

using Name = std::string;
using Names = std::vector<Name>;

inline Constant integer_list(const Dims& values) { return list({values.begin(), values.end()}); }
inline Constant integer(std::size_t value) { return scalar(static_cast<double>(value), Type::integer); }

/// Appends nodes to a model's graph, or to one of its functions. Each call returns the name of its result.
class Writer {
 public:
  using Body = std::function<Name(Writer&, const Names&)>;

  Writer(Model& model, std::vector<Node>& nodes, Type real) : model_(model), nodes_(nodes), real_(real) {}

  [[nodiscard]] bool is_float64() const { return real_ == Type::f64; }
  [[nodiscard]] std::int64_t real_code() const { return is_float64() ? float64_code : float32_code; }
  /// Sets the prefix of the names that are made from now on.
  void begin(std::string prefix) { prefix_ = std::move(prefix); }

  Name node(const std::string& op, Names inputs, Attributes attributes = {});
  Name constant(Constant value);
  Name reals(Dims dims, std::vector<double> values) {
    return constant({real_, std::move(dims), std::move(values)});
  }
  Name number(double value) { return reals({}, {value}); }
  Name integers(const Dims& values) { return constant(integer_list(values)); }
  Name cast(const Name& x, std::int64_t code) { return node("Cast", {x}, {{"to", integer(code)}}); }
  Name transpose(const Name& x, const Dims& axes) {
    return node("Transpose", {x}, {{"perm", integer_list(axes)}});
  }
  /// `dims` are those after the batch axis.
  Name reshape(const Name& x, Dims dims);
  /// Writes an operator that runtimes lack in this form, as a function that `body` builds from simpler
  /// operators.
  Name function(const std::string& op, Names inputs, Attributes attributes, const Body& body);

 private:
  Name fresh(const std::string& kind);

  Model& model_;
  std::vector<Node>& nodes_;
  Type real_;
  std::string prefix_;
  std::size_t names_ = 0;
};

/// Does nothing unless the network was imported from ONNX.
void restore_names(Model& model, const Network& network);

Name write_activation(Writer& writer, const Activation& activation, const Name& x);
Name write_formula(Writer& writer, const expr::Program& program, const Names& inputs);

/// Writes a layer from its primitives. Its sources and its result are [rows][elements], in the user's order.
Name write_primitives(Writer& writer, const FlatNetwork& network, std::size_t layer, const Names& sources);

/// `operands` are an image, filters as [filter][channel][row][column], and perhaps biases.
Name write_convolution(Writer& writer, const Geometry& geometry, const Names& operands);
Name write_max_pool(Writer& writer, const Geometry& geometry, const Name& x);
Name write_average_pool(Writer& writer, const Geometry& geometry, bool count_padding, const Name& x);

}  // namespace flatnet::onnx
