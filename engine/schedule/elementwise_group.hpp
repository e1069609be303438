// Merges the element-wise nodes that fusion gives to one step into a single formula with several results.
// Equal subexpressions are then computed once.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "schedule/step.hpp"

namespace flatnet {

class ElementwiseGroup {
 public:
  /// An input of the formula. A broadcast operand has one value for each slice.
  struct Read {
    enum class Access : std::uint8_t { element, slice, parameter };
    ir::Value value;
    Access access;
  };
  struct Result {
    ir::Value value;
    expr::Id formula;
    std::optional<ir::Reduction::Kind> reduction{};
  };

  ElementwiseGroup(const ir::Graph& graph, std::size_t width) : graph_(graph), axis_{width} {}

  /// Whether a value is the same in every row: a parameter, a scalar, or a formula of only those. It needs no
  /// slot, since each reader computes it.
  static bool is_uniform(const ir::Graph& graph, ir::Value value);

  /// Starts a product's epilogue. The product's sum becomes input 0, and the only result so far.
  void start_from(ir::Value sum);
  /// Whether the group can take a node along this axis, with so many operands and so long a formula.
  [[nodiscard]] bool fits(ir::AxisView axis, std::size_t operands, std::size_t nodes) const;
  /// Adds a map or a reduction of these operands. A value that is its own operand is just written to a slot.
  void add(ir::Value value, const std::vector<ir::Value>& operands, ir::AxisView axis);

  [[nodiscard]] bool computes(ir::Value value) const;
  [[nodiscard]] const std::vector<Read>& reads() const { return reads_; }
  [[nodiscard]] const std::vector<Result>& results() const { return results_; }

  /// Gives a map or a product its formula and its slots. Only the results that `needed` marks get a slot.
  void complete(Step& step, const std::vector<bool>& needed) const;

 private:
  expr::Id formula_of(ir::Value value);
  expr::Id read(ir::Value value, Read::Access access);

  const ir::Graph& graph_;
  ir::AxisView axis_;
  expr::Graph formula_;
  std::size_t nodes_ = 0;
  std::map<ir::Value, expr::Id> known_;
  std::vector<Read> reads_;
  std::vector<Result> results_;
};

}  // namespace flatnet
