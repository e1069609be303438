// Implements the public `Table`, which holds named columns in memory.
#include "flatnet/table.hpp"

#include <numeric>

#include "core/fail.hpp"
#include "formats/csv.hpp"
#include "formats/numbers.hpp"
#include "formats/safetensors.hpp"

namespace flatnet {

Table& Table::add(Column column, std::size_t rows) {
  if (!is_utf8(column.name)) fail("the name of column {} is not UTF-8 text", columns_.size() + 1);
  column.name = std::string(trimmed(column.name));
  if (column.name.empty()) column.name = position_name(columns_.size());
  if (!columns_.empty() && rows != rows_)
    fail("the column {} has {} values, but {} has {}", quote(column.name), rows, quote(columns_[0].name),
         rows_);
  rows_ = rows;
  columns_.push_back(std::move(column));
  return *this;
}

Table& Table::add_numbers(const std::string& name, std::vector<double> numbers) {
  const std::size_t rows = numbers.size();
  return add({name, std::move(numbers)}, rows);
}

Table& Table::add_texts(const std::string& name, std::vector<std::string> texts) {
  if (texts.size() > INT32_MAX) fail("the column {} is past the limit of {} texts", quote(name), INT32_MAX);
  std::vector<std::int32_t> places(texts.size());
  std::iota(places.begin(), places.end(), 0);
  return add_texts(name, std::move(texts), std::move(places));
}

Table& Table::add_texts(const std::string& name, std::vector<std::string> texts,
                        std::vector<std::int32_t> places) {
  for (const std::int32_t place : places) {
    if (place < 0 || place >= std::ssize(texts))
      fail("the column {} has {} texts, so none is at place {}", quote(name), texts.size(), place);
  }
  for (std::string& text : texts) text = std::string(trimmed(text));
  const std::size_t rows = places.size();
  return add({name, {}, std::move(texts), std::move(places)}, rows);
}

Table& Table::declare(Type type) {
  if (columns_.empty()) fail("the table has no column to declare");
  columns_.back().type = type;
  return *this;
}

}  // namespace flatnet
