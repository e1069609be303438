#include "solve/residual_probe.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/random.hpp"

namespace flatnet::equations {
namespace {

using LeafKind = RowFormulas::Leaf::Kind;

/// Searches cover the powers of two up to this one, and as far down.
constexpr int widest_exponent = 120;
/// The share by which a spread is widened to find a residual's slope.
constexpr double stretch = 1e-3;

/// Returns the root mean square of the values that are finite, or 0 if none is.
template <class Value>
double root_mean_square(std::size_t count, const Value& value_at) {
  double length = 0;
  double finite = 0;
  for (std::size_t row = 0; row < count; ++row) {
    if (const double value = value_at(row); std::isfinite(value)) {
      length = std::hypot(length, value);
      ++finite;
    }
  }
  return finite == 0 ? 0 : length / std::sqrt(finite);
}

/// Returns a root between two places where the function has opposite signs, unless a pole lies there instead.
template <class Function>
std::optional<double> bisect(const Function& function, double near, double far) {
  const double at_near = function(near);
  const double at_far = function(far);
  if (!std::isfinite(at_near) || !std::isfinite(at_far) || (at_near < 0) == (at_far < 0)) return std::nullopt;
  for (int halvings = 0; halvings < 60; ++halvings) {
    const double middle = std::midpoint(near, far);
    ((function(middle) < 0) == (at_near < 0) ? near : far) = middle;
  }
  return std::abs(function(far)) <= std::abs(at_near) + std::abs(at_far) ? std::optional(far) : std::nullopt;
}

/// Returns the smallest root from 0 up, or else the negative root nearest to 0. Most physical quantities are
/// positive.
template <class Function>
std::optional<double> first_root(const Function& function) {
  if (function(0) == 0) return 0;
  for (const double sign : {1, -1}) {
    double near = 0;
    for (int exponent = -widest_exponent; exponent <= widest_exponent; exponent += 4) {
      const double far = std::ldexp(sign, exponent);
      if (const std::optional<double> root = bisect(function, near, far)) {
        // Where two large values cancel, as in u - 5 - at(u, x=1), rounding alone makes a root. Near a real
        // one, the function's change shrinks with the step.
        const auto change = [&](double step) {
          return std::abs(function(*root * (1 + step)) - function(*root * (1 - step)));
        };
        return change(1e-6) > 0 && change(1e-3) > 30 * change(1e-6) ? root : std::nullopt;
      }
      near = far;
    }
  }
  return std::nullopt;
}

void add_once(std::vector<std::size_t>& list, std::size_t entry) {
  if (std::ranges::count(list, entry) == 0) list.push_back(entry);
}

}  // namespace

ResidualProbe::ResidualProbe(const PointSurvey& survey, const TermSample& term, std::size_t residual) {
  const RowFormulas& all = *term.formulas;
  expr::Graph graph;
  const std::vector<expr::Id> leaves = graph.inputs(all.leaves.size());
  const std::vector<expr::Id> averaged = graph.call(all.averaged, leaves);
  std::vector<expr::Id> roots{graph.call(all.program, leaves)[residual]};
  // A mean reads only earlier leaves, so going backwards finds all the means that the residual needs.
  for (std::size_t place = leaves.size(); place-- > 0;) {
    if (all.leaves[place].kind == LeafKind::mean && graph.program(roots).reads_input(place))
      roots.insert(roots.begin() + 1, averaged[all.leaves[place].index]);
  }
  program_ = graph.program(roots);
  is_squared_ = term.is_squared();
  for (const std::size_t place : program_.drop_unread_inputs()) {
    const RowFormulas::Leaf& leaf = leaves_.emplace_back(all.leaves[place]);
    if (leaf.kind == LeafKind::unknown) unknowns_.push_back(leaf.index);
    if (leaf.kind != LeafKind::output) continue;
    add_once(outputs_, leaf.index);
    if (leaf.by.empty()) add_once(plain_outputs_, leaf.index);
    has_derivatives_ |= !leaf.by.empty();
  }
  // A term of one point, such as an initial condition, is tried there several times.
  constexpr std::size_t fewest_rows = 4;
  while (rows_.size() < fewest_rows) {
    for (const auto& entry : term.rows) {
      const std::uint64_t key = random::draw(1, rows_.size());
      std::vector<double>& row = rows_.emplace_back(leaves_.size());
      for (std::size_t k = 0; k < leaves_.size(); ++k) {
        const RowFormulas::Leaf& leaf = leaves_[k];
        if (leaf.kind == LeafKind::input) row[k] = entry.second[leaf.index];
        if (leaf.kind == LeafKind::column) row[k] = entry.second[survey.lowest.size() + leaf.index];
        // The weights of a quadrature rule have a mean of 1, but not those of a few of its points.
        if (leaf.text == point_weight_column) row[k] = 1;
        if (leaf.kind != LeafKind::output) continue;
        // Random signs keep the parts of a residual from cancelling, as they do in the solution.
        const double draw = random::uniform(key, k) - 0.5;
        row[k] = draw / 2 + std::copysign(0.75, draw);
        for (const std::size_t input : leaf.by) row[k] /= survey.half_width(input);
      }
    }
  }
}

double ResidualProbe::value(const Guess& guess, std::size_t row, std::optional<std::size_t> stretched) const {
  // So few rows tell a mean's size well enough.
  const std::size_t averaged_rows = std::min<std::size_t>(rows_.size(), 8);
  means_.resize(leaves_.size());
  for (std::size_t place = 0, output = 1; output < program_.outputs.size(); ++place) {
    if (leaves_[place].kind != LeafKind::mean) continue;
    double sum = 0;
    for (std::size_t each = 0; each < averaged_rows; ++each) sum += output_at(output, guess, each, stretched);
    means_[place] = sum / static_cast<double>(averaged_rows);
    ++output;
  }
  return output_at(0, guess, row, stretched);
}

double ResidualProbe::output_at(std::size_t output, const Guess& guess, std::size_t row,
                                std::optional<std::size_t> stretched) const {
  const auto of_leaf = [&](std::size_t place) {
    const RowFormulas::Leaf& leaf = leaves_[place];
    if (leaf.kind == LeafKind::unknown) return guess.unknowns[leaf.index];
    if (leaf.kind == LeafKind::mean) return means_[place];
    if (leaf.kind != LeafKind::output) return rows_[row][place];
    return (leaf.by.empty() ? guess.centres[leaf.index] : 0) +
           guess.spreads[leaf.index] * rows_[row][place] * (stretched == place ? 1 + stretch : 1);
  };
  std::vector<double>& values = node_values_;
  values.resize(program_.outputs[output] + 1);
  for (std::size_t id = 0; id < values.size(); ++id) {
    const auto& [op, operands, constant, index] = program_.nodes[id];
    values[id] = op == expr::Op::constant ? constant
                 : op == expr::Op::input
                     ? of_leaf(index)
                     : expr::evaluate(op, values[operands[0]], values[operands[1]], values[operands[2]]);
  }
  return values.back();
}

double ResidualProbe::size_without_means(const Guess& guess) const {
  means_.assign(leaves_.size(), 0);
  return root_mean_square(rows_.size(), [&](std::size_t row) { return output_at(0, guess, row, {}); });
}

double ResidualProbe::size(const Guess& guess) const {
  return root_mean_square(rows_.size(), [&](std::size_t row) { return value(guess, row); });
}

double ResidualProbe::change(const Guess& from, const Guess& to) const {
  return root_mean_square(rows_.size(), [&](std::size_t row) { return value(to, row) - value(from, row); });
}

std::vector<double> ResidualProbe::local_sizes(const Guess& guess, std::size_t points) const {
  std::vector<double> sizes(points);
  for (std::size_t row = 0; row < points; ++row) {
    const double plain = value(guess, row);
    // Each leaf counts by itself, so the parts cannot cancel.
    for (std::size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
      if (leaves_[leaf].kind != LeafKind::output) continue;
      sizes[row] = std::hypot(sizes[row], std::fmax(0, std::abs(value(guess, row, leaf) - plain) / stretch));
    }
  }
  return sizes;
}

double ResidualProbe::variation(const Guess& guess) const {
  const std::vector<double> sizes = local_sizes(guess, rows_.size());
  return root_mean_square(sizes.size(), [&](std::size_t row) { return sizes[row]; });
}

std::vector<double> ResidualProbe::roots(Guess guess, std::size_t output) const {
  std::ranges::fill(guess.spreads, 0);
  std::vector<double> found;
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    const auto residual_at = [&](double centre) {
      guess.centres[output] = centre;
      return value(guess, row);
    };
    // A point at which the output does not matter, as on the other side of a choice, tells nothing of it.
    if (residual_at(0) == 0 && residual_at(1) == 0) continue;
    if (const std::optional<double> root = first_root(residual_at)) found.push_back(*root);
  }
  return found;
}

