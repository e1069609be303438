#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "flatnet/flatnet.hpp"

/// A plain float64 scalar implementation, written from the manual. It shares no code with the engine.
namespace oracle {

using Values = std::vector<double>;

struct Function {
  std::function<double(double)> value;
  std::function<double(double)> slope;
};

/// By the text of the activation: every built-in, and the tests' own formulas.
const std::map<std::string, Function>& activations();

/// A value and its slope by each argument, for the tests' formula layers. The arguments are given by name.
using Arguments = std::map<std::string, double>;
std::pair<double, Arguments> formula(const std::string& text, const Arguments& at);

struct Objective {
  flatnet::Loss loss = flatnet::Loss::mean_squared;
  double huber_delta = 1;
  std::uint64_t seed = 1;  ///< With the step, decides dropout.
  std::uint64_t step = 0;
};

struct Gradient {
  double loss = 0;
  double reported_loss = 0;
  Values weights;
};

Values outputs(const flatnet::FlatNetwork& network, const Values& inputs);
Values layer_values(const flatnet::FlatNetwork& network, const Values& inputs);
Values jacobian(const flatnet::FlatNetwork& network, const Values& inputs);
Gradient gradient(const flatnet::FlatNetwork& network, const Objective& objective, const Values& inputs,
                  const Values& targets);

/// The derivatives of sum(outputs * deltas).
struct Pullback {
  Values inputs;
  Values weights;
};

Pullback pull_back(const flatnet::FlatNetwork& network, const Values& inputs, const Values& deltas);

/// The update rules as their papers give them.
class Optimizer {
 public:
  explicit Optimizer(const flatnet::Optimizer& settings) : settings_(settings) {}
  /// Changes the weights in `trainable`, but for those that it `skips`.
  void step(Values& weights, const Gradient& gradient, double rate_share, flatnet::Range trainable,
            const std::function<bool(std::size_t)>& skips = {});

 private:
  struct Memory {
    double mean = 0;
    double square = 0;
    double step = 0;
    double last_gradient = 0;
    double last_change = 0;
  };

  template <class Settings>
  double change(const Settings& settings, Memory& memory, double weight, double gradient, double rate_share,
                bool rose) const;

  flatnet::Optimizer settings_;
  std::map<std::size_t, Memory> memory_;
  int steps_ = 0;
  double last_loss_ = 0;
};

}  // namespace oracle
