// A network at rest, with its weights in its own precision. Several evaluators can share one.
#pragma once

#include "flatnet/network.hpp"

namespace flatnet {

/// A `Network` holds its weights as doubles, which take twice the memory that float32 needs.
class FLATNET_INTERNAL StoredNetwork {
 public:
  explicit StoredNetwork(Network&& network);
  explicit StoredNetwork(const Network& network);

  /// The network without its weights.
  [[nodiscard]] const Network& outline() const { return outline_; }
  /// One row on the host.
  [[nodiscard]] const Tensor& weights() const { return weights_; }
  /// Returns a copy of the network with its weights.
  [[nodiscard]] Network whole() const;

 private:
  Network outline_;
  Tensor weights_;
};

}  // namespace flatnet
