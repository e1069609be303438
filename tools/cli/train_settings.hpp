#pragma once

#include "train_rows.hpp"

namespace flatnet::cli {

struct TrainSettings {
  TrainOptions options;
  std::size_t epochs;
};

/// What the command line asks for, with defaults that suit the network and the data. `classes` are those of a
/// target column that holds any. `all_rows` is called only for a small table.
TrainSettings train_settings(const Options& options, const Network& network, const TrainRows& data,
                             const std::vector<std::string>& classes,
                             const std::function<Dataset()>& all_rows);
/// The same for terms, of which the longest has so many rows.
TrainSettings term_settings(const Options& options, const Network& network, std::size_t rows);

}  // namespace flatnet::cli
