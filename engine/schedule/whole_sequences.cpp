#include "schedule/whole_sequences.hpp"

#include <numeric>

#include "schedule/elementwise_group.hpp"
#include "schedule/loops.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

using ir::Value;

/// Adds an outer axis for the steps to a piece of a copy. `from` and `to` are the widths of one step.
std::optional<ir::Piece> at_all_steps(ir::Piece piece, std::size_t steps, std::size_t from, std::size_t to) {
  if (piece.runs == 1) {
    piece.from.stride = from;
    piece.to.stride = to;
  }
  if (piece.runs * piece.from.stride != from || piece.runs * piece.to.stride != to) return std::nullopt;
  piece.runs *= steps;
  return piece;
}

ir::Gather transpose_at_all_steps(ir::Transpose transpose, std::size_t steps) {
  const std::size_t width = transpose.outer * transpose.length;
  ir::Gather gather{{steps, width, 1}, std::vector<std::uint32_t>(width + 1), {}};
  std::iota(gather.starts.begin(), gather.starts.end(), 0U);
  for (std::size_t k = 0; k < width; ++k)
    gather.sources.push_back(
        static_cast<std::uint32_t>(k % transpose.outer * transpose.length + k / transpose.outer));
  return gather;
}

/// Makes the steps further batches, which is possible if the batches are each array's outermost axis.
bool widen_product(ir::MatMul& product, std::size_t steps) {
  for (const auto& [strides, size] : {std::pair{&product.left, product.rows * product.depth},
                                      {&product.right, product.depth * product.columns},
                                      {&product.result, product.rows * product.columns}}) {
    if (product.batches > 1 && strides->batch != size) return false;
    strides->batch = size;
  }
  product.batches *= steps;
  return true;
}

class SequenceWidener {
 public:
  explicit SequenceWidener(const ir::Graph& graph) : graph_(graph), renamed_(graph.size(), none) {
    for (const ir::Part& part : graph.parts()) result_.begin_part(part.layer, part.name);
  }

  std::optional<ir::Graph> run() {
    for (const std::vector<Value>& component : components_of(graph_)) {
      const ir::Node& node = graph_[component[0]];
      if (component.size() > 1) return std::nullopt;
      result_.resume_part(node.part);
      renamed_[component[0]] = node.as<ir::Scan>() ? write_scan(node) : write(node);
      if (renamed_[component[0]] == none) return std::nullopt;
    }
    return std::move(result_);
  }

 private:
  /// Returns the row of a value at all the steps, even if the value is the same at each.
  Value whole(Value value, std::size_t steps) {
    const ir::Node& node = graph_[value];
    if (node.steps > 0 || steps == 0) return renamed_[value];
    if (!ElementwiseGroup::is_uniform(graph_, value))
      return result_.broadcast(renamed_[value], {1, steps, node.width});
    // Weights and constants repeat by themselves to fill any row, and then cost their readers nothing.
    return result_.add(node.primitive, operands_of(node, steps), steps * node.width);
  }

