// A recipe's network may have a linear path: a dense layer from the scaled inputs straight to the outputs.
// This solves that layer by ridge regression, as if the network had no other layers.
#pragma once

#include "optimize/ridge.hpp"
#include "table/model/network_factory.hpp"

namespace flatnet::table {

class LinearPath {
 public:
  /// If there are many rows, it takes a sample with about `most_values` values.
  LinearPath(const Network& network, const NetworkFactory::Statistics& statistics, Dataset data,
             std::span<const double> class_weights, std::size_t most_values);

  /// Sets the path's weights in a network that has the same inputs. They are frozen if the network also has
  /// hidden layers.
  void fit(Network& network, double penalty);

 private:
  Ridge ridge_;
};

}  // namespace flatnet::table
