// Reads a data file in step with any labels file, and decides which columns are inputs, targets and row
// weights.
#pragma once

#include "flatnet/export.h"
#include "table/read/data_file.hpp"
#include "table/read/rereadable.hpp"
#include "table/read/run_settings.hpp"

namespace flatnet::table {

/// Some rows of the data, and the same rows of any files of labels and of step weights.
struct SampleBlock {
  Block data;
  std::optional<Block> labels{};
  std::optional<Block> step_weights{};

  [[nodiscard]] std::size_t rows() const { return data.rows(); }
  [[nodiscard]] const Block& targets() const { return labels ? *labels : data; }
  [[nodiscard]] SampleBlock only(std::span<const std::int64_t> rows) const {
    const auto of = [&](const std::optional<Block>& all) {
      return all ? std::optional(all->only(rows)) : std::nullopt;
    };
    return {data.only(rows), of(labels), of(step_weights)};
  }
};

/// Returns the shape of an array's row as its author would write it, such as [12, 2], or else its length.
std::string row_text(Shape stored);

/// What the rows are read for. Predicting and scoring stream the rows, while training and validating need
/// them all.
enum class Use : std::uint8_t { predict, score, train, validate };

class FLATNET_INTERNAL Samples {
 public:
  /// Opens the files for a new network. By default the last column is the target and the others are inputs.
  explicit Samples(const RunSettings& options);
  /// Opens the files for an existing network. Columns are matched by name if both the file and the network
  /// have names, and otherwise by position.
  Samples(const RunSettings& options, const Network& network, Use use);

  [[nodiscard]] const DataFile& data() const { return data_; }
  [[nodiscard]] const DataFile& target_file() const { return labels_ ? *labels_ : data_; }
  [[nodiscard]] const Columns& input_columns() const { return inputs_; }
  [[nodiscard]] const Columns& target_columns() const { return targets_; }
  void set_inputs(Columns inputs);
  /// Holds one column, or none if the rows have no weights.
  [[nodiscard]] const Columns& weight_columns() const { return weights_; }

  /// Whether the rows are the steps of one stream.
  [[nodiscard]] bool are_steps() const { return options_.stream; }
  /// Returns the file of `step_weights`, or null.
  [[nodiscard]] const DataFile* step_weights() const { return step_weights_ ? &*step_weights_ : nullptr; }

  /// Returns the next block, or nothing at the end. The caller needs memory for `values` numbers per row, and
  /// the block's size keeps that memory bounded. Rows without a target are left out, unless the settings are
  /// `strict`.
  std::optional<SampleBlock> next(std::size_t values);
  /// Returns every row as one block. Call it once, in place of `next`.
  SampleBlock all();

  /// Whether all the rows are needed, but might not fit in memory at once. The two calls below work only
  /// then.
  [[nodiscard]] bool is_read_in_passes() const;
  /// Finds out whether the labels file's first line is a header, as `all` does. Call `rewind` afterwards.
  void find_label_header();
  /// Makes `next` start again from the first row.
  void rewind();

 private:
  Columns choose_targets(const Network* network);
  [[nodiscard]] Columns default_targets(const Network& network, const Columns& left_out) const;
  [[nodiscard]] bool is_laid_out_as_trained(const std::vector<std::string>& names) const;
  void match_inputs(const Network& network);
  void check_no_input_is_listed() const;
  [[nodiscard]] DataFile open_data() const;
  [[nodiscard]] bool labels_may_hide_header() const;
  void open_labels(std::optional<bool> header);
  [[nodiscard]] std::optional<DataFile> open_step_weights() const;
  [[nodiscard]] bool matches_by_name(const std::vector<std::string>& names) const;
  void leave_out_rows_without_target(SampleBlock& block);
  void finish();

  RunSettings options_;
  Labels known_;
  SvmlightOptions svmlight_;
  Use use_;
  Rereadable data_source_;
  Rereadable label_source_;
  DataFile data_;
  std::optional<DataFile> labels_;
  Rereadable weight_source_{options_.step_weights, true, largest_file};
  std::optional<DataFile> step_weights_ = open_step_weights();
  Columns inputs_;
  Columns targets_;
  Columns weights_;
  std::optional<bool> label_header_;
  std::size_t without_target_ = 0;
  bool finished_before_ = false;
};

}  // namespace flatnet::table
