#pragma once

#include <memory>

#include "commands.hpp"
#include "data_file.hpp"

namespace flatnet::cli {

/// The data and any labels file, with the columns that serve as inputs and as targets.
class Samples {
 public:
  /// For a new network: by default the last column is the target and the others are inputs.
  Samples(const Options& options, DType type);
  /// For an existing one: columns are matched by name where both have names, and otherwise by position.
  Samples(const Options& options, const Network& network, bool with_targets);

  [[nodiscard]] const DataFile& data() const { return *data_; }
  [[nodiscard]] const DataFile& target_file() const { return *target_file_; }
  [[nodiscard]] const Columns& input_columns() const { return inputs_; }
  [[nodiscard]] const Columns& target_columns() const { return targets_; }

  /// The distinct labels of the target column: numbers in their order, then words in theirs.
  [[nodiscard]] std::vector<std::string> classes() const;
  /// The network's classes, or their numbers if it has no names for them and the targets are one such column.
  [[nodiscard]] std::vector<std::string> classes_for(const Network& network) const;
  /// Inputs and targets for this network, all finite.
  [[nodiscard]] Dataset dataset(const Network& network) const;

 private:
  void read_labels(const Options& options, DType type);
  [[nodiscard]] Columns default_targets(const Network& network, const Columns& ignored) const;
  [[nodiscard]] bool matches_by_name(const std::vector<std::string>& names) const;

  std::shared_ptr<const DataFile> data_;
  std::shared_ptr<const DataFile> target_file_;
  Columns inputs_;
  Columns targets_;
};

/// The class that each row of outputs, or of targets, stands for; -1 for a row with NaN.
std::vector<std::int64_t> chosen_classes(const Tensor& outputs);

}  // namespace flatnet::cli
