// The layers that multiply two computed values: a batched matrix product, and attention. Neither has weights.
#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "layers/layer_type.hpp"

namespace flatnet::layer_types {
namespace {

Shape matmul_shape(const Layer& layer, std::span<const Shape> sources) {
  check_shape(layer.shape);
  const auto [batches, rows, columns, steps] = layer.shape;
  const std::size_t depth = sources[0].size() / (batches * rows);
  if (steps > 0 || sources[0].size() != batches * rows * depth ||
      sources[1].size() != batches * depth * columns)
    fail("the matrices {} and {} cannot give {}", to_string(sources[0]), to_string(sources[1]),
         to_string(layer.shape));
  return layer.shape;
}

Layouts matmul_graph(LayerContext& own) {
  ir::Graph& graph = own.graph;
  const auto [batches, rows, columns, steps] = own.shape;
  const ir::Value a = own.planar(0);
  const ir::Value b = own.planar(1);
  const std::size_t depth = graph.width(a) / (batches * rows);
  // Such narrow matrices would leave a vector nearly empty. As a sum of products they can have a row in each
  // lane.
  if (columns < 4 && graph.width(a) * columns <= 1024) {
    const ir::Value products =
        graph.map("a * b", {{"a", graph.broadcast(a, {batches * rows * depth, columns, 1})},
                            {"b", graph.broadcast(b, {batches, rows, depth * columns})}});
    return {.planar = graph.sum(products, {batches * rows, depth, columns})};
  }
  return {.planar = graph.matmul(a, b,
                                 {batches,
                                  rows,
                                  columns,
                                  depth,
                                  {rows * depth, depth, 1},
                                  {depth * columns, columns, 1},
                                  {rows * columns, columns, 1}})};
}

Shape attention_shape(const Layer& layer, std::span<const Shape> sources) {
  const std::size_t heads = layer.groups;
  for (const Shape source : sources.first(3)) {
    if (source.steps == 0 || source.pixels() > 1)
      fail("it needs sequences of flat steps, but reads the shape {}", to_string(source));
    if (heads == 0 || source.channels % heads != 0)
      fail("{} heads cannot share the {} values of a step", heads, source.channels);
  }
  const std::size_t queries = sources[0].steps;
  const std::size_t keys = sources[1].steps;
  if (sources[0].channels != sources[1].channels || keys != sources[2].steps)
    fail(
        "the queries are {}, the keys {} and the values {}; keys must be as wide as queries, and as many as "
        "values",
        to_string(sources[0]), to_string(sources[1]), to_string(sources[2]));
  if (saturating_product({heads, queries, keys}) > limits::layer_values)
    fail("the scores of {} head(s), {} queries and {} keys are past the limit of {} values", heads, queries,
         keys, limits::layer_values);
  if (!std::isfinite(layer.scale)) fail("its scale is {}", layer.scale);
  if (sources.size() > 3 &&
      std::ranges::count(std::array{keys, queries * keys, heads * queries * keys}, sources[3].size()) == 0)
    fail(
        "the mask is {}, but needs a value for each of the {} keys, or for each query and key, or for each "
        "head, query and key",
        to_string(sources[3]), keys);
  return {.channels = sources[2].channels, .steps = queries};
}

/// The scores are [head][key][query]. With the queries in the lanes, neither product depends on the width of
/// a head to fill its vectors, and the softmax never sums across a vector.
class AttentionWriter {
 public:
  explicit AttentionWriter(LayerContext& own) : own_(own) {}

  ir::Value run() {
    const std::size_t width = own_.source_shape(0).channels;
    const std::size_t depth = width / heads_;
    const ir::Value scaled = graph_.map("x * scale", {{"x", values_of(0)}}, {{"scale", own_.layer.scale}});
    const ir::Value scores = masked(graph_.matmul(
        whole(1), graph_.all_steps(scaled, queries_),
        {heads_, keys_, queries_, depth, {depth, width, 1}, {depth, 1, width}, score_strides()}));
    const ir::AxisView along_keys{heads_, keys_, queries_};
    // The maximum cancels in a softmax, so it needs no derivative.
    ir::Value peak = graph_.detach(graph_.reduce(ir::Reduction::Kind::max, scores, along_keys));
    const bool may_see_nothing = own_.layer.sources.size() > 3;
    const ir::Value blind =
        may_see_nothing ? graph_.detach(graph_.map("peak == hidden", {{"peak", peak}}, hidden_)) : none;
    if (may_see_nothing)
      peak = graph_.detach(graph_.map("blind ? 0 : peak", {{"blind", blind}, {"peak", peak}}));
    const ir::Value powers =
        graph_.map("exp(x - peak)", {{"x", scores}, {"peak", graph_.broadcast(peak, along_keys)}});
    ir::Value total = graph_.sum(powers, along_keys);
    // A query that sees no key gives 0 / 1.
    if (may_see_nothing) total = graph_.map("total + blind", {{"total", total}, {"blind", blind}});
    return weighted_values(powers, graph_.map("1 / total", {{"total", total}}));
  }

