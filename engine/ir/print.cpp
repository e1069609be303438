#include "ir/print.hpp"

#include <fmt/ranges.h>

#include "expr/print.hpp"

namespace flatnet::ir {
namespace {

/// Returns an enumerator's name. `names` are in the order of its enum.
template <class Enum>
std::string named(Enum value, std::initializer_list<const char*> names) {
  return std::vector(names).at(static_cast<std::size_t>(value));
}

std::string text_of(Runs runs) { return fmt::format("{} step {}", runs.offset, runs.stride); }
std::string text_of(const Piece& piece) {
  return fmt::format("{}x{} from {} to {}", piece.runs, piece.length, text_of(piece.from), text_of(piece.to));
}
std::string text_of(const Corners::Level& level) {
  return fmt::format("{} entries{}", level.entries, level.hashed ? " hashed" : "");
}
std::string text_of(Range range) { return fmt::format("{}..{}", range.start, range.start + range.count); }
std::string text_of(AxisView axis) { return fmt::format("{}x{}x{}", axis.outer, axis.length, axis.inner); }
std::string text_of(double number) { return fmt::format("{}", number); }

std::string text_of(const Geometry& g) {
  std::string shapes = fmt::format("{} -> {}", to_string(g.input()), to_string(g.output()));
  if (g.is_dense()) return shapes;
  return fmt::format("{}, window {}x{}, stride {}x{}, dilation {}x{}, padding {}+{} x {}+{}, groups {}",
                     shapes, g.down.taps, g.across.taps, g.down.stride, g.across.stride, g.down.dilation,
                     g.across.dilation, g.down.before, g.down.after, g.across.before, g.across.after,
                     g.groups);
}

template <class Entry>
std::string text_of(const std::vector<Entry>& list) {
  constexpr std::size_t most = 8;
  std::vector<std::string> shown(std::min(list.size(), most));
  for (std::size_t i = 0; i < shown.size(); ++i) shown[i] = text_of(list[i]);
  return fmt::format("{{{}{}}}", fmt::join(shown, ", "), list.size() > most ? ", ..." : "");
}

std::string weights_text(Range weights, bool trainable) {
  return fmt::format("{}weights {}", trainable ? "" : "frozen ", text_of(weights));
}

/// Returns `name[first, second]`, without the attributes that are empty.
std::string tagged(std::string_view name, std::vector<std::string> attributes) {
  std::erase(attributes, "");
  return fmt::format("{}[{}]", name, fmt::join(attributes, ", "));
}

/// Returns a primitive's name and attributes. `operands` are the names to use in a map's formula.
std::string primitive_text(const Primitive& primitive, const std::vector<std::string>& operands) {
  const Overloaded text{
      [](const Load& p) { return tagged("load", {named(p.port, {"inputs", "targets", "direction"})}); },
      [](const Scalar& p) { return tagged("scalar", {named(p.name, {"loss_scale", "report_scale"})}); },
      [](const Parameter& p) { return tagged("parameter", {weights_text(p.weights, p.trainable)}); },
      [](const Constant& p) { return tagged("constant", {p.values.empty() ? "iota" : text_of(p.values)}); },
      [](const Mask& p) { return fmt::format("mask[rate {}, {}x{}]", p.rate, p.pixels, p.channels); },
      [](const Store& p) {
        return tagged("store", {named(p.port, {"outputs", "derivatives", "losses"}),
                                p.port == Store::Port::derivatives ? text_of(p.to) : ""});
      },
      [](const Accumulate& p) { return tagged("accumulate", {weights_text(p.weights, true)}); },
      [&](const Map& p) {
        return tagged("map", {expr::print(p.program, operands), p.differentiable ? "" : "detached",
                              p.guarded ? "guarded" : ""});
      },
      [](const Broadcast& p) { return tagged("broadcast", {text_of(p.axis)}); },
      [](const Reduction& p) {
        return tagged("reduction", {named(p.kind, {"sum", "max"}), text_of(p.axis)});
      },
      [](const Transpose& p) { return fmt::format("transpose[{}x{}]", p.outer, p.length); },
      [](const Copy& p) { return tagged("copy", {text_of(p.pieces)}); },
      [](const Gather& p) {
        return tagged("gather", {text_of(p.from), text_of(p.starts), text_of(p.sources)}) +
               (p.factors.empty() ? "" : " times " + text_of(p.factors));
      },
      [](const Contract& p) {
        return tagged("contract", {named(p.role, {"forward", "transposed", "gradient"}), text_of(p.geometry),
                                   weights_text(p.weight_range(), p.trainable)});
      },
      [](const MatMul& p) {
        const auto strides = [](MatMul::Strides each) {
          return fmt::format("({} {} {})", each.batch, each.row, each.column);
        };
        return fmt::format("matmul[{} of {}x{}x{}, strides {} {} {}]", p.batches, p.rows, p.depth, p.columns,
                           strides(p.left), strides(p.right), strides(p.result));
      },
      [](const Pool& p) {
        const std::string role =
            named(p.role, {"max", "winners", "pick", "pick_transposed", "average", "average_transposed"});
        return tagged("pool", {role, text_of(p.geometry), p.count_padding ? "counts padding" : ""});
      },
      [](const Scan& p) {
        return tagged("scan", {named(p.role, {"each_step", "all_steps", "previous", "last", "carry"}),
                               fmt::format("{} steps", p.steps), named(p.order, {"forward", "backward", ""}),
                               p.next == none ? "" : fmt::format("of %{}", p.next)});
      },
      [](const Delay& p) { return fmt::format("delay[{} rows]", p.lag); },
      [](const Corners& p) { return tagged("corners", {text_of(p.levels)}); },
      [](const Lookup& p) {
        return fmt::format("lookup[{}, {} bags of {}, entries {}, {}]",
                           named(p.role, {"gather", "products", "scatter"}), p.bags, p.bag_size,
                           text_of(p.parts),
                           weights_text({p.weights, p.entries() * p.features}, p.trainable));
      }};
  return std::visit(text, primitive);
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    std::vector<std::string> operands(node.operands.size());
    for (std::size_t k = 0; k < operands.size(); ++k) operands[k] = fmt::format("%{}", node.operands[k]);
    std::string line = fmt::format("%{} = {}", value, primitive_text(node.primitive, operands));
    if (!operands.empty() && !node.as<Map>()) line += fmt::format("({})", fmt::join(operands, ", "));
    line += fmt::format(" : {}", node.width);
    if (node.steps > 0) line += " a step";
    if (!graph.parts().empty()) {
      const auto& [layer, name] = graph.parts()[node.part];
      line = fmt::format("{:<64}  # {}{}", line, layer == none ? "" : fmt::format("layer {}, ", layer), name);
    }
    text += line + '\n';
  }
  return text;
}

}  // namespace flatnet::ir
