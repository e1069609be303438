#pragma once

#include <mpi.h>

#include <memory>

#include "flatnet/ranks.hpp"

/// `Ranks` over MPI. Link to `flatnet::mpi`. Every rank must make these calls. A failure within MPI ends the
/// job, and throws nothing.
namespace flatnet::mpi {

/// All the ranks of the job. It starts MPI unless the program has, and then ends it with the last copy of the
/// result, after which MPI cannot start again. It also divides a machine's cores among its ranks, so call it
/// before anything else of flatnet.
std::shared_ptr<Ranks> world();

/// The ranks of the program's own communicator, which it duplicates. MPI must have started. It leaves the
/// cores as they are.
std::shared_ptr<Ranks> ranks_of(MPI_Comm communicator);

}  // namespace flatnet::mpi
