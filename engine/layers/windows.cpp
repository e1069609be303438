// The layers that slide a window over an image. A dense layer is the convolution of one pixel.
#include "core/fail.hpp"
#include "layers/layer_type.hpp"

namespace flatnet {

Geometry geometry_of(const Layer& layer, Shape input) {
  if (layer.kind == LayerKind::dense) return {.channels = input.step().size(), .filters = layer.units};
  if (is_pool(layer.kind)) return pool_geometry(input, layer.window);
  if (layer.kind == LayerKind::transposed_convolution)
    return transposed_geometry(input, layer.units, layer.window, layer.groups, layer.output_padding);
  return convolution_geometry(input, layer.units, layer.window, layer.groups);
}

namespace layer_types {
namespace {

Shape window_shape(const Layer& layer, std::span<const Shape> sources) {
  if (has_matrix(layer.kind) && layer.units == 0) fail("it needs at least 1 unit");
  return geometry_of(layer, sources[0]).output();
}

/// Returns a dense layer as a lookup with an entry for each input, which reads the job's sparse rows.
ir::Lookup as_lookup(const ir::Contract& dense) {
  return {.weights = dense.weights,
          .features = dense.geometry.filters,
          .parts = {{0, dense.geometry.channels}},
          .bag_size = 0,
          .trainable = dense.trainable};
}

Layouts product_graph(LayerContext& own) {
  const ir::Contract product{ir::Contract::Role::forward, geometry_of(own.layer, own.source_shape()),
                             own.weights_start(), own.trainable};
  const ir::Value x = own.layer.kind == LayerKind::dense ? own.planar() : own.interleaved();
  const ir::Value sums = own.looks_up ? own.graph.add(as_lookup(product), {}, own.shape.size())
                                      : own.graph.add(product, {x}, own.shape.size());
  return with_bias(own, sums, product.weight_range().count);
}

template <ir::Pool::Role role>
LayerType pool_type(std::string_view name, const std::vector<Attribute>& attributes) {
  return {.name = name,
          .attributes = attributes,
          .effect = Effect::pools,
          .shape = window_shape,
          .graph = [](LayerContext& own) {
            const ir::Pool pool{role, geometry_of(own.layer, own.source_shape()), own.layer.count_padding};
            return Layouts{.interleaved = own.graph.add(pool, {own.interleaved()}, own.shape.size())};
          }};
}

}  // namespace

Layouts with_bias(LayerContext& own, ir::Value sums, std::size_t matrix_size) {
  if (!own.layer.bias) return {.interleaved = sums};
  own.graph.begin_part(own.index, "bias");
  return {.interleaved =
              own.graph.map("sums + bias", {{"sums", sums}, {"bias", own.per_channel(matrix_size)}})};
}

LayerType matrix_type(std::string_view name, std::vector<Attribute> attributes,
                      Layouts (*graph)(LayerContext&)) {
  return {.name = name,
          .attributes = std::move(attributes),
          .shape = window_shape,
          .weight_count =
              [](const Layer& layer, Shape from) {
                return saturating_product(
                    {geometry_of(layer, from).fan_in() + (layer.bias ? 1 : 0), layer.units});
              },
          .graph = graph};
}

LayerType dense() { return matrix_type("dense", {Attribute::units, Attribute::activation}, product_graph); }

LayerType convolution() {
  return matrix_type("convolution",
                     {Attribute::units, Attribute::activation, Attribute::window, Attribute::groups},
                     product_graph);
}

LayerType max_pool() { return pool_type<ir::Pool::Role::max>("max_pool", {Attribute::window}); }

LayerType average_pool() {
  return pool_type<ir::Pool::Role::average>("average_pool", {Attribute::window, Attribute::count_padding});
}

}  // namespace layer_types
}  // namespace flatnet
