// The names that files and the command line give to choices. Each list is in the order of its enumeration.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "core/fail.hpp"
#include "flatnet/optimizer.hpp"

namespace flatnet::names {

inline constexpr std::array<std::string_view, 9> optimizers{
    "adam", "adamw", "sgd", "rprop+", "irprop+", "manhattan", "l-bfgs", "bfgs", "levenberg-marquardt"};
inline constexpr std::array<std::string_view, 6> losses{
    "auto", "mse", "huber", "cross-entropy", "binary-cross-entropy", "formula"};
inline constexpr std::array<std::string_view, 3> rate_decays{"constant", "cosine", "step"};
inline constexpr std::array<std::string_view, 8> stops{"running", "epochs",   "converged", "stalled",
                                                       "stuck",   "patience", "callback",  "interrupted"};
inline constexpr std::array<std::string_view, 5> starts{"auto", "glorot", "he", "lecun", "zeros"};
inline constexpr std::array<std::string_view, 9> readings{
    "number", "positive", "constant", "gap", "category", "code", "days", "sine", "cosine"};
inline constexpr std::array<std::string_view, 3> axes{"channels", "height", "width"};
inline constexpr std::array<std::string_view, 4> reductions{"sum", "mean", "max", "min"};
inline constexpr std::array<std::string_view, 3> padding_modes{"given", "same_upper", "same_lower"};
inline constexpr std::array<std::string_view, 3> interpolations{"nearest", "bilinear", "aligned_bilinear"};

template <class Choice>
Choice find(std::span<const std::string_view> names, std::string_view name, const char* what) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("unknown {} {}", what, quote(name));
  return static_cast<Choice>(found - names.begin());
}

template <class Choice>
std::string_view of(std::span<const std::string_view> names, Choice choice) {
  return names[static_cast<std::size_t>(choice)];
}

/// Returns the optimiser of that name, with its default settings.
inline Optimizer optimizer(std::string_view name) {
  const std::array<Optimizer, optimizers.size()> defaults{
      Adam{}, AdamW{}, Sgd{}, Rprop{}, IRprop{}, Manhattan{}, Lbfgs{}, Bfgs{}, LevenbergMarquardt{}};
  return defaults.at(find<std::size_t>(optimizers, name, "optimiser"));
}

/// Calls `visit(name, value)` with a reference to each of an optimiser's settings.
template <class Visit>
void for_each_setting(Optimizer& optimizer, const Visit& visit) {
  std::visit(
      [&](auto& settings) {
        if constexpr (requires { settings.rate; }) visit("rate", settings.rate);
        if constexpr (requires { settings.tolerance; }) visit("tolerance", settings.tolerance);
        if constexpr (requires { settings.history; }) visit("history", settings.history);
        if constexpr (requires { settings.self_scaled; }) visit("self_scaled", settings.self_scaled);
        if constexpr (requires { settings.damping; }) visit("damping", settings.damping);
        if constexpr (requires { settings.momentum; }) visit("momentum", settings.momentum);
        if constexpr (requires { settings.decay; }) visit("decay", settings.decay);
        if constexpr (requires { settings.beta1; }) {
          visit("beta1", settings.beta1);
          visit("beta2", settings.beta2);
          visit("epsilon", settings.epsilon);
        }
        if constexpr (requires { settings.min_step; }) {
          visit("min_step", settings.min_step);
          visit("max_step", settings.max_step);
        }
      },
      optimizer);
}

}  // namespace flatnet::names
