#pragma once

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "flatnet/network.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

inline void check_inputs(const char* operation, const Network& network, const Tensor& inputs) {
  if (!inputs.defined() || inputs.columns() != network.inputs()) {
    fail("{}: the inputs are {}, but the network takes rows of {}", operation,
         inputs.defined() ? to_string(inputs.extent()) : "missing", network.inputs());
  }
}

/// `role` says what the tensor is: targets or outputs.
inline void check_outputs(const char* operation, const char* role, const Network& network,
                          const Tensor& inputs, const Tensor& outputs) {
  const Extent needed{inputs.rows(), network.outputs()};
  if (!outputs.defined() || outputs.extent() != needed) {
    fail("{}: the {} are {}, but {} inputs need {}", operation, role,
         outputs.defined() ? to_string(outputs.extent()) : "missing", to_string(inputs.extent()),
         to_string(needed));
  }
}

}  // namespace flatnet
