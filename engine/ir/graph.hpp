#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/basics.hpp"
#include "ir/primitives.hpp"

namespace flatnet::ir {

/// The number of the node that gives it.
using Value = std::size_t;

/// Where nodes came from, such as a layer's bias. Their derivatives belong to the same part.
struct Part {
  std::size_t layer = none;
  std::string name;
};

struct Node {
  Primitive primitive;
  std::vector<Value> operands;
  std::size_t width = 0;  ///< Cells in a row. A node with none is there for its effect.
  std::size_t part = 0;
  expr::Sign sign = expr::Sign::any;

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&primitive);
  }
};

/// Nodes, each after its operands. A call that would change nothing returns its operand.
class Graph {
 public:
  using Operands = std::vector<std::pair<std::string, Value>>;
  using Numbers = std::vector<std::pair<std::string, double>>;

  /// A reference stays valid while nodes are added.
  [[nodiscard]] const Node& operator[](Value value) const { return nodes_[value]; }
  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  [[nodiscard]] std::size_t width(Value value) const { return nodes_[value].width; }
  [[nodiscard]] bool has_effects() const { return std::ranges::count(nodes_, 0U, &Node::width) > 0; }
  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }

  /// The nodes that follow belong to this part.
  void begin_part(std::size_t layer, std::string name);
  /// Returns the part that was current.
  std::size_t resume_part(std::size_t part) { return std::exchange(part_, part); }

  Value add(Primitive primitive, std::vector<Value> operands = {}, std::size_t width = 0);

  /// The operands are the program's inputs in order, and have one width. For `guarded`, see `Map`.
  Value map(const expr::Program& program, const std::vector<Value>& operands, bool guarded = false);
  Value map(std::string_view formula, const Operands& operands, const Numbers& numbers = {});
  Value constant(double number, std::size_t width);
  /// The same numbers, through which no derivative passes.
  Value detach(Value x);

  Value broadcast(Value x, AxisView axis);
  Value reduce(Reduction::Kind kind, Value x, AxisView axis);
  Value sum(Value x, AxisView axis) { return reduce(Reduction::Kind::sum, x, axis); }
  Value transpose(Value x, std::size_t outer, std::size_t length);
  /// Some neighbouring places of each line, or any of them.
  Value slice(Value x, AxisView axis, Range places);
  Value select(Value x, AxisView axis, const std::vector<std::size_t>& places);
  /// Each row is `runs` stretches, and each stretch has its share of every operand in turn.
  Value concat(const std::vector<Value>& operands, std::size_t runs);
  Value winners(Value max_pool);

 private:
  [[nodiscard]] expr::Sign sign_of(const Node& node) const;

  std::deque<Node> nodes_;
  std::vector<Part> parts_;
  std::size_t part_ = 0;
  std::map<std::pair<Value, AxisView>, Value> broadcasts_;
  std::map<Value, Value> winners_;
};

}  // namespace flatnet::ir
