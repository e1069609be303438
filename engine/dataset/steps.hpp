// Where a network gives a sequence, each step has its own targets, class and weight. These functions lay such
// rows out with a row for each step, so that the code for plain rows serves for sequences too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "flatnet/network.hpp"

namespace flatnet {

/// A row of outputs as `count` steps of `width` values. Outputs that are no sequence count as one step.
struct OutputSteps {
  OutputSteps(std::size_t outputs) : width(outputs) {}
  OutputSteps(const FlatNetwork& network)
      : count(std::max<std::size_t>(1, network.layer_shapes.back().steps)),
        width(network.layer_shapes.back().step().size()) {}
  OutputSteps(const Network& network) : OutputSteps(network.flat()) {}

  std::size_t count = 1;
  std::size_t width;
};

/// Returns the tensor with a row for each step of each of its rows.
inline Tensor by_step(const Tensor& rows, std::size_t steps) {
  if (steps == 1) return rows;
  return (rows.contiguous() ? rows : rows.clone()).reshape({rows.rows() * steps, rows.columns() / steps});
}

/// Returns a weight for each step of each row, from weights that have one column or a column for each step.
inline std::vector<double> weight_of_each_step(const Tensor& weights, std::size_t steps) {
  std::vector<double> given = weights.to_vector<double>();
  if (weights.columns() == steps) return given;
  std::vector<double> all;
  for (const double weight : given) all.insert(all.end(), steps, weight);
  return all;
}

/// Returns a row for each step whose weight is not 0. Without weights, that is every step.
inline Tensor counted_steps(const Tensor& rows, const Tensor& weights, std::size_t steps) {
  if (!weights.defined()) return by_step(rows, steps);
  const std::vector<double> all = weight_of_each_step(weights, steps);
  std::vector<std::int64_t> counted;
  for (std::size_t step = 0; step < all.size(); ++step) {
    if (all[step] != 0) counted.push_back(static_cast<std::int64_t>(step));
  }
  return by_step(rows.to(Device::host()), steps).with_rows(counted);
}

}  // namespace flatnet
