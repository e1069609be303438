#pragma once

#include "commands.hpp"

namespace flatnet::cli {

struct TrainSettings {
  TrainOptions options;
  std::size_t epochs;
};

/// What the command line asks for, with defaults that suit the network and the data. `classes` are those of a
/// target column that holds any.
TrainSettings train_settings(const Options& options, const Network& network, const Dataset& data,
                             const std::vector<std::string>& classes);

}  // namespace flatnet::cli
