// Completes the caller's training options with defaults that suit the network and the data.
#pragma once

#include "table/model/recipe.hpp"
#include "table/model/train_rows.hpp"

namespace flatnet::table {

struct TrainSettings {
  TrainOptions options;
  std::size_t epochs;
};

/// Returns the network with the layers frozen that `freeze` lists, if it is given. It also shows the user any
/// notes from the network's import.
Network with_frozen_layers(Network network, const RunSettings& options);

/// Returns the options and the epochs for training on a table. `classes` are the classes in the target
/// column, or empty if it holds none.
TrainSettings train_settings(const RunSettings& options, const Network& network, const TrainRows& data,
                             const std::vector<std::string>& classes, const std::optional<Recipe>& recipe);
/// The same for terms. `rows` is the number of points in the longest term.
TrainSettings term_settings(const RunSettings& options, const Network& network, std::size_t rows);

}  // namespace flatnet::table
