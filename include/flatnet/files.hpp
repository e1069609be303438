#pragma once

#include <filesystem>

#include "flatnet/network.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet {

/// Writes a temporary file and renames it, so a failure leaves an existing file as it was.
void save(const Network& network, const std::filesystem::path& path);
/// Reads a model file, or the network in a checkpoint.
Network load(const std::filesystem::path& path);

/// Continue with `Trainer(checkpoint.network, checkpoint.options, device, checkpoint.state)`.
struct Checkpoint {
  Network network;
  TrainOptions options;  ///< With the default schedule, since a schedule belongs to a device.
  TrainerState state;
};

void save_checkpoint(const Trainer& trainer, const std::filesystem::path& path);
Checkpoint load_checkpoint(const std::filesystem::path& path);

}  // namespace flatnet
