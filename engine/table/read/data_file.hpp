#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/array.hpp"
#include "table/read/block.hpp"
#include "table/read/svmlight_rows.hpp"

namespace flatnet::table {

/// The places of `names` in a header, in any case unless two columns differ only by it. Throws if some are
/// missing from what `whose` names, or not unique.
Columns find_columns(const std::vector<std::string>& names, const std::vector<std::string>& header,
                     const std::string& whose);

/// A table, an array or an svmlight file, read a block at a time, with its columns by name or number.
class DataFile {
 public:
  /// If it is to be read `whole`, a file that is too large is refused at once.
  DataFile(const std::string& path, const CsvOptions& options, bool whole,
           const SvmlightOptions& svmlight = {});
  explicit DataFile(const Table& frame, char decimal = '.');

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const CsvLayout* table() const { return table_ ? &table_->layout() : nullptr; }
  /// Whether it is text or a `Table`, whose cells need not be numbers.
  [[nodiscard]] bool has_cells() const { return table_ || (frame_ != nullptr && !is_sparse()); }
  [[nodiscard]] const ArrayLayout* array() const { return array_ ? &array_->layout() : nullptr; }
  [[nodiscard]] const SvmlightRows* svmlight() const { return svmlight_ ? &*svmlight_ : nullptr; }
  [[nodiscard]] bool is_sparse() const {
    return sparse_rows_.inputs.defined() || (svmlight_ && svmlight_->stays_sparse());
  }
  [[nodiscard]] bool is(ArrayFormat format) const { return array_ && array_->layout().format == format; }
  /// An array's images; flat for a table.
  [[nodiscard]] Shape shape() const { return shape_; }
  /// Whether both are images, with sides that differ or come in another order.
  [[nodiscard]] bool has_other_images_than(Shape shape) const;
  [[nodiscard]] std::size_t columns() const { return shape_.size(); }
  [[nodiscard]] bool has_header() const { return !header_.empty(); }
  /// For a file without a header of its own.
  void set_header(std::vector<std::string> names) { header_ = std::move(names); }

  /// Every column but these.
  [[nodiscard]] Columns all_but(const Columns& left_out) const;
  /// The columns in a list of names, numbers from 1 and ranges. `option` is its name for messages.
  [[nodiscard]] Columns listed(const std::string& list, const char* option) const;
  /// The columns with these names. Throws if one is missing or not unique.
  [[nodiscard]] Columns named(const std::vector<std::string>& names) const;
  [[nodiscard]] bool has_columns(const std::vector<std::string>& names) const;
  [[nodiscard]] std::vector<std::string> names_of(const Columns& columns) const;

  /// The next rows: `most` of them, unless the file ends first.
  Block next(std::size_t most);
  [[nodiscard]] std::size_t rows_read() const { return rows_read_; }
  /// Says what was left out, and how any doubtful lines were read.
  void note_skipped_rows(const NoteCallback& on_note) const;

 private:
  std::string name_;
  const Table* frame_ = nullptr;
  char frame_decimal_ = '.';
  std::optional<CsvReader> table_;
  std::optional<ArrayReader> array_;
  std::optional<SvmlightRows> svmlight_;
  Dataset sparse_rows_;  ///< Of a `Table` with sparse inputs. The targets are all its other columns.
  Shape shape_;
  std::vector<std::string> header_;
  std::size_t rows_read_ = 0;
};

}  // namespace flatnet::table
