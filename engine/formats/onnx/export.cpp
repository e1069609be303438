// Exports a network as an ONNX graph, one layer after another. The `write_` files have the larger parts:
// formulas, sliding windows, layers without an operator, and the names that an imported network came with.
#include <algorithm>

#include "core/fail.hpp"
#include "expr/activation.hpp"
#include "formats/model_file.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/onnx/writer.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

Dims image_dims(Shape shape) { return {shape.channels, shape.height, shape.width}; }

/// Returns a layer's dims without the batch axis: its channels if it has one pixel, and otherwise an image's
/// three axes.
Dims dims_of(Shape shape) { return shape.pixels() == 1 ? Dims{shape.channels} : image_dims(shape); }

const char* reduction_operator(Reduce how) {
  switch (how) {
    case Reduce::sum: return "ReduceSum";
    case Reduce::mean: return "ReduceMean";
    case Reduce::max: return "ReduceMax";
    case Reduce::min: return "ReduceMin";
  }
  return "";
}

class Exporter {
 public:
  explicit Exporter(const FlatNetwork& network)
      : network_(network), real_(network.precision == DType::f32 ? Type::f32 : Type::f64) {}

  Model run() {
    if (has_sequences(network_)) fail("a network with a sequence cannot be written as ONNX");
    Names values{"input"};
    for (index_ = 1; index_ < network_.layers.size(); ++index_) {
      const Layer& layer = network_.layers[index_];
      writer_.begin(fmt::format("layer{}/", index_));
      Names sources;
      for (const std::size_t source : layer.sources) sources.push_back(values[source]);
      const Name sums = write(layer, sources);
      values.push_back(has_activation(layer.kind) ? write_activation(writer_, layer.activation, sums) : sums);
      mark_if_frozen();
    }
    if (model_.nodes.empty() || model_.nodes.back().outputs[0] != values.back())
      writer_.node("Identity", {values.back()});
    model_.nodes.back().outputs[0] = "output";
    model_.inputs = {port("input", network_.layer_shapes.front())};
    model_.outputs = {port("output", network_.layer_shapes.back())};
    return std::move(model_);
  }

 private:
  /// The layer whose weights the current layer uses: itself, unless it is tied to another.
  [[nodiscard]] std::size_t owner() const {
    return network_.layers[index_].tied != 0 ? network_.layers[index_].tied : index_;
  }

  /// Marks the initialisers of a layer that training leaves alone, so that an import freezes the layer again.
  void mark_if_frozen() {
    if (is_trained(network_.layers[owner()]) ||
        network_.weight_index[owner() + 1] == network_.weight_index[owner()])
      return;
    const std::string prefix = fmt::format("layer{}/", index_);
    for (auto own = model_.initializers.lower_bound(prefix);
         own != model_.initializers.end() && own->first.starts_with(prefix); ++own)
      model_.buffers.insert(own->first);
  }

  [[nodiscard]] Port port(const char* name, Shape shape) const {
    Port result{name, real_, {Port::any_size}};
    for (const std::size_t size : dims_of(shape)) result.dims.push_back(static_cast<std::int64_t>(size));
    return result;
  }

  [[nodiscard]] Shape source_shape(std::size_t source = 0) const {
    return network_.layer_shapes[network_.layers[index_].sources[source]];
  }
  [[nodiscard]] Shape output() const { return network_.layer_shapes[index_]; }

  /// Returns a part of the current layer's weights.
  [[nodiscard]] Constant weights(std::size_t start, Dims dims) const {
    const auto part =
        std::span(network_.weights).subspan(network_.weight_index[owner()] + start, count(dims));
    return {real_, std::move(dims), {part.begin(), part.end()}};
  }

  Name reshaped(const Name& x, const Dims& from, const Dims& to) {
    return from == to ? x : writer_.reshape(x, to);
  }
  Name as_image(const Name& x) { return reshaped(x, dims_of(source_shape()), image_dims(source_shape())); }
  Name from_image(const Name& x) { return reshaped(x, image_dims(output()), dims_of(output())); }

  /// Applies `op` to x and a weight for each channel, from the first or the second `half` of the layer's
  /// weights.
  Name per_channel(const char* op, const Name& x, std::size_t half) {
    const std::size_t channels = output().channels;
    const Dims dims = output().pixels() == 1 ? Dims{channels} : Dims{channels, 1, 1};
    return writer_.node(op, {x, writer_.constant(weights(half * channels, dims))});
  }

  Name chain(const char* op, const Names& sources) {
    Name result = sources[0];
    for (const Name& source : std::span(sources).subspan(1)) result = writer_.node(op, {result, source});
    return result;
  }

