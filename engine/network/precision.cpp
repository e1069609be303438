#include "network/precision.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/float_environment.hpp"

namespace flatnet {
namespace {

bool overflows_float32(double value) { return std::isfinite(value) && std::isinf(static_cast<float>(value)); }

}  // namespace

void round_weights(std::span<double> weights, DType precision) {
  if (precision != DType::f32) return;
  const DefaultVectorFloats floats;
  // Most weights come from float32, and then this one pass, which only reads, is enough.
  if (std::ranges::all_of(weights, [](double weight) { return weight == static_cast<float>(weight); }))
    return;
  if (const auto large = std::ranges::find_if(weights, overflows_float32); large != weights.end())
    fail("a weight is {}, which is too large for float32; use float64", *large);
  for (double& weight : weights) weight = static_cast<float>(weight);
}

void check_state_fits(std::span<const double> state, DType precision) {
  if (precision != DType::f32) return;
  const DefaultVectorFloats floats;
  if (const auto large = std::ranges::find_if(state, overflows_float32); large != state.end())
    fail("a value of the state is {}, which is too large for float32; use float64", *large);
}

void check_unknowns_fit(const Unknowns& unknowns, DType precision) {
  const DefaultVectorFloats floats;
  for (const auto& [name, value] : unknowns) {
    if (precision == DType::f32 && overflows_float32(value))
      fail("the unknown {} is {}, which is too large for float32; use float64", quote(name), value);
  }
}

}  // namespace flatnet
