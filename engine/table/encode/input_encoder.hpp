#pragma once

#include "network/features.hpp"
#include "table/columns/label_index.hpp"

namespace flatnet::table {

/// The cells of one column for which a model has learnt nothing.
struct Surprises {
  std::size_t gaps = 0;
  std::size_t new_values = 0;  ///< Categories, or other numbers than a constant column had.
  std::string first_new_value{};
  std::size_t other_zones = 0;  ///< Times that have a zone where training had none, or the other way round.
  std::string order{};          ///< Of the dates, if the file has had to show it.
  // Whether some date was read in the model's order, and some date could not be.
  bool kept_order = false;
  bool broke_order = false;
};

/// Makes a network's inputs of a block's cells, as its labels say. Threads may share it.
class InputEncoder {
 public:
  /// How one file is read.
  struct Source {
    Columns columns;  ///< One for each feature.
    bool strict = false;
    std::vector<Surprises> surprises = std::vector<Surprises>(columns.size());
    std::size_t far_rows = 0;      ///< Those with a value far outside the training range.
    std::string first_far_cell{};  ///< As `Block::describe` has it.
  };

  InputEncoder(const Labels& labels, std::size_t inputs, DType type);
  explicit InputEncoder(const Network& network);

  [[nodiscard]] bool has_categories() const { return non_zeros_ < inputs_; }
  /// Whether so many rows are better held by their non-zeros.
  [[nodiscard]] bool suits_sparse_rows(std::size_t rows) const;
  /// Unless the inputs must be `finite`, a model without ranges lets an infinite cell pass, and NaN too where
  /// it is not filled in.
  [[nodiscard]] Tensor dense(const Block& block, Source& source, bool finite) const;
  [[nodiscard]] Tensor sparse(const Block& block, Source& source) const;
  void note_surprises(const Source& source, const NoteCallback& on_note) const;

 private:
  struct Place {
    const Block& block;
    std::size_t row;
    Source& source;
    bool finite;
  };

  /// These call `put(input, value)` for the inputs that need not be 0.
  template <class Put>
  void encode_row(const Place& place, const Put& put) const;
  template <class Put>
  void encode_category(const Place& place, std::size_t feature, const Put& put) const;
  /// Throws at an amount that would mean something else to the model.
  void check_unit(const Place& place, std::size_t feature, double number) const;
  /// A cell's date in days, or its span in seconds, if it has the one that the feature takes.
  [[nodiscard]] std::optional<double> time(const Place& place, std::size_t feature) const;
  [[nodiscard]] bool is_far(std::size_t feature, double value) const;
  /// A cell's number, or its date in days. Nothing for a gap that is to be filled.
  [[nodiscard]] std::optional<double> value(const Place& place, std::size_t feature) const;
  [[nodiscard]] bool mends(const Source& source) const { return !readings_.empty() && !source.strict; }
  [[nodiscard]] bool expects_comma(std::size_t feature) const;
  void check_decimals(const Block& block, const Source& source) const;

  DType type_;
  std::size_t inputs_;
  std::size_t non_zeros_ = 0;
  bool has_only_numbers_ = true;
  std::vector<Reading> readings_;
  std::vector<Feature> features_;
  /// For each feature, the limits between which a plain number needs no further check. They may be NaN.
  std::vector<std::array<double, 2>> plain_limits_;
  std::vector<std::unique_ptr<LabelIndex>> categories_;  ///< For each feature that has any.
};

}  // namespace flatnet::table
