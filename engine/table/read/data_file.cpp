#include "table/read/data_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/numbers.hpp"
#include "network/features.hpp"
#include "table/read/note.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {
namespace {

/// Whether `marked` is `name` after a leading "# " or "% ".
bool is_marked(std::string_view marked, std::string_view name) {
  return (marked.starts_with("# ") || marked.starts_with("% ")) && folded(marked.substr(2)) == folded(name);
}

}  // namespace

Columns find_columns(const std::vector<std::string>& names, const std::vector<std::string>& header,
                     const std::string& whose) {
  std::multimap<std::string, std::size_t> by_key;
  for (std::size_t column = 0; column < header.size(); ++column)
    by_key.emplace(folded(trimmed(header[column])), column);
  Columns found;
  std::vector<std::string> absent;
  for (const std::string& name : names) {
    Columns matches;
    for (auto [at, end] = by_key.equal_range(folded(trimmed(name))); at != end; ++at)
      matches.push_back(at->second);
    // A file's header loses a first "# " or "% ", which may have been a comment's mark or part of a name.
    for (std::size_t column = 0; matches.empty() && column < header.size(); ++column) {
      if ((column == 0 && is_marked(name, header[0])) ||
          (name == names[0] && is_marked(header[column], name)))
        matches.push_back(column);
    }
    const auto differs = [&](std::size_t column) { return header[column] != name; };
    if (matches.size() > 1 && !std::ranges::all_of(matches, differs)) std::erase_if(matches, differs);
    if (matches.size() > 1) fail("{} has more than one column named {}", whose, quote(name));
    if (matches.empty() && absent.size() < 20) absent.push_back(quote(name));
    found.insert(found.end(), matches.begin(), matches.end());
  }
  if (absent.empty()) return found;
  fail("{} has no column {}; {}", whose, fmt::join(absent, ", "),
       are_positions(header) ? "it has no header"
                             : "its columns are " + quote(fmt::format("{}", fmt::join(header, ", "))));
}

DataFile::DataFile(const Table& frame, char decimal)
    : name_("the table"), frame_(&frame), frame_decimal_(decimal), shape_{frame.columns().size()} {
  if (frame.columns().empty()) fail("the table has no columns");
  const Tensor& sparse = frame.sparse_inputs;
  if (sparse.defined()) {
    sparse_rows_ = {sparse, Block(frame, {}).numbers(all_but({}), DType::f64, true)};
    shape_ = {sparse.columns() + columns()};
    while (header_.size() < sparse.columns()) header_.push_back(position_name(header_.size()));
  }
  for (const Table::Column& column : frame.columns()) header_.push_back(column.name);
}

DataFile::DataFile(const std::string& path, const CsvOptions& options, bool whole,
                   const SvmlightOptions& svmlight) {
  FileReader file(path);
  name_ = file.name();
  if (whole) file.check_fits();
  if (const std::optional<ArrayFormat> format = array_format(file)) {
    shape_ = array_.emplace(std::move(file), *format).shape();
    return;
  }
  if (!options.format.delimiter && options.format.encoding.empty() &&
      (is_svmlight(file, svmlight.first_index || svmlight.trained_from) || path.ends_with(".svm"))) {
    shape_ = {svmlight_.emplace(file, svmlight).columns()};
    return;
  }
  const CsvLayout& layout = csv_.emplace(std::move(file), options).layout();
  shape_ = {layout.names.size()};
  if (layout.has_header) header_ = layout.names;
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
  if (svmlight_) fail<UsageError>("{} picks columns, but {} is an svmlight file", option, name_);
  if (shape_.pixels() > 1)
    fail<UsageError>("{} picks columns, but {} holds images or sequences", option, name_);
  const auto is_name = [&](std::string_view text) { return std::ranges::count(header_, text) > 0; };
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
  return find_columns(names, names_of(all_but({})), name_);
}

bool DataFile::has_columns(const std::vector<std::string>& names) const {
  std::set<std::string> own;
  for (const std::string& name : names_of(all_but({}))) own.insert(folded(name));
  return std::ranges::all_of(names, [&](const std::string& name) { return own.contains(folded(name)); });
}

std::vector<std::string> DataFile::names_of(const Columns& columns) const {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const std::size_t column : columns) names.push_back(name_of(column));
  return names;
}

bool DataFile::has_other_images_than(Shape shape) const {
  const auto sides = [](Shape each) {
    std::vector<std::size_t> longer{each.channels, each.height, each.width};
    if (each.steps > 0) longer.insert(longer.begin(), each.steps);
    std::erase(longer, 1);
    return longer;
  };
  return (shape.pixels() > 1 || shape.steps > 0) && shape_.pixels() > 1 && sides(shape_) != sides(shape);
}

Block DataFile::next(std::size_t most) {
  if (const auto& [inputs, others, weights] = sparse_rows_; inputs.defined()) {
    const Range rows{rows_read_, std::min(most, inputs.rows() - rows_read_)};
    rows_read_ += rows.count;
    return {inputs.view(rows), others.view(rows), name_, rows.start};
  }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): it is one of the four.
  Block block = frame_ != nullptr ? Block(*frame_, {rows_read_, most}, frame_decimal_)
                : array_          ? Block(array_->next(most), name_, rows_read_)
                : csv_            ? Block(csv_->next(most))
                                  : svmlight_->block({rows_read_, most});
  // NOLINTEND(bugprone-unchecked-optional-access)
  rows_read_ += block.rows();
  return block;
}

void DataFile::note_skipped_rows(const NoteCallback& on_note) const {
  if (svmlight_ && svmlight_->dropped() > 0)
    note(on_note, "{}: left out {} value(s) whose indexes are outside those of the training file", name_,
         svmlight_->dropped());
  if (!csv_) return;
  if (csv_->layout().units_line != 0)
    note(on_note, "{}: line {} is taken for units, and not for a row", name_, csv_->layout().units_line);
  const auto tell = [&](const LineCount& lines, const char* verb, const char* what, const char* advice) {
    if (lines.count > 0)
      note(on_note, "{}: {} {} {}, the first on line {}{}", name_, verb, lines.count, what, lines.first_line,
           advice);
  };
  const DoubtfulLines lines = csv_->doubtful();
  const char* const empty = "row(s) in which every cell is empty";
  tell(lines.empty_left_out, "left out", empty, "");
  tell(lines.empty_kept, "answered", empty, "; `skip_empty_rows` leaves them out");
  tell(lines.comments_kept, "kept", "row(s) that start like a comment", "");
  tell(lines.comments_left_out, "left out", "comment(s) as wide as a row",
       "; quotes around the first cell make it a row");
}

}  // namespace flatnet::table
