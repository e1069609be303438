// The convolutions and pools of flatnet/image_ops.hpp. Each runs as a network of one layer, so it shares the
// planner and every kernel with the layers.
#include <algorithm>
#include <list>
#include <mutex>

#include "device/compiled.hpp"
#include "flatnet/image_ops.hpp"
#include "network/layers.hpp"
#include "ops/checks.hpp"

namespace flatnet::ops {
namespace {

struct Key {
  Shape input;
  Layer layer;
  Purpose purpose;
  DType type;
  const Backend* backend;

  bool operator==(const Key&) const = default;
};

/// A compiled layer with the memory for one call at a time.
struct Operator {
  Key key;
  Compiled compiled;
  Workspace workspace;
  Tensor weights;
  Tensor transposed;  ///< The filters, halfway between the user's layout and the flat one.
  Tensor gradients;

  Operator(Key wanted, const Device& device)
      : key(std::move(wanted)),
        compiled(flatten(key.input, {{}, key.layer}, key.type), {task_for(key.purpose)}, device, {}),
        weights(Tensor::zeros({1, compiled.plan().member_stride()}, key.type, device)),
        transposed(Tensor::uninitialized(weights.extent(), key.type, device)),
        gradients(
            Tensor::uninitialized({compiled.plan().gradient_copies, weights.columns()}, key.type, device)) {}

