#pragma once

#include "train_rows.hpp"

namespace flatnet::cli {

/// All that `train` needs, as the command line and the files give it.
struct TrainStart {
  Checkpoint point;  ///< Of a run that has done nothing yet, unless it is resumed.
  TrainRows data;
  TrainRows validation{};
  std::size_t epochs = 0;     ///< In all.
  std::vector<Term> terms{};  ///< In place of the rows, for `solve`.
};

/// As `--freeze` says, if it is given.
Network with_frozen_layers(Network network, const Options& options);
/// The checkpoint of `--resume`, and the epoch at which the run is to end.
TrainStart resumed_start(const Options& options);
/// Throws if the checkpoint was trained on rows with another checksum, and else notes this one in it.
void keep_to_same_rows(Checkpoint& point, const std::string& checksum, const Options& options);

/// Under `mpirun` the leader reads the files, and gives the others their shards and the checkpoint.
TrainStart train_start(const Options& options);

}  // namespace flatnet::cli
