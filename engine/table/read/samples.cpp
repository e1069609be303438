#include "table/read/samples.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/numbers.hpp"
#include "network/features.hpp"
#include "ranks/interrupt.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {
namespace {

Columns joined(Columns first, const Columns& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Whether the other files had as many rows as the data.
bool is_complete(const SampleBlock& block) {
  return block.targets().rows() == block.rows() &&
         (!block.step_weights || block.step_weights->rows() == block.rows());
}

bool needs_all(Use use) { return use == Use::train || use == Use::validate; }

/// Returns the most bytes to take from a pipe. A single process holds all the rows in memory, but ranks split
/// them up.
std::size_t longest_pipe(const RunSettings& options) { return options.ranks ? Range::to_end : largest_file; }

std::size_t block_rows(std::size_t width) {
  constexpr std::size_t values_in_block = std::size_t{1} << 19;
  return std::clamp<std::size_t>(values_in_block / width, width > values_in_block ? 1 : 32, 32768);
}

CsvOptions csv_options(const RunSettings& options, const Labels& known, Use use) {
  CsvOptions csv{options.format};
  // An empty row teaches nothing, but it must stay if rows are paired with predictions or labels.
  csv.format.skip_empty_rows |=
      use != Use::predict && options.labels.empty() && options.step_weights.empty() && !options.stream;
  csv.answers_rows = use == Use::predict;
  csv.fills_gaps = !known.readings.empty() && !options.strict;
  csv.key = folded;
  csv.known_names = input_names(known);
  csv.known_values = known.categories;
  csv.known_values.insert(csv.known_values.end(), known.classes.begin(), known.classes.end());
  // A name that is also a value, such as a column "spam" that holds spam and ham, is no sign of a row.
  std::set<std::string> names{""};
  for (const std::string& name : known.targets) names.insert(folded(name));
  std::erase_if(csv.known_values, [&](const std::string& value) { return names.contains(folded(value)); });
  return csv;
}

/// If there is one label more than there are rows, this tests whether the first label could be a header. It
/// must occur only once, and be a word or the 0 that pandas writes for a column without a name.
class HeaderTest {
 public:
  void add(const Block& labels) {
    for (std::size_t row = 0; row < labels.rows(); ++row) {
      if (rows_++ == 0) first_ = labels.text(row, 0).value_or("");
      repeats_ += labels.text(row, 0) == first_ ? 1 : 0;
    }
  }
  [[nodiscard]] bool passes() const { return repeats_ == 1 && (!is_number(first_) || first_ == "0"); }

 private:
  std::string first_;
  std::size_t rows_ = 0;
  std::size_t repeats_ = 0;
};

}  // namespace

std::string row_text(Shape stored) {
  if (stored.pixels() == 1) return std::to_string(stored.channels);
  if (stored.channels == 1) return fmt::format("[{}, {}]", stored.height, stored.width);
  return fmt::format("[{}, {}, {}]", stored.channels, stored.height, stored.width);
}

Samples::Samples(const RunSettings& options)
    : options_(options),
      svmlight_{options.first_index},
      use_(Use::train),
      data_source_(options.data, true, longest_pipe(options)),
      label_source_(options.labels, true, longest_pipe(options)),
      data_(open_data()) {
  inputs_ = data_.all_but(choose_targets(nullptr));
  if (inputs_.empty()) {
    fail("{} has no column left to be an input{}", data_.name(),
         data_.columns() == 1 && data_.csv() != nullptr ? "; if it has several, give `delimiter`" : "");
  }
  // The model will find its columns by these names, so they must be unique.
  if (data_.has_header()) inputs_ = data_.named(data_.names_of(inputs_));
}

Samples::Samples(const RunSettings& options, const Network& network, Use use)
    : options_(options),
      known_(row_labels(network)),
      svmlight_(SvmlightOptions::for_model(network, options.first_index)),
      use_(use),
      data_source_(options.data, needs_all(use_), longest_pipe(options)),
      label_source_(options.labels, needs_all(use_), longest_pipe(options)),
      data_(open_data()) {
  const bool like_the_training_table = !data_.has_header() && !are_positions(known_.columns) &&
                                       data_.shape() == Shape{known_.columns.size()} &&
                                       options.ignore.empty() && options.target.empty() &&
                                       !data_.is(ArrayFormat::egb) && data_.svmlight() == nullptr;
  if (like_the_training_table) data_.set_header(known_.columns);
  inputs_ = data_.all_but(choose_targets(&network));
  // The model's own targets, listed in another order, are still paired by name.
  if (target_file().has_header() && targets_.size() > 1 &&
      std::ranges::is_permutation(target_file().names_of(targets_), known_.targets)) {
    targets_ = target_file().named(known_.targets);
  }
  match_inputs(network);
  check_no_input_is_listed();
}

bool Samples::is_read_in_passes() const { return needs_all(use_) && (options_.ranks || data_.has_cells()); }

DataFile Samples::open_data() const {
  if (options_.frame != nullptr) return DataFile(*options_.frame, options_.format.decimal.value_or('.'));
  if (options_.data == "-" && options_.labels == "-")
    fail<UsageError>("the data and the labels cannot both come from standard input");
  return {data_source_.rewound(), csv_options(options_, known_, use_), needs_all(use_) && !options_.ranks,
          svmlight_};
}

std::optional<DataFile> Samples::open_step_weights() const {
  if (options_.step_weights.empty()) return std::nullopt;
  if (options_.step_weights == "-") fail<UsageError>("`step_weights` needs a file, not standard input");
  return DataFile(weight_source_.rewound(), CsvOptions{options_.format}, !options_.ranks);
}

/// Chooses the columns of the targets and of the row weights. Returns the data's columns that are not inputs.
Columns Samples::choose_targets(const Network* network) {
  const bool unweighted_validation = use_ == Use::validate && data_.has_header() &&
                                     !is_number(options_.row_weights) &&
                                     !data_.has_columns({options_.row_weights});
  if (!unweighted_validation) weights_ = data_.listed(options_.row_weights, "`row_weights`");
  if (weights_.size() > 1) fail<UsageError>("`row_weights` takes one column, not {}", weights_.size());
  Columns left_out = joined(data_.listed(options_.ignore, "`ignore`"), weights_);
  // pandas gives its index this name when it reads a file back, and may then write it as a column.
  if (data_.has_header() && data_.columns() > 2 && data_.name_of(0) == "Unnamed: 0") left_out.push_back(0);
  Columns ideals;
  if (data_.is(ArrayFormat::egb)) {
    const std::size_t significance = data_.columns() - 1;
    for (std::size_t column = significance - data_.array()->ideals; column < significance; ++column)
      ideals.push_back(column);
    if (weights_.empty()) weights_ = {significance};
    left_out = joined(joined(left_out, ideals), {significance});
  }
  if (data_.svmlight() != nullptr) left_out.push_back(data_.columns() - 1);
  if (use_ == Use::predict) return left_out;
  if (!options_.labels.empty()) {
    open_labels(std::nullopt);
    return left_out;
  }
  const bool has_columns = data_.has_cells() || (data_.is(ArrayFormat::npy) && data_.shape().pixels() == 1);
  if (!options_.target.empty()) {
    targets_ = data_.listed(options_.target, "`target`");
  } else if (data_.svmlight() != nullptr) {
    targets_ = {data_.columns() - 1};
  } else if (!has_columns) {
    if (ideals.empty())
      fail<UsageError>("{} holds only inputs, so its targets need `labels` FILE", data_.name());
    targets_ = ideals;
  } else if (network != nullptr) {
    targets_ = default_targets(*network, left_out);
  } else if (const Columns usable = data_.all_but(left_out); !usable.empty()) {
    targets_ = {usable.back()};
  }
  return joined(left_out, targets_);
}

bool Samples::matches_by_name(const std::vector<std::string>& names) const {
  return data_.has_header() && !are_positions(names);
}

Columns Samples::default_targets(const Network& network, const Columns& left_out) const {
  if (matches_by_name(known_.targets)) return data_.named(known_.targets);
  const Columns usable = data_.all_but(left_out);
  const std::size_t inputs = features_of(known_, network.inputs()).size();
  if (usable.size() <= inputs) {
    fail("{} has {} columns, and the model takes {} as inputs, so none is a target; give `labels` FILE",
         data_.name(), usable.size(), inputs);
  }
  if (!known_.targets.empty() && !data_.has_header() && are_positions(known_.targets))
    return data_.named(known_.targets);
  if (!known_.targets.empty()) {
    fail("{} {} a header, unlike the training data, so say which columns are targets with `target`",
         data_.name(), data_.has_header() ? "has" : "lacks");
  }
  // Inputs that are found by name need not come first.
  if (const std::vector<std::string> names = input_names(known_); matches_by_name(names))
    return data_.all_but(joined(left_out, data_.named(names)));
  return {usable.begin() + static_cast<std::ptrdiff_t>(inputs), usable.end()};
}

// A model that was trained without a header names its inputs by their positions in the training file. Returns
// whether this file has that layout, rather than holding the inputs alone.
bool Samples::is_laid_out_as_trained(const std::vector<std::string>& names) const {
  if (data_.has_header() || data_.svmlight() != nullptr || data_.shape().pixels() > 1 || names.empty() ||
      !are_positions(names))
    return false;
  if (known_.targets.empty() || !are_positions(known_.targets)) return inputs_.size() > names.size();
  const bool targets_by_position =
      use_ != Use::predict && !labels_ && options_.target.empty() && !data_.is(ArrayFormat::egb);
  return targets_by_position || (inputs_.size() > names.size() && data_.has_columns(known_.targets));
}

void Samples::match_inputs(const Network& network) {
  const std::vector<std::string> names = input_names(known_);
  const std::size_t needed = names.empty() ? network.inputs() : names.size();
  const bool as_trained = is_laid_out_as_trained(names);
  if (as_trained && !known_.columns.empty() && data_.columns() > known_.columns.size()) {
    fail("{} has {} columns, but the training data had {}, and no header tells which are which; {}",
         data_.name(), data_.columns(), known_.columns.size(),
         use_ == Use::predict || labels_ ? "leave out all but the inputs with `ignore`"
                                         : "give `target`, and `ignore` for the others that are not inputs");
  }
  if (matches_by_name(names) || as_trained) inputs_ = data_.named(names);
  if (inputs_.size() > needed) {
    const Columns kept = data_.listed(options_.keep, "`keep`");
    std::erase_if(inputs_, [&](std::size_t column) { return std::ranges::count(kept, column) > 0; });
  }
  const Shape expected = network.flat().layer_shapes[0];
  if (inputs_.size() != needed && expected.steps > 1) {
    fail("the model takes windows of {}, as an array of [rows, steps, values], but a row of {} is {}{}",
         to_string(expected), data_.name(), row_text(data_.shape()),
         needs_all(use_) || data_.shape().pixels() > 1 ? "" : "; `stream` takes the rows as steps");
  }
  if (inputs_.size() != needed) {
    fail("the model takes {} inputs, but {} has {} columns for them{}", needed, data_.name(), inputs_.size(),
         inputs_.size() > needed && data_.shape().pixels() == 1 ? "; `ignore` leaves columns out" : "");
  }
  if (data_.has_other_images_than(expected)) {
    fail("the model takes {} of {}, but those in {} are {}", expected.steps > 0 ? "windows" : "images",
         to_string(expected), data_.name(),
         expected.steps > 0 ? row_text(data_.shape()) : to_string(data_.shape()));
  }
}

void Samples::check_no_input_is_listed() const {
  const std::set<std::size_t> inputs(inputs_.begin(), inputs_.end());
  const auto check = [&](const std::string& list, const char* option,
                         const std::vector<std::string>& allowed) {
    for (const std::size_t column : data_.listed(list, option)) {
      const std::string name = data_.name_of(column);
      if (inputs.contains(column) && std::ranges::count(allowed, name) == 0)
        fail("{} lists {}, which is one of the model's inputs", option, quote(name));
    }
  };
  // In a validation run, `ignore` numbers the columns of the training file, so it is not checked here.
  if (use_ != Use::validate) check(options_.ignore, "`ignore`", {});
  // An autoencoder's targets are its inputs.
  if (!labels_) check(options_.target, "`target`", known_.targets);
}

void Samples::open_labels(std::optional<bool> header) {
  const CsvLayout* const beside = data_.csv();
  CsvOptions csv{options_.format};
  csv.format.header = header;
  // Beside data with semicolons, a comma is a decimal mark.
  if (beside != nullptr && beside->delimiter == ';') csv.format.delimiter = ';';
  if (options_.format.header == true && beside == nullptr) csv.format.header = true;
  const bool numbered_by_pandas = beside != nullptr && beside->has_header && beside->names[0] == "0";
  csv.header_if_unsure = options_.format.header.value_or(numbered_by_pandas);
  csv.key = folded;
  csv.known_names = known_.targets;
  csv.known_values = known_.classes;
  std::erase_if(csv.known_names,
                [&](const std::string& name) { return std::ranges::count(known_.classes, name) > 0; });
  label_header_ = header;
  const DataFile& file = labels_.emplace(label_source_.rewound(), csv, needs_all(use_) && !options_.ranks);
  targets_ = options_.target.empty() ? file.all_but({}) : file.listed(options_.target, "`target`");
  // A label file may hold other columns too, such as an id.
  if (options_.target.empty() && targets_.size() > 1 && file.has_header() && !are_positions(known_.targets))
    targets_ = file.named(known_.targets);
}

std::optional<SampleBlock> Samples::next(std::size_t values) {
  std::size_t width = std::max(values, data_.columns() + (labels_ ? labels_->columns() : 0));
  // A sparse row counts as 64 values, unless it will be expanded to be sent to other ranks for evaluation.
  if (data_.is_sparse() && (needs_all(use_) || !options_.ranks)) width -= data_.columns() - 64;
  // A block that is to be evaluated has a part for each rank.
  const std::size_t parts =
      options_.ranks && !needs_all(use_) ? std::min<std::size_t>(options_.ranks->size(), 64) : 1;
  const std::size_t rows = parts * block_rows(width);
  for (;;) {
    Interrupt(options_.interrupt).throw_if_set();
    SampleBlock block{data_.next(rows)};
    if (labels_) block.labels = labels_->next(rows);
    if (step_weights_) block.step_weights = step_weights_->next(rows);
    if (block.rows() == 0 || !is_complete(block)) break;
    leave_out_rows_without_target(block);
    if (block.rows() > 0) return block;
  }
  const auto skip = [&](std::optional<DataFile>& file) { return file ? file->next(rows).rows() : 0; };
  while ((labels_ || step_weights_) && data_.next(rows).rows() + skip(labels_) + skip(step_weights_) > 0)
    continue;
  finish();
  return std::nullopt;
}

void Samples::leave_out_rows_without_target(SampleBlock& block) {
  if (targets_.empty() || options_.strict || options_.stream || !target_file().has_cells()) return;
  const Block& cells = block.targets();
  // A dash or None is a gap only among numbers.
  const auto holds_numbers = [&](std::size_t column) {
    bool any = false;
    for (std::size_t row = 0; row < std::min<std::size_t>(block.rows(), 1000); ++row) {
      const bool is_numeric = cells.number(row, column).has_value();
      if (!is_numeric && !means_no_number(cells.text(row, column).value_or(""))) return false;
      any |= is_numeric;
    }
    return any;
  };
  const bool are_numbers = options_.task != "classify" && std::ranges::all_of(targets_, holds_numbers);
  std::vector<std::int64_t> complete;
  for (std::size_t row = 0; row < block.rows(); ++row) {
    const auto lacks = [&](std::size_t column) {
      const std::optional<std::string_view> text = cells.text(row, column);
      if (!text) return std::isnan(cells.number(row, column).value_or(0));
      if (!are_numbers && cells.type(column) != Table::Type::unknown) return text->empty();
      // An imported model may have a class that is spelled like a gap.
      return (are_numbers ? means_no_number(*text) : means_missing(*text)) &&
             std::ranges::count(known_.classes, *text) == 0;
    };
    if (std::ranges::none_of(targets_, lacks)) complete.push_back(static_cast<std::int64_t>(row));
  }
  without_target_ += block.rows() - complete.size();
  if (complete.size() < block.rows()) block = block.only(complete);
}

void Samples::set_inputs(Columns inputs) {
  if (inputs.empty()) fail("{} has no column left to be an input", data_.name());
  inputs_ = std::move(inputs);
}

// A header above labels that are words looks like one more label. Only the count of the rows gives it away.
bool Samples::labels_may_hide_header() const {
  return labels_ && labels_->csv() != nullptr && !labels_->has_header() && options_.labels != "-";
}

SampleBlock Samples::all() {
  SampleBlock block{data_.next(Range::to_end)};
  if (labels_) {
    const Block& labels = block.labels.emplace(labels_->next(Range::to_end));
    if (labels_may_hide_header() && labels.rows() == block.rows() + 1) {
      HeaderTest test;
      test.add(labels);
      if (test.passes() || options_.format.header == true) {
        open_labels(true);
        block.labels = labels_->next(Range::to_end);
      }
    }
  }
  if (step_weights_) block.step_weights = step_weights_->next(Range::to_end);
  if (is_complete(block)) leave_out_rows_without_target(block);
  finish();
  return block;
}

void Samples::find_label_header() {
  if (!labels_ || !labels_may_hide_header()) return;
  HeaderTest test;
  for (;;) {
    const Block block = labels_->next(block_rows(labels_->columns()));
    if (block.rows() == 0) break;
    test.add(block);
    if (!test.passes() && options_.format.header != true) return;
  }
  while (data_.next(block_rows(data_.columns())).rows() > 0) continue;
  if (labels_->rows_read() == data_.rows_read() + 1) open_labels(true);
}

void Samples::rewind() {
  const auto columns = [&] { return std::pair(data_.columns(), target_file().columns()); };
  const auto before = columns();
  without_target_ = 0;
  DataFile fresh = open_data();
  if (data_.has_header()) fresh.set_header(data_.names_of(data_.all_but({})));
  data_ = std::move(fresh);
  step_weights_ = open_step_weights();
  Columns targets = targets_;
  if (labels_) open_labels(label_header_);
  targets_ = std::move(targets);
  if (columns() != before) fail("{} changed while it was being read", data_.name());
}

void Samples::finish() {
  const bool first_time = !std::exchange(finished_before_, true);
  if (first_time) data_.note_skipped_rows(options_.on_note);
  if (labels_) {
    if (first_time) labels_->note_skipped_rows(options_.on_note);
    if (labels_->rows_read() != data_.rows_read())
      fail("{} has {} rows, but {} has {}", data_.name(), data_.rows_read(), labels_->name(),
           labels_->rows_read());
  }
  if (step_weights_ && step_weights_->rows_read() != data_.rows_read())
    fail("{} has {} rows, but {} has {}", data_.name(), data_.rows_read(), step_weights_->name(),
         step_weights_->rows_read());
  if (use_ != Use::predict && data_.rows_read() == 0) fail("{} has no rows", data_.name());
  if (without_target_ == 0) return;
  if (without_target_ == data_.rows_read())
    fail("no row of {} has a value for the target {}", data_.name(),
         quote(target_file().names_of(targets_)[0]));
  if (first_time)
    note(options_.on_note, "{}: left out {} of {} row(s), which have no target", data_.name(),
         without_target_, data_.rows_read());
}

}  // namespace flatnet::table
