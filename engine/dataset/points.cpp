#include "dataset/points.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "dataset/checks.hpp"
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

}  // namespace

BoundFormulas bind(const Network& network, const std::vector<std::string>& formulas, const Points& points,
                   const Unknowns& trained) {
  const auto compiled =
      std::make_shared<RowFormulas>(compile_formulas(network, formulas, points.names, trained));
  if (!takes_plain_numbers(network.labels()) && !points.names.empty())
    fail("the model reads columns of text, dates or gaps, so its points must be its inputs, without names");
  if (points.names.empty()) {
    check_inputs("the points", network, points.values);
  } else if (!points.values.defined() || points.values.columns() != points.names.size()) {
    fail("the points have {} names, but {} columns", points.names.size(), points.values.columns());
  }
  const Tensor inputs = points.names.empty() ? points.values : named_columns(points, network.labels().inputs);
  return {compiled,
          {inputs,
           compiled->columns.empty() ? inputs.view({}, {0, 1}) : named_columns(points, compiled->columns)}};
}

}  // namespace flatnet
