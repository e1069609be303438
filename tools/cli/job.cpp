#include "job.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <future>
#include <thread>

#include "core/fail.hpp"
#include "core/note.hpp"
#include "formats/file.hpp"
#include "launch.hpp"

namespace flatnet::cli {
namespace {

/// Runs the two at the same time, each with the path of one end of a pipe, and returns what `read` does. So
/// the calls that save and load files need no file.
template <class Write, class Read>
auto through_pipe(const Write& write, const Read& read) {
  struct End {
    int descriptor;
    ~End() { close(descriptor); }
    [[nodiscard]] std::string path() const { return fmt::format("/dev/fd/{}", descriptor); }
  };
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail("cannot open a pipe to pass the model to the other ranks");
  auto result = std::async(std::launch::async, [&] { return read(End{ends[0]}.path()); });
  try {
    write(End{ends[1]}.path());
  } catch (const Error& error) {
    fail("cannot pass the model to the other ranks: {}", error.what());
  }
  return result.get();
}

template <class Save>
void send_saved(Ranks& ranks, const Save& save_at) {
  std::string bytes = through_pipe(save_at, read_file);
  ranks.broadcast(bytes);
}

template <class Load>
auto receive_saved(Ranks& ranks, const Load& load_from) {
  std::string bytes;
  ranks.broadcast(bytes);
  const auto write = [&](const std::string& path) {
    FileWriter file(path);
    file.write(bytes);
    file.commit();
  };
  return through_pipe(write, load_from);
}

std::shared_ptr<Ranks> start_mpi() {
  void* const library = dlopen(FLATNET_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
  void* const entry = library == nullptr ? nullptr : dlsym(library, "flatnet_mpi_world");
  if (entry == nullptr) fail("cannot run under mpirun without flatnet's MPI part: {}", dlerror());
  std::shared_ptr<Ranks> ranks;
  reinterpret_cast<void (*)(std::shared_ptr<Ranks>*)>(entry)(&ranks);
  return ranks;
}

/// A wrapper may have kept the command from some ranks, and MPI would wait for those for ever.
std::shared_ptr<Ranks> start_mpi_in_time() {
  constexpr std::chrono::seconds patience(60);
  std::promise<void> started;
  const std::jthread watchdog([patience, starting = started.get_future()] {
    if (starting.wait_for(patience) == std::future_status::ready) return;
    print_note(
        "flatnet: the other ranks have not started flatnet within {} seconds; to wait for them set "
        "FLATNET_JOIN=1, and for a job of its own run 'env -u OMPI_COMM_WORLD_SIZE flatnet ...'\n",
        patience.count());
    std::_Exit(1);
  });
  // Its end wakes the watchdog, also after an exception.
  const std::promise<void> until_return = std::move(started);
  return start_mpi();
}

}  // namespace

bool is_for_every_rank(std::string_view command) {
  return command == "train" || command == "solve" || command == "predict" || command == "score" ||
         command == "bench";
}

std::shared_ptr<Ranks> join_job(std::span<char* const> words) {
  const Launch launch = launch_of(words);
  const bool is_shared = words.size() > 1 && is_for_every_rank(words[1]);
  // Ranks that all have another command join only so that one of them runs it.
  if (launch == Launch::alone || (launch != Launch::direct && !is_shared) || !claim_rank()) return nullptr;
  return launch == Launch::wrapped ? start_mpi_in_time() : start_mpi();
}

void check_same_command(Ranks& ranks, std::span<char* const> words) {
  std::string own;
  for (const char* word : words.subspan(1)) own.append(word).push_back('\0');
  const auto differs = [&](const std::string& text) {
    std::string first = text;
    ranks.broadcast(first);
    return first != text;
  };
  const auto refuse = [&](const char* what) {
    fail<UsageError>(
        "ranks 0 and {} have different {}, but they work as one job; for separate jobs, run "
        "'env -u OMPI_COMM_WORLD_SIZE flatnet ...'",
        ranks.rank(), what);
  };
  if (differs(own)) refuse("command lines");
  const bool reads_standard_input = std::ranges::count(words, std::string_view("-")) > 0;
  if (ranks.rank() > 0 && reads_standard_input && std::filesystem::is_regular_file("/dev/stdin"))
    refuse("standard inputs");
  // Another machine may simply lack the first one's folder. But ranks that chose their own mean other files.
  std::error_code gone;
  if (ranks.any(has_changed_folder()) && differs(std::filesystem::current_path(gone)))
    refuse("working folders");
}

void note_if_alone_among_several(const Options& options) {
  const std::optional<Siblings> siblings = options.ranks ? std::nullopt : launchers_siblings();
  if (!siblings || !siblings->certain) return;
  print_note("this is one of several processes ({}), and it works alone; {}\n", siblings->sign, how_to_join);
}

Network shared_model(const Options& options) {
  if (!leads(options))
    return receive_saved(*options.ranks, [](const std::string& path) { return load(path); });
  Network network = load_model(options.model, options);
  if (options.ranks) send_saved(*options.ranks, [&](const std::string& path) { save(network, path); });
  return network;
}

void send_checkpoint(Ranks& ranks, const Checkpoint& point) {
  const Trainer trainer(point.network, point.options, {}, point.state);
  send_saved(ranks, [&](const std::string& path) { save_checkpoint(trainer, path, point.notes); });
}

Checkpoint receive_checkpoint(Ranks& ranks) { return receive_saved(ranks, load_checkpoint); }

}  // namespace flatnet::cli
