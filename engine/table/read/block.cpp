#include "table/read/block.hpp"

#include <algorithm>
#include <numeric>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device/sparse_rows.hpp"
#include "formats/numbers.hpp"
#include "formats/safetensors.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {

Block::Block(const Table& frame, Range rows, char decimal)
    : frame_(&frame), frame_rows_(std::min(rows.count, frame.rows() - rows.start)), frame_decimal_(decimal) {
  std::iota(frame_rows_.begin(), frame_rows_.end(), rows.start);
}

std::size_t Block::bytes() const {
  if (is_array()) return values_.size() * size_of(values_.type());
  return lines_ ? lines_->bytes() : frame_rows_.size() * sizeof(std::size_t);
}

Block Block::only(std::span<const std::int64_t> rows) const {
  if (lines_) return Block(lines_->only(rows));
  if (is_array())
    return {sparse_.defined() ? sparse_.with_rows(rows) : Tensor(), values_.with_rows(rows), file_,
            first_row_};
  Block some(*frame_, {0, 0}, frame_decimal_);
  for (const std::size_t row : rows) some.frame_rows_.push_back(frame_rows_[row]);
  return some;
}

std::optional<double> Block::number(std::size_t row, std::size_t column) const {
  const std::optional<double> value = amount(row, column);
  return value && has_unit_word(text(row, column).value_or("")) ? std::nullopt : value;
}

std::vector<Time> Block::times(std::size_t row, std::size_t column, const std::string& format) const {
  const std::optional<std::string_view> cell = text(row, column);
  // pandas writes 20240131.0 in a column with gaps.
  if (cell && (!cell->ends_with(".0") || cell->find(':') != std::string_view::npos))
    return read_times(*cell, format);
  return read_times(fmt::format("{:.15g}", number(row, column).value_or(NAN)), format);
}

std::optional<double> Block::amount(std::size_t row, std::size_t column, bool expected) const {
  if (lines_) return lines_->number(row, column);
  if (frame_ != nullptr) {
    const std::optional<std::string_view> cell = text(row, column);
    if (const auto value = cell && expected ? parse_number(*cell, ',') : std::nullopt) return value;
    return cell ? parse_number(*cell, frame_decimal_) : frame_->columns()[column].numbers[frame_rows_[row]];
  }
  if (column < sparse_.columns()) return sparse_.view({row, 1}).to_vector<double>()[column];
  column -= sparse_.columns();
  return matrix_.type == DType::f32 ? matrix_.row<float>(row)[column] : matrix_.row<double>(row)[column];
}

double Block::checked_number(std::size_t row, std::size_t column, DType type, bool finite) const {
  const std::optional<double> value = number(row, column);
  if (!value) {
    const std::string_view cell = text(row, column).value_or("");
    if (means_missing(cell)) reject(row, column, missing_value);
    if (is_number(cell)) reject(row, column, "does not use the column's decimal mark");
    reject(row, column, row == 0 ? "is not a number; `ignore` leaves a column out" : "is not a number");
  }
  if (std::isfinite(type == DType::f32 ? static_cast<float>(*value) : *value)) return *value;
  if (std::isfinite(*value)) reject(row, column, "is too large for float32; use `precision` f64");
  if (finite) reject(row, column, "is not a finite number");
  return *value;
}

Tensor Block::non_zeros(DType type, bool finite) const {
  Tensor converted = sparse_.to(type);
  const Matrix all = converted.stored();
  with_real(type, [&]<class T>(T) {
    for (std::size_t row = 0; row < all.rows; ++row) {
      const SparseRow<T> own(all, row);
      for (std::size_t k = 0; k < own.count; ++k) {
        if (!std::isfinite(own.values[k]))
          std::ignore = checked_number(row, static_cast<std::size_t>(own.columns[k]), type, finite);
      }
    }
  });
  return converted;
}

Tensor Block::numbers(const Columns& columns, DType type, bool finite) const {
  if (columns.size() == sparse_.columns() && sparse_.defined()) return non_zeros(type, finite);
  const bool as_is = is_array() && !sparse_.defined() && type == values_.type() &&
                     columns.size() == values_.columns() && std::ranges::is_sorted(columns);
  if (as_is && !finite) return values_;
  for (const std::size_t column : columns) check_decimal(column);
  Tensor picked = as_is ? values_ : Tensor::uninitialized({rows(), columns.size()}, type);
  const auto pick = [&](const auto& plain_at) {
    with_real(type, [&]<class T>(T) {
      T* out = picked.matrix().row<T>();
      for (std::size_t row = 0, count = rows(); row < count; ++row) {
        for (const std::size_t column : columns) {
          if (!as_is || !std::isfinite(*out)) {
            const double plain = plain_at(row, column);
            *out = static_cast<T>(fits_float32(plain) ? plain : checked_number(row, column, type, finite));
          }
          ++out;
        }
      }
    });
  };
  if (is_array() && !sparse_.defined()) {
    // Asking the tensor for each cell would take longer than a small network does.
    const Matrix cells = values_.matrix();
    with_real(cells.type, [&]<class Stored>(Stored) {
      pick([first = cells.row<Stored>(), stride = cells.stride](std::size_t row, std::size_t column) {
        return first[row * stride + column];
      });
    });
  } else {
    pick([&](std::size_t row, std::size_t column) { return plain_number(row, column); });
  }
  return picked;
}

std::string Block::label(std::size_t row, std::size_t column) const {
  const std::optional<std::string_view> cell = text(row, column);
  const std::optional<double> value = number(row, column);
  if (!cell) {
    if (std::isnan(value.value_or(0))) return "";
    return spelled("", checked_number(row, column, DType::f64, true));
  }
  if (cell->empty()) return "";
  const bool is_ascii =
      std::ranges::all_of(*cell, [](char letter) { return static_cast<unsigned char>(letter) < 0x80; });
  if (!is_ascii && !is_utf8(std::string(*cell))) reject(row, column, "");
  if (is_ascii && (!value || (lines_ && lines_->is_in_doubt(column) &&
                              cell->find_first_of(".,") != std::string_view::npos)))
    return std::string(*cell);
  return spelled(*cell, value);
}

std::string Block::describe(std::size_t row, std::size_t column) const {
  if (lines_) return lines_->describe(row, column);
  const std::optional<std::string_view> cell = text(row, column);
  const std::string content =
      cell ? quote(*cell) : fmt::format("the value {}", number(row, column).value_or(0));
  if (is_array())
    return fmt::format("{}, row {}, column {}: {}", file_, first_row_ + row + 1, column + 1, content);
  return fmt::format("row {}, column {}: {}", frame_rows_[row] + 1, quote(frame_->columns()[column].name),
                     content);
}

void Block::reject(std::size_t row, std::size_t column, const std::string& cause) const {
  // If the cell is not UTF-8, its encoding is the likely cause of whatever else seems wrong.
  fail("{} {}", describe(row, column),
       is_utf8(std::string(text(row, column).value_or("")))
           ? cause
           : "is not UTF-8 text; give the file's `encoding`, such as cp1252, or save it as UTF-8");
}

}  // namespace flatnet::table
