#include "evaluate/stored_network.hpp"

#include "core/basics.hpp"
#include "core/float_environment.hpp"
#include "core/pages.hpp"
#include "device/matrix.hpp"

namespace flatnet {
namespace {

/// Returns the weights as one row of this type. The doubles' memory is released while they are converted.
Tensor in_own_precision(std::vector<double> weights, DType type) {
  const DefaultVectorFloats floats;
  Tensor row = Tensor::uninitialized({1, weights.size()}, type);
  with_real(type, [&]<class T>(T) {
    T* next = row.matrix().row<T>();
    drain(std::span(weights), [&](std::span<double> part) {
      next = std::ranges::transform(part, next, [](double weight) { return static_cast<T>(weight); }).out;
    });
  });
  return row;
}

}  // namespace

StoredNetwork::StoredNetwork(const Network& network)
    : outline_(network.without_weights()),
      weights_(Tensor::uninitialized({1, network.flat().weights.size()}, network.precision())) {
  const DefaultVectorFloats floats;
  upload(network.flat().weights, weights_.matrix());
}

StoredNetwork::StoredNetwork(Network&& network)
    : outline_(std::move(network)),
      weights_(in_own_precision(outline_.take_weights(), outline_.precision())) {}

Network StoredNetwork::whole() const {
  const DefaultVectorFloats floats;
  Network network = outline_;
  network.set_weights(weights_.to_vector<double>());
  return network;
}

}  // namespace flatnet
