#pragma once

#include "table/model/recipe.hpp"
#include "table/model/train_rows.hpp"

namespace flatnet::table {

struct TrainSettings {
  TrainOptions options;
  std::size_t epochs;
};

/// As `freeze` says, if it is given.
Network with_frozen_layers(Network network, const Job& options);

/// What the job asks for, with defaults that suit the network and the data. `classes` are those of a
/// target column that holds any.
TrainSettings train_settings(const Job& options, const Network& network, const TrainRows& data,
                             const std::vector<std::string>& classes, const std::optional<Recipe>& recipe);
/// The same for terms, of which the longest has so many rows.
TrainSettings term_settings(const Job& options, const Network& network, std::size_t rows);

}  // namespace flatnet::table
