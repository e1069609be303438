// A graph of primitives, with the calls that layers, losses and derivatives build it by.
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

/// A value is named by the index of the node that computes it.
using Value = std::size_t;

/// Says where some nodes came from, such as a layer's bias. Their derivatives belong to the same part.
struct Part {
  std::size_t layer = none;
  std::string name;
};

struct Node {
  Primitive primitive;
  std::vector<Value> operands;
  /// The elements in a row. It is 0 for a node that only has an effect, such as a store.
  std::size_t width = 0;
  std::size_t part = 0;
  expr::Sign sign = expr::Sign::any;
  std::size_t steps = 0;  ///< If above 0, the node has a value at each of so many steps. See `Scan`.

  /// Returns the later node that a `Scan::Role::previous` reads, or `none`.
  [[nodiscard]] Value next() const { return as<Scan>() != nullptr ? as<Scan>()->next : none; }

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&primitive);
  }
};

/// A list of nodes, in which each comes after its operands. A call that would change nothing, such as a sum
/// along an axis of length 1, adds no node and returns its operand.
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

  /// Starts a new part, to which the nodes that are added next belong.
  void begin_part(std::size_t layer, std::string name);
  /// Makes an earlier part current again, and returns the part that was current.
  std::size_t resume_part(std::size_t part) { return std::exchange(part_, part); }

  Value add(Primitive primitive, std::vector<Value> operands = {}, std::size_t width = 0);

  /// Adds an element-wise formula. The operands are the program's inputs, in order, and have equal widths.
  /// For `guarded`, see `Map`.
  Value map(const expr::Program& program, const std::vector<Value>& operands, bool guarded = false);
  /// The same from text, as in `map("x * x + c", {{"x", x}}, {{"c", 0.5}})`.
  Value map(std::string_view formula, const Operands& operands, const Numbers& numbers = {});
  Value constant(double number, std::size_t width);
  /// Returns a copy of x through which no derivative passes.
  Value detach(Value x);

  Value broadcast(Value x, AxisView axis);
  Value reduce(Reduction::Kind kind, Value x, AxisView axis);
  Value sum(Value x, AxisView axis) { return reduce(Reduction::Kind::sum, x, axis); }
  Value transpose(Value x, std::size_t outer, std::size_t length);
  /// These two keep some positions along an axis: a range of them, or any list.
  Value slice(Value x, AxisView axis, Range places);
  Value select(Value x, AxisView axis, const std::vector<std::size_t>& places);
  /// Concatenates the operands. Each is cut into `runs` equal runs, and the result has the first run of every
  /// operand, then the second, and so on. With a run for each pixel, this joins images along their channels.
  Value concat(const std::vector<Value>& operands, std::size_t runs);
  /// The strides may put the axes in any order, but must reach each element once. It adds any transposes that
  /// the back ends need.
  Value matmul(Value a, Value b, MatMul product);
  /// Returns the winning taps of a max pool. Every call for one pool gives the same node.
  Value winners(Value max_pool);

  /// These four add a `Scan`. `start` may be `none`, for zeros.
  Value each_step(Value x, std::size_t steps);
  Value all_steps(Value x, std::size_t steps);
  Value previous(Value start, std::size_t width, std::size_t steps, Scan::Order order);
  Value last(Value x, std::size_t steps, Scan::Order order);
  /// Closes a recurrence, by telling a `previous` node what it reads.
  void feed_back(Value previous, Value next);
  /// Returns a value that has no steps, repeated at each step. Any other value is returned as it is.
  Value at_each_step(Value x, std::size_t steps);
  Value sum_over_steps(Value x);

  /// Returns for each node whether one of `roots` depends on it, at any step.
  [[nodiscard]] std::vector<bool> needed_by(std::vector<Value> roots) const;
  /// Returns for each node whether it depends on one of `sources`, at any step. A source counts itself.
  [[nodiscard]] std::vector<bool> depending_on(std::vector<bool> sources) const;

 private:
  [[nodiscard]] expr::Sign sign_of(const Node& node) const;

  std::deque<Node> nodes_;
  std::vector<Part> parts_;
  std::size_t part_ = 0;
  std::map<std::pair<Value, AxisView>, Value> broadcasts_;
  std::map<Value, Value> winners_;
};

}  // namespace flatnet::ir
