// Exports a layer that works on a row, or on each step of a sequence by itself.
#include <algorithm>

#include "expr/activation.hpp"
#include "formats/onnx/writer.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

Dims image_dims(Shape shape) { return {shape.channels, shape.height, shape.width}; }

const char* reduction_operator(Reduce how) {
  switch (how) {
    case Reduce::sum: return "ReduceSum";
    case Reduce::mean: return "ReduceMean";
    case Reduce::max: return "ReduceMax";
    case Reduce::min: return "ReduceMin";
  }
  return "";
}

/// Whether a layer's operators need only the last axis, and so can be applied to [rows, steps, values].
bool needs_only_last_axis(const FlatNetwork& network, std::size_t index) {
  using enum LayerKind;
  constexpr std::array kinds{dense,       add,         multiply, concat,  formula,    scaling,
                             scale_shift, layer_norm,  flatten,  reshape, activation, dropout,
                             softmax,     log_softmax, select,   reduce};
  const Layer& layer = network.layers[index];
  const auto is_flat = [&](std::size_t each) { return network.layer_shapes[each].pixels() == 1; };
  return std::ranges::count(kinds, layer.kind) > 0 &&
         layer.norm_axis.value_or(layer.axis) == Axis::channels && is_flat(index) &&
         std::ranges::all_of(layer.sources, is_flat);
}

class LayerWriter {
 public:
  /// The channels are axis 1, or axis 2 if the steps come before them.
  LayerWriter(Writer& writer, const FlatNetwork& network, std::size_t index, std::size_t channel_axis)
      : writer_(writer), network_(network), index_(index), channel_axis_(channel_axis) {}

  Name run(const Names& sources) {
    const Layer& layer = network_.layers[index_];
    const Name sums = write(layer, sources);
    return has_activation(layer.kind) ? write_activation(writer_, layer.activation, sums) : sums;
  }

 private:
  [[nodiscard]] Shape source_shape(std::size_t source = 0) const {
    return network_.layer_shapes[network_.layers[index_].sources[source]];
  }
  [[nodiscard]] Shape output() const { return network_.layer_shapes[index_]; }

