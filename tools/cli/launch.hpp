// Works out how this process was started. Every descendant of a launcher such as `mpirun` inherits its
// variables, so those alone do not say that the other processes run this command too.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace flatnet::cli {

enum class Launch : std::uint8_t {
  alone,    ///< Without `mpirun`, or from a script or a program that `mpirun` started.
  direct,   ///< `mpirun` gave every rank this command.
  wrapped,  ///< `mpirun` gave every rank this command behind another, such as `numactl` or `time`.
  asked,    ///< `FLATNET_JOIN` says that every rank runs it.
};

Launch launch_of(std::span<char* const> words);

/// Returns true only in the first process of a rank that asks, since a rank cannot start MPI twice.
bool claim_rank();

/// Returns whether a wrapper has left the folder that `mpirun` started it in.
bool has_changed_folder();

/// The sign that a launcher of any kind has started several processes.
struct Siblings {
  std::string sign;  ///< A variable with its value.
  bool certain;      ///< False if this may be a batch script, which has the variable but runs once.
};

std::optional<Siblings> launchers_siblings();

}  // namespace flatnet::cli
