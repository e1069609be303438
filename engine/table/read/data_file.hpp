// Reads a text table, an array, an svmlight file or a `Table` a block at a time, and finds its columns by
// name or by number.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flatnet/export.h"
#include "formats/array.hpp"
#include "table/read/block.hpp"
#include "table/read/svmlight_rows.hpp"

namespace flatnet::table {

/// Returns the places of `names` in a header. Upper and lower case match, unless two columns differ only in
/// that. Throws if a name is missing or ambiguous; `whose` names the data in the message.
FLATNET_INTERNAL Columns find_columns(const std::vector<std::string>& names,
                                      const std::vector<std::string>& header, const std::string& whose);

class FLATNET_INTERNAL DataFile {
 public:
  /// If the file is to be read `whole`, one that is too large for memory is refused at once.
  DataFile(const std::string& path, const CsvOptions& options, bool whole,
           const SvmlightOptions& svmlight = {});
  explicit DataFile(const Table& frame, char decimal = '.');

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const CsvLayout* csv() const { return csv_ ? &csv_->layout() : nullptr; }
  /// Whether the data is text or a dense `Table`, whose cells need not be numbers.
  [[nodiscard]] bool has_cells() const { return csv_ || (frame_ != nullptr && !is_sparse()); }
  [[nodiscard]] const ArrayLayout* array() const { return array_ ? &array_->layout() : nullptr; }
  [[nodiscard]] const SvmlightRows* svmlight() const { return svmlight_ ? &*svmlight_ : nullptr; }
  [[nodiscard]] bool is_sparse() const {
    return sparse_rows_.inputs.defined() || (svmlight_ && svmlight_->stays_sparse());
  }
  [[nodiscard]] bool is(ArrayFormat format) const { return array_ && array_->layout().format == format; }
  /// Returns the shape of one row: an image for an array of images, and otherwise flat.
  [[nodiscard]] Shape shape() const { return shape_; }
  /// Whether the file and `shape` both hold images, but with sides that differ or come in another order.
  [[nodiscard]] bool has_other_images_than(Shape shape) const;
  [[nodiscard]] std::size_t columns() const { return shape_.size(); }
  [[nodiscard]] bool has_header() const { return !header_.empty(); }
  /// Names the columns of a file that has no header of its own.
  void set_header(std::vector<std::string> names) { header_ = std::move(names); }

  /// Returns every column that is not in `left_out`.
  [[nodiscard]] Columns all_but(const Columns& left_out) const;
  /// Returns the columns in a list of names, numbers from 1 and ranges. `option` names the list in messages.
  [[nodiscard]] Columns listed(const std::string& list, const char* option) const;
  /// Returns the columns with these names. Throws if one is missing or not unique.
  [[nodiscard]] Columns named(const std::vector<std::string>& names) const;
  [[nodiscard]] bool has_columns(const std::vector<std::string>& names) const;
  [[nodiscard]] std::string name_of(std::size_t column) const {
    return has_header() ? header_[column] : position_name(column);
  }
  [[nodiscard]] std::vector<std::string> names_of(const Columns& columns) const;

  /// Returns the next `most` rows, or fewer if the file ends first.
  Block next(std::size_t most);
  [[nodiscard]] std::size_t rows_read() const { return rows_read_; }
  /// Tells the user which lines and values were left out, and how any doubtful lines were read.
  void note_skipped_rows(const NoteCallback& on_note) const;

 private:
  std::string name_;
  const Table* frame_ = nullptr;
  char frame_decimal_ = '.';
  std::optional<CsvReader> csv_;
  std::optional<ArrayReader> array_;
  std::optional<SvmlightRows> svmlight_;
  /// The rows of a `Table` with sparse inputs. Its `targets` hold all the other columns.
  Dataset sparse_rows_;
  Shape shape_;
  std::vector<std::string> header_;
  std::size_t rows_read_ = 0;
};

}  // namespace flatnet::table
