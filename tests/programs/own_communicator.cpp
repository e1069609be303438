// A program that runs MPI itself gives flatnet some of its three ranks.
#include <flatnet/mpi.hpp>
#include <vector>

int main() {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm group = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &group);
  const std::shared_ptr<flatnet::Ranks> ranks = flatnet::mpi::ranks_of(group);
  MPI_Comm_free(&group);

  std::vector<double> values(1000, rank + 1);
  ranks->sum(values);
  const bool right = values == std::vector<double>(1000, rank == 1 ? 2 : 1 + 3) &&
                     ranks->local_size() == (rank == 1 ? 1 : 2) && flatnet::mpi::world()->size() == 3;
  MPI_Finalize();
  return right ? 0 : 1;
}
