#include "mpi/cores.hpp"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/cgroup.hpp"
#include "host/cores.hpp"
#include "host/threads.hpp"

namespace flatnet::mpi {

bool share_out_cores(MPI_Comm machine) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(machine, &rank);
  MPI_Comm_size(machine, &size);
  const CoreSet allowed = CoreSet::of_this_thread();
  std::vector<CoreSet> all(static_cast<std::size_t>(size));
  MPI_Allgather(&allowed, sizeof allowed, MPI_BYTE, all.data(), sizeof allowed, MPI_BYTE, machine);
  const host::Share share{static_cast<std::size_t>(std::count(all.begin(), all.begin() + rank, allowed)),
                          static_cast<std::size_t>(std::ranges::count(all, allowed))};
  const std::vector<std::size_t> cores = allowed.members();

  const std::size_t usable = std::min(cores.size(), cgroup_limits().cores);
  const bool are_enough = usable >= share.count;
  // Every step waits for the slowest rank, so a core that is left over would help none.
  const std::size_t threads = std::max<std::size_t>(1, usable / share.count);
  // PoCL counts all the machine's cores, whatever the process may use. The name depends on its version.
  for (const char* name : {"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"})
    setenv(name, std::to_string(threads).c_str(), 0);
  if (host::chosen_threads() != 0) return are_enough;
  host::choose_threads(threads);
  if (cores.size() < share.count) return are_enough;
  const Range own = share.of(cores.size());
  CoreSet part;
  for (std::size_t i = own.start; i < own.start + own.count; ++i) part.add(cores[i]);
  part.bind();
  return are_enough;
}

}  // namespace flatnet::mpi
