// Exports a layer that ONNX has no operator for, by translating each primitive of the layer's graph.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "formats/onnx/writer.hpp"
#include "layers/layer_type.hpp"

namespace flatnet::onnx {
namespace {

/// Writes nodes whose values are [rows][elements], or [1][elements] where all rows are alike.
class PrimitiveWriter {
 public:
  PrimitiveWriter(Writer& writer, const FlatNetwork& network, const ir::Graph& graph, Names sources)
      : writer_(writer), network_(network), graph_(graph), names_(std::move(sources)) {}

  /// Writes the nodes up to `result`, and returns its name. That is empty if a primitive has no form in ONNX.
  Name up_to(ir::Value result) {
    while (names_.size() <= result) {
      node_ = &graph_[names_.size()];
      operands_.clear();
      for (const ir::Value operand : node_->operands) operands_.push_back(names_[operand]);
      names_.push_back(std::visit([&](const auto& primitive) { return write(primitive); }, node_->primitive));
      if (names_.back().empty()) return {};
    }
    return names_[result];
  }

 private:
  Name seen_as(const Dims& dims) { return writer_.reshape(operands_[0], dims); }
  Name flat(const Name& x) { return writer_.reshape(x, {node_->width}); }
  Name apply(const char* op, const Name& a, const Name& b) { return writer_.node(op, {a, b}); }
  Name sum_along(const Name& x, std::size_t axis) { return apply("ReduceSum", x, writer_.integers({axis})); }
  Name take(const Name& x, const Dims& places, std::size_t axis) {
    return writer_.node("Gather", {x, writer_.integers(places)}, {{"axis", integer(axis)}});
  }
  Name weights(std::size_t start, Dims dims) {
    const auto own = std::span(network_.weights).subspan(start, count(dims));
    return writer_.reals(std::move(dims), {own.begin(), own.end()});
  }
  Name choose(const Name& condition, const Name& a, const Name& b) {
    return writer_.node("Where", {condition, a, b});
  }

  template <class Other>
  Name write(const Other& /*primitive*/) {
    return {};
  }

  Name write(const ir::Map& map) {
    if (operands_.empty()) return write(ir::Constant{std::vector(node_->width, map.program.nodes[0].value)});
    return write_formula(writer_, map.program, operands_);
  }

  Name write(const ir::Constant& constant) { return writer_.reals({1, node_->width}, constant.values); }

  Name write(const ir::Parameter& parameter) {
    std::vector<double> values(node_->width);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = network_.weights[parameter.weights.start + i % parameter.weights.count];
    return writer_.reals({node_->width}, std::move(values));
  }

  Name write(const ir::Broadcast& broadcast) {
    const auto [outer, length, inner] = broadcast.axis;
    return flat(apply("Expand", seen_as({outer, 1, inner}), writer_.integers({1, outer, length, inner})));
  }

  Name write(const ir::Reduction& reduction) {
    const auto [outer, length, inner] = reduction.axis;
    return reduction.kind == ir::Reduction::Kind::sum ? flat(sum_along(seen_as({outer, length, inner}), 2))
                                                      : Name();
  }

  Name write(const ir::Transpose& swap) {
    return flat(writer_.transpose(seen_as({swap.outer, swap.length}), {0, 2, 1}));
  }

  // The next two rely on what layers make: a copy that fills every element, and a gather with one source for
  // each.

  Name write(const ir::Copy& copy) {
    Dims places(node_->width);
    std::size_t start = 0;
    for (std::size_t k = 0; k < copy.pieces.size(); start += graph_.width(node_->operands[k++])) {
      const auto [runs, length, from, to] = copy.pieces[k];
      for (std::size_t i = 0; i < runs * length; ++i)
        places[to.offset + i / length * to.stride + i % length] =
            start + from.offset + i / length * from.stride + i % length;
    }
    const Name all =
        operands_.size() == 1 ? operands_[0] : writer_.node("Concat", operands_, {{"axis", integer(1)}});
    return start == places.size() && std::ranges::is_sorted(places) ? all : take(all, places, 1);
  }

  Name write(const ir::Gather& gather) {
    const auto [outer, length, inner] = gather.from;
    return flat(take(seen_as({outer, length, inner}), {gather.sources.begin(), gather.sources.end()}, 2));
  }

  Name write(const ir::Contract& product) {
    if (!product.geometry.is_dense()) return {};
    return apply("MatMul", operands_[0],
                 weights(product.weights, {product.geometry.channels, product.geometry.filters}));
  }

