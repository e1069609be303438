// Saves and loads models, checkpoints and training logs, and reads svmlight data.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "flatnet/export.h"
#include "flatnet/network.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet {

/// Saves a network. The extensions `.onnx`, `.cl`, `.c`, `.h` and `.weights` choose those formats, and any
/// other gives flatnet's own. It writes a temporary file and renames it, so a failure leaves an existing file
/// as it was. It refuses `.eg`, the extensions of other source code, and a weight that is not finite.
FLATNET_API void save(const Network& network, const std::filesystem::path& path);
/// Reads a flatnet, ONNX or Encog model, or the network in a checkpoint, whatever the file's name. Throws if
/// the file is damaged, or holds what flatnet cannot run.
FLATNET_API Network load(const std::filesystem::path& path);

struct LoadOptions {
  /// The outputs of an ONNX graph to keep, in this order. By default, all are kept. Nodes that only the other
  /// outputs need are never looked at.
  std::vector<std::string> outputs{};
  /// For each input of an ONNX graph that is a state, the output that gives its next value. A call of the
  /// graph is then one step of a `Stream`, which keeps these states and starts them at 0.
  std::map<std::string, std::string> state{};
  /// The shapes of inputs that have open sizes, without the axis of the rows.
  std::map<std::string, std::vector<std::size_t>> shapes{};
  /// Values for inputs, which the network then lacks. One number stands for all of an input's values.
  std::map<std::string, std::vector<double>> constants{};
};

FLATNET_API Network load(const std::filesystem::path& path, const LoadOptions& options);
/// The same from a file's content, which is not gzipped. An ONNX model must hold all its weights itself.
FLATNET_API Network load_bytes(std::string_view bytes, const LoadOptions& options = {});

/// Reads a file in the format of svmlight and LIBSVM, gzipped or not, as sparse float64 inputs and one column
/// of labels. `first_index` is what the file calls its first column, 0 or 1. With a `width` of 0, the largest
/// index decides.
FLATNET_API Dataset load_svmlight(const std::filesystem::path& path, std::size_t first_index = 1,
                                  std::size_t width = 0);

/// Any UTF-8 text that a program wants back when it resumes, such as where its data came from.
using Notes = std::map<std::string, std::string>;

/// Continue with `Trainer(checkpoint.network, checkpoint.options, device, checkpoint.state)`.
struct Checkpoint {
  Network network;
  TrainOptions options;  ///< `schedule`, `ranks` and `sharding` are not saved, and have their defaults.
  TrainerState state;
  Notes notes{};
};

/// Saves a trainer, and replaces the file as safely as `save` does. It may be called from a callback of
/// `fit`.
FLATNET_API void save_checkpoint(const Trainer& trainer, const std::filesystem::path& path,
                                 const Notes& notes = {});
/// Throws if the file is only a model.
FLATNET_API Checkpoint load_checkpoint(const std::filesystem::path& path);

/// A trainer's `history()` as CSV, with a line for each epoch.
FLATNET_API void save_log(std::span<const EpochRecord> history, const std::filesystem::path& path);
/// The same losses as a chart in SVG. Both calls replace a file as safely as `save`.
FLATNET_API void save_loss_curve(std::span<const EpochRecord> history, const std::filesystem::path& path);

}  // namespace flatnet
