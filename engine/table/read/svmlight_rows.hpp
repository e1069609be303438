#pragma once

#include "flatnet/network.hpp"
#include "formats/svmlight.hpp"
#include "table/read/block.hpp"

namespace flatnet::table {

/// What the settings and a model say of an svmlight file's indexes.
struct SvmlightOptions {
  std::optional<std::size_t> first_index{};
  std::size_t width = 0;  ///< Of the model, if there is one.
  /// The first index of the model's training file, if that was such a file.
  std::optional<std::size_t> trained_from{};
  bool was_assumed = false;  ///< That file may as well have counted from 0, with an empty first column.

  static SvmlightOptions for_model(const Network& network, std::optional<std::size_t> first_index);
};

/// An svmlight file as a table whose last column holds the labels.
class SvmlightRows {
 public:
  SvmlightRows(FileReader& file, const SvmlightOptions& options);

  [[nodiscard]] std::size_t columns() const { return rows_.inputs.columns() + 1; }
  /// A narrow or well filled file is read as any other array.
  [[nodiscard]] bool stays_sparse() const { return stays_sparse_; }
  [[nodiscard]] std::size_t first_index() const { return first_index_; }
  /// For `Labels::columns`, by which a model remembers the first index.
  [[nodiscard]] std::vector<std::string> column_labels() const;
  [[nodiscard]] Block block(Range rows) const;
  /// The values whose indexes the model has never seen.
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
