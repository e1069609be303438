// What the exporter's files share: a writer of nodes, and the functions that write each family of layers.
#pragma once

#include <functional>
#include <optional>

#include "expr/graph.hpp"
#include "flatnet/network.hpp"
#include "formats/onnx/model.hpp"
#include "ir/geometry.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {

using Name = std::string;
using Names = std::vector<Name>;

inline Constant integer_list(const Dims& values) { return list({values.begin(), values.end()}); }
inline Constant integer(std::size_t value) { return scalar(static_cast<double>(value), Type::integer); }

/// Returns how the names of a layer's nodes and initialisers start.
Name prefix_of(std::size_t layer);

/// Appends nodes to a model's graph, or to one of its functions. Each call returns the name of its result.
class Writer {
 public:
  using Body = std::function<Name(Writer&, const Names&)>;

  Writer(Model& model, std::vector<Node>& nodes, Type real) : model_(model), nodes_(nodes), real_(real) {}

  [[nodiscard]] Type real() const { return real_; }
  [[nodiscard]] bool is_float64() const { return real_ == Type::f64; }
  [[nodiscard]] std::int64_t real_code() const { return is_float64() ? float64_code : float32_code; }
  /// Sets the prefix of the names that are made from now on.
  void begin(std::string prefix) { prefix_ = std::move(prefix); }

  Name node(const std::string& op, Names inputs, Attributes attributes = {});
  /// Writes a node with several results.
  Names results(const std::string& op, Names inputs, Attributes attributes, std::size_t outputs);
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
  Name squeeze(const Name& x, std::size_t axis) { return node("Squeeze", {x, integers({axis})}); }
  Name unsqueeze(const Name& x, std::size_t axis) { return node("Unsqueeze", {x, integers({axis})}); }
  /// Keeps a range of axis 1, which comes after the batch axis.
  Name slice(const Name& x, Range places) {
    return node("Slice",
                {x, integers({places.start}), integers({places.start + places.count}), integers({1})});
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

/// Returns a layer's dims without the batch axis: the steps if it is a sequence, and then its channels if it
/// has one pixel, or else an image's three axes.
Dims dims_of(Shape shape);

/// Returns the layer whose weights this one uses: itself, unless it is tied to another.
inline std::size_t weight_owner(const FlatNetwork& network, std::size_t layer) {
  return network.layers[layer].tied != 0 ? network.layers[layer].tied : layer;
}
inline std::span<const double> weights_used_by(const FlatNetwork& network, std::size_t layer) {
  const Range own = weights_of(network, weight_owner(network, layer));
  return std::span(network.weights).subspan(own.start, own.count);
}
inline bool has_frozen_weights(const FlatNetwork& network, std::size_t layer) {
  return !is_trained(network.layers[weight_owner(network, layer)]) &&
         !weights_used_by(network, layer).empty();
}

/// Writes a layer that does not cross steps, with its activation. The shapes in `network` are those of one
/// step. If `steps` is above 0, all the sources and the result are sequences of that length.
Name write_layer(Writer& writer, const FlatNetwork& network, std::size_t layer, Names sources,
                 std::size_t steps);

/// Here the sources and the layers' `shapes` have their steps.
Name write_attention(Writer& writer, const Layer& layer, std::span<const Shape> shapes, const Names& sources);

/// A recurrence that one of ONNX's operators LSTM, GRU and RNN computes. It lists layers by their numbers.
struct KnownCell {
  std::string op;
  std::vector<std::size_t> inputs;  ///< A step's values are these layers side by side.
  std::vector<std::size_t> states;  ///< h, and an LSTM's c.
  std::vector<std::size_t> gates;   ///< The dense layers, in ONNX's order. A GRU's candidate is the last two.
  Attributes attributes{};
};
/// Returns the cell that a recurrence's layers make up, if they are as the builder spells one out.
std::optional<KnownCell> find_known_cell(const FlatNetwork& network, std::span<const std::size_t> recurrence);
/// `x` is [rows, steps, values], and each start is [rows, units], or "" for zeros. Returns h at all the
/// steps, and then each state's value after the last step taken.
Names write_known_cell(Writer& writer, const FlatNetwork& network, const KnownCell& cell, const Name& x,
                       const Names& starts);

/// Does nothing unless the network was imported from ONNX. It replaces the model's first input and first
/// output, and keeps any others.
void restore_names(Model& model, const Network& network);
/// Makes each tied layer read the initialisers of the layer whose weights it uses, so that an import ties it
/// again.
void share_tied_weights(Model& model, const FlatNetwork& network);

Name write_activation(Writer& writer, const Activation& activation, const Name& x);
Name write_formula(Writer& writer, const expr::Program& program, const Names& inputs);

/// Writes a layer from its primitives. Its sources and its result are [rows][elements], in the user's order.
Name write_primitives(Writer& writer, const FlatNetwork& network, std::size_t layer, const Names& sources);

/// `operands` are an image, filters as [filter][channel][row][column], and perhaps biases.
Name write_convolution(Writer& writer, const Geometry& geometry, const Names& operands);
/// Here the filters are [channel][filter of the group][row][column].
Name write_transposed_convolution(Writer& writer, const Geometry& geometry, const Names& operands);
Name write_upsampling(Writer& writer, const Layer& layer, Shape input, const Name& x);
Name write_max_pool(Writer& writer, const Geometry& geometry, const Name& x);
Name write_average_pool(Writer& writer, const Geometry& geometry, bool count_padding, const Name& x);

}  // namespace flatnet::onnx