  /// Returns a part of the current layer's weights.
  [[nodiscard]] Constant weights(std::size_t start, Dims dims) const {
    const auto part = weights_used_by(network_, index_).subspan(start, count(dims));
    return {writer_.real(), std::move(dims), {part.begin(), part.end()}};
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
    if (kind == convolution || kind == transposed_convolution) return write_filters(layer, x);
    if (kind == upsample) return from_image(write_upsampling(writer_, layer, source_shape(), as_image(x)));
    if (kind == max_pool || kind == average_pool) return write_pool(layer, x);
    if (kind == add) return chain("Add", sources);
    if (kind == multiply) return chain("Mul", sources);
    if (kind == concat) return writer_.node("Concat", sources, {{"axis", integer(channel_axis_)}});
    if (kind == formula) return write_formula_layer(layer, sources);
    if (kind == matmul) return write_matmul(sources);
    if (kind == scaling) return per_channel("Mul", per_channel("Sub", x, 0), 1);
    if (kind == scale_shift) return per_channel("Add", per_channel("Mul", x, 0), 1);
    if (is_norm(kind) && layer.norm_axis) return write_norm_along(*layer.norm_axis, layer, x);
    if (kind == layer_norm)
      return write_norm(layer, x, output().pixels() == 1 ? Dims{channel_axis_} : Dims{1, 2, 3});
    if (kind == rotate) return from_image(writer_.transpose(as_image(x), {0, 2, 3, 1}));
    if (kind == flatten || kind == reshape || kind == activation || kind == dropout)
      return reshaped(x, dims_of(source_shape()), dims_of(output()));

    const std::size_t axis = channel_axis_ + static_cast<std::size_t>(layer.axis);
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

  Name write_matmul(const Names& sources) {
    const Shape result = output();
    const std::size_t depth = source_shape().size() / (result.channels * result.height);
    return from_image(writer_.node(
        "MatMul", {reshaped(sources[0], dims_of(source_shape(0)), {result.channels, result.height, depth}),
                   reshaped(sources[1], dims_of(source_shape(1)), {result.channels, depth, result.width})}));
  }

  Name write_dense(const Layer& layer, const Name& x) {
    const std::size_t inputs = source_shape().size();
    Names operands{reshaped(x, dims_of(source_shape()), {inputs}),
                   writer_.constant(weights(0, {inputs, layer.units}))};
    if (layer.bias) operands.push_back(writer_.constant(weights(inputs * layer.units, {layer.units})));
    if (channel_axis_ == 1) return writer_.node("Gemm", operands);
    const Name products = writer_.node("MatMul", {operands[0], operands[1]});
    return layer.bias ? writer_.node("Add", {products, operands[2]}) : products;
  }

  Name write_filters(const Layer& layer, const Name& x) {
    const Geometry g = geometry_of(layer, source_shape());
    const bool transposed = layer.kind == LayerKind::transposed_convolution;
    Budget budget;
    budget.earn(g.fan_in() * g.filters);
    Constant filters =
        transposed ? transpose(weights(0, {g.group_channels(), g.taps(), g.groups, g.group_filters()}),
                               {2, 0, 3, 1}, budget)
                   : transpose(weights(0, {g.down.taps, g.across.taps, g.group_channels(), g.filters}),
                               {3, 2, 0, 1}, budget);
    if (transposed) filters.dims = {g.channels, g.group_filters(), g.down.taps, g.across.taps};
    Names operands{as_image(x), writer_.constant(std::move(filters))};
    if (layer.bias) operands.push_back(writer_.constant(weights(g.fan_in() * g.filters, {layer.units})));
    return from_image((transposed ? write_transposed_convolution : write_convolution)(writer_, g, operands));
  }

  Name write_pool(const Layer& layer, const Name& x) {
    const Geometry geometry = geometry_of(layer, source_shape());
    if (layer.kind == LayerKind::max_pool) return from_image(write_max_pool(writer_, geometry, as_image(x)));
    return from_image(write_average_pool(writer_, geometry, layer.count_padding, as_image(x)));
  }

  /// Normalises over an image's three axes, or else over the last axis of x.
  Name write_norm(const Layer& layer, const Name& x, const Dims& axes) {
    const std::size_t factors = factor_count(layer, output());
    const auto list = [&](std::size_t which) {
      return writer_.constant(
          weights(which * factors, axes.size() == 1 ? Dims{factors} : Dims{factors, 1, 1}));
    };
    const bool centres = layer.kind == LayerKind::layer_norm;
    // LayerNormalization holds epsilon in float32, so float64 needs the steps written out. So does an image.
    if (centres && !writer_.is_float64() && axes.size() == 1)
      return writer_.node("LayerNormalization", {x, list(0), list(1)},
                          {{"epsilon", scalar(layer.epsilon, Type::f32)}});
    const Attributes along{{"axes", integer_list(axes)}};
    const Name centred = centres ? writer_.node("Sub", {x, writer_.node("ReduceMean", {x}, along)}) : x;
    const Name variance = writer_.node("ReduceMean", {writer_.node("Mul", {centred, centred})}, along);
    const Name spread =
        writer_.node("Sqrt", {writer_.node("Add", {variance, writer_.number(layer.epsilon)})});
    const Name scaled = writer_.node("Mul", {writer_.node("Div", {centred, spread}), list(0)});
    return centres ? writer_.node("Add", {scaled, list(1)}) : scaled;
  }

  /// ONNX normalises the last axis, so the image's axes are rotated until this one is the last, and then
  /// back.
  Name write_norm_along(Axis axis, const Layer& layer, const Name& x) {
    if (output().pixels() == 1 && axis == Axis::channels) return write_norm(layer, x, {channel_axis_});
    if (axis == Axis::width) return from_image(write_norm(layer, as_image(x), {3}));
    Dims there{0, 2, 3, 1};
    Dims back{0, 3, 1, 2};
    if (axis == Axis::height) std::swap(there, back);
    return from_image(writer_.transpose(write_norm(layer, writer_.transpose(as_image(x), there), {3}), back));
  }

  Writer& writer_;
  const FlatNetwork& network_;
  std::size_t index_;
  std::size_t channel_axis_;
};

}  // namespace

Dims dims_of(Shape shape) {
  Dims dims = shape.pixels() == 1 ? Dims{shape.channels} : image_dims(shape);
  if (shape.steps > 0) dims.insert(dims.begin(), shape.steps);
  return dims;
}

Name write_layer(Writer& writer, const FlatNetwork& network, std::size_t layer, Names sources,
                 std::size_t steps) {
  if (steps == 0 || needs_only_last_axis(network, layer))
    return LayerWriter(writer, network, layer, steps == 0 ? 1 : 2).run(sources);
  // Any other layer takes each step as a row of its own.
  const auto in_rows_of = [&](const Name& x, const Dims& dims) {
    Constant sizes = integer_list(with_rank(dims, dims.size() + 1));
    sizes.values[0] = -1;
    return writer.node("Reshape", {x, writer.constant(std::move(sizes))});
  };
  for (std::size_t k = 0; k < sources.size(); ++k)
    sources[k] = in_rows_of(sources[k], dims_of(network.layer_shapes[network.layers[layer].sources[k]]));
  Shape whole = network.layer_shapes[layer];
  whole.steps = steps;
  return in_rows_of(LayerWriter(writer, network, layer, 1).run(sources), dims_of(whole));
}

}  // namespace flatnet::onnx
