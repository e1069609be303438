// Exports an attention layer as products and a softmax, which every runtime has.
#include <limits>

#include "formats/onnx/writer.hpp"

namespace flatnet::onnx {

Name write_attention(Writer& writer, const Layer& layer, std::span<const Shape> shapes,
                     const Names& sources) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  const auto shape_of = [&](std::size_t source) { return shapes[layer.sources[source]]; };
  const std::size_t heads = layer.groups;
  const std::size_t queries = shape_of(0).steps;
  const std::size_t keys = shape_of(1).steps;
  const auto by_head = [&](std::size_t source, const Dims& axes) {
    const Shape shape = shape_of(source);
    return writer.transpose(writer.reshape(sources[source], {shape.steps, heads, shape.channels / heads}),
                            axes);
  };
  Name mask;
  if (layer.causal) {
    std::vector<double> triangle(queries * keys);
    for (std::size_t at = 0; at < triangle.size(); ++at) triangle[at] = at % keys > at / keys ? hidden : 0;
    mask = writer.reals({queries, keys}, std::move(triangle));
  }
  Name blind;
  if (sources.size() > 3) {
    const std::size_t size = shape_of(3).size();
    const Name given =
        writer.reshape(sources[3], {size > queries * keys ? heads : 1, size > keys ? queries : 1, keys});
    mask = layer.causal ? writer.node("Add", {given, mask}) : given;
    // A softmax would give NaN for a query that sees no key.
    blind = writer.node(
        "Equal", {writer.node("ReduceMax", {mask}, {{"axes", integer_list({3})}}), writer.number(hidden)});
    mask = writer.node("Where", {blind, writer.number(0), mask});
  }
  Name scores = writer.node("MatMul", {by_head(0, {0, 2, 1, 3}), by_head(1, {0, 2, 3, 1})});
  scores = writer.node("Mul", {scores, writer.number(layer.scale)});
  if (!mask.empty()) scores = writer.node("Add", {scores, mask});
  Name means = writer.node(
      "MatMul", {writer.node("Softmax", {scores}, {{"axis", integer(3)}}), by_head(2, {0, 2, 1, 3})});
  if (!blind.empty()) means = writer.node("Where", {blind, writer.number(0), means});
  return writer.reshape(writer.transpose(means, {0, 2, 1, 3}), {queries, shape_of(2).channels});
}

}  // namespace flatnet::onnx
