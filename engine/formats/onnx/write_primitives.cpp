#include "core/fail.hpp"
#include "formats/onnx/writer.hpp"
#include "layers/layer_type.hpp"

namespace flatnet::onnx {

Name write_primitives(Writer& writer, const FlatNetwork& network, std::size_t layer, const Names& sources) {
  ir::Graph graph;
  std::vector<Layouts> earlier(layer);
  LayerContext context{graph, network, earlier, layer, false, false};
  for (const std::size_t source : context.layer.sources)
    earlier[source].planar = graph.add(ir::Load{}, {}, network.layer_counts[source]);
  const ir::Value result =
      flatnet::type_of(context.layer.kind).graph(context).as_planar(graph, context.shape);
  Names names = sources;
  while (names.size() <= result) {
    const ir::Node& node = graph[names.size()];
    Names operands;
    for (const ir::Value operand : node.operands) operands.push_back(names[operand]);
    const auto seen_as = [&](const Dims& dims) { return writer.reshape(operands[0], dims); };
    const auto flat = [&](const Name& x) { return writer.reshape(x, {node.width}); };
    if (const auto* map = node.as<ir::Map>()) {
      names.push_back(write_formula(writer, map->program, operands));
    } else if (const auto* parameter = node.as<ir::Parameter>()) {
      std::vector<double> values(node.width);
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = network.weights[parameter->weights.start + i % parameter->weights.count];
      names.push_back(writer.reals({node.width}, std::move(values)));
    } else if (const auto* broadcast = node.as<ir::Broadcast>()) {
      const auto [outer, length, inner] = broadcast->lines;
      names.push_back(flat(
          writer.node("Expand", {seen_as({outer, 1, inner}), writer.integers({1, outer, length, inner})})));
    } else if (const auto* sum = node.as<ir::Reduction>();
               sum != nullptr && sum->kind == ir::Reduction::Kind::sum) {
      const auto [outer, length, inner] = sum->lines;
      names.push_back(
          flat(writer.node("ReduceSum", {seen_as({outer, length, inner}), writer.integers({2})})));
    } else if (const auto* swap = node.as<ir::Transpose>()) {
      names.push_back(flat(writer.node("Transpose", {seen_as({swap->outer, swap->length})},
                                       {{"perm", integer_list({0, 2, 1})}})));
    } else {
      fail("layer {} ({}) has a part that cannot be written as ONNX", layer, to_string(context.layer.kind));
    }
  }
  return names[result];
}

}  // namespace flatnet::onnx
