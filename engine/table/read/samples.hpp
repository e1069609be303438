#pragma once

#include "table/read/data_file.hpp"
#include "table/read/job.hpp"
#include "table/read/rereadable.hpp"

namespace flatnet::table {

/// The same rows of the data and of any labels file.
struct SampleBlock {
  Block data;
  std::optional<Block> labels{};

  [[nodiscard]] std::size_t rows() const { return data.rows(); }
  [[nodiscard]] const Block& targets() const { return labels ? *labels : data; }
  [[nodiscard]] SampleBlock only(std::span<const std::int64_t> rows) const {
    return {data.only(rows), labels ? std::optional(labels->only(rows)) : std::nullopt};
  }
};

/// What the rows are read for. The first two stream them, and the others need them all.
enum class Use : std::uint8_t { predict, score, train, validate };

/// The data and any labels file, with the columns that serve as inputs, targets and row weights.
class Samples {
 public:
  /// For a new network: by default the last column is the target and the others are inputs.
  explicit Samples(const Job& options);
  /// For an existing one: columns are matched by name where both have names, and otherwise by position.
  Samples(const Job& options, const Network& network, Use use);

  [[nodiscard]] const DataFile& data() const { return data_; }
  [[nodiscard]] const DataFile& target_file() const { return labels_ ? *labels_ : data_; }
  [[nodiscard]] const Columns& input_columns() const { return inputs_; }
  [[nodiscard]] const Columns& target_columns() const { return targets_; }
  void set_inputs(Columns inputs);
  /// One column or none.
  [[nodiscard]] const Columns& weight_columns() const { return weights_; }

  /// The next rows, of which a row costs the caller `values` numbers; none at the end. Blocks have a bounded
  /// size, which keeps memory flat. Rows without a target are left out, unless the job is strict.
  std::optional<SampleBlock> next(std::size_t values);
  /// Every row. Call it once, in place of `next`.
  SampleBlock all();

  /// Whether all the rows are needed, but may not be held at once. Only then do the two calls below work.
  [[nodiscard]] bool is_read_in_passes() const;
  /// Does what `all` does about a header above the labels.
  void find_label_header();
  /// Makes `next` start again.
  void rewind();

 private:
  Columns choose_targets(const Network* network);
  [[nodiscard]] Columns default_targets(const Network& network, const Columns& left_out) const;
  [[nodiscard]] bool is_laid_out_as_trained(const std::vector<std::string>& names) const;
  void match_inputs(const Network& network);
  void check_inputs_are_spared() const;
  [[nodiscard]] DataFile open_data() const;
  [[nodiscard]] bool labels_may_hide_header() const;
  void open_labels(std::optional<bool> header);
  [[nodiscard]] bool matches_by_name(const std::vector<std::string>& names) const;
  void leave_out_rows_without_target(SampleBlock& block);
  void finish();

  Job options_;
  Labels known_;
  SvmlightOptions svmlight_;
  Use use_;
  Rereadable data_source_;
  Rereadable label_source_;
  DataFile data_;
  std::optional<DataFile> labels_;
  Columns inputs_;
  Columns targets_;
  Columns weights_;
  std::optional<bool> label_header_;
  std::size_t without_target_ = 0;
  bool finished_before_ = false;
};

}  // namespace flatnet::table
