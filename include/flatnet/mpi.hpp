#pragma once

#include <mpi.h>

#include <memory>

#include "flatnet/ranks.hpp"

/// Link to `flatnet::mpi`.
namespace flatnet::mpi {

/// All the ranks of the job. It starts MPI unless the program has, and then ends it with the last copy of the
/// result. It also shares out the cores, so call it before anything else of flatnet.
std::shared_ptr<Ranks> world();

/// The ranks of the program's own communicator, which it duplicates. It leaves the cores as they are.
std::shared_ptr<Ranks> ranks_of(MPI_Comm communicator);

}  // namespace flatnet::mpi
