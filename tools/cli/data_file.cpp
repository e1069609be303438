#include "data_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "commands.hpp"
#include "core/fail.hpp"
#include "formats/file.hpp"
#include "formats/numbers.hpp"
#include "formats/safetensors.hpp"

namespace flatnet::cli {
namespace {

std::string spelled(double number) { return fmt::format("{}", number + 0.0); }

std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

}  // namespace

DataFile::DataFile(const std::string& path, const TableOptions& options, DType type)
    : name_(printable(path)) {
  const std::string bytes = read_file(path == "-" ? "/dev/stdin" : path);
  if (is_idx(bytes)) {
    array_ = parse_idx(bytes, name_, type);
  } else {
    array_.shape = {table_.emplace(bytes, name_, options).columns()};
  }
}

Columns DataFile::all_but(const Columns& left_out) const {
  std::vector<bool> dropped(columns());
  for (const std::size_t column : left_out) dropped[column] = true;
  Columns kept;
  for (std::size_t column = 0; column < columns(); ++column) {
    if (!dropped[column]) kept.push_back(column);
  }
  return kept;
}

Columns DataFile::listed(const std::string& list, const char* option) const {
  if (list.empty()) return {};
  if (!table_) fail<UsageError>("{} picks columns of a table, but {} is an IDX file", option, name_);
  const auto is_name = [&](std::string_view text) { return std::ranges::count(table_->names(), text) > 0; };
  if (is_name(list)) return named({list});
  const Records entries(list, ',', 1);
  if (entries.size() != 1)
    fail<UsageError>("{} is {}; it must list columns, with commas between", option, quote(list));
  Columns found;
  for (std::size_t i = 0; i < entries.width(0); ++i) {
    const std::string_view entry = entries.field(0, i);
    const std::size_t dash = entry.find('-');
    const auto first = plain_number<std::size_t>(entry.substr(0, dash));
    const auto last =
        dash == std::string_view::npos ? first : plain_number<std::size_t>(entry.substr(dash + 1));
    if (is_name(entry) || !first || !last) {
      found.push_back(named({std::string(entry)})[0]);
      continue;
    }
    if (*first < 1 || *first > *last || *last > columns()) {
      fail("{} {} is outside the columns of {}, which are 1 to {}", option, quote(entry), name_, columns());
    }
    for (std::size_t column = *first; column <= *last; ++column) found.push_back(column - 1);
  }
  if (all_but(found).size() + found.size() != columns()) fail<UsageError>("{} lists a column twice", option);
  return found;
}

Columns DataFile::named(const std::vector<std::string>& names) const {
  const std::vector<std::string> own = names_of(all_but({}));
  std::multimap<std::string, std::size_t> by_lower_case;
  for (std::size_t column = 0; column < own.size(); ++column)
    by_lower_case.emplace(lower_case(own[column]), column);
  Columns found;
  for (const std::string& name : names) {
    Columns matches;
    for (auto [at, end] = by_lower_case.equal_range(lower_case(name)); at != end; ++at)
      matches.push_back(at->second);
    if (matches.size() > 1) std::erase_if(matches, [&](std::size_t column) { return own[column] != name; });
    if (matches.size() > 1) fail("{} has more than one column named {}", name_, quote(name));
    if (matches.empty()) {
      fail("{} has no column {}; {}", name_, quote(name),
           has_header() ? "its columns are " + quote(fmt::format("{}", fmt::join(own, ", ")))
                        : "it has no header");
    }
    found.push_back(matches[0]);
  }
  return found;
}

std::vector<std::string> DataFile::names_of(const Columns& columns) const {
  std::vector<std::string> names;
  for (std::size_t i = 0; table_ && i < columns.size(); ++i) names.push_back(table_->names()[columns[i]]);
  return names;
}

Tensor DataFile::numbers(const Columns& columns, DType type, bool finite) const {
  if (table_) return table_->numbers(columns, type, finite);
  if (finite && !array_.whole_numbers) {
    // x - x is NaN for NaN and infinity alone, and argmax finds the first NaN.
    const Tensor zeros = ops::subtract(array_.values, array_.values);
    const auto place = static_cast<std::size_t>(ops::argmax(zeros).item());
    if (std::isnan(ops::max(zeros).item()))
      reject(place / zeros.columns(), place % zeros.columns(), "is not a finite number");
  }
  return array_.values.to(type);
}

std::vector<std::string> DataFile::labels(std::size_t column) const {
  std::vector<std::string> texts;
  texts.reserve(rows());
  if (!table_) {
    for (const double value : numbers({column}, DType::f64, true).to_vector<double>())
      texts.push_back(spelled(value));
    return texts;
  }
  for (std::size_t row = 0; row < rows(); ++row) {
    if (table_->is_missing(row, column))
      reject(row, column, "is a missing value; fill it in or remove the row");
    const std::string text(table_->text(row, column));
    const std::optional<double> number = table_->number(row, column);
    const bool is_word = text.find_first_of("0123456789") == std::string::npos;
    // Spreadsheets turn true into TRUE.
    texts.push_back(!number ? text : is_word ? lower_case(text) : spelled(*number));
    const bool is_ascii =
        std::ranges::all_of(text, [](char letter) { return static_cast<unsigned char>(letter) < 0x80; });
    if (!is_ascii && !is_utf8(text)) reject(row, column, "is not UTF-8 text; save the file as UTF-8");
  }
  return texts;
}

void DataFile::reject(std::size_t row, std::size_t column, const std::string& cause) const {
  if (table_) table_->reject(row, column, cause);
  fail("{}, row {}: the value {} {}", name_, row + 1, array_.values.view({row, 1}, {column, 1}).item(),
       cause);
}

}  // namespace flatnet::cli