  std::vector<Value> operands_of(const ir::Node& node, std::size_t steps) {
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) operand = whole(operand, steps);
    return operands;
  }

  Value write_scan(const ir::Node& node) {
    using enum ir::Scan::Role;
    const auto [role, steps, order, next] = std::get<ir::Scan>(node.primitive);
    const bool backward = order == ir::Scan::Order::backward;
    if (role == each_step) return renamed_[node.operands[0]];
    if (role == all_steps) return whole(node.operands[0], steps);
    const std::size_t width = node.width;
    if (role == last)
      return result_.slice(whole(node.operands[0], steps), {1, steps, width}, {backward ? 0 : steps - 1, 1});
    const std::size_t rest = (steps - 1) * width;
    ir::Copy shift{{{1, width, {width}, {steps * width, backward ? rest : 0}}}};
    std::vector<Value> operands{node.operands.empty() ? result_.constant(0, width)
                                                      : renamed_[node.operands[0]]};
    if (next != none && rest > 0) {
      shift.pieces.push_back(
          {1, rest, {steps * width, backward ? width : 0}, {steps * width, backward ? 0 : width}});
      operands.push_back(whole(next, steps));
    }
    return result_.add(std::move(shift), std::move(operands), steps * width);
  }

  /// Changes a node's primitive into its form for all the steps, and returns whether it has one.
  [[nodiscard]] bool widen(ir::Primitive& primitive, const ir::Node& node) const {
    const std::size_t steps = node.steps;
    if (const auto* transpose = node.as<ir::Transpose>()) {
      primitive = transpose_at_all_steps(*transpose, steps);
    } else if (auto* broadcast = std::get_if<ir::Broadcast>(&primitive)) {
      broadcast->axis.outer *= steps;
    } else if (auto* reduction = std::get_if<ir::Reduction>(&primitive)) {
      reduction->axis.outer *= steps;
    } else if (auto* gather = std::get_if<ir::Gather>(&primitive)) {
      gather->from.outer *= steps;
    } else if (auto* contract = std::get_if<ir::Contract>(&primitive)) {
      // The host sums a longer dense product in several passes, which a convolution would not follow.
      if (!contract->geometry.is_dense() ||
          std::max(contract->geometry.channels, contract->geometry.filters) > thresholds::pass_depth)
        return false;
      *contract = for_all_steps(*contract, steps);
    } else if (auto* matrices = std::get_if<ir::MatMul>(&primitive)) {
      return widen_product(*matrices, steps);
    } else if (auto* lookup = std::get_if<ir::Lookup>(&primitive)) {
      lookup->bags *= steps;
      return lookup->bag_size == 1 && lookup->parts.size() == 1;
    } else if (auto* copy = std::get_if<ir::Copy>(&primitive)) {
      for (const Value* operand = node.operands.data(); ir::Piece & piece : copy->pieces) {
        const auto wide = at_all_steps(piece, steps, graph_.width(*operand++), node.width);
        if (!wide) return false;
        piece = *wide;
      }
    } else {
      return node.as<ir::Map>() || node.as<ir::Accumulate>();
    }
    return true;
  }

  Value write(const ir::Node& node) {
    ir::Primitive primitive = node.primitive;
    if (node.steps > 0 && !widen(primitive, node)) return none;
    return result_.add(std::move(primitive), operands_of(node, node.steps),
                       std::max<std::size_t>(1, node.steps) * node.width);
  }

  const ir::Graph& graph_;
  std::vector<Value> renamed_;
  ir::Graph result_;
};

}  // namespace

bool prefers_whole_sequences(const Plan& plan, const ir::Graph& graph) {
  if (plan.is_gpu_style() || plan.path() != Path::fused) return true;
  std::size_t steps = 0;
  std::size_t longest_kept = 0;
  for (Value value = 0; value < graph.size(); ++value) {
    const ir::Node& node = graph[value];
    // Such a product cannot have a row in each lane.
    if (node.as<ir::MatMul>()) return true;
    steps = std::max(steps, node.steps);
    // A loop keeps the steps of what leaves it, and of every product's result if there is a backward pass.
    if (node.as<ir::Scan>() || (plan.has_gradient() && node.as<ir::Contract>()))
      longest_kept = std::max(longest_kept, node.as<ir::Scan>() ? node.width : node.steps * node.width);
  }
  const std::size_t rows = plan.goal.has_single_rows() ? 1 : plan.goal.batch;
  const bool has_few_rows = rows > 0 && rows <= thresholds::few_windows;
  return steps >= thresholds::whole_sequence_steps &&
         (has_few_rows || longest_kept > (plan.has_gradient() ? thresholds::looped_training_values
                                                              : thresholds::looped_values));
}

std::optional<ir::Graph> on_whole_sequences(const ir::Graph& graph) { return SequenceWidener(graph).run(); }

ir::Contract for_all_steps(ir::Contract dense, std::size_t steps) {
  dense.geometry.across.input = dense.geometry.across.output = steps;
  return dense;
}

}  // namespace flatnet
