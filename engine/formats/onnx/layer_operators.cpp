// The operators that match one of flatnet's layers: convolutions, pools, softmax and batch normalisation.
// Their relatives, such as LpPool and Hardmax, are here too.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "formats/onnx/call.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

Shape image_shape(const Dims& dims) {
  if (dims.size() != 3 && dims.size() != 4)
    fail("it is {}-dimensional; flatnet has 1 and 2", std::ssize(dims) - 2);
  if (dims[0] != 1) fail("each row holds {} images; flatnet has one", dims[0]);
  return {dims[1], dims.size() == 4 ? dims[2] : 1, dims.back()};
}

Window window_of(const Call& call, const Integers& kernel) {
  const std::size_t axes = call.dims(0).size() - 2;
  const auto pair = [&](const char* name, const Integers& given, std::size_t part, std::size_t parts) {
    const std::int64_t least = parts == 2 ? 0 : 1;
    if (given.empty()) return Pair(static_cast<std::size_t>(least));
    if (given.size() != parts * axes || std::ranges::min(given) < least) fail("its {} are not valid", name);
    return Pair(static_cast<std::size_t>(axes == 2 ? given[2 * part] : least),
                static_cast<std::size_t>(given[(part + 1) * axes - 1]));
  };
  if (kernel.empty()) fail("it has no kernel_shape");
  const Pair before = pair("pads", call.integers("pads"), 0, 2);
  const Pair after = pair("pads", call.integers("pads"), 1, 2);
  Window window{pair("kernel sizes", kernel, 0, 1),
                pair("strides", call.integers("strides"), 0, 1),
                {before.height, before.width, after.height, after.width},
                pair("dilations", call.integers("dilations"), 0, 1),
                call.integer("ceil_mode", 0) != 0};
  const std::string mode = call.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return window;
  if (mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER")
    fail("its auto_pad {} is unknown", quote(mode));
  if (mode == "VALID" && window.ceil) fail("runtimes disagree on ceil_mode with auto_pad VALID");
  window.padding = mode == "VALID"        ? Padding()
                   : mode == "SAME_UPPER" ? Padding::same()
                                          : Padding::same_lower();
  window.ceil = false;
  return window;
}

/// Adds the border of an earlier Pad node to the layer's own padding, if that gives the same values. Returns
/// whether it did.
bool absorb(const Call& call, const Padded& border, Layer& layer) {
  Layer merged = layer;
  Padding& padding = merged.window.padding;
  if (border.before[0] + border.after[0] + border.before[1] + border.after[1] > 0) return false;
  if (padding.mode != Padding::Mode::given || layer.kind == LayerKind::transposed_convolution) return false;
  if (layer.kind == LayerKind::max_pool) {
    const bool never_wins = border.value == -std::numeric_limits<double>::infinity() ||
                            (border.value <= 0 && call.builder.is_formula(border.inner, "relu(x)"));
    if (!never_wins) return false;
  } else if (border.value != 0 || (is_pool(layer.kind) && !layer.count_padding && padding != Padding())) {
    return false;
  }
  merged.count_padding = layer.kind == LayerKind::average_pool;
  padding.top += border.inner.rank() == 4 ? border.before[2] : 0;
  padding.bottom += border.inner.rank() == 4 ? border.after[2] : 0;
  padding.left += border.before.back();
  padding.right += border.after.back();
  const Shape wanted = geometry_of(layer, image_shape(call.dims(0))).output();
  try {
    if (geometry_of(merged, image_shape(border.inner.dims)).output() != wanted) return false;
  } catch (const Error&) {
    return false;  // A pool's window would hold only padding.
  }
  layer = merged;
  return true;
}

/// Returns a layer's values as an image of this rank, which is 3 for a signal.
Rows as_image(const Call& call, std::size_t layer, std::size_t rank) {
  const Shape shape = call.builder[layer].shape;
  return stored_in_order(layer, rank == 4 ? Dims{1, shape.channels, shape.height, shape.width}
                                          : Dims{1, shape.channels, shape.width});
}

/// Adds a convolution or a pool that reads the node's first input.
Rows slide(const Call& call, PendingLayer next) {
  const auto* border = std::get_if<Padded>(&call.value(0));
  const Rows x = border != nullptr && absorb(call, *border, next.layer) ? border->inner : call.rows(0);
  next.layer.sources = {call.builder.layer_of(x, image_shape(x.dims))};
  return call.builder.after_convolving(as_image(call, call.builder.append(std::move(next)), x.rank()), x);
}

/// Returns the layer of a Conv or a ConvTranspose, as far as the two are alike.
Layer convolution_layer(const Call& call, LayerKind kind) {
  const Shape input = image_shape(call.dims(0));
  const Dims& filters = call.weights(1).dims;
  const auto groups = static_cast<std::size_t>(call.integer("group", 1));
  const bool transposed = kind == LayerKind::transposed_convolution;
  if (filters.size() != call.dims(0).size() || groups < 1 || groups > input.channels ||
      input.channels % groups != 0 || (transposed ? filters[0] : filters[1] * groups) != input.channels) {
    fail("its filters {} in {} group(s) do not fit {} channels", dims_text(filters), call.integer("group", 1),
         input.channels);
  }
  const Integers kernel(filters.begin() + 2, filters.end());
  if (const Integers given = call.integers("kernel_shape"); !given.empty() && given != kernel)
    fail("its kernel_shape does not fit its filters {}", dims_text(filters));
  return {.kind = kind,
          .units = transposed ? filters[1] * groups : filters[0],
          .window = window_of(call, kernel),
          .groups = groups,
          .frozen = call.is_fixed(1)};
}

/// Adds a convolution with the node's biases. `filters` are in the layer's order.
Rows slide_with_biases(const Call& call, const Layer& layer, Constant filters) {
  // Exporters give a layer without a bias a constant bias of zeros, which must not be trained with the
  // filters.
  const bool has_fixed_bias = call.has(2) && call.is_fixed(2) && !call.is_fixed(1);
  const bool has_bias = call.has(2) && !has_fixed_bias;
  if (call.has(2) && call.weights(2).values.size() != layer.units)
    fail("it has {} biases for {} filters", call.weights(2).values.size(), layer.units);
  PendingLayer next{layer, std::move(filters.values)};
  next.layer.bias = has_bias;
  if (has_bias) next.origin = origin_as(call.weights(2), true);
  next.origin.factors = filters.origin;
  if (!call.has(2)) return slide(call, std::move(next));
  Constant biases = call.weights(2);
  if (has_bias) next.weights.insert(next.weights.end(), biases.values.begin(), biases.values.end());
  Rows result = slide(call, std::move(next));
  if (has_bias || std::ranges::count(biases.values, 0.0) == std::ssize(biases.values)) return result;
  biases.dims = Dims(result.rank() - 1, 1);
  biases.dims[0] = biases.values.size();
  return scale_and_shift(call, result, nullptr, &biases, true);
}

Value convolution(Call& call) {
  // If a row holds several images, as in the export of a sequence, they become steps.
  if (const Dims dims = call.dims(0); dims.size() > 2 && dims[0] > 1 && !call.builder.is_in_loop()) {
    const Rows images = call.builder.as_sequence(call.rows(0), 0);
    Call of_one_image{.context = call.context, .node = call.node, .checked = {{0, images.step()}}};
    return std::get<Rows>(convolution(of_one_image)).at_steps_of(images);
  }
  const Layer layer = convolution_layer(call, LayerKind::convolution);
  const Dims axes = call.dims(1).size() == 4 ? Dims{2, 3, 1, 0} : Dims{2, 1, 0};
  return slide_with_biases(call, layer, transpose(call.take_constant(1), axes, call.budget));
}

/// Reads an attribute that has a number for each of the one or two axes. A signal's height gets `neutral`.
Pair sides_in(const Call& call, const char* name, std::size_t neutral) {
  const Integers given = call.integers(name);
  const std::size_t rank = call.dims(0).size();
  // Some exporters give the output's whole shape.
  if ((given.size() != rank - 2 && (given.size() != rank || neutral == 0)) ||
      std::ranges::min(std::span(given).last(rank - 2)) < 0)
    fail("its {} is not valid", name);
  return {rank == 4 ? static_cast<std::size_t>(given[given.size() - 2]) : neutral,
          static_cast<std::size_t>(given.back())};
}

/// Gives a transposed convolution the padding that its output_shape or its auto_pad asks for.
void fit_output_shape(const Call& call, Layer& layer) {
  const Shape input = image_shape(call.dims(0));
  const Padding::Mode mode = layer.window.padding.mode;
  const bool has_shape = !call.integers("output_shape").empty();
  if (!has_shape && mode == Padding::Mode::given) return;
  const Pair stride = layer.window.stride;
  Padding& padding = layer.window.padding = {};
  const Shape whole = geometry_of(layer, input).output();
  const Pair wanted = has_shape ? sides_in(call, "output_shape", 1)
                                : Pair(input.height * stride.height, input.width * stride.width);
  const auto fit = [&](std::size_t side, std::size_t size, std::size_t& before, std::size_t& after,
                       std::size_t& extra) {
    if (size > side && !has_shape)
      fail("runtimes disagree on auto_pad for a window that is smaller than its stride");
    const std::size_t total = side - std::min(side, size);
    extra += size - std::min(side, size);
    before = mode == Padding::Mode::same_upper ? total / 2 : total - total / 2;
    after = total - before;
  };
  fit(whole.height, wanted.height, padding.top, padding.bottom, layer.output_padding.height);
  fit(whole.width, wanted.width, padding.left, padding.right, layer.output_padding.width);
}

/// Reorders [channel][filter of the group][window] to [channel of the group][window][filter].
Constant in_transposed_order(Constant filters, std::size_t groups, Budget& budget) {
  const bool is_image = filters.dims.size() == 4;
  if (groups == 1) return transpose(std::move(filters), is_image ? Dims{0, 2, 3, 1} : Dims{0, 2, 1}, budget);
  const Dims axes = is_image ? Dims{1, 3, 4, 0, 2} : Dims{1, 3, 0, 2};
  TensorOrigin origin;
  if (filters.origin.axes.empty() && filters.origin.dims == filters.dims)
    origin = {.name = filters.origin.name, .dims = filters.dims, .axes = axes, .groups = groups};
  filters.dims[0] /= groups;
  filters.dims.insert(filters.dims.begin(), groups);
  filters = transpose(std::move(filters), axes, budget);
  filters.origin = std::move(origin);
  return filters;
}

Value transposed_convolution(Call& call) {
  Layer layer = convolution_layer(call, LayerKind::transposed_convolution);
  if (!call.integers("output_padding").empty()) layer.output_padding = sides_in(call, "output_padding", 0);
  fit_output_shape(call, layer);
  return slide_with_biases(call, layer,
                           in_transposed_order(call.take_constant(1), layer.groups, call.budget));
}

Value pool(const Call& call, LayerKind kind) {
  image_shape(call.dims(0));
  return slide(call, {{.kind = kind,
                       .window = window_of(call, call.integers("kernel_shape")),
                       .count_padding = call.integer("count_include_pad", 0) != 0}});
}

/// Returns |x|^p for an Lp pool, whose result `lp_root` then finishes.
Rows lp_power(const Call& call) {
  const double p = call.real("p", 2);
  if (!(p > 0)) fail("its p is {}; it must be above 0", p);
  return call.builder.map(call.rows(0), p == 2 ? "x * x" : "abs(x)^c", p);
}

Rows lp_root(const Call& call, const Rows& sums) {
  const double p = call.real("p", 2);
  return call.builder.map(sums, p == 2 ? "sqrt(x)" : "x^c", 1 / p);
}

/// Returns the sum over each window of an image. Padding counts as 0.
Rows window_sums(const Call& call, const Rows& x, const Window& window) {
  LayerBuilder& builder = call.builder;
  const std::size_t layer = builder.append({{.kind = LayerKind::average_pool,
                                             .sources = {builder.layer_of(x, image_shape(x.dims))},
                                             .window = window,
                                             .count_padding = true}});
  return builder.map(as_image(call, layer, x.rank()), "x * c",
                     static_cast<double>(window.size.height * window.size.width));
}

Value lp_pool(Call& call) {
  image_shape(call.dims(0));
  const Window window = window_of(call, call.integers("kernel_shape"));
  if (window.ceil) fail("its ceil_mode is not supported");
  return lp_root(call, window_sums(call, lp_power(call), window));
}

Value global_lp_pool(Call& call) {
  const Rows powers = lp_power(call);
  Dims axes = in_order(powers.rank());
  std::erase_if(axes, [](std::size_t axis) { return axis < 2; });
  return lp_root(call, call.builder.reduce(powers, axes, Reduce::sum));
}

/// LRN divides by a sum of squares over neighbouring channels, which are here the height of an image.
Value local_response_norm(Call& call) {
  LayerBuilder& builder = call.builder;
  const Rows x = call.rows(0);
  if (x.rank() < 2 || x.dims[0] != 1) fail("its input must be one image for each row");
  if (call.integer("size", 0) < 1) fail("its size must be at least 1");
  const auto size = static_cast<std::size_t>(call.integer("size", 0));
  const Rows squares = builder.reshape(builder.map(x, "x * x"), {1, 1, x.dims[1], count(x.dims) / x.dims[1]});
  const Rows sums = window_sums(
      call, squares, {.size = {size, 1}, .stride = 1, .padding = {(size - 1) / 2, 0, size / 2, 0}});
  const std::string formula =
      fmt::format("a / ({} + {} * b)^{}", call.real("bias", 1),
                  call.real("alpha", 1e-4F) / static_cast<double>(size), call.real("beta", 0.75));
  return builder.combine(formula, {x, builder.reshape(sums, x.dims)});
}

/// Applies Softmax, LogSoftmax or Hardmax along one axis.
Rows compete(const Call& call, const Rows& x, std::size_t axis) {
  if (call.node.op == "Hardmax")
    return call.builder.combine(
        "a == b", {place_of_extreme(call, x, axis, Reduce::max), places_along(call, x.dims, axis)});
  return call.builder.softmax(x, axis,
                              call.node.op == "Softmax" ? LayerKind::softmax : LayerKind::log_softmax);
}

Value softmax(Call& call) {
  const Rows x = call.rows(0);
  const bool flattens = call.node.opset < 13;
  call.follow_rows();
  const std::size_t axis = index_in(call.integer("axis", flattens ? 1 : -1), x.rank());
  call.keep_rows_apart(x, axis);
  if (!flattens) return compete(call, x, axis);
  if (axis < call.rows_axis) mixes_rows();
  Dims dims = x.dims;
  dims[axis] = count(std::span(x.dims).subspan(axis));
  dims.resize(axis + 1);
  return call.builder.reshape(compete(call, call.builder.reshape(x, dims), axis), x.dims);
}

Value batch_norm(Call& call) {
  const Rows x = call.rows(0);
  if (call.integer("training_mode", 0) != 0 ||
      (call.node.outputs.size() > 1 && !call.node.outputs[1].empty()))
    fail("it is in training mode, which mixes rows; export the model in evaluation mode");
  if (x.rank() < 2) fail("its input has no channels");
  for (std::size_t input = 1; input < 5; ++input) {
    if (call.weights(input).dims != Dims{x.dims[1]})
      fail("its statistics {} do not fit {} channels", dims_text(call.dims(input)), x.dims[1]);
  }
  const std::vector<double>& scales = call.weights(1).values;
  const std::vector<double>& shifts = call.weights(2).values;
  const std::vector<double>& means = call.weights(3).values;
  const std::vector<double>& variances = call.weights(4).values;
  const long double epsilon = call.real("epsilon", 1e-5F);
  std::vector<Affine> affines;
  affines.reserve(x.dims[1]);
  LayerOrigin origin = origin_as(call.weights(2), true);
  origin.factors = call.weights(1).origin;
  for (std::size_t c = 0; c < x.dims[1]; ++c) {
    const long double spread = std::sqrt(variances[c] + epsilon);
    affines.push_back(Affine{scales[c] / spread, shifts[c]}.after({1, -means[c]}));
    origin.input_factors.push_back(static_cast<double>(1 / spread));
    origin.input_shifts.push_back(static_cast<double>(-means[c] / spread));
  }
  Dims dims(x.rank(), 1);
  dims[1] = affines.size();
  return call.builder.scale(x, dims, affines, {true, call.is_fixed(1), origin});
}

}  // namespace

void add_layer_operators(Operators& operators) {
  add_resize_operators(operators);
  operators.insert(
      {{"Conv", convolution}, {"ConvTranspose", transposed_convolution}, {"BatchNormalization", batch_norm}});
  operators["MaxPool"] = [](Call& call) { return pool(call, LayerKind::max_pool); };
  operators["AveragePool"] = [](Call& call) { return pool(call, LayerKind::average_pool); };
  operators.insert({{"LpPool", lp_pool}, {"GlobalLpPool", global_lp_pool}, {"LRN", local_response_norm}});
  operators.insert({{"Softmax", softmax}, {"LogSoftmax", softmax}, {"Hardmax", softmax}});
}

}  // namespace flatnet::onnx