std::optional<double> ResidualProbe::balancing_spread(Guess guess, std::size_t output) const {
  if (!is_squared_) return spread_of_least_energy(std::move(guess), output);
  guess.spreads[output] = 0;
  const double rest = size(guess);
  if (rest == 0) return std::nullopt;
  Guess varied = guess;
  // A scan, since a function such as exp overflows before the far end.
  for (int exponent = -widest_exponent; exponent <= widest_exponent; ++exponent) {
    varied.spreads[output] = std::ldexp(1.0, exponent);
    if (const double changed = change(guess, varied); changed >= rest)
      return varied.spreads[output] * std::max(0.5, rest / changed);
  }
  return std::nullopt;
}

// An energy is least where its even part, such as a stiffness, has caught up with its odd part, such as a
// load.
std::optional<double> ResidualProbe::spread_of_least_energy(Guess guess, std::size_t output) const {
  guess.spreads[output] = 0;
  Guess up = guess;
  Guess down = guess;
  const double rounding = 8 * DBL_EPSILON * size(guess);
  bool has_load = false;
  for (int exponent = -widest_exponent; exponent <= widest_exponent; ++exponent) {
    up.spreads[output] = std::ldexp(1.0, exponent);
    down.spreads[output] = -up.spreads[output];
    const double even = root_mean_square(rows_.size(), [&](std::size_t row) {
      return value(up, row) + value(down, row) - 2 * value(guess, row);
    });
    const double odd = change(down, up) / 2;
    if (has_load && even > std::max(odd, rounding)) return up.spreads[output];
    has_load |= odd > std::max(even, rounding);
  }
  return std::nullopt;
}

std::optional<ResidualProbe> ResidualProbe::linear_slope(std::size_t unknown) const {
  const auto is_it = [&](const RowFormulas::Leaf& leaf) {
    return leaf.kind == LeafKind::unknown && leaf.index == unknown;
  };
  const auto place = static_cast<std::size_t>(std::ranges::find_if(leaves_, is_it) - leaves_.begin());
  if (place == leaves_.size() || !is_squared_ || has_means()) return std::nullopt;
  expr::Graph graph;
  const expr::Id root = graph.call(program_, graph.inputs(leaves_.size()))[0];
  ResidualProbe slope = *this;
  slope.program_ = graph.program({expr::differentiate(graph, root, graph.input(place), {})});
  return slope.program_.reads_input(place) ? std::nullopt : std::optional(slope);
}

}  // namespace flatnet::equations
