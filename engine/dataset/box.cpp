#include "dataset/box.hpp"

#include <algorithm>
#include <array>
#include <boost/math/special_functions/legendre.hpp>
#include <cmath>
#include <set>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/random.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {
namespace {

/// A quadrature rule on [0, 1] whose weights have a mean of 1.
struct Rule {
  std::vector<double> places;
  std::vector<double> weights;
};

/// Returns a composite Gauss-Legendre rule of at least so many points. One long rule would crowd its points
/// at the ends, and leave gaps in the middle in which a network could cheat.
Rule gauss_rule(std::size_t points) {
  constexpr std::size_t most_in_panel = 16;
  const std::size_t panels = ceil_div(points, most_in_panel);
  const auto order = static_cast<int>(ceil_div(points, panels));
  Rule rule;
  for (std::size_t panel = 0; panel < panels; ++panel) {
    for (const double zero : boost::math::legendre_p_zeros<double>(order)) {
      const double slope = boost::math::legendre_p_prime(order, zero);
      for (const double place : std::set{-zero, zero}) {
        rule.places.push_back((static_cast<double>(panel) + (1 + place) / 2) / static_cast<double>(panels));
        rule.weights.push_back(order / ((1 - zero * zero) * slope * slope));
      }
    }
  }
  return rule;
}

std::vector<double> gauss_points(const Box& box) {
  const auto dimension = static_cast<double>(dimension_of(box));
  const Rule rule = gauss_rule(
      static_cast<std::size_t>(std::lround(std::pow(static_cast<double>(point_count(box)), 1 / dimension))));
  const std::size_t along = rule.places.size();
  const auto count = static_cast<std::size_t>(std::llround(std::pow(static_cast<double>(along), dimension)));
  std::vector<double> values;
  for (std::size_t point = 0; point < count; ++point) {
    double weight = 1;
    std::size_t digits = point;
    for (const Box::Side& side : box.sides) {
      values.push_back(std::lerp(side.low, side.high, rule.places[digits % along]));
      if (side.low == side.high) continue;
      weight *= rule.weights[digits % along];
      digits /= along;
    }
    values.push_back(weight);
  }
  return values;
}

}  // namespace

void check_box(const Box& box) {
  std::set<std::string_view> names;
  for (const auto& [name, low, high] : box.sides) {
    if (!names.insert(name).second) fail("the box has two sides named {}", quote(name));
    if (!std::isfinite(high - low) || low > high)
      fail("the box has {} from {} to {}; the ends must be finite and in order", quote(name), low, high);
  }
  if (box.points > limits::box_values / box.sides.size())
    fail("the box is to have {} points; the limit is {}", box.points, limits::box_values / box.sides.size());
}

std::size_t dimension_of(const Box& box) {
  return static_cast<std::size_t>(
      std::ranges::count_if(box.sides, [](const Box::Side& side) { return side.low != side.high; }));
}

std::size_t point_count(const Box& box) {
  constexpr std::array<std::size_t, 5> usual{1, 512, 2304, 8000, 16384};
  return box.points > 0 && dimension_of(box) > 0 ? box.points
                                                 : usual.at(std::min(dimension_of(box), usual.size() - 1));
}

// This is Roberts's sequence. Its steps are the inverse powers of the root of x^(d + 1) = x + 1.
std::vector<double> even_points(const Box& box, std::size_t count, std::uint64_t key) {
  const auto dimension = static_cast<double>(dimension_of(box));
  double root = 2;
  for (int round = 0; round < 60; ++round) root = std::pow(1 + root, 1 / (dimension + 1));
  const std::size_t width = box.sides.size();
  std::vector<double> values(count * width);
  double step = 1;
  for (std::size_t column = 0; column < width; ++column) {
    const Box::Side& side = box.sides[column];
    if (side.low != side.high) step /= root;
    const double start = random::uniform(key, column);
    for (std::size_t point = 0; point < count; ++point) {
      const auto number = static_cast<double>(point);
      const double share = dimension == 1 && count > 1 ? number / static_cast<double>(count - 1)
                                                       : std::fmod(start + number * step, 1);
      values[point * width + column] = std::lerp(side.low, side.high, share);
    }
  }
  return values;
}

Points points_in(const Box& box, bool integrates, std::uint64_t key) {
  check_box(box);
  std::vector<std::string> names;
  names.reserve(box.sides.size() + 1);
  for (const Box::Side& side : box.sides) names.push_back(side.name);
  const bool has_rule = integrates && dimension_of(box) >= 1 && dimension_of(box) <= 3;
  if (has_rule) names.emplace_back(point_weight_column);
  const std::vector<double> values = has_rule ? gauss_points(box) : even_points(box, point_count(box), key);
  return {Tensor::from(values, {values.size() / names.size(), names.size()}), names};
}

}  // namespace flatnet