  /// This operator set has no XOR of numbers, so a hash adds up each of its 32 bits modulo 2.
  Name write(const ir::Corners& grid) {
    constexpr std::size_t bits = 32;
    const std::size_t levels = grid.levels.size();
    const auto of_levels = [&](const auto& number) {
      Constant row{Type::integer, {levels, 1}, {}};
      for (const ir::Corners::Level& level : grid.levels) row.values.push_back(number(level));
      return writer_.constant(row);
    };
    Dims place_values(bits);
    for (std::size_t bit = 0; bit < bits; ++bit) place_values[bit] = std::size_t{1} << bit;
    const Name powers = writer_.integers(place_values);
    const Name wrap = writer_.integers({std::size_t{1} << bits});
    const Name low = writer_.number(-ir::Corners::farthest_cell);
    const Name high = writer_.number(ir::Corners::farthest_cell);
    Name sum;
    Name bit_sums;
    for (std::size_t axis = 0; axis < operands_.size(); ++axis) {
      const Name above = choose(apply("Greater", operands_[axis], low), operands_[axis], low);
      const Name cell = writer_.reshape(
          writer_.cast(choose(apply("Less", above, high), above, high), int64_code), {1, levels, 1});
      Constant further{Type::integer, {std::size_t{1} << operands_.size(), 1, 1}, {}};
      for (std::size_t corner = 0; corner < further.dims[0]; ++corner)
        further.values.push_back(static_cast<double>(corner >> axis & 1));
      const Name strides = of_levels([&](const auto& level) { return level.strides.at(axis); });
      const Name term =
          apply("Mod", apply("Mul", apply("Add", cell, writer_.constant(further)), strides), wrap);
      sum = axis == 0 ? term : apply("Add", sum, term);
      const Name shifted = apply("Div", term, powers);
      bit_sums = axis == 0 ? shifted : apply("Add", bit_sums, shifted);
    }
    const Name hash = sum_along(apply("Mul", apply("Mod", bit_sums, writer_.integers({2})), powers), 3);
    const Name is_hashed =
        apply("Equal", of_levels([](const auto& level) { return level.hashed; }), writer_.integers({1}));
    const Name index = choose(is_hashed, hash, apply("Mod", sum, wrap));
    const Name entries = of_levels([](const auto& level) { return level.entries; });
    return flat(writer_.cast(apply("Mod", index, entries), writer_.real_code()));
  }

  Name write(const ir::Lookup& lookup) {
    Dims starts;
    std::vector<double> counts;
    for (const Range part : lookup.parts) {
      starts.push_back(part.start);
      counts.push_back(static_cast<double>(part.count));
    }
    const Name zero = writer_.number(0);
    const Name indexes = seen_as({lookup.bag_size, lookup.bags});
    const Name inside = apply("And", apply("GreaterOrEqual", indexes, zero),
                              apply("Less", indexes, writer_.reals({counts.size()}, counts)));
    const Name entries = apply(
        "Gather", weights(lookup.weights, {lookup.entries(), lookup.features}),
        apply("Add", writer_.cast(choose(inside, indexes, zero), int64_code), writer_.integers(starts)));
    const Name factors = choose(inside, writer_.reshape(operands_[1], {lookup.bag_size, lookup.bags}),
                                writer_.number(std::nan("")));
    return flat(
        sum_along(apply("Mul", entries, writer_.reshape(factors, {lookup.bag_size, lookup.bags, 1})), 1));
  }

  Writer& writer_;
  const FlatNetwork& network_;
  const ir::Graph& graph_;
  Names names_;
  const ir::Node* node_ = nullptr;
  Names operands_;
};

}  // namespace

Name write_primitives(Writer& writer, const FlatNetwork& network, std::size_t layer, const Names& sources) {
  ir::Graph graph;
  std::vector<Layouts> earlier(layer);
  LayerContext context{graph, network, earlier, layer, false, false};
  for (const std::size_t source : context.layer.sources)
    earlier[source].planar = graph.add(ir::Load{}, {}, network.layer_counts[source]);
  const ir::Value result =
      flatnet::type_of(context.layer.kind).graph(context).as_planar(graph, context.shape);
  Name name = PrimitiveWriter(writer, network, graph, sources).up_to(result);
  if (name.empty())
    fail("layer {} ({}) has a part that cannot be written as ONNX", layer, to_string(context.layer.kind));
  return name;
}

}  // namespace flatnet::onnx
