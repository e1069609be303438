#pragma once

#include <memory>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/network.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

/// A network as a function of its inputs and its trainable weights, for an optimiser or a framework that
/// keeps the weights itself. It has no dropout. `weights` is one row on the host, in the flat order but
/// without the frozen ones. Every tensor has the network's precision, and a wrong size throws. For one thread
/// at a time.
class NetworkFunction {
 public:
  explicit NetworkFunction(Network network, const Device& device = {});
  NetworkFunction(NetworkFunction&&) noexcept;
  NetworkFunction& operator=(NetworkFunction&&) noexcept;
  ~NetworkFunction();

  /// Those of the network that it was made from.
  [[nodiscard]] Tensor first_weights() const;
  /// That network with these weights.
  [[nodiscard]] Network network(const Tensor& weights) const;

  void run(const Tensor& weights, const Tensor& inputs, const Tensor& outputs);
  /// From a loss's derivative by each output, its derivatives by the weights, and by the inputs if there is a
  /// tensor for them.
  void pull_back(const Tensor& weights, const Tensor& inputs, const Tensor& output_gradient,
                 const Tensor& weight_gradient, const Tensor& input_gradient = {});

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace flatnet