 private:
  [[nodiscard]] ir::MatMul::Strides score_strides() const { return {keys_ * queries_, queries_, 1}; }
  [[nodiscard]] Shape shape_of(std::size_t source) const {
    return own_.network.layer_shapes[own_.layer.sources[source]];
  }
  ir::Value values_of(std::size_t source) {
    return own_.earlier[own_.layer.sources[source]].as_planar(graph_, own_.source_shape(source));
  }
  ir::Value whole(std::size_t source) {
    return graph_.all_steps(values_of(source), std::max<std::size_t>(1, shape_of(source).steps));
  }
  /// These two repeat a row of [key] for each query, and one of [key][query] for each head.
  ir::Value for_each_query(ir::Value x) { return graph_.broadcast(x, {keys_, queries_, 1}); }
  ir::Value for_each_head(ir::Value x) { return graph_.broadcast(x, {1, heads_, keys_ * queries_}); }

  /// Returns the mask in the order of the scores.
  ir::Value mask() {
    const ir::Value given = whole(3);
    if (graph_.width(given) == keys_) return for_each_head(for_each_query(given));
    if (graph_.width(given) == keys_ * queries_)
      return for_each_head(graph_.transpose(given, queries_, keys_));
    std::vector<ir::Value> of_heads(heads_);
    for (std::size_t head = 0; ir::Value & each : of_heads)
      each =
          graph_.transpose(graph_.slice(given, {1, heads_, queries_ * keys_}, {head++, 1}), queries_, keys_);
    return graph_.concat(of_heads, 1);
  }

  ir::Value masked(ir::Value scores) {
    if (own_.layer.sources.size() > 3) scores = graph_.map("x + mask", {{"x", scores}, {"mask", mask()}});
    if (!own_.layer.causal) return scores;
    const ir::Value later = graph_.map(
        "key > query",
        {{"key", for_each_query(graph_.add(ir::Constant{}, {}, keys_))},
         {"query", graph_.broadcast(graph_.add(ir::Constant{}, {}, queries_), {1, keys_, queries_})}});
    return graph_.map("later ? hidden : x", {{"later", for_each_head(later)}, {"x", scores}}, hidden_);
  }

  /// The softmax's division comes after the product, which has fewer values than the scores.
  ir::Value weighted_values(ir::Value powers, ir::Value factor) {
    const std::size_t width = own_.shape.channels;
    const std::size_t depth = width / heads_;
    const ir::Value sums = graph_.matmul(whole(2), powers,
                                         {heads_,
                                          depth,
                                          queries_,
                                          keys_,
                                          {depth, 1, width},
                                          score_strides(),
                                          {depth * queries_, queries_, 1}});
    const ir::Value means = graph_.map(
        "sum * factor", {{"sum", sums}, {"factor", graph_.broadcast(factor, {heads_, depth, queries_})}});
    return graph_.each_step(graph_.transpose(means, width, queries_), queries_);
  }

  LayerContext& own_;
  ir::Graph& graph_ = own_.graph;
  std::size_t heads_ = own_.layer.groups;
  std::size_t queries_ = shape_of(0).steps;
  std::size_t keys_ = shape_of(1).steps;
  ir::Graph::Numbers hidden_{{"hidden", -std::numeric_limits<double>::infinity()}};
};

}  // namespace

LayerType matmul() {
  return {.name = "matmul",
          .attributes = {Attribute::shape},
          .least_sources = 2,
          .most_sources = 2,
          .shape = matmul_shape,
          .graph = matmul_graph};
}

LayerType attention() {
  return {.name = "attention",
          .attributes = {Attribute::groups, Attribute::scale, Attribute::causal},
          .least_sources = 3,
          .most_sources = 4,
          .shape = attention_shape,
          .crosses_steps = true,
          .graph = [](LayerContext& own) { return Layouts{.planar = AttentionWriter(own).run()}; }};
}

}  // namespace flatnet::layer_types