  /// Writes a layer with ONNX's own operators for it, or else from the primitives of its graph.
  Name write(const Layer& layer, const Names& sources) {
    using enum LayerKind;
    const Name& x = sources[0];
    const LayerKind kind = layer.kind;
    if (kind == dense) return write_dense(layer, x);
    if (kind == convolution) return write_filters(layer, x);
    if (kind == max_pool || kind == average_pool) return write_pool(layer, x);
    if (kind == add) return chain("Add", sources);
    if (kind == multiply) return chain("Mul", sources);
    if (kind == concat) return writer_.node("Concat", sources, {{"axis", integer(1)}});
    if (kind == formula) return write_formula_layer(layer, sources);
    if (kind == scaling) return per_channel("Mul", per_channel("Sub", x, 0), 1);
    if (kind == scale_shift) return per_channel("Add", per_channel("Mul", x, 0), 1);
    if (kind == layer_norm) return write_layer_norm(layer.epsilon, x);
    if (kind == rotate) return from_image(writer_.transpose(as_image(x), {0, 2, 3, 1}));
    if (kind == flatten || kind == reshape || kind == activation || kind == dropout)
      return reshaped(x, dims_of(source_shape()), dims_of(output()));

    const std::size_t axis = 1 + static_cast<std::size_t>(layer.axis);
    const Attributes along{{"axis", integer(axis)}};
    const auto on_axis = [&](const char* op, Names operands, const Attributes& attributes) {
      const bool has_axis = layer.axis == Axis::channels;
      operands.insert(operands.begin(), has_axis ? x : as_image(x));
      const Name result = writer_.node(op, operands, attributes);
      return has_axis ? result : from_image(result);
    };
    if (kind == softmax) return on_axis("Softmax", {}, along);
    if (kind == log_softmax) return on_axis("LogSoftmax", {}, along);
    if (kind == select) return on_axis("Gather", {writer_.integers(layer.places)}, along);
    // In operator set 17, only the sum takes its axes as an input.
    if (kind == reduce && layer.reduce == Reduce::sum)
      return on_axis("ReduceSum", {writer_.integers({axis})}, {});
    if (kind == reduce)
      return on_axis(reduction_operator(layer.reduce), {}, {{"axes", integer_list({axis})}});

    Names flat = sources;
    for (std::size_t k = 0; k < flat.size(); ++k)
      flat[k] = reshaped(flat[k], dims_of(source_shape(k)), {source_shape(k).size()});
    return reshaped(write_primitives(writer_, network_, index_, flat), {output().size()}, dims_of(output()));
  }

  /// ONNX broadcasts as a formula does, once the operands have the same axes.
  Name write_formula_layer(const Layer& layer, Names sources) {
    for (std::size_t k = 0; output().pixels() > 1 && k < sources.size(); ++k)
      sources[k] = reshaped(sources[k], dims_of(source_shape(k)), image_dims(source_shape(k)));
    expr::Program program = expr::compile(layer.formula, layer.names);
    Name result = write_formula(writer_, program, sources);
    // A source that the formula ignores must still take part in broadcasting.
    const std::vector<std::size_t> read = program.drop_unread_inputs();
    for (std::size_t k = 0; k < sources.size(); ++k) {
      if (std::ranges::count(read, k) == 0)
        result = writer_.node("Where", {writer_.node("Less", {sources[k], sources[k]}), sources[k], result});
    }
    return result;
  }

  Name write_dense(const Layer& layer, const Name& x) {
    const std::size_t inputs = source_shape().size();
    Names operands{reshaped(x, dims_of(source_shape()), {inputs}),
                   writer_.constant(weights(0, {inputs, layer.units}))};
    if (layer.bias) operands.push_back(writer_.constant(weights(inputs * layer.units, {layer.units})));
    return writer_.node("Gemm", operands);
  }

  Name write_filters(const Layer& layer, const Name& x) {
    const Geometry geometry = geometry_of(layer, source_shape());
    const Constant filters =
        weights(0, {geometry.down.taps, geometry.across.taps, geometry.group_channels(), layer.units});
    Budget budget;
    budget.earn(filters.values.size());
    Names operands{as_image(x), writer_.constant(transpose(filters, {3, 2, 0, 1}, budget))};
    if (layer.bias) operands.push_back(writer_.constant(weights(filters.values.size(), {layer.units})));
    return from_image(write_convolution(writer_, geometry, operands));
  }

  Name write_pool(const Layer& layer, const Name& x) {
    const Geometry geometry = geometry_of(layer, source_shape());
    if (layer.kind == LayerKind::max_pool) return from_image(write_max_pool(writer_, geometry, as_image(x)));
    return from_image(write_average_pool(writer_, geometry, layer.count_padding, as_image(x)));
  }

  Name write_layer_norm(double epsilon, const Name& x) {
    const std::size_t channels = output().channels;
    // LayerNormalization holds epsilon in float32, so float64 needs the steps written out. So does an image.
    if (!writer_.is_float64() && output().pixels() == 1) {
      return writer_.node(
          "LayerNormalization",
          {x, writer_.constant(weights(0, {channels})), writer_.constant(weights(channels, {channels}))},
          {{"epsilon", scalar(epsilon, Type::f32)}});
    }
    const Attributes axes{{"axes", integer_list(output().pixels() == 1 ? Dims{1} : Dims{1, 2, 3})}};
    const Name centred = writer_.node("Sub", {x, writer_.node("ReduceMean", {x}, axes)});
    const Name variance = writer_.node("ReduceMean", {writer_.node("Mul", {centred, centred})}, axes);
    const Name spread = writer_.node("Sqrt", {writer_.node("Add", {variance, writer_.number(epsilon)})});
    return per_channel("Add", per_channel("Mul", writer_.node("Div", {centred, spread}), 0), 1);
  }

  const FlatNetwork& network_;
  Type real_;
  Model model_;
  Writer writer_{model_, model_.nodes, real_};
  std::size_t index_ = 0;
};

}  // namespace
}  // namespace flatnet::onnx

std::string flatnet::export_onnx(const Network& network) {
  require_finite_weights(network.flat());
  onnx::Model model = onnx::Exporter(network.flat()).run();
  onnx::restore_names(model, network);
  try {
    if (network.labels() != Labels()) model.metadata[onnx::labels_key] = labels_to_json(network.labels());
  } catch (const std::exception&) {
    fail("a label is not UTF-8 text");
  }
  if (!network.unknowns().empty()) model.metadata[onnx::unknowns_key] = unknowns_to_json(network.unknowns());
  return onnx::serialize(model);
}
