// All the settings of one run on a table: the public `TableSettings`, the sources of the rows and of any
// earlier model, and the options that only the program offers.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "flatnet/files.hpp"
#include "flatnet/ops.hpp"
#include "flatnet/ranks.hpp"
#include "table/read/note.hpp"

namespace flatnet::table {

struct RunSettings : TableSettings {
  const Table* frame = nullptr;  ///< Rows in memory, in place of the file `data`.
  std::string data{};
  std::string labels{};
  std::string validation_labels{};
  std::string step_weights{};  ///< A file with a weight for each step of each row's targets.
  std::string validation_step_weights{};
  bool stream = false;  ///< The rows are the steps of one stream, so none of them may be left out.
  std::optional<std::size_t> first_index{};
  std::string keep{};  ///< The columns to write beside the predictions.

  std::string from{};
  std::string classes{};
  std::string step_names{};  ///< For the values of one step of the model's inputs.
  LoadOptions loading{};
  std::optional<std::size_t> keep_layers{};
  std::optional<std::string> freeze{};
  std::string resume{};
  std::string checkpoint{};
  bool may_write_checkpoint = false;  ///< A checkpoint needs the rows' checksum.
  bool all_threads = false;
  /// The run trains on terms. Their residuals are scaled even if the model comes from `from`.
  bool solves = false;
  bool has_validation_terms = false;

  std::shared_ptr<Ranks> ranks{};
  const std::atomic<bool>* interrupt = nullptr;  ///< Stops the reading and the trials once it is true.

  [[nodiscard]] bool has_validation_rows() const {
    return !validation.empty() || validation_table != nullptr;
  }
  /// Returns the share of the rows that the run holds out for validation. `patience` needs such rows, so it
  /// implies a share if nothing else provides them.
  [[nodiscard]] double held_share() const {
    const double share = training.validation_share;
    return share == 0 && training.patience > 0 && !has_validation_rows() && !has_validation_terms ? 0.2
                                                                                                  : share;
  }
  /// Whether the loss is left to the network and the targets.
  [[nodiscard]] bool has_automatic_loss() const {
    return training.loss == Loss::automatic && training.loss_formula.empty();
  }
};

/// Marks each field of `training` that differs from its default in `given`, and adds the optimiser's changed
/// settings to `optimizer_settings`. After this call, those two members alone tell what the caller chose.
void mark_changed_as_given(TableSettings& settings, const FitOptions& fit);
/// Throws at a setting that is out of range or would have no effect.
FLATNET_INTERNAL void check_all_apply(const RunSettings& options);

}  // namespace flatnet::table
