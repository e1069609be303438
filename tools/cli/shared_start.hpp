// Prepares a run of `train` or `solve` on every rank.
#pragma once

#include "commands.hpp"
#include "internal.hpp"

namespace flatnet::cli {

/// Under `mpirun` the leader reads the files, and gives the others their shards and the checkpoint.
TrainStart shared_start(const Options& options);

}  // namespace flatnet::cli
