#include "solve/point_survey.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "core/random.hpp"
#include "dataset/points.hpp"

namespace flatnet::equations {

Points TermSample::as_points(const Network& network, const std::vector<double>& values) const {
  std::vector<std::string> names = network.labels().inputs;
  names.insert(names.end(), formulas->columns.begin(), formulas->columns.end());
  return {Tensor::from(values, {values.size() / names.size(), names.size()}), names};
}

Points TermSample::as_points(const Network& network) const {
  std::vector<double> values;
  for (const auto& entry : rows) values.insert(values.end(), entry.second.begin(), entry.second.end());
  return as_points(network, values);
}

PointSurvey::PointSurvey(std::size_t inputs) : lowest(inputs, HUGE_VAL), highest(inputs, -HUGE_VAL) {}

void PointSurvey::add(std::size_t place, const Term& term, const Network& network, const Unknowns& unknowns) {
  BoundFormulas bound;
  try {
    bound = bind(network, term.residuals, term.points, unknowns, use_of(term));
  } catch (const Error& error) {
    fail("term {}: {}", place + 1, error.what());
  }
  if (place == terms.size()) terms.push_back({term.residuals, term.weight, bound.formulas});
  TermSample& sample = terms[place];
  if (sample.points == 0 && !term.squared) sample.coordinates.resize(lowest.size());
  sample.is_drawn = !term.points.box.sides.empty();
  // The drawn points come near the box's ends, but need not reach them.
  for (const auto& [name, low, high] : term.points.box.sides) {
    for (std::size_t input = 0; input < lowest.size(); ++input) {
      if (network.labels().inputs[input] != name) continue;
      lowest[input] = std::min(lowest[input], low);
      highest[input] = std::max(highest[input], high);
    }
  }
  // Long formulas get fewer points, so that estimating their sizes stays quick.
  const std::size_t most_rows = std::clamp<std::size_t>(
      (1U << 15) / (bound.formulas->program.nodes.size() + bound.formulas->averaged.nodes.size()), 4, 256);
  const std::size_t width = lowest.size();
  const std::size_t further = bound.formulas->columns.size();
  const std::vector<double> inputs = bound.rows.inputs.to_vector<double>();
  const std::vector<double> columns = bound.rows.targets.to_vector<double>();
  for (std::size_t row = 0; row < bound.rows.inputs.rows(); ++row) {
    const std::span own = std::span(inputs).subspan(row * width, width);
    for (std::size_t input = 0; input < width; ++input) {
      if (!std::isfinite(own[input]))
        fail("term {}: {} is {} at point {}", place + 1, quote(network.labels().inputs[input]), own[input],
             sample.points + 1);
      lowest[input] = std::min(lowest[input], own[input]);
      highest[input] = std::max(highest[input], own[input]);
      constexpr std::size_t longest_grid_side = 1 << 16;
      if (sample.coordinates.empty()) continue;
      sample.coordinates[input].insert(own[input]);
      if (sample.coordinates[input].size() > longest_grid_side) sample.coordinates.clear();
    }
    const std::span own_columns = std::span(columns).subspan(row * bound.rows.targets.columns(), further);
    if (!sample.rows.empty())
      sample.has_varying_column |=
          !std::ranges::equal(own_columns, std::span(sample.rows.begin()->second).last(further));
    const std::uint64_t key = random::draw(0, sample.points++);
    if (sample.rows.size() == most_rows) {
      if (key > sample.rows.rbegin()->first) continue;
      sample.rows.erase(std::prev(sample.rows.end()));
    }
    std::vector<double>& kept = sample.rows[key] = {own.begin(), own.end()};
    std::ranges::copy(own_columns, std::back_inserter(kept));
  }
}

double PointSurvey::half_width(std::size_t input) const {
  return highest[input] > lowest[input] ? (highest[input] - lowest[input]) / 2 : 1;
}

Scaling PointSurvey::scaling() const {
  Scaling result;
  for (std::size_t input = 0; input < lowest.size(); ++input) {
    result.subtract.push_back(std::midpoint(lowest[input], highest[input]));
    result.multiply.push_back(1 / half_width(input));
  }
  return result;
}

Tensor PointSurvey::sampled_inputs() const {
  std::vector<double> values;
  for (const TermSample& term : terms) {
    for (const auto& entry : term.rows)
      std::copy_n(entry.second.begin(), lowest.size(), std::back_inserter(values));
  }
  return Tensor::from(values, {values.size() / lowest.size(), lowest.size()});
}

bool PointSurvey::has_signed_term() const {
  return std::ranges::any_of(terms,
                             [](const TermSample& term) { return !term.is_squared() && term.weight > 0; });
}

std::size_t PointSurvey::most_points() const {
  return std::ranges::max_element(terms, {}, &TermSample::points)->points;
}

}  // namespace flatnet::equations
