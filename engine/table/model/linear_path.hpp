#pragma once

#include "optimize/ridge.hpp"
#include "table/model/network_factory.hpp"

namespace flatnet::table {

/// Solves the linear path of a recipe's network, as if the network had no other layers.
class LinearPath {
 public:
  /// Of many rows it takes a sample with about so many values.
  LinearPath(const Network& network, const NetworkFactory::Figures& figures, Dataset data,
             std::span<const double> class_weights, std::size_t most_values);

  /// Gives a network with the same inputs its path's weights. They are frozen if it has hidden layers.
  void fit(Network& network, double penalty);

 private:
  Ridge ridge_;
};

}  // namespace flatnet::table
