// `Ranks` over MPI. Link to `flatnet::mpi`. Every rank must make these calls. A failure within MPI ends the
// job, and throws nothing.
#pragma once

#include <mpi.h>

#include <memory>

#include "flatnet/export.h"
#include "flatnet/ranks.hpp"

namespace flatnet::mpi {

/// Returns all the ranks of the job. If the program has not started MPI, this call starts it, and the last
/// copy of the result ends it. MPI cannot start again after that. The call also divides a machine's cores
/// among its ranks, so make it before any other call of flatnet.
FLATNET_API std::shared_ptr<Ranks> world();

/// The ranks of the program's own communicator, which it duplicates. MPI must have started. It leaves the
/// cores as they are.
FLATNET_API std::shared_ptr<Ranks> ranks_of(MPI_Comm communicator);

}  // namespace flatnet::mpi
