// The transpose of a convolution of stride 1 is a convolution too, with its window turned by 180 degrees. So
// it can use the kernels of a forward pass.
#pragma once

#include <optional>
#include <utility>

#include "ir/primitives.hpp"

namespace flatnet::ir {

/// Returns the geometry of the forward convolution that computes this one, if there is any.
inline std::optional<Geometry> as_forward(const Contract& contract) {
  Geometry g = contract.geometry;
  if (contract.role == Contract::Role::forward) return g;
  if (contract.role == Contract::Role::gradient) return std::nullopt;
  std::swap(g.channels, g.filters);
  for (Slide* slide : {&g.down, &g.across}) {
    const std::size_t span = (slide->taps - 1) * slide->dilation;
    if (slide->stride != 1 || slide->before > span || slide->after > span) return std::nullopt;
    std::swap(slide->input, slide->output);
    slide->before = span - slide->before;
    slide->after = span - slide->after;
  }
  return g;
}

}  // namespace flatnet::ir
