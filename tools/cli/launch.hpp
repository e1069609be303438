#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

/// How this process was started. Every descendant of a launcher inherits its variables, so those alone do not
/// say that the other processes run this command too.
namespace flatnet::cli {

enum class Launch : std::uint8_t {
  alone,    ///< Also from a script or a program that `mpirun` started.
  direct,   ///< `mpirun` gave every rank this command.
  wrapped,  ///< `mpirun` gave every rank this command behind another, such as `numactl` or `time`.
  asked,    ///< `FLATNET_JOIN` says that every rank runs it.
};

Launch launch_of(std::span<char* const> words);

/// True the first time for each rank, since a rank cannot start MPI twice.
bool claim_rank();

/// Whether a wrapper has left the folder that `mpirun` started it in.
bool has_changed_folder();

/// The sign that a launcher of any kind has started several processes.
struct Siblings {
  std::string sign;  ///< A variable with its value.
  bool certain;      ///< A batch script has its allocation's variables too, though it runs once.
};

std::optional<Siblings> launchers_siblings();

}  // namespace flatnet::cli
