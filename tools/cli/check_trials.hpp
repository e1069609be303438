#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "flatnet/flatnet.hpp"

namespace flatnet::cli {

using Arrays = std::vector<std::vector<double>>;

struct TrialResults {
  Arrays outputs{};
  Arrays gradients{};
};

/// A piece of work that `check` gives to each device, and to the host in float64.
struct Trial {
  enum class Kind : std::uint8_t {
    small,
    large,  ///< Too much for a simulator, and nothing new for the host.
    users,  ///< A user's model, whose rounding errors are not known ahead.
  };

  std::string name;
  DType type;
  Schedule schedule;
  std::function<TrialResults(const Device&, DType, const Schedule&)> run;
  Kind kind = Kind::small;
};

/// Between them, every family of kernels. Without a type, all in float32 and two in float64.
std::vector<Trial> built_in_trials(std::optional<DType> type);
Trial model_trial(const Network& network);

/// The worst differences from the host in float64, each as a share of its array's largest value.
struct TrialDifferences {
  std::optional<double> outputs;
  std::optional<double> gradients;
  double limit = 0;
};

TrialDifferences measure_trial(const Trial& trial, const Device& device);

}  // namespace flatnet::cli
