// The pieces of work that `flatnet check` gives to each device, and the comparison with the host's results in
// float64.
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

struct Trial {
  enum class Kind : std::uint8_t {
    small,
    large,  ///< Too much work for a simulator.
    users,  ///< A user's model, whose rounding errors are not known ahead.
  };

  std::string name;
  DType type;
  Schedule schedule;
  std::function<TrialResults(const Device&, DType, const Schedule&)> run;
  Kind kind = Kind::small;
};

/// Returns trials that together cover every family of kernels. Without a `type` they use float32, and two
/// more use float64.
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
