// Checks the files that a command is to write, before it does any work.
#pragma once

#include "commands.hpp"

namespace flatnet::cli {

enum class Output : std::uint8_t { model, checkpoint, log, curve, predictions };

/// Throws if writing `path` would replace one of the files being read, or cannot be done, or if its name
/// promises a format that it would not get.
void check_output(Output output, const std::string& path, const std::vector<std::string>& inputs);
/// The same for all that `train` writes, which must be different files too.
void check_train_outputs(const Options& options);

}  // namespace flatnet::cli
