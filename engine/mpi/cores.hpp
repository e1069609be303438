#pragma once

#include <mpi.h>

namespace flatnet::mpi {

/// Divides the cores among the ranks of one machine that may run on the same ones. Returns false if
/// those ranks outnumber their cores.
bool share_out_cores(MPI_Comm machine);

}  // namespace flatnet::mpi
