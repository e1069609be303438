#pragma once

#include "expr/graph.hpp"
#include "flatnet/activation.hpp"

namespace flatnet::expr {

struct ActivationPrograms {
  /// The inputs of `backward`.
  enum Input : std::uint8_t { delta, x, y };

  Program forward;   ///< y from x, which is its input 0.
  Program backward;  ///< delta * dy/dx. It reads y where that spares work, and x only if it must.

  bool operator==(const ActivationPrograms&) const = default;
};

ActivationPrograms compile(const Activation& activation, Sign input = Sign::any);
/// Of its results.
Sign sign_of(const Activation& activation, Sign input);

/// For people: the text, with any parameters.
std::string describe(const Activation& activation);

}  // namespace flatnet::expr
