// Makes a network's inputs from a block's cells, as the network's labels say: it parses dates and amounts,
// looks categories up and fills gaps.
#pragma once

#include "flatnet/export.h"
#include "network/features.hpp"
#include "table/columns/label_index.hpp"

namespace flatnet::table {

/// Counts the cells of one column that are unlike anything that the model has seen in training.
struct Surprises {
  std::size_t gaps = 0;
  std::size_t new_values = 0;  ///< New categories, or new numbers in a column that was constant.
  std::string first_new_value{};
  std::size_t other_zones = 0;  ///< Times that have a zone where training had none, or the other way round.
  std::string order{};          ///< The order of day, month and year, if it had to be found from this file.
  // Whether some date was read in the model's order, and some date could not be.
  bool kept_order = false;
  bool broke_order = false;
};

/// Threads may share an encoder, since all that changes is in a `Source`.
class FLATNET_INTERNAL InputEncoder {
 public:
  /// The columns to read from one file, and what has been found in them so far.
  struct Source {
    Columns columns;  ///< One for each feature.
    bool strict = false;
    std::vector<Surprises> surprises = std::vector<Surprises>(columns.size());
    std::size_t far_rows = 0;      ///< Rows with a value far outside the training range.
    std::string first_far_cell{};  ///< The first such value's cell, from `Block::describe`.
  };

  InputEncoder(const Labels& labels, std::size_t inputs, DType type);
  explicit InputEncoder(const Network& network);

  [[nodiscard]] bool has_categories() const { return non_zeros_ < inputs_; }
  /// Whether this many rows of inputs are better stored as sparse rows.
  [[nodiscard]] bool suits_sparse_rows(std::size_t rows) const;
  /// Returns a row of inputs for each row. Unless the inputs must be `finite`, a model without ranges lets an
  /// infinite cell pass, and also a NaN that it does not fill in.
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

  /// Returns a cell's number if it becomes the feature's input as it is, and otherwise NaN. It changes
  /// nothing.
  [[nodiscard]] double plain_value(const Block& block, std::size_t row, const Source& source,
                                   std::size_t feature) const;
  /// These call `put(input, value)` for each input that may be other than 0. `plain_at(feature)` gives the
  /// feature's `plain_value`.
  template <class PlainAt, class Put>
  void encode_row(const Place& place, const PlainAt& plain_at, const Put& put) const;
  template <class Put>
  void encode_category(const Place& place, std::size_t feature, const Put& put) const;
  /// Throws at an amount that would mean something else to the model.
  void check_unit(const Place& place, std::size_t feature, double number) const;
  /// Returns a cell's date in days or its time span in seconds, if the cell holds the kind that the feature
  /// takes.
  [[nodiscard]] std::optional<double> time(const Place& place, std::size_t feature) const;
  [[nodiscard]] bool is_far(std::size_t feature, double value) const;
  /// Returns a cell's number, or its date in days. Returns nothing for a gap that is to be filled.
  [[nodiscard]] std::optional<double> value(const Place& place, std::size_t feature) const;
  [[nodiscard]] bool repairs(const Source& source) const { return !readings_.empty() && !source.strict; }
  [[nodiscard]] bool expects_comma(std::size_t feature) const;
  void check_decimals(const Block& block, const Source& source) const;

  DType type_;
  std::size_t inputs_;
  std::size_t non_zeros_ = 0;
  bool has_only_numbers_ = true;
  std::vector<Reading> readings_;
  std::vector<Feature> features_;
  /// For each feature, the limits between which a plain number needs no further check. They are NaN if every
  /// cell needs one.
  std::vector<std::array<double, 2>> plain_limits_;
  std::vector<std::unique_ptr<LabelIndex>> categories_;  ///< Null for a feature without categories.
};

}  // namespace flatnet::table
