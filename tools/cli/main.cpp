// The program's entry point. It joins any MPI job, prepares the process, runs the command, and turns an error
// into a message and an exit status.
#include <algorithm>
#include <cstdio>

#include "arguments/command_line.hpp"
#include "internal.hpp"
#include "interrupt.hpp"
#include "job.hpp"
#include "report.hpp"

namespace flatnet::cli {
namespace {

/// PoCL starts a thread for each of the machine's cores, whatever the process may use.
void fit_pocl_threads() {
  // The name depends on its version.
  constexpr std::array names{"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"};
  if (std::ranges::any_of(names, [](const char* name) { return std::getenv(name) != nullptr; })) return;
  const std::size_t allowed = host::cores_now().allowed.count();
  const std::size_t cores = std::min(allowed, platform::process_limits().cores);
  if (cores == platform::online_cores()) return;
  for (const char* name : names) platform::set_variable(name, std::to_string(cores));
}

int run_program(int argc, char** argv, const std::shared_ptr<Ranks>& ranks) {
  if (ranks) check_same_command(*ranks, {argv, static_cast<std::size_t>(argc)});
  fit_pocl_threads();
  // Otherwise PoCL compiles each kernel again for its grid, and a cached binary spares only half the work.
  platform::set_variable("POCL_WORK_GROUP_SPECIALIZATION", "0");
  platform::survive_file_size_limit();
  Options options;
  options.ranks = ranks;
  options.on_note = [](const std::string& line) { print_note("{}\n", with_flags(line)); };
  if (const std::optional<int> status = parse_and_run(argc, argv, options)) return *status;
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("cannot write to standard output");
  return 0;
}

/// Prints the message of the exception in flight, and returns the exit status. Among ranks, only the first
/// that failed prints, and all get the same status.
int report_failure(const char* message, int status, Ranks* ranks) {
  if (ranks == nullptr || ranks->fail(std::current_exception()) == ranks->rank())
    std::fprintf(stderr, "flatnet: %s\n", with_flags(message).c_str());
  if (caught_signal() != 0) status = 128 + caught_signal();
  try {
    return ranks == nullptr ? status : static_cast<int>(std::ranges::max(ranks->from_each(status)));
  } catch (const Error&) {
    return status;
  }
}

}  // namespace
}  // namespace flatnet::cli

int main(int argc, char** argv) {
  using flatnet::cli::report_failure;
  std::shared_ptr<flatnet::Ranks> ranks;
  try {
    ranks = flatnet::cli::join_job({argv, static_cast<std::size_t>(argc)});
    const int status = flatnet::cli::run_program(argc, argv, ranks);
    // A rank may yet fail.
    if (ranks) ranks->barrier();
    return status;
  } catch (const flatnet::UsageError& error) {
    return report_failure(error.what(), 2, ranks.get());
  } catch (const std::bad_alloc&) {
    return report_failure("out of memory", 1, ranks.get());
  } catch (const std::exception& error) {
    return report_failure(error.what(), 1, ranks.get());
  }
}
