// Implements `Ranks` over MPI, in a library of its own so that the engine does not need MPI.
// MPI's default handler ends the job at any error of its own, so no status is checked here.
#include "flatnet/mpi.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#include "core/platform/process.hpp"
#include "host/cores.hpp"
#include "host/threads.hpp"

namespace flatnet::mpi {
namespace {

using namespace std::chrono_literals;

/// Calls `transfer(start, count)` for one piece of the values after another, since MPI's counts are ints.
template <class T, class Transfer>
void in_pieces(std::span<T> values, const Transfer& transfer) {
  constexpr std::size_t piece = std::size_t{1} << 27;
  for (std::size_t start = 0; start < values.size(); start += piece)
    transfer(values.data() + start, static_cast<int>(std::min(piece, values.size() - start)));
}

/// The ranks of a communicator that are on this machine.
struct Machine {
  explicit Machine(MPI_Comm all) { MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &ranks); }
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() { MPI_Comm_free(&ranks); }

  MPI_Comm ranks = MPI_COMM_NULL;
};

Ranks::Place place_in(MPI_Comm all) {
  const auto ask = [](auto query, MPI_Comm communicator) {
    int answer = 0;
    query(communicator, &answer);
    return static_cast<std::size_t>(answer);
  };
  const Machine machine(all);
  return {ask(MPI_Comm_rank, all), ask(MPI_Comm_size, all), ask(MPI_Comm_rank, machine.ranks),
          ask(MPI_Comm_size, machine.ranks)};
}

class MpiRanks final : public Ranks {
 public:
  /// `crowded` says that some ranks share a core. All ranks must give the same value.
  MpiRanks(MPI_Comm communicator, bool ends_mpi, bool crowded)
      : Ranks(place_in(communicator)), ends_mpi_(ends_mpi), crowded_(crowded) {
    MPI_Comm_dup(communicator, &own_);
    MPI_Comm_set_errhandler(own_, MPI_ERRORS_ARE_FATAL);
  }

  // `MPI_Finalize` waits for the other ranks, so a rank that has failed skips it. `mpirun` then ends the job.
  ~MpiRanks() override {
    int ended = 0;
    MPI_Finalized(&ended);
    if (ended != 0 || broken() || std::uncaught_exceptions() > 0) return;
    MPI_Comm_free(&own_);
    if (ends_mpi_) MPI_Finalize();
  }

 private:
  // An exchange opens with a sum of a few doubles, so that is where a rank may wait long for the others.
  void add(std::span<double> values) override { all_reduce(values, MPI_DOUBLE, values.size() <= 64); }
  void add(std::span<float> values) override { all_reduce(values, MPI_FLOAT, false); }

  /// The blocking call is the faster, but it spins, and may do so on the core that another rank needs.
  template <class T>
  void all_reduce(std::span<T> values, MPI_Datatype type, bool may_wait_long) {
    in_pieces(values, [&](T* part, int count) {
      if (may_wait_long || crowded_) {
        MPI_Iallreduce(MPI_IN_PLACE, part, count, type, MPI_SUM, own_, &request_);
        wait();
      } else {
        MPI_Allreduce(MPI_IN_PLACE, part, count, type, MPI_SUM, own_);
      }
    });
  }

  void spread(std::string& bytes, std::size_t from) override {
    const auto transfer = [&](void* part, int count) {
      MPI_Ibcast(part, count, MPI_BYTE, static_cast<int>(from), own_, &request_);
      wait();
    };
    std::uint64_t length = bytes.size();
    transfer(&length, sizeof length);
    bytes.resize(length);
    in_pieces(std::span(bytes), transfer);
  }

  void send(std::string_view bytes, std::size_t to) override {
    const auto transfer = [&](const void* part, int count) {
      MPI_Isend(part, count, MPI_BYTE, static_cast<int>(to), 0, own_, &request_);
      wait();
    };
    const std::uint64_t length = bytes.size();
    transfer(&length, sizeof length);
    in_pieces(std::span(bytes), transfer);
  }

  std::string receive(std::size_t from) override {
    const auto transfer = [&](void* part, int count) {
      MPI_Irecv(part, count, MPI_BYTE, static_cast<int>(from), 0, own_, &request_);
      wait();
    };
    std::uint64_t length = 0;
    transfer(&length, sizeof length);
    std::string bytes(length, 0);
    in_pieces(std::span(bytes), transfer);
    return bytes;
  }

