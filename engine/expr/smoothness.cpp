// A formula's operations do not show whether it is smooth: ELU and asinh have a choice, and a spline has
// many. So this file moves one input at a time until an operation switches to another piece, and compares the
// derivatives on both sides. Where it finds no such point, it assumes the worst that the operation can do.
#include "expr/smoothness.hpp"

#include <algorithm>
#include <cmath>

#include "core/basics.hpp"
#include "core/random.hpp"

namespace flatnet::expr {
namespace {

/// A comparison with a constant this large only guards against overflow.
constexpr double overflow_guard = 1e18;

bool is_kink(Op op) { return op == Op::abs || op == Op::relu || op == Op::min || op == Op::max; }

bool is_step(Op op) {
  return op == Op::sign || op == Op::floor || op == Op::fmod || op == Op::less || op == Op::less_equal ||
         op == Op::gate;
}

/// Returns a number that tells which piece of an operation applies to these operands.
double side_of(Op op, double a, double b) {
  if (op == Op::floor || op == Op::less_equal) return evaluate(op, a, b);
  if (op == Op::fmod) return std::trunc(a / b);
  return op == Op::less || op == Op::min || op == Op::max ? evaluate(Op::less, a, b)
                                                          : evaluate(Op::less, 0, a);
}

/// Whether each node depends on an input.
std::vector<bool> dependents_of(const Program& program, std::size_t input) {
  std::vector<bool> depends;
  depends.reserve(program.nodes.size());
  for (const Node& node : program.nodes) {
    depends.push_back((node.op == Op::input && node.index == input) ||
                      std::ranges::any_of(node.reads(), [&](Id operand) { return depends[operand]; }));
  }
  return depends;
}

/// Returns the points at which to look for a switch, in rising order: 0, and ±1e-12 to ±1e18.
std::vector<double> search_points() {
  std::vector<double> points{0};
  for (int step = -24; step <= 36; ++step)
    points.insert(points.end(), {std::pow(10, step / 2.0), -std::pow(10, step / 2.0)});
  std::ranges::sort(points);
  return points;
}

/// A formula as a function of one input, while the others keep random values. The program's outputs are the
/// two operands that decide the operation's piece, then the formula, and then its derivatives by that input.
class Section {
 public:
  Section(const Program& program, Op op, std::size_t input, std::uint64_t trial, std::size_t& work)
      : program_(program), op_(op), values_(program.nodes.size()), work_(work) {
    const std::vector<bool> moves = dependents_of(program, input);
    for (Id id = 0; id < values_.size(); ++id) {
      if (moves[id]) {
        moving_.push_back(id);
      } else {
        values_[id] = fixed_value(program.nodes[id], random::draw(trial, id));
      }
    }
  }

  /// Returns the lowest order of derivative that jumps at any switch, or the number of orders if none jumps.
  /// Returns `none` if it finds no switch with finite values beside it.
  std::size_t lowest_jump() {
    std::size_t lowest = none;
    for (const auto& [low, high] : intervals_with_switch())
      lowest = std::min(lowest, jump_at(switch_between(low, high)));
    return lowest;
  }

 private:
  /// Returns the value of a node that does not depend on the moving input. A switch among those nodes takes a
  /// side at random, since random inputs might never reach one of its sides.
  [[nodiscard]] double fixed_value(const Node& node, std::uint64_t key) const {
    const bool heads = random::uniform(key, 0) < 0.5;
    const double a = values_[node.operands[0]];
    const double b = values_[node.operands[1]];
    if (node.op == Op::constant) return node.value;
    if (arity(node.op) == 0) return (heads ? 1 : -1) * std::pow(10, 2 * random::uniform(key, 1) - 1);
    if (traits(node.op).gives_truth) return heads ? 1 : 0;
    if (node.op == Op::min || node.op == Op::max) return heads ? a : b;
    if (node.op == Op::relu) return heads ? std::abs(a) : 0;
    if (node.op == Op::floor) return std::floor(a) + (heads ? 2 : 0);
    return evaluate(node.op, a, b, values_[node.operands[2]]);
  }

  /// Sets the input to x, and recomputes the nodes up to `last`.
  void move_to(double x, Id last) {
    for (const Id id : moving_) {
      if (id > last) break;
      const auto [a, b, c] = program_.nodes[id].operands;
      const Op op = program_.nodes[id].op;
      values_[id] = op == Op::input ? x : evaluate(op, values_[a], values_[b], values_[c]);
      ++work_;
    }
  }

  double side_at(double x) {
    move_to(x, std::max(program_.outputs[0], program_.outputs[1]));
    const double a = values_[program_.outputs[0]];
    const double b = values_[program_.outputs[1]];
    return std::isnan(a) ? a : std::isnan(b) ? b : side_of(op_, a, b);
  }

