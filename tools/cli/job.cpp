#include "job.hpp"

#include <cstdlib>
#include <future>
#include <thread>

#include "internal.hpp"
#include "launch.hpp"

namespace flatnet::cli {
namespace {

/// Runs `write` and `read` at the same time, each with the path of one end of a pipe, and returns the result
/// of `read`. So the calls that save and load files need no file.
template <class Write, class Read>
auto through_pipe(const Write& write, const Read& read) {
  // Each end is closed as soon as its side is done, even by an exception, or the other side would hang.
  const auto use_and_close = [](const auto& use, platform::File end) { return use(platform::path_of(end)); };
  std::array<platform::File, 2> ends = platform::open_pipe();
  if (!ends[0]) fail("cannot open a pipe to pass the model to the other ranks");
  auto result = std::async(std::launch::async, [&] { return use_and_close(read, std::move(ends[0])); });
  try {
    use_and_close(write, std::move(ends[1]));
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
  std::string cause;
  void* const entry = platform::load_symbol(FLATNET_MPI_LIBRARY, "flatnet_mpi_world", cause);
  if (entry == nullptr) fail("cannot run under mpirun without flatnet's MPI part: {}", cause);
  std::shared_ptr<Ranks> ranks;
  reinterpret_cast<void (*)(std::shared_ptr<Ranks>*)>(entry)(&ranks);
  return ranks;
}

/// Starts MPI, or ends the process after a minute. A wrapper may not have run the command on every rank, and
/// MPI would wait for the missing ranks for ever.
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
  // Destroying the promise wakes the watchdog, also after an exception.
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
  // For a command whose work is not shared, the ranks join only so that just one of them runs it.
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
  if (ranks.rank() > 0 && reads_standard_input &&
      std::filesystem::is_regular_file(platform::standard_input_path()))
    refuse("standard inputs");
  // Folders may differ just because a machine lacks the leader's. But if a wrapper has changed the folder,
  // the same relative paths mean different files.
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
