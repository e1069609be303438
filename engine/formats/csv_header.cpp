#include "formats/csv_header.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "formats/dates.hpp"
#include "formats/numbers.hpp"

namespace flatnet {
namespace {

/// The rows that are needed below a first row before it means much that the first row stands out.
constexpr std::size_t enough_rows = 8;

/// Compares each cell of a first row with the cells below it.
class FirstRow {
 public:
  FirstRow(const Records& records, std::size_t record, std::size_t width, const CsvOptions& options)
      : records_(records),
        record_(record),
        width_(width),
        options_(options),
        rows_(records.size() - record - 1) {
    for (const std::string& value : options.known_values) known_values_.insert(options.key(value));
  }

  [[nodiscard]] std::optional<bool> is_header() const {
    const std::size_t index = top(0).empty() ? 1 : 0;
    std::size_t counted = index;
    while (counted < width_ && top(counted) == std::to_string(counted - index)) ++counted;
    if (counted < width_) return is_header_by_words(counted - index);
    return index == 1 ? true : is_header_by_style();
  }

 private:
  [[nodiscard]] std::string_view top(std::size_t column) const { return records_.field(record_, column); }
  [[nodiscard]] std::string_view below(std::size_t row, std::size_t column) const {
    return records_.field(record_ + 1 + row, column);
  }

  [[nodiscard]] bool has_known_names() const {
    std::set<std::string> cells;
    for (std::size_t column = 0; column < width_; ++column) cells.insert(options_.key(top(column)));
    const auto is_present = [&](const std::string& name) { return cells.contains(options_.key(name)); };
    return !options_.known_names.empty() && std::ranges::all_of(options_.known_names, is_present);
  }

  /// Counts of the first row's cells that hold words.
  struct Words {
    std::size_t all = 0;
    std::size_t above_numbers = 0;
    std::size_t values = 0;  ///< Words that come again below, or that the model knows as values.
    std::size_t odd = 0;     ///< Words that do not come again, in a column whose other values repeat.
  };

  [[nodiscard]] Words words() const {
    Words found;
    for (std::size_t column = 0; column < width_; ++column) {
      if (!is_words(top(column))) continue;
      ++found.all;
      if (!known_values_.empty() && known_values_.contains(options_.key(top(column)))) {
        ++found.values;
        continue;
      }
      std::size_t first = 0;
      while (first < rows_ && means_missing(below(first, column))) ++first;
      if (first < rows_ && (is_number(below(first, column)) || parse_date(below(first, column))) &&
          mostly_numbers(column)) {
        ++found.above_numbers;
        continue;
      }
      std::set<std::string_view> distinct;
      for (std::size_t row = 0; row < rows_; ++row) distinct.insert(below(row, column));
      if (distinct.contains(top(column))) {
        ++found.values;
      } else if (rows_ >= enough_rows && 2 * distinct.size() <= rows_) {
        ++found.odd;
      }
    }
    return found;
  }

  [[nodiscard]] bool mostly_numbers(std::size_t column) const {
    std::size_t words = 0;
    const std::size_t rows = std::min(rows_, 4 * enough_rows);
    for (std::size_t row = 0; row < rows; ++row) words += is_words(below(row, column)) ? 1 : 0;
    return 2 * words <= rows;
  }

  /// `counted` is how many of the row's leading cells are 0, 1, 2...
  [[nodiscard]] std::optional<bool> is_header_by_words(std::size_t counted) const {
    const Words found = words();
    if (found.all == 0) return false;
    if (has_known_names()) return true;
    const std::size_t numbers = count_fields(records_, record_, is_number);
    if (numbers > 0) {
      const bool stands_out = found.above_numbers > 0 || (found.odd > 0 && found.values == 0);
      // These are pandas' numbered columns, followed by some with names.
      if (stands_out && numbers == counted && counted >= 2 && rows_ >= enough_rows) return true;
      const bool fractions = count_fields(records_, record_, [](std::string_view cell) {
                               return is_number(cell) && cell.find_first_of(".,") != std::string_view::npos;
                             }) > 0;
      if (found.above_numbers > 0 || (stands_out && !fractions)) return std::nullopt;
      return false;
    }
    if (found.above_numbers > 0) return true;
    if (found.values > 0) return found.values >= 2 * found.odd ? std::optional(false) : std::nullopt;
    if (width_ > 1 || rows_ == 0) return true;
    if (options_.header_if_unsure) return !known_values_.empty() || *options_.header_if_unsure;
    return std::nullopt;
  }

  /// Returns the differences between successive cells of a column, from the first row down. It is empty
  /// unless all are numbers.
  [[nodiscard]] std::vector<double> steps(std::size_t column) const {
    std::vector<double> found;
    auto previous = static_cast<double>(column);
    for (std::size_t row = 0; row < rows_; ++row) {
      std::optional<double> value = parse_number(below(row, column), '.');
      if (!value) value = parse_number(below(row, column), ',');
      if (!value) return {};
      found.push_back(*value - previous);
      previous = *value;
    }
    return found;
  }

  /// Decides for a first row of 0,1,2..., which is how pandas names columns by default.
  [[nodiscard]] std::optional<bool> is_header_by_style() const {
    if (rows_ == 0) return false;
    // A function tabulated from x = 0 may start so too.
    const std::vector<double> first = steps(0);
    const bool from_zero = first.size() >= 2 && first[0] != 0 && std::ranges::all_of(first, [&](double step) {
                             return std::abs(step - first[0]) <= 1e-3 * std::abs(first[0]);
                           });
    bool monotonic = true;
    bool spelled_otherwise = false;
    for (std::size_t column = 0; column < width_; ++column) {
      const std::vector<double> own = steps(column);
      monotonic &= !own.empty() && (std::ranges::min(own) >= 0 || std::ranges::max(own) <= 0);
      bool no_whole_number = true;
      for (std::size_t row = 0; row < rows_; ++row)
        no_whole_number &= below(row, column).find_first_not_of("-0123456789") != std::string_view::npos;
      spelled_otherwise |= no_whole_number;
    }
    if (options_.header_if_unsure) return options_.header_if_unsure;
    if (from_zero && monotonic) return false;
    if (width_ == 1 && !spelled_otherwise) return false;
    if (has_known_names()) return true;
    const bool plenty = width_ > 1 && rows_ >= (width_ == 2 ? enough_rows : 3);
    return spelled_otherwise && plenty && !from_zero ? std::optional(true) : std::nullopt;
  }

  const Records& records_;
  std::size_t record_;
  std::size_t width_;
  const CsvOptions& options_;
  std::size_t rows_;
  std::set<std::string> known_values_;
};

}  // namespace

bool is_words(std::string_view text) {
  const bool has_letter = std::ranges::any_of(text, [](char c) {
    return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || static_cast<unsigned char>(c) >= 0x80;
  });
  const bool is_error = text == "None" || (text.starts_with('#') && text.ends_with('!'));
  return has_letter && !is_error && !is_number(text) && !means_missing(text) && !parse_date(text);
}

std::optional<bool> is_header(const Records& records, std::size_t record, std::size_t width,
                              const CsvOptions& options) {
  const std::optional<bool> found = FirstRow(records, record, width, options).is_header();
  return found ? found : options.header_if_unsure;
}

}  // namespace flatnet
