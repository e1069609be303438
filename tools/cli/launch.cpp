#include "launch.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "internal.hpp"

namespace flatnet::cli {
namespace {

std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int number_in(const char* name) { return std::atoi(std::string(variable(name)).c_str()); }

bool counts_several(const char* name) { return number_in(name) > 1; }

/// Returns what `mpirun` was told to run before this command, if its command line ends in this command. A
/// wrapper may have added options at the end.
std::optional<std::string> wrapper_of(std::span<char* const> words) {
  // Open MPI 5 gives the command's folder too.
  std::string given = fmt::format("{} ", std::filesystem::path(variable("OMPI_COMMAND")).filename().string());
  if (!variable("OMPI_ARGV").empty()) given += fmt::format("{} ", variable("OMPI_ARGV"));
  std::string own = fmt::format("{} ", std::filesystem::path(words[0]).filename().string());
  std::optional<std::string> wrapper;
  if (words.size() == 1 && given == own) wrapper = "";
  for (const char* word : words.subspan(1)) {
    own += fmt::format("{} ", word);
    if (given.ends_with(own)) wrapper = given.substr(0, given.size() - own.size());
  }
  return wrapper;
}

/// Returns whether the wrapper is a script, as in `sh -c 'cd somewhere && flatnet ...'`, where each rank may
/// do something different. A wrapper that passes its arguments on with `$@` is not a script.
bool is_script(const std::string& wrapper) {
  return wrapper.find_first_of(";&|(\n") != std::string::npos && wrapper.find("$@") == std::string::npos;
}

}  // namespace

Launch launch_of(std::span<char* const> words) {
  if (!counts_several("OMPI_COMM_WORLD_SIZE")) return Launch::alone;
  // If a program with MPI of its own stands between the launcher and this process, that program is the rank.
  if (platform::ancestor_has_loaded("libmpi", "OMPI_COMM_WORLD_RANK")) return Launch::alone;
  if (variable("FLATNET_JOIN") == "1") return Launch::asked;
  const std::optional<std::string> wrapper = wrapper_of(words);
  if (!wrapper || is_script(*wrapper) || counts_several("OMPI_NUM_APP_CTX")) return Launch::alone;
  return wrapper->empty() ? Launch::direct : Launch::wrapped;
}

// The claim is a file in a folder that `mpirun` removes when the job ends.
bool claim_rank() {
  if (variable("PMIX_SERVER_TMPDIR").empty()) return true;
  const std::string mark = fmt::format("{}/flatnet.{}.{}", variable("PMIX_SERVER_TMPDIR"),
                                       variable("PMIX_NAMESPACE"), variable("OMPI_COMM_WORLD_RANK"));
  return platform::File(std::fopen(mark.c_str(), "wx")) || errno != EEXIST;
}

bool has_changed_folder() {
  std::error_code unknown;
  const bool same = std::filesystem::equivalent(variable("OMPI_MCA_initial_wdir"), ".", unknown);
  return !same && !unknown;
}

std::optional<Siblings> launchers_siblings() {
  const auto sign = [](const char* name) { return fmt::format("{}={}", name, number_in(name)); };
  // The variables of Open MPI, MPICH and Intel MPI, MVAPICH, Slurm, Cray's PALS, Flux, LSF and torchrun.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS",
                           "PALS_LOCAL_SIZE", "FLUX_JOB_SIZE", "JSM_NAMESPACE_SIZE", "WORLD_SIZE"}) {
    if (counts_several(name)) return Siblings{sign(name), true};
  }
  if (counts_several("SLURM_NTASKS")) return Siblings{sign("SLURM_NTASKS"), number_in("SLURM_PROCID") > 0};
  // PMIx gives no size. Under Open MPI, a user who wants separate jobs has unset the size on purpose.
  if (!variable("PMIX_RANK").empty() && variable("OMPI_COMM_WORLD_RANK").empty())
    return Siblings{sign("PMIX_RANK"), variable("PMIX_RANK") != "0"};
  return std::nullopt;
}

}  // namespace flatnet::cli
