// Parses the command line into `Options`, and runs the command that it names. Only this folder includes
// CLI11, which is slow to compile.
#pragma once

#include "commands.hpp"

namespace flatnet::cli {

/// Returns nothing if a command has run. Otherwise it has printed the help, the version or a mistake in the
/// arguments, and returns the exit status.
std::optional<int> parse_and_run(int argc, char** argv, Options& options);

}  // namespace flatnet::cli
