#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "schedule/step.hpp"

namespace flatnet {

/// The cell-wise nodes that one step computes, as one formula. Equal subexpressions are computed once.
class CellGroup {
 public:
  struct Read {
    enum class Access : std::uint8_t { cell, line, parameter };
    ir::Value value;
    Access access;
  };
  struct Result {
    ir::Value value;
    expr::Id formula;
    std::optional<ir::Reduction::Kind> reduction{};
  };

  CellGroup(const ir::Graph& graph, std::size_t width) : graph_(graph), axis_{width} {}

  /// Parameters, scalars and formulas of only those need no slot, since each reader works them out.
  static bool is_uniform(const ir::Graph& graph, ir::Value value);

  /// Makes a product's sum the input 0, and the only result so far.
  void start_from(ir::Value sum);
  /// Whether it has room for a node of this many cells, lines and operands.
  [[nodiscard]] bool fits(ir::AxisView axis, std::size_t operands, std::size_t nodes) const;
  /// Computes a map or a reduction of these operands. Any other value is copied from its one operand.
  void add(ir::Value value, const std::vector<ir::Value>& operands, ir::AxisView axis);

  [[nodiscard]] bool computes(ir::Value value) const;
  [[nodiscard]] const std::vector<Read>& reads() const { return reads_; }
  [[nodiscard]] const std::vector<Result>& results() const { return results_; }

  /// Completes a step that is a map or a product. It writes the results that are marked in `needed`.
  void complete(Step& step, const std::vector<bool>& needed) const;

 private:
  expr::Id formula_of(ir::Value value);
  expr::Id read(ir::Value value, Read::Access access);

  const ir::Graph& graph_;
  ir::AxisView axis_;
  expr::Graph cells_;
  std::size_t nodes_ = 0;
  std::map<ir::Value, expr::Id> known_;
  std::vector<Read> reads_;
  std::vector<Result> results_;
};

}  // namespace flatnet
