// Computes a model's outputs for a file's rows, a block at a time. The rows are independent, or else they are
// the steps of one stream, whose state goes on from block to block.
#pragma once

#include <optional>

#include "commands.hpp"
#include "internal.hpp"

namespace flatnet::cli {

class ModelRunner {
 public:
  /// Loads the model, which every rank must do. It streams if `--stream` is given, or if the model has a
  /// state and no window.
  explicit ModelRunner(const Options& options);

  /// Returns the options by which to read and share the rows. A stream's steps cannot be shared out, so the
  /// leader takes them all, and these options have no ranks.
  [[nodiscard]] const Options& options() const { return options_; }
  /// Returns a network whose inputs, outputs and labels are those of one row of the file.
  [[nodiscard]] const Network& outline() const;
  /// Returns the evaluator. For a stream it throws, and says that `option` needs independent rows.
  [[nodiscard]] const Evaluator& evaluator(const char* option) const;
  /// Throws if a stream's columns and the model both have names, but these cannot be matched.
  void check_columns(const Samples& samples) const;
  /// Takes the next rows, which are on the host.
  Tensor run(const Tensor& inputs);

 private:
  Options options_;
  std::optional<Evaluator> evaluator_;
  std::optional<Stream> stream_;
  std::optional<Network> step_;
  bool has_only_window_names_ = false;
};

}  // namespace flatnet::cli
