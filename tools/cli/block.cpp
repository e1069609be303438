#include "block.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device/sparse_rows.hpp"
#include "formats/numbers.hpp"
#include "formats/safetensors.hpp"
#include "spelling.hpp"

namespace flatnet::cli {
namespace {

/// Counts the rows by `key_of(row)`. The labels are left empty.
template <class KeyOf>
std::vector<Tally> count_by(std::size_t rows, std::size_t most, const KeyOf& key_of) {
  std::vector<Tally> found;
  std::unordered_map<decltype(key_of(0)), std::size_t> places;
  for (std::size_t row = 0; row < rows && found.size() <= most; ++row) {
    const auto [place, is_new] = places.try_emplace(key_of(row), found.size());
    if (is_new) found.push_back({"", 0, row});
    ++found[place->second].count;
  }
  return found;
}

}  // namespace

std::vector<std::string> labels_of(const std::vector<Tally>& tallies) {
  std::vector<std::string> labels;
  labels.reserve(tallies.size());
  for (const Tally& each : tallies) labels.push_back(each.label);
  return labels;
}

std::vector<Tally> merged(const std::vector<Tally>& tallies) {
  std::map<std::pair<double, std::string>, Tally> sorted;
  for (const Tally& each : tallies) {
    const double number = parse_number(each.label, '.').value_or(HUGE_VAL);
    sorted
        .try_emplace({std::isnan(number) ? HUGE_VAL : number, each.label},
                     Tally{each.label, 0, each.first_row})
        .first->second.count += each.count;
  }
  std::vector<Tally> found;
  found.reserve(sorted.size());
  for (auto& entry : sorted) found.push_back(std::move(entry.second));
  return found;
}

double Block::value(std::size_t row, std::size_t column) const {
  if (column < sparse_.columns()) return sparse_.view({row, 1}).to_vector<double>()[column];
  column -= sparse_.columns();
  return matrix_.type == DType::f32 ? matrix_.row<float>(row)[column] : matrix_.row<double>(row)[column];
}

/// Of a cell that is not finite in the network's precision.
void Block::check_number(std::size_t row, std::size_t column, bool finite) const {
  if (std::isfinite(value(row, column))) reject(row, column, "is too large for float32; use --precision f64");
  if (finite) reject(row, column, "is not a finite number");
}

Tensor Block::non_zeros(DType type, bool finite) const {
  Tensor converted = sparse_.to(type);
  const Matrix all = converted.stored();
  with_real(type, [&]<class T>(T) {
    for (std::size_t row = 0; row < all.rows; ++row) {
      const SparseRow<T> own(all, row);
      for (std::size_t k = 0; k < own.count; ++k) {
        if (!std::isfinite(own.values[k]))
          check_number(row, static_cast<std::size_t>(own.columns[k]), finite);
      }
    }
  });
  return converted;
}

Tensor Block::numbers(const Columns& columns, DType type, bool finite) const {
  if (table_) return table_->numbers(columns, type, finite);
  if (columns.size() == sparse_.columns() && sparse_.defined()) return non_zeros(type, finite);
  const bool as_is =
      type == values_.type() && columns.size() == values_.columns() && std::ranges::is_sorted(columns);
  if (as_is && !finite) return values_;
  Tensor picked = as_is ? values_ : Tensor::uninitialized({rows(), columns.size()}, type);
  with_real(type, [&]<class T>(T) {
    T* out = picked.matrix().row<T>();
    for (std::size_t row = 0; row < matrix_.rows; ++row) {
      for (const std::size_t column : columns) {
        *out = static_cast<T>(value(row, column));
        if (!std::isfinite(*out++)) check_number(row, column, finite);
      }
    }
  });
  return picked;
}

std::string Block::label(std::size_t row, std::size_t column) const {
  if (!table_) {
    if (!std::isfinite(value(row, column))) reject(row, column, "is not a finite number");
    return spelled("", value(row, column));
  }
  const std::string_view text = table_->text(row, column);
  if (text.empty()) reject(row, column, "is a missing value; fill it in or remove the row");
  const bool is_ascii =
      std::ranges::all_of(text, [](char letter) { return static_cast<unsigned char>(letter) < 0x80; });
  if (!is_ascii && !is_utf8(std::string(text)))
    reject(row, column, "is not UTF-8 text; save the file as UTF-8");
  return spelled(text, table_->number(row, column));
}

std::vector<Tally> Block::tally(std::size_t column, std::size_t most) const {
  std::vector<Tally> spellings =
      table_ ? count_by(rows(), most, [&](std::size_t row) { return table_->text(row, column); })
             : count_by(rows(), most, [&](std::size_t row) { return value(row, column); });
  for (Tally& each : spellings) each.label = label(each.first_row, column);
  return merged(spellings);
}

void Block::reject(std::size_t row, std::size_t column, const std::string& cause) const {
  if (table_) table_->reject(row, column, cause);
  fail("{}, row {}, column {}: the value {} {}", file_, first_row_ + row + 1, column + 1, value(row, column),
       cause);
}

}  // namespace flatnet::cli
