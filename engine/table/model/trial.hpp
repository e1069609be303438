#pragma once

#include "table/model/network_factory.hpp"

namespace flatnet::table {

struct TrialResult {
  std::optional<Recipe> recipe{};  ///< The best, if the factory takes one.
  std::optional<HeldOutScore> score{};
  std::vector<Recipe> companions{};  ///< Whose networks the model is to average with the first.
};

/// Trains as the job will, on the host and in bounded time, but with a fifth of the rows held out. That tells
/// how good the model will be, and which recipe suits the table.
TrialResult run_trial(const NetworkFactory& factory, const Samples& samples, AllRows& rows, const Job& given);

}  // namespace flatnet::table
