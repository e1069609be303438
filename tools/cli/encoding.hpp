#pragma once

#include <unordered_map>

#include "samples.hpp"

namespace flatnet::cli {

/// Finds a cell among a model's classes, or among a column's categories.
class LabelIndex {
 public:
  LabelIndex(std::vector<std::string> labels, const char* what);

  [[nodiscard]] const std::vector<std::string>& labels() const { return labels_; }
  /// Throws if it is none of them.
  [[nodiscard]] std::size_t find(const Block& block, std::size_t row, std::size_t column) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::vector<std::string> labels_;
  const char* what_;
  std::unordered_map<std::string, std::size_t, Hash, std::equal_to<>> places_;
  std::unordered_map<std::string, std::optional<std::size_t>> by_key_;  ///< Empty where two share a key.
};

/// Turns blocks of samples into a network's tensors, on the host. It keeps nothing from one block to the
/// next.
class Encoding {
 public:
  Encoding(const Samples& samples, const Network& network);

  /// If the targets are one column of classes: the network's, or their numbers if it has no names for them.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_.labels(); }
  [[nodiscard]] std::size_t outputs() const { return outputs_; }
  [[nodiscard]] bool has_categories() const { return !text_columns_.empty(); }
  [[nodiscard]] Tensor inputs(const SampleBlock& block, bool finite) const;
  [[nodiscard]] Tensor targets(const SampleBlock& rows) const;
  /// All finite. Classes are numbers there, and many categories make the inputs sparse.
  [[nodiscard]] Dataset dataset(const SampleBlock& block) const;

 private:
  struct TextColumn {
    std::size_t column;
    std::size_t first_input;
    LabelIndex categories;
  };

  [[nodiscard]] Tensor sparse_inputs(const Block& block) const;
  [[nodiscard]] Tensor class_numbers(const Block& block) const;
  [[nodiscard]] Tensor weights(const Block& block) const;

  DType type_;
  std::size_t inputs_;
  std::size_t outputs_;
  Columns number_columns_;
  std::vector<std::size_t> number_inputs_;
  std::vector<TextColumn> text_columns_;
  Columns target_columns_;
  Columns weight_columns_;
  LabelIndex classes_;
};

/// "0", "1" and so on.
std::vector<std::string> numbered_classes(std::size_t count);

}  // namespace flatnet::cli