  void run(const Tensor& images, const Tensor& deltas, const Matrix& result) {
    compiled.load_weights(weights.matrix().column_range(0, compiled.plan().weight_count()));
    if (gradients.size() > 0) compiled.backend().zero(gradients.matrix());
    compiled.run({.rows = (images.defined() ? images : deltas).rows(),
                  .inputs = images.defined() ? images.matrix() : Matrix{},
                  .targets = deltas.defined() ? deltas.matrix() : Matrix{},
                  .outputs = key.purpose == Purpose::outputs ? result : Matrix{},
                  .gradient = gradients.matrix(),
                  .derivatives = key.purpose == Purpose::input_gradient ? result : Matrix{}},
                 workspace);
  }
};

/// Calls `use` with a compiled operator, from a cache of those used last. Each caller has its own cache. The
/// operator is taken out of the cache meanwhile, so no two threads share one.
template <class Use>
void with_operator(const Call& call, Shape input, const Layer& layer, Purpose purpose, const Use& use) {
  constexpr std::size_t capacity = 32;
  // Never destroyed, so that no buffer is released after the drivers shut down.
  static auto& idle = *new std::list<Operator>;
  static auto& mutex = *new std::mutex;
  const Key key{input, layer, purpose, call.type(), &call.backend()};
  std::list<Operator> own;
  {
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find(idle, key, &Operator::key);
    if (found != idle.end()) own.splice(own.begin(), idle, found);
  }
  if (own.empty()) own.emplace_back(key, call.device());
  use(own.front());
  const std::scoped_lock lock(mutex);
  idle.splice(idle.begin(), own);
  if (idle.size() > capacity) idle.pop_back();
}

Layer layer_of(const Convolution& c, bool bias) {
  return {.kind = LayerKind::convolution,
          .sources = {0},
          .units = c.filters,
          .bias = bias,
          .window = c.window,
          .groups = c.groups};
}

Layer layer_of(const Pooling& p) {
  return {.kind = p.kind == Pooling::Kind::max ? LayerKind::max_pool : LayerKind::average_pool,
          .sources = {0},
          .window = p.window,
          .count_padding = p.count_padding == CountPadding::yes};
}

Geometry checked_geometry(const Call& call, const Layer& layer, Shape input) {
  try {
    return geometry_of(layer, input);
  } catch (const Error& error) {
    call.reject("{}", error.what());
  }
}

void check_images(const Call& call, const char* role, const Tensor& images, std::size_t rows, Shape shape) {
  const Extent needed{rows, saturating_product({shape.channels, shape.height, shape.width})};
  if (images.extent() != needed) {
    call.reject("the {} tensor is {}, but {} images of {} need {}", role, to_string(images.extent()), rows,
                to_string(shape), to_string(needed));
  }
}

Extent filter_extent(const Geometry& geometry) { return {geometry.filters, geometry.fan_in()}; }

/// Returns the first elements of a flat row, viewed as a matrix.
Tensor leading(const Tensor& flat, Extent extent) {
  return flat.view({0, 1}, {0, extent.size()}).reshape(extent);
}

/// Transposes `from`, whose rows are [outer][inner][filter], into rows of [inner][outer][filter].
void swap_leading_axes(const Tensor& from, const Tensor& to, std::size_t outer, std::size_t inner,
                       std::size_t filters) {
  for (std::size_t i = 0; i < std::min(outer, inner); ++i) {
    if (outer <= inner) {
      leading(to, {inner, outer * filters})
          .view({}, {i * filters, filters})
          .copy_from(leading(from, {outer * inner, filters}).view({i * inner, inner}));
    } else {
      leading(to, {inner * outer, filters})
          .view({i * outer, outer})
          .copy_from(leading(from, {outer, inner * filters}).view({}, {i * filters, filters}));
    }
  }
}

void load_filters(const Geometry& geometry, const Tensor& filters, Operator& op) {
  transpose(filters, leading(op.transposed, {geometry.fan_in(), geometry.filters}));
  swap_leading_axes(op.transposed, op.weights, geometry.group_channels(), geometry.taps(), geometry.filters);
}

void check_filters(const Call& call, const Geometry& geometry, const Tensor& filters) {
  if (filters.extent() != filter_extent(geometry)) {
    call.reject("the filters are {}, but this convolution needs {}", to_string(filters.extent()),
                to_string(filter_extent(geometry)));
  }
}

}  // namespace

Shape Convolution::output() const { return geometry_of(layer_of(*this, false), input).output(); }

Shape Pooling::output() const { return geometry_of(layer_of(*this), input).output(); }

Tensor convolve(const Convolution& convolution, const Tensor& images, const Tensor& filters,
                const Tensor& bias, const Tensor& out) {
  const Call call("convolve", {images, filters, bias.defined() ? bias : filters});
  const Layer layer = layer_of(convolution, bias.defined());
  const Geometry geometry = checked_geometry(call, layer, convolution.input);
  check_images(call, "image", images, images.rows(), convolution.input);
  check_filters(call, geometry, filters);
  const Tensor biases = bias.defined() ? call.row(bias, geometry.filters, filters) : bias;
  Tensor result = call.result(out, {images.rows(), geometry.output().size()});
  call.write_apart(result, [&](const Matrix& outputs) {
    with_operator(call, convolution.input, layer, Purpose::outputs, [&](Operator& op) {
      load_filters(geometry, filters, op);
      if (biases.defined()) op.weights.view({}, {filters.size(), geometry.filters}).copy_from(biases);
      op.run(images, {}, outputs);
    });
  });
  return result;
}

Tensor convolve_backward_data(const Convolution& convolution, const Tensor& gradient, const Tensor& filters,
                              const Tensor& out) {
  const Call call("convolve_backward_data", {gradient, filters});
  const Layer layer = layer_of(convolution, false);
  const Geometry geometry = checked_geometry(call, layer, convolution.input);
  check_images(call, "gradient", gradient, gradient.rows(), geometry.output());
  check_filters(call, geometry, filters);
  Tensor result = call.result(out, {gradient.rows(), convolution.input.size()});
  call.write_apart(result, [&](const Matrix& outputs) {
    with_operator(call, convolution.input, layer, Purpose::input_gradient, [&](Operator& op) {
      load_filters(geometry, filters, op);
      op.run({}, gradient, outputs);
    });
  });
  return result;
}

Tensor convolve_backward_filter(const Convolution& convolution, const Tensor& images, const Tensor& gradient,
                                const Tensor& out) {
  const Call call("convolve_backward_filter", {images, gradient});
  const Layer layer = layer_of(convolution, false);
  const Geometry geometry = checked_geometry(call, layer, convolution.input);
  check_images(call, "image", images, images.rows(), convolution.input);
  check_images(call, "gradient", gradient, images.rows(), geometry.output());
  Tensor result = call.result(out, filter_extent(geometry));
  with_operator(call, convolution.input, layer, Purpose::weight_gradient, [&](Operator& op) {
    op.run(images, gradient, {});
    sum(op.gradients, Per::column, op.weights);
    swap_leading_axes(op.weights, op.transposed, geometry.taps(), geometry.group_channels(),
                      geometry.filters);
    transpose(leading(op.transposed, {geometry.fan_in(), geometry.filters}), result);
  });
  return result;
}

Tensor bias_add(Shape shape, const Tensor& images, const Tensor& bias, const Tensor& out) {
  const Call call("bias_add", {images, bias});
  check_images(call, "image", images, images.rows(), shape);
  const Tensor planes = repeat_columns(call.row(bias, shape.channels, images), shape.pixels());
  return fill("x + bias", {{"x", images}, {"bias", planes.reshape({1, shape.size()})}},
              call.result(out, images.extent()));
}

Tensor bias_backward(Shape shape, const Tensor& gradient, const Tensor& out) {
  const Call call("bias_backward", {gradient});
  check_images(call, "gradient", gradient, gradient.rows(), shape);
  const Tensor result = call.result(out, {1, shape.channels}, call.type(), true);
  return sum(sum(gradient, Per::column).reshape({shape.channels, shape.pixels()}), Per::row, result);
}

Tensor pool(const Pooling& pooling, const Tensor& images, const Tensor& out) {
  const Call call("pool", {images});
  const Geometry geometry = checked_geometry(call, layer_of(pooling), pooling.input);
  check_images(call, "image", images, images.rows(), pooling.input);
  Tensor result = call.result(out, {images.rows(), geometry.output().size()});
  call.write_apart(result, [&](const Matrix& outputs) {
    with_operator(call, pooling.input, layer_of(pooling), Purpose::outputs,
                  [&](Operator& op) { op.run(images, {}, outputs); });
  });
  return result;
}

Tensor pool_backward(const Pooling& pooling, const Tensor& images, const Tensor& gradient,
                     const Tensor& out) {
  const Call call("pool_backward", {images, gradient});
  const Geometry geometry = checked_geometry(call, layer_of(pooling), pooling.input);
  check_images(call, "image", images, images.rows(), pooling.input);
  check_images(call, "gradient", gradient, images.rows(), geometry.output());
  Tensor result = call.result(out, images.extent());
  call.write_apart(result, [&](const Matrix& outputs) {
    with_operator(call, pooling.input, layer_of(pooling), Purpose::input_gradient,
                  [&](Operator& op) { op.run(images, gradient, outputs); });
  });
  return result;
}

}  // namespace flatnet::ops
