#pragma once

#include <cmath>
#include <numbers>

#include "networks.hpp"

namespace support {

inline Network heat_network() {
  Network network = perceptron({2, 10, 10, 1}, "tanh").build({DType::f64});
  network.set_labels({.inputs = {"x", "t"}, .targets = {"u"}});
  return network;
}

/// With C = 1, u = exp(-t) sin(pi x) makes both vanish.
inline std::vector<Term> heat_terms(unsigned seed = 1) {
  Random random(seed);
  const Tensor inside = tensor(random.reals(400, 0, 1), {200, 2}, DType::f64);
  Values measured = random.reals(180, 0, 1);
  for (std::size_t at = 0; at < measured.size(); at += 3)
    measured[at + 2] = std::exp(-measured[at]) * std::sin(std::numbers::pi * measured[at + 1]);
  return {{{"d(u,t) - C*d(u,x,x) - (pi^2 - 1)*exp(-t)*sin(pi*x)"}, {inside, {"x", "t"}}},
          {{"u - seen"}, {tensor(measured, {60, 3}, DType::f64), {"t", "x", "seen"}}, 10}};
}

}  // namespace support