  /// Waits for `request_`. `MPI_Wait` would spin for as long as another rank reads a file, and could not be
  /// interrupted.
  void wait() {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    Clock::time_point last_wanted = start;
    for (int done = 0; MPI_Test(&request_, &done, MPI_STATUS_IGNORE), done == 0;) {
      const Clock::time_point now = Clock::now();
      if (!giving_up()) last_wanted = now;
      if (now > last_wanted + 200ms) throw Error("the job was stopped while this rank waited for the others");
      // On a busy machine a yield would lose the core for a whole time slice, but a sleeper gets it back.
      if (now > start + (crowded_ ? 10us : 500us))
        std::this_thread::sleep_for(20us + std::min<Clock::duration>((now - start) / 100, 1ms));
    }
  }

  MPI_Comm own_ = MPI_COMM_NULL;
  MPI_Request request_ = MPI_REQUEST_NULL;
  bool ends_mpi_;
  bool crowded_;
};

/// Gives this rank its share of threads and cores, among the machine's ranks that have the same affinity
/// mask. Returns false if those ranks outnumber their cores.
bool share_out_cores(MPI_Comm machine) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(machine, &rank);
  MPI_Comm_size(machine, &size);
  const platform::CoreSet allowed = platform::CoreSet::of_this_thread();
  std::vector<platform::CoreSet> all(static_cast<std::size_t>(size));
  MPI_Allgather(&allowed, sizeof allowed, MPI_BYTE, all.data(), sizeof allowed, MPI_BYTE, machine);
  const host::Share share{static_cast<std::size_t>(std::count(all.begin(), all.begin() + rank, allowed)),
                          static_cast<std::size_t>(std::ranges::count(all, allowed))};
  const std::vector<std::size_t> cores = allowed.members();

  const std::size_t usable = std::min(cores.size(), platform::process_limits().cores);
  const bool are_enough = usable >= share.count;
  // Every step waits for the slowest rank, so a core that is left over would help none.
  const std::size_t threads = std::max<std::size_t>(1, usable / share.count);
  // PoCL counts all the machine's cores, whatever the process may use. The variable's name depends on
  // PoCL's version.
  for (const char* name : {"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"})
    platform::set_variable(name, std::to_string(threads));
  if (host::chosen_threads() != 0) return are_enough;
  host::choose_threads(threads);
  if (cores.size() < share.count) return are_enough;
  const Range own = share.of(cores.size());
  platform::CoreSet part;
  for (std::size_t i = own.start; i < own.start + own.count; ++i) part.add(cores[i]);
  part.bind();
  return are_enough;
}

bool has_started() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (ended != 0) throw Error("MPI has ended, and it cannot start twice in one process");
  return started != 0;
}

}  // namespace

std::shared_ptr<Ranks> world() {
  static std::weak_ptr<Ranks> latest;
  if (std::shared_ptr<Ranks> ranks = latest.lock()) return ranks;
  const bool starts = !has_started();
  if (starts) {
    // With more ranks than physical cores, Open MPI yields at every poll. On a busy machine each yield loses
    // a time slice, which makes a step hundreds of times slower. `MpiRanks::wait` sleeps instead.
    platform::set_variable("OMPI_MCA_mpi_yield_when_idle", "0");
    int granted = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
  }
  int crowded = share_out_cores(Machine(MPI_COMM_WORLD).ranks) ? 0 : 1;
  MPI_Allreduce(MPI_IN_PLACE, &crowded, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  auto ranks = std::make_shared<MpiRanks>(MPI_COMM_WORLD, starts, crowded != 0);
  latest = ranks;
  return ranks;
}

std::shared_ptr<Ranks> ranks_of(MPI_Comm communicator) {
  if (!has_started()) throw Error("ranks_of: MPI has not been started");
  if (communicator == MPI_COMM_NULL) throw Error("ranks_of: the communicator is null");
  return std::make_shared<MpiRanks>(communicator, false, false);
}

}  // namespace flatnet::mpi

/// For the `flatnet` program, which loads this library only under `mpirun`.
extern "C" FLATNET_INTERNAL void flatnet_mpi_world(std::shared_ptr<flatnet::Ranks>* ranks) {
  *ranks = flatnet::mpi::world();
}
