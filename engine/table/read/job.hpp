#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/fail.hpp"
#include "flatnet/files.hpp"
#include "flatnet/ops.hpp"
#include "flatnet/ranks.hpp"
#include "flatnet/table.hpp"

namespace flatnet::table {

/// Gives a line to a callback, if there is one.
template <class... Args>
void note(const NoteCallback& callback, fmt::format_string<Args...> format, Args&&... args) {
  if (callback) callback(fmt::format(format, std::forward<Args>(args)...));
}

/// The settings, with where the rows and any earlier model come from.
struct Job : TableSettings {
  const Table* frame = nullptr;  ///< In place of `data`.
  std::string data{};
  std::string labels{};
  std::string validation_labels{};
  std::optional<std::size_t> first_index{};
  std::string keep{};  ///< The columns that go along with predictions.

  std::string from{};
  std::string classes{};
  LoadOptions loading{};
  std::optional<std::size_t> keep_layers{};
  std::optional<std::string> freeze{};
  std::string resume{};
  std::string checkpoint{};
  bool may_write_checkpoint = false;  ///< It then needs the rows' checksum.
  bool all_threads = false;
  Unknowns unknowns{};
  bool solves = false;  ///< It trains on terms, whose residuals are scaled even for a model of `from`.

  std::shared_ptr<Ranks> ranks{};
  const std::atomic<bool>* interrupt = nullptr;  ///< Ends the reading and the trials.

  [[nodiscard]] bool has_validation_rows() const {
    return !validation.empty() || validation_table != nullptr;
  }
  /// Of the rows, that the run itself validates on.
  [[nodiscard]] double held_share() const {
    const double given = validation_share.value_or(0);
    return given == 0 && patience > 0 && !has_validation_rows() ? 0.2 : given;
  }
};

/// Throws at settings that would have no effect.
void check_all_apply(const Job& options);
/// The model at `path`, in the precision and with the class names asked for.
Network load_model(const std::string& path, const Job& options);

}  // namespace flatnet::table
