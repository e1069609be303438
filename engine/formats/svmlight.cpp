#include "formats/svmlight.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "flatnet/files.hpp"
#include "formats/numbers.hpp"

namespace flatnet {
namespace {

/// Takes the next word off a line. It is empty at the line's end and at a comment.
std::string_view take_word(std::string_view& line) {
  const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
  const auto* const start = std::ranges::find_if_not(line, is_space);
  const auto* const end =
      std::find_if(start, line.end(), [&](char letter) { return is_space(letter) || letter == '#'; });
  line = {end, line.end()};
  return {start, end};
}

std::optional<double> signed_number(std::string_view word) {
  return plain_number<double>(word.substr(word.starts_with('+') && !word.starts_with("+-") ? 1 : 0));
}

const char* end_of_line(std::string_view text) {
  return std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
}

/// Returns the length of the byte order mark that the text starts with, or 0.
std::size_t mark_bytes(std::string_view text) { return text.starts_with("\xef\xbb\xbf") ? 3 : 0; }

}  // namespace

bool is_svmlight(FileReader& file, bool expected) {
  constexpr std::size_t looked_at = 4096;
  std::string_view text = file.peek(looked_at).substr(0, looked_at);
  if (text.size() == looked_at) text = text.substr(0, text.find_last_of(" \t\r\n"));
  text.remove_prefix(mark_bytes(text));
  const bool has_tabs = text.find('\t') != std::string_view::npos;
  bool has_pairs = false;
  while (!text.empty()) {
    std::string_view line(text.begin(), end_of_line(text));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    const std::string_view label = take_word(line);
    std::string_view pair = take_word(line);
    const bool has_several_labels =
        !pair.empty() && label.find_first_not_of("0123456789,") == std::string_view::npos;
    if (!label.empty() && !signed_number(label) && !has_several_labels) return false;
    for (; !pair.empty(); pair = take_word(line)) {
      const std::size_t colon = pair.find(':');
      const std::string_view value = pair.substr(colon + 1);
      if (colon == std::string_view::npos || !signed_number(value)) return false;
      if (pair.starts_with("qid:")) return true;
      if (!plain_number<long long>(pair.substr(0, colon))) return false;
      const bool may_be_time =
          value.substr(0, value.find('.')).size() == 2 && value[0] >= '0' && value[0] < '6';
      if (expected || !may_be_time) return true;
      // Only a clock pads its numbers with zeros.
      if (value[0] == '0' || (colon > 1 && pair[0] == '0')) return false;
      has_pairs = true;
    }
  }
  return has_pairs && !has_tabs;
}

SvmlightFile::SvmlightFile(FileReader& file) : name_(file.name()) {
  file.check_fits();
  file.skip(mark_bytes(file.peek(3)));
  std::size_t read = 0;
  for (std::size_t wanted = 2;;) {
    const std::string_view text = file.peek(wanted);
    if (text.empty()) return;
    const std::string_view line(text.begin(), end_of_line(text));
    if (read + line.size() > largest_file) reject("the file is larger than 4 GiB");
    // Both bytes of a line's end must be at hand.
    if (line.size() + 2 > text.size() && text.size() >= wanted) {
      wanted = 2 * text.size() + 2;
      continue;
    }
    ++line_;
    read_line(line);
    const std::size_t length =
        std::min(text.size(), line.size() + (text.substr(line.size()).starts_with("\r\n") ? 2 : 1));
    file.skip(length);
    read += length;
    wanted = 2;
  }
}

void SvmlightFile::read_line(std::string_view line) {
  if (line.starts_with("# Column indices are zero-based")) stated_first_index_ = 0;
  if (line.starts_with("# Column indices are one-based")) stated_first_index_ = 1;
  const std::string_view label = take_word(line);
  if (label.empty()) return;
  const std::optional<double> number = signed_number(label);
  if (!number || !std::isfinite(*number)) {
    reject(fmt::format("the label {} is not {}", quote(label),
                       label.find(',') == std::string_view::npos
                           ? "a finite number"
                           : "one number; a row cannot have several labels"));
  }
  labels_.push_back(*number);
  for (std::string_view word = take_word(line); !word.empty(); word = take_word(line)) {
    if (!word.starts_with("qid:")) read_pair(word);
  }
  const std::span own = std::span(indexes_).subspan(static_cast<std::size_t>(offsets_.back()));
  offsets_.push_back(std::ssize(indexes_));
  if (std::ranges::adjacent_find(own, std::greater_equal()) == own.end()) return;
  std::vector sorted(own.begin(), own.end());
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
    reject(fmt::format("the index {} comes twice", *twice));
}

void SvmlightFile::read_pair(std::string_view word) {
  const std::size_t colon = word.find(':');
  const std::optional<std::size_t> index = plain_number<std::size_t>(word.substr(0, colon));
  const std::optional<double> value =
      colon == std::string_view::npos ? std::nullopt : signed_number(word.substr(colon + 1));
  if (!index || !value) reject(fmt::format("{} is not an index and a number, such as 17:0.5", quote(word)));
  if (*index > limits::lookup_entries)
    reject(fmt::format("the index {} is past the limit of {}", *index, limits::lookup_entries));
  indexes_.push_back(static_cast<std::int32_t>(*index));
  values_.push_back(*value);
  largest_index_ = std::max(largest_index_, *index);
  has_index_0_ |= *index == 0;
}

void SvmlightFile::reject(const std::string& cause) const { fail("{}, line {}: {}", name_, line_, cause); }

std::size_t SvmlightFile::keep_indexes(std::size_t first, std::size_t count) {
  const std::size_t before = indexes_.size();
  std::size_t kept = 0;
  std::size_t k = 0;
  for (std::int64_t& row_end : offsets_) {
    for (; k < static_cast<std::size_t>(row_end); ++k) {
      indexes_[kept] = indexes_[k];
      values_[kept] = values_[k];
      kept += static_cast<std::size_t>(indexes_[k]) - first < count ? 1 : 0;
    }
    row_end = static_cast<std::int64_t>(kept);
  }
  indexes_.resize(kept);
  values_.resize(kept);
  largest_index_ = std::min(largest_index_, first + count - 1);
  has_index_0_ &= first == 0;
  return before - kept;
}

Dataset SvmlightFile::take_rows(std::size_t first_index, std::size_t width) {
  if (first_index > 1) fail("the first index of {} must be 0 or 1, not {}", name_, first_index);
  if (first_index == 1 && has_index_0_) fail("{} has the index 0, but its indexes were to start at 1", name_);
  const std::size_t needed = largest_index_ + 1 - first_index;
  if (width != 0 && needed > width)
    fail("{} has the index {}, but {} inputs end at index {}", name_, largest_index_, width,
         width - 1 + first_index);
  std::vector<std::int32_t> columns = std::move(indexes_);
  for (std::int32_t& column : columns) column -= static_cast<std::int32_t>(first_index);
  return {Tensor::sparse({std::max(width, needed), offsets_, columns}, std::exchange(values_, {})),
          Tensor::from(labels_, {labels_.size(), 1})};
}

Dataset load_svmlight(const std::filesystem::path& path, std::size_t first_index, std::size_t width) {
  const DefaultVectorFloats floats;
  FileReader file(path);
  return SvmlightFile(file).take_rows(first_index, width);
}

}  // namespace flatnet
