#pragma once

#include "train_rows.hpp"

namespace flatnet::cli {

/// All that `train` needs, as the command line and the files give it.
struct TrainStart {
  Checkpoint point;  ///< Of a run that has done nothing yet, unless it is resumed.
  TrainRows data;
  TrainRows validation{};
  std::size_t epochs = 0;  ///< In all.
};

/// Under `mpirun` the leader reads the files, and gives the others their shards and the checkpoint.
TrainStart train_start(const Options& options);

}  // namespace flatnet::cli