  /// Returns the point at which the operation comes closest to switching, or one where it does switch. This
  /// finds a narrow range, such as abs(x - 3) < 1e-6, that lies between two of the `points`.
  double closest_approach(const std::vector<double>& points) {
    const auto margin = [&](double x) {
      const double side = side_at(x);
      const double a = values_[program_.outputs[0]];
      const double b = program_.outputs[0] == program_.outputs[1] ? 0 : values_[program_.outputs[1]];
      return std::pair{side, std::fmin(std::abs(a - b), HUGE_VAL)};
    };
    const auto best = std::ranges::min_element(points.begin() + 1, points.end() - 1, {},
                                               [&](double x) { return margin(x).second; });
    const double side = side_at(*best);
    double low = best[-1];
    double high = best[1];
    for (int step = 0; step < 80; ++step) {
      const double third = (high - low) / 3;
      const auto [left_side, left] = margin(low + third);
      if (left_side != side) return low + third;
      left < margin(high - third).second ? high -= third : low += third;
    }
    return low;
  }

  /// A periodic formula switches without end, so only the intervals nearest to 0 are kept.
  std::vector<std::pair<double, double>> intervals_with_switch() {
    constexpr std::size_t most = 6;
    std::vector<double> points = search_points();
    const double closest = closest_approach(points);
    points.insert(std::ranges::upper_bound(points, closest), closest);
    std::vector<double> sides(points.size());
    std::ranges::transform(points, sides.begin(), [&](double x) { return side_at(x); });
    std::vector<std::pair<double, double>> intervals;
    for (std::size_t k = 1; k < points.size(); ++k) {
      if (std::islessgreater(sides[k - 1], sides[k])) intervals.emplace_back(points[k - 1], points[k]);
    }
    std::ranges::sort(intervals, {}, [](const auto& each) {
      return std::pair(std::abs(each.first + each.second), each.first);
    });
    intervals.resize(std::min(intervals.size(), most));
    return intervals;
  }

  double switch_between(double low, double high) {
    const double side = side_at(low);
    for (int halving = 0; halving < 56; ++halving) {
      const double middle = (low + high) / 2;
      (side_at(middle) == side ? low : high) = middle;
    }
    return low;
  }

  /// The formula and its derivatives on both sides of a point.
  struct Sides {
    std::vector<double> left;
    std::vector<double> right;

    [[nodiscard]] double size(std::size_t k) const {
      return std::fmax(std::abs(left[k]), std::abs(right[k]));
    }
    [[nodiscard]] double gap(std::size_t k) const { return std::abs(left[k] - right[k]); }
    [[nodiscard]] double change_from(const Sides& other, std::size_t k) const {
      return std::abs(left[k] - other.left[k]) + std::abs(right[k] - other.right[k]);
    }
  };

  Sides around(double x, double distance) {
    const auto at = [&](double place) {
      move_to(place, static_cast<Id>(values_.size()));
      std::vector<double> derivatives;
      for (const Id output : std::span(program_.outputs).subspan(2)) derivatives.push_back(values_[output]);
      return derivatives;
    };
    return {at(x - distance), at(x + distance)};
  }

  std::size_t jump_at(double x) {
    // A gap that float32's rounding would hide is no jump. Imported formulas have their constants rounded so.
    constexpr double rounding = 0x1p-22;
    // The distances are short even beside a large x, so that a slope cannot hide a jump, but float64 must
    // resolve them.
    const double scale = std::clamp(std::abs(x), 1e-6, 100.0);
    const Sides far = around(x, std::max(1e-2 * scale, 1e-9 * std::abs(x)));
    const Sides near = around(x, std::max(1e-7 * scale, 1e-13 * std::abs(x)));
    const Sides nearest = around(x, std::max(1e-10 * scale, 1e-15 * std::abs(x)));
    const std::size_t count = nearest.left.size();
    if (!std::isfinite(nearest.left[0]) && !std::isfinite(nearest.right[0])) return none;
    // The scale that the lower derivatives suggest for the current one. The formula's value does not count,
    // since adding a constant would change it.
    double inherited = 0;
    for (std::size_t k = 0; k < count; ++k) {
      const bool diverges = !std::isfinite(nearest.gap(k)) ||
                            (nearest.size(k) > 1.1 * near.size(k) && near.size(k) > 1.1 * far.size(k));
      // A value that diverges marks the edge of the formula's domain, which no solution crosses.
      if (diverges) return k == 0 ? count : k;
      const double size = nearest.size(k) + inherited;
      // If the two sides meet, their gap is small compared with how much they changed on the approach.
      const double allowed = std::max(nearest.change_from(near, k) / 2, nearest.change_from(far, k) * 1e-6);
      if (nearest.gap(k) > std::max(rounding * size, allowed)) return k;
      if (k > 0) inherited = size / std::max(std::abs(x), 1.0);
    }
    return count;
  }

