// The layers that turn a few numbers into many features.
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/random.hpp"
#include "layers/layer_type.hpp"

namespace flatnet {

std::vector<std::size_t> encoded_places(const Layer& layer, Shape input) {
  if (!layer.places.empty()) return layer.places;
  std::vector<std::size_t> all(input.step().size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<std::size_t> passing_places(const Layer& layer, Shape input) {
  std::vector<bool> taken(input.step().size(), layer.places.empty());
  for (const std::size_t place : layer.places) taken[place] = true;
  std::vector<std::size_t> others;
  for (std::size_t place = 0; place < taken.size(); ++place) {
    if (!taken[place]) others.push_back(place);
  }
  return others;
}

namespace layer_types {
namespace {

std::size_t encoded_count(const Layer& layer, Shape input) {
  return layer.places.empty() ? input.step().size() : layer.places.size();
}

void check_count(const char* what, std::size_t count, std::size_t most) {
  if (count < 1 || count > most) fail("it has {} {}; it must have 1 to {}", count, what, most);
}

Shape encoded_shape(const Layer& layer, Shape input, std::size_t features) {
  for (const std::size_t place : layer.places) {
    if (place >= input.size())
      fail("it encodes place {}, but the row has only the places 0 to {}", place, input.size() - 1);
  }
  const std::size_t passing = passing_places(layer, input).size();
  if (passing + encoded_count(layer, input) != input.size()) fail("it encodes a place twice");
  return {std::min(features, none - passing) + passing};
}

/// Builds an encoding layer. `features` encodes the chosen values, and the others follow unchanged.
template <ir::Value (*features)(LayerContext&, ir::Value)>
Layouts encoding_graph(LayerContext& own) {
  const Shape input = own.source_shape();
  const auto take = [&](const std::vector<std::size_t>& places) {
    return own.graph.select(own.planar(), {1, input.size()}, places);
  };
  const ir::Value encoded = features(own, take(encoded_places(own.layer, input)));
  const std::vector<std::size_t> passing = passing_places(own.layer, input);
  return {.interleaved = passing.empty() ? encoded : own.graph.concat({encoded, take(passing)}, 1)};
}

void start_uniform(const LayerStart& start, double bound) {
  for (std::size_t i = 0; i < start.weights.size(); ++i)
    start.weights[i] = bound * (2 * random::uniform(start.key, i) - 1);
}

/// Returns the sines and cosines of 2π times `cycles`. It first drops the whole cycles, which is exact,
/// whereas 2π times a large number would lose digits.
std::vector<ir::Value> sine_and_cosine(ir::Graph& graph, ir::Value cycles) {
  const ir::Value angle =
      graph.map("(t - floor(t + 0.5)) * circle", {{"t", cycles}}, {{"circle", 2 * std::numbers::pi}});
  return {graph.map("sin(a)", {{"a", angle}}), graph.map("cos(a)", {{"a", angle}})};
}

// The hash grid

struct GridLevels {
  std::vector<double> scales;
  ir::Corners corners;
  std::vector<Range> parts;
};

// The powers of `growth` decide the number of weights. So they come from repeated products, which every
// machine rounds alike, and not from `pow`.
GridLevels levels_of(const HashGrid& grid, std::size_t axes) {
  constexpr std::array<std::uint32_t, ir::Corners::most_axes> primes{1, 2654435761U, 805459861U, 3674653429U};
  GridLevels all;
  double power = 1;
  for (std::size_t level = 0, start = 0; level < grid.levels; ++level, power *= grid.growth) {
    const double scale = all.scales.emplace_back(grid.base * power - 1);
    if (scale >= ir::Corners::farthest_cell)
      fail("level {} has {:.3g} cells a side; the limit is {:.0f}", level, scale, ir::Corners::farthest_cell);
    const std::size_t resolution = static_cast<std::size_t>(std::ceil(scale)) + 1;
    ir::Corners::Level own;
    std::size_t points = 1;
    for (std::size_t axis = 0; axis < axes; ++axis) {
      own.strides.at(axis) = static_cast<std::uint32_t>(points);
      points = std::min(points * resolution, grid.table + 1);
    }
    own.entries = static_cast<std::uint32_t>(std::min(round_up(points, 8), grid.table));
    own.hashed = points > own.entries;
    if (own.hashed) own.strides = primes;
    all.corners.levels.push_back(own);
    all.parts.push_back({start, own.entries});
    start += own.entries;
  }
  return all;
}

Shape grid_shape(const Layer& layer, std::span<const Shape> sources) {
  const HashGrid& grid = layer.grid;
  const std::size_t axes = encoded_count(layer, sources[0]);
  if (axes > ir::Corners::most_axes)
    fail("it takes 1 to {} coordinates, not {}; name those that it is to encode", ir::Corners::most_axes,
         axes);
  check_count("levels", grid.levels, limits::levels);
  check_count("features", grid.features, limits::layer_values);
  check_count("entries in a level", grid.table, limits::lookup_entries);
  if (std::isnan(grid.base + grid.growth) || grid.base < 1 || grid.growth < 1)
    fail("its base is {} and its growth {}; both must be at least 1", grid.base, grid.growth);
  levels_of(grid, axes);
  return encoded_shape(layer, sources[0], grid.levels * grid.features);
}

std::size_t grid_weights(const Layer& layer, Shape input) {
  const Range last = levels_of(layer.grid, encoded_count(layer, input)).parts.back();
  return (last.start + last.count) * layer.grid.features;
}

ir::Value grid_features(LayerContext& own, ir::Value x) {
  ir::Graph& graph = own.graph;
  const HashGrid& grid = own.layer.grid;
  const std::size_t axes = graph.width(x);
  GridLevels all = levels_of(grid, axes);
  const ir::Value scales = graph.add(ir::Constant{all.scales}, {}, grid.levels);
  std::vector<ir::Value> coordinates(axes);
  for (std::size_t axis = 0; axis < axes; ++axis)
    coordinates[axis] = graph.broadcast(graph.slice(x, {1, axes}, {axis, 1}), {1, grid.levels});
  std::vector<ir::Value> cells;
  std::vector<ir::Value> factors;
  for (const ir::Value coordinate : coordinates) {
    const ir::Value position = graph.map("scale * x + 0.5", {{"scale", scales}, {"x", coordinate}});
    cells.push_back(graph.map("floor(p)", {{"p", position}}));
    ir::Value far = graph.map("p - cell", {{"p", position}, {"cell", cells.back()}});
    if (grid.smooth) far = graph.map("t * t * (3 - 2 * t)", {{"t", far}});
    const ir::Value near = graph.map("1 - t", {{"t", far}});
    std::vector<ir::Value> doubled;
    for (const ir::Value side : {near, far}) {
      if (factors.empty()) doubled.push_back(side);
      for (const ir::Value factor : factors)
        doubled.push_back(graph.map("a * b", {{"a", factor}, {"b", side}}));
    }
    factors = std::move(doubled);
  }
  const ir::Lookup lookup{.weights = own.weights_start(),
                          .features = grid.features,
                          .parts = std::move(all.parts),
                          .bags = grid.levels,
                          .bag_size = factors.size(),
                          .trainable = own.trainable};
  const ir::Value indexes = graph.add(std::move(all.corners), cells, lookup.bag_size * lookup.bags);
  return graph.add(lookup, {indexes, graph.concat(factors, 1)}, lookup.bags * lookup.features);
}

// The embedding

Shape embedding_shape(const Layer& layer, std::span<const Shape> sources) {
  check_count("entries", layer.entries, limits::lookup_entries);
  check_count("features", layer.features, limits::layer_values);
  return encoded_shape(layer, sources[0],
                       saturating_product({encoded_count(layer, sources[0]), layer.features}));
}

ir::Value embedded_features(LayerContext& own, ir::Value x) {
  ir::Graph& graph = own.graph;
  const ir::Lookup lookup{.weights = own.weights_start(),
                          .features = own.layer.features,
                          .parts = {{0, own.layer.entries}},
                          .bags = graph.width(x),
                          .trainable = own.trainable};
  const ir::Value indexes = graph.detach(graph.map("x == floor(x) ? x : -1", {{"x", x}}));
  return graph.add(lookup, {indexes, graph.constant(1, lookup.bags)}, lookup.bags * lookup.features);
}

// Sine and cosine features

Shape frequencies_shape(const Layer& layer, std::span<const Shape> sources) {
  check_count("frequencies", layer.features, limits::levels);
  return encoded_shape(layer, sources[0], 2 * layer.features * encoded_count(layer, sources[0]));
}

ir::Value octave_features(LayerContext& own, ir::Value x) {
  ir::Graph& graph = own.graph;
  const std::size_t inputs = graph.width(x);
  const std::size_t count = own.layer.features;
  std::vector<double> rates(count);
  for (std::size_t k = 0; k < count; ++k) rates[k] = std::ldexp(0.5, static_cast<int>(k));
  const ir::Value each = graph.broadcast(graph.add(ir::Constant{rates}, {}, count), {1, inputs, count});
  const ir::Value cycles =
      graph.map("x * rate", {{"x", graph.broadcast(x, {inputs, count})}, {"rate", each}});
  return graph.concat(sine_and_cosine(graph, cycles), inputs * count);
}

Shape fourier_shape(const Layer& layer, std::span<const Shape> sources) {
  check_count("frequencies", layer.features, limits::layer_values);
  if (!std::isfinite(layer.scale) || layer.scale <= 0)
    fail("its scale is {}; it must be above 0", layer.scale);
  return encoded_shape(layer, sources[0], 2 * layer.features);
}

// Box and Muller's transform.
void start_normal(const LayerStart& start) {
  for (std::size_t i = 0; i < start.weights.size(); ++i) {
    const double radius = std::sqrt(-2 * std::log(1 - random::uniform(start.key, 2 * i)));
    start.weights[i] =
        start.layer.scale * radius * std::cos(2 * std::numbers::pi * random::uniform(start.key, 2 * i + 1));
  }
}

ir::Value fourier_features(LayerContext& own, ir::Value x) {
  const ir::Contract product{ir::Contract::Role::forward,
                             {.channels = own.graph.width(x), .filters = own.layer.features},
                             own.weights_start(),
                             false};
  return own.graph.concat(sine_and_cosine(own.graph, own.graph.add(product, {x}, own.layer.features)), 1);
}

}  // namespace

LayerType hash_grid() {
  return {.name = "hash_grid",
          .attributes = {Attribute::places, Attribute::grid},
          .shape = grid_shape,
          .weight_count = grid_weights,
          .start = [](const LayerStart& start) { start_uniform(start, 1e-4); },
          .is_lookup = true,
          .graph = encoding_graph<grid_features>};
}

LayerType embedding() {
  return {.name = "embedding",
          .attributes = {Attribute::places, Attribute::entries, Attribute::features},
          .shape = embedding_shape,
          .weight_count = [](const Layer& layer, Shape) { return layer.entries * layer.features; },
          .start = [](const LayerStart& start) { start_uniform(start, 0.05); },
          .is_lookup = true,
          .graph = encoding_graph<embedded_features>};
}

LayerType frequencies() {
  return {.name = "frequencies",
          .attributes = {Attribute::places, Attribute::features},
          .effect = Effect::other,
          .shape = frequencies_shape,
          .graph = encoding_graph<octave_features>};
}

LayerType fourier() {
  return {.name = "fourier",
          .attributes = {Attribute::places, Attribute::features, Attribute::scale},
          .effect = Effect::other,
          .shape = fourier_shape,
          .weight_count = [](const Layer& layer,
                             Shape input) { return encoded_count(layer, input) * layer.features; },
          .start = start_normal,
          .trainable = false,
          .graph = encoding_graph<fourier_features>};
}

}  // namespace layer_types
}  // namespace flatnet
