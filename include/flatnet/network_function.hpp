// A network as a differentiable function, for an optimiser or a framework that keeps the weights itself.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/export.h"
#include "flatnet/network.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

/// A function of a network's inputs and its trainable weights. `weights` is one row on the host, in the flat
/// order but without the frozen ones. A positive layer uses the absolute values of its weights. Every tensor
/// has the network's precision, and a wrong size throws. It is for one thread at a time.
class FLATNET_API NetworkFunction {
 public:
  explicit NetworkFunction(Network network, const Device& device = {});
  NetworkFunction(NetworkFunction&&) noexcept;
  NetworkFunction& operator=(NetworkFunction&&) noexcept;
  ~NetworkFunction();

  /// Returns the trainable weights of the network that it was made from.
  [[nodiscard]] Tensor first_weights() const;
  /// Returns that network with these weights.
  [[nodiscard]] Network network(const Tensor& weights) const;

  /// Whether a dropout seed makes any difference.
  [[nodiscard]] bool has_dropout() const;

  /// With a `dropout_seed`, dropout layers drop units as in training, and the seed decides which. Give each
  /// step a new seed, and its `pull_back` the same one.
  ///
  /// Each row of `directions` holds up to 6 vectors as long as a row of inputs. With n of them, the function
  /// is not the outputs but their n-th derivative along those vectors. That gives derivatives of any mix.
  void run(const Tensor& weights, const Tensor& inputs, const Tensor& outputs,
           std::optional<std::uint64_t> dropout_seed = {}, const Tensor& directions = {});
  /// The backward pass. From a loss's derivative by each output, it computes the derivatives by the weights,
  /// and those by the inputs if there is a tensor for them.
  void pull_back(const Tensor& weights, const Tensor& inputs, const Tensor& output_gradient,
                 const Tensor& weight_gradient, const Tensor& input_gradient = {},
                 std::optional<std::uint64_t> dropout_seed = {}, const Tensor& directions = {});

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace flatnet