  const Program& program_;
  Op op_;
  std::vector<double> values_;
  std::vector<Id> moving_;
  std::size_t& work_;
};

class BreakFinder {
 public:
  BreakFinder(const Program& program, std::size_t order) : program_(program), order_(order) {}

  std::vector<Break> find() {
    const bool has_root = std::ranges::any_of(
        program_.nodes, [](const Node& node) { return node.op == Op::sqrt || node.op == Op::power; });
    std::vector<Break> breaks;
    for (Id id = 0; id <= program_.outputs[0]; ++id) {
      const Node& node = program_.nodes[id];
      // The root of a square is an `abs` by another name.
      const bool is_square =
          node.op == Op::power || (node.op == Op::multiply && node.operands[0] == node.operands[1]);
      if (!is_kink(node.op) && !is_step(node.op) && !(has_root && is_square)) continue;
      if (Break found = examine(id); found.order < order_) breaks.push_back(std::move(found));
    }
    return breaks;
  }

 private:
  /// The most node evaluations for one formula. They take about a second, and only a huge formula needs them.
  static constexpr std::size_t most_work = std::size_t{1} << 26;

  Break examine(Id id) {
    const Node& node = program_.nodes[id];
    Program marked = program_;
    const bool has_two = arity(node.op) == 2 && node.op != Op::gate;
    marked.outputs = {node.operands[0], node.operands[has_two ? 1 : 0], program_.outputs[0]};
    Graph graph;
    const std::size_t count = program_.input_count();
    std::vector<Id> ids = graph.call(marked, graph.inputs(count));
    Break found{id, graph.program({ids[0], ids[1]}).drop_unread_inputs(), order_};
    if (never_switches(graph, node.op, ids[0], ids[1])) return found;

    std::size_t lowest = none;
    for (const std::size_t input : found.inputs) lowest = std::min(lowest, along(graph, ids, node.op, input));
    if (lowest == none && !is_kink(node.op) && !is_step(node.op)) return found;
    if (lowest == none) {
      // The switch may lie in a narrow range that the search missed. An operand that moves freely is sure to
      // reach it.
      const Id operand = ids[graph[ids[0]].op == Op::constant ? 1 : 0];
      for (Id& each : ids) each = graph.substitute(each, operand, graph.input(count));
      lowest = along(graph, ids, node.op, count);
    }
    found.order = lowest != none ? lowest : is_kink(node.op) ? 1 : 0;
    return found;
  }

  static bool never_switches(const Graph& graph, Op op, Id a, Id b) {
    const auto is_huge = [&](Id id) {
      return graph[id].op == Op::constant && std::abs(graph[id].value) >= overflow_guard;
    };
    if (op == Op::abs || op == Op::relu) return signs_up_to(graph, a, {})[a] == Sign::never_negative;
    return op != Op::fmod && (is_huge(a) || is_huge(b));
  }

  /// Returns the lowest order that jumps as one input moves, or `none` if that could not be found out. `ids`
  /// are the switch's two operands and the formula.
  std::size_t along(Graph& graph, std::vector<Id> ids, Op op, std::size_t input) {
    while (ids.size() < 2 + order_ && work_ <= most_work) {
      // Adding a node to a graph takes far longer than evaluating one.
      work_ += std::size_t{64} * ids.back();
      ids.push_back(differentiate(graph, ids.back(), graph.input(input), {}));
    }
    if (work_ > most_work) return none;
    const Program program = graph.program(ids);
    const auto is_input = [](const Node& node) { return node.op == Op::input; };
    const std::uint64_t trials = std::ranges::count_if(program.nodes, is_input) == 1 ? 1 : 32;
    std::size_t lowest = none;
    for (std::uint64_t trial = 0; trial < trials && lowest != 0; ++trial)
      lowest = std::min(lowest, Section(program, op, input, trial, work_).lowest_jump());
    return lowest;
  }

  const Program& program_;
  std::size_t order_;
  std::size_t work_ = 0;
};

}  // namespace

bool may_jump(const Program& program) {
  const auto has = [&](const auto& test) { return std::ranges::any_of(program.nodes, test, &Node::op); };
  const auto tests_a_value = [](Op op) { return traits(op).gives_truth || op == Op::select; };
  // A quotient of two kinks jumps, as abs(x) / x does.
  return has(is_step) || has(tests_a_value) || has([](Op op) { return op == Op::power; }) ||
         (has([](Op op) { return op == Op::divide; }) &&
          has([](Op op) { return is_kink(op) || op == Op::sqrt; }));
}

std::vector<Break> breaks_below(const Program& program, std::size_t order) {
  if (order == 0 || (order == 1 && !may_jump(program))) return {};
  return BreakFinder(program, order).find();
}

}  // namespace flatnet::expr
