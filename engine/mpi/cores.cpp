#include "mpi/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/cgroup.hpp"
#include "host/cores.hpp"
#include "host/threads.hpp"

namespace flatnet::mpi {

void share_out_cores(MPI_Comm machine) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(machine, &rank);
  MPI_Comm_size(machine, &size);
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<cpu_set_t> all(static_cast<std::size_t>(size));
  MPI_Allgather(&allowed, sizeof allowed, MPI_BYTE, all.data(), sizeof allowed, MPI_BYTE, machine);
  const auto is_rival = [&](const cpu_set_t& other) { return CPU_EQUAL(&other, &allowed) != 0; };
  const host::Share share{static_cast<std::size_t>(std::count_if(all.begin(), all.begin() + rank, is_rival)),
                          static_cast<std::size_t>(std::ranges::count_if(all, is_rival))};
  std::vector<std::size_t> cores;
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }

  // Every step waits for the slowest rank, so a core that is left over would help none.
  const std::size_t threads =
      std::max<std::size_t>(1, std::min(cores.size(), cgroup_limits().cores) / share.count);
  // PoCL counts all the machine's cores, whatever the process may use. The name depends on its version.
  for (const char* name : {"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"})
    setenv(name, std::to_string(threads).c_str(), 0);
  if (host::chosen_threads() != 0) return;
  host::choose_threads(threads);
  if (cores.size() < share.count) return;
  const Range own = share.of(cores.size());
  CPU_ZERO(&allowed);
  for (std::size_t i = own.start; i < own.start + own.count; ++i) CPU_SET(cores[i], &allowed);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace flatnet::mpi
