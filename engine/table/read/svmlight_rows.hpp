// Presents an svmlight file as a table whose last column holds the labels, and decides whether its indexes
// count from 0 or from 1.
#pragma once

#include "flatnet/network.hpp"
#include "formats/svmlight.hpp"
#include "table/read/block.hpp"

namespace flatnet::table {

/// What the settings and a model say of an svmlight file's indexes.
struct SvmlightOptions {
  std::optional<std::size_t> first_index{};
  std::size_t width = 0;  ///< The number of the model's inputs, or 0 without a model.
  /// The first index of the model's training file, if that was an svmlight file.
  std::optional<std::size_t> trained_from{};
  /// The training file was assumed to count from 1, but may have counted from 0 with an empty first column.
  bool was_assumed = false;

  static SvmlightOptions for_model(const Network& network, std::optional<std::size_t> first_index);
};

class SvmlightRows {
 public:
  SvmlightRows(FileReader& file, const SvmlightOptions& options);

  [[nodiscard]] std::size_t columns() const { return rows_.inputs.columns() + 1; }
  /// False for a narrow or well filled file, which is read as a dense array.
  [[nodiscard]] bool stays_sparse() const { return stays_sparse_; }
  [[nodiscard]] std::size_t first_index() const { return first_index_; }
  /// Returns the `Labels::columns` in which a model records the first index.
  [[nodiscard]] std::vector<std::string> column_labels() const;
  [[nodiscard]] Block block(Range rows) const;
  /// Counts the values that were left out because the model has no input for their indexes.
  [[nodiscard]] std::size_t dropped() const { return dropped_; }

 private:
  std::string name_;
  std::size_t first_index_ = 1;
  bool is_assumed_ = false;
  std::size_t dropped_ = 0;
  Dataset rows_;
  bool stays_sparse_ = false;
};

}  // namespace flatnet::table
