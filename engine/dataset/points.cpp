#include "dataset/points.hpp"

#include <algorithm>
#include <cmath>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "dataset/box.hpp"
#include "dataset/checks.hpp"
#include "device/backend.hpp"
#include "network/features.hpp"

namespace flatnet {
namespace {

Tensor named_columns(const Points& points, const std::vector<std::string>& wanted) {
  const std::vector<std::size_t> places = point_columns(wanted, points.names);
  const Tensor& all = points.values;
  const auto jumps = [](std::size_t place, std::size_t next) { return next != place + 1; };
  if (std::ranges::adjacent_find(places, jumps) == places.end())
    return all.view({}, {places[0], places.size()});
  Tensor picked = Tensor::uninitialized({all.rows(), places.size()}, all.type(), all.device());
  for (std::size_t k = 0; k < places.size(); ++k)
    picked.view({}, {k, 1}).copy_from(all.view({}, {places[k], 1}));
  return picked;
}

/// Writes each constant column of an extreme size into the formulas as a number. The square of Planck's
/// constant is 0 in float32, but numbers are combined in float64. Other columns stay, so that new values need
/// no new plan.
void fold_extreme_constants(RowFormulas& formulas, const Points& points) {
  constexpr double ordinary = 1e6;
  expr::Graph graph;
  std::vector<expr::Id> values = graph.inputs(formulas.leaves.size());
  bool has_folded = false;
  for (std::size_t k = 0; k < values.size() && points.values.rows() > 0; ++k) {
    if (formulas.leaves[k].kind != RowFormulas::Leaf::Kind::column) continue;
    const Tensor column = named_columns(points, {formulas.leaves[k].text});
    const double first = column.view({0, 1}).item();
    if (!std::isnormal(first) || (std::abs(first) < ordinary && std::abs(first) > 1 / ordinary)) continue;
    if (std::ranges::any_of(column.to_vector<double>(), [&](double value) { return value != first; }))
      continue;
    values[k] = graph.constant(first);
    has_folded = true;
  }
  if (has_folded) replace_leaves(formulas, graph, values);
}

}  // namespace

Points drawn_points(const Network& network, const std::vector<std::string>& formulas, const Points& points,
                    const Unknowns& trained, FormulaUse use) {
  if (points.box.sides.empty()) return points;
  if (points.values.defined() || !points.names.empty()) fail("the points have both a box and values");
  std::vector<std::string> names;
  names.reserve(points.box.sides.size());
  for (const Box::Side& side : points.box.sides) names.push_back(side.name);
  check_box(points.box);
  const RowFormulas compiled = compile_formulas(network, formulas, names, trained);
  for (const std::string& name : names) {
    const bool is_read =
        std::ranges::count(network.labels().inputs, name) + std::ranges::count(compiled.columns, name) > 0;
    if (!is_read && (name.find("point") != std::string::npos || name == "count"))
      fail("the box's side {} is no input, and no formula reads it; the number of points is `points`",
           quote(name));
  }
  return points_in(points.box, use == FormulaUse::sums || compiled.means() > 0, 0);
}

BoundFormulas bind(const Network& network, const std::vector<std::string>& formulas, const Points& points,
                   const Unknowns& trained, FormulaUse use) {
  if (!points.box.sides.empty())
    return flatnet::bind(network, formulas, drawn_points(network, formulas, points, trained, use), trained,
                         use);
  const auto compiled =
      std::make_shared<RowFormulas>(compile_formulas(network, formulas, points.names, trained, use));
  if (!takes_plain_numbers(network.labels()) && !points.names.empty())
    fail("the model reads columns of text, dates or gaps, so its points must be its inputs, without names");
  if (points.names.empty()) {
    check_inputs("the points", network, points.values);
  } else if (!points.values.defined() || points.values.columns() != points.names.size()) {
    fail("the points have {} names, but {} columns", points.names.size(), points.values.columns());
  }
  const Tensor inputs = points.names.empty() ? points.values : named_columns(points, network.labels().inputs);
  if (network.precision() == DType::f32) fold_extreme_constants(*compiled, points);
  const std::size_t named = compiled->columns.size();
  if (compiled->means() == 0)
    return {compiled,
            {inputs, named == 0 ? inputs.view({}, {0, 1}) : named_columns(points, compiled->columns)}};
  const Tensor targets =
      Tensor::zeros({inputs.rows(), compiled->target_width()}, inputs.type(), inputs.device());
  if (named > 0) targets.view({}, {0, named}).copy_from(named_columns(points, compiled->columns));
  return {compiled, {inputs, targets}};
}

void check_constant_columns(const BoundFormulas& bound, const Shard& shard) {
  for (const std::string& name : bound.formulas->constant_columns) {
    const std::size_t place = point_columns({name}, bound.formulas->columns)[0];
    double lowest = HUGE_VAL;
    double highest = -HUGE_VAL;
    for (const double value : bound.rows.targets.view({}, {place, 1}).to_vector<double>()) {
      lowest = std::min(lowest, value);
      highest = std::max(highest, value);
    }
    if (-shard.max(-lowest) < shard.max(highest)) {
      fail(
          "the column {} varies, so it has no derivative, and no value at another point; write it as a "
          "formula "
          "of the inputs, or take it out of d(...) and at(...)",
          quote(name));
    }
  }
}

void fill_rows(std::span<const double> values, const Matrix& columns) {
  if (!columns.backend->is_host()) {
    std::vector<double> all;
    for (std::size_t row = 0; row < columns.rows; ++row) all.insert(all.end(), values.begin(), values.end());
    return upload(all, columns);
  }
  with_real(columns.type, [&]<class T>(T) {
    for (std::size_t column = 0; column < columns.columns; ++column) {
      const auto value = static_cast<T>(values[column]);
      for (std::size_t row = 0; row < columns.rows; ++row) columns.row<T>(row)[column] = value;
    }
  });
}

}  // namespace flatnet
