#include "table/encode/dataset_encoder.hpp"

#include <algorithm>
#include <cmath>
#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/numbers.hpp"
#include "table/read/note.hpp"

namespace flatnet::table {
namespace {

/// Channels-last targets have as many values as the outputs, so only the order of their sides gives them
/// away.
void check_order_of_axes(const DataFile& file, Shape outputs) {
  const auto long_sides = [](Shape shape) {
    std::vector<std::size_t> sides{shape.channels, shape.height, shape.width};
    std::erase(sides, std::size_t{1});
    return sides;
  };
  const std::vector<std::size_t> given = long_sides(file.shape());
  const std::vector<std::size_t> needed = long_sides(outputs);
  if (given != needed && std::ranges::is_permutation(given, needed))
    fail("the model gives {}, but a row of {} is {}, with the axes in another order; put the channels first",
         to_string(outputs), file.name(), row_text(file.shape()));
}

}  // namespace

void check_step_targets(const Samples& samples, Shape outputs) {
  const DataFile& file = samples.target_file();
  const std::size_t columns = samples.target_columns().size();
  const Shape each = columns == outputs.steps ? Shape{.channels = 1, .steps = outputs.steps} : outputs;
  if (columns == each.size() && !file.has_other_images_than(each)) return;
  fail(
      "the network gives {}, so its targets are [rows, {}, {}], or [rows, {}] for classes, but a row of {} "
      "has {}; for one target in each row, put 'last' among the layers",
      to_string(outputs), outputs.steps, outputs.step().size(), outputs.steps, file.name(),
      file.shape().pixels() > 1 ? row_text(file.shape()) : std::to_string(columns));
}

DatasetEncoder::DatasetEncoder(const Samples& samples, const Network& network, bool strict)
    : type_(network.precision()),
      outputs_(network),
      has_steps_(outputs_.count > 1 || samples.are_steps()),
      encoder_(network),
      source_{samples.input_columns(), strict},
      target_columns_(samples.target_columns()),
      weight_columns_(samples.step_weights() != nullptr ? samples.step_weights()->all_but({})
                                                        : samples.weight_columns()),
      classes_(target_columns_.size() == outputs_.count ? classes_of(network) : std::vector<std::string>()) {
  if (outputs_.count > 1 && !target_columns_.empty())
    check_step_targets(samples, network.flat().layer_shapes.back());
  if (outputs_.count == 1 && !target_columns_.empty())
    check_order_of_axes(samples.target_file(), network.flat().layer_shapes.back());
  if (const DataFile* const file = samples.step_weights();
      file != nullptr && file->columns() != 1 && file->columns() != outputs_.count) {
    fail("{} has {} weights in a row, but the model gives {}, so it needs 1{}", file->name(), file->columns(),
         to_string(network.flat().layer_shapes.back()),
         outputs_.count > 1 ? fmt::format(" or {}", outputs_.count) : "");
  }
  if (!target_columns_.empty() && classes().empty() && target_columns_.size() != network.outputs()) {
    fail("the model gives {} outputs, but {} has {} target columns", network.outputs(),
         samples.target_file().name(), target_columns_.size());
  }
}

Tensor DatasetEncoder::targets(const SampleBlock& rows) const {
  if (has_steps_) return step_targets(rows);
  const Block& block = rows.targets();
  if (classes().empty()) return block.numbers(target_columns_, type_, true);
  std::vector<double> numbers(block.rows());
  for (std::size_t row = 0; row < numbers.size(); ++row)
    numbers[row] = static_cast<double>(classes_.at(block, row, target_columns_[0], "classes"));
  return Tensor::from(numbers, {numbers.size(), 1}).to(type_);
}

Tensor DatasetEncoder::step_targets(const SampleBlock& rows) const {
  const Block& block = rows.targets();
  const std::vector<double> counts = weights(rows).to_vector<double>();
  const std::size_t columns = target_columns_.size();
  // Text is read cell by cell below, since a step that does not count need not hold numbers.
  std::vector<double> values(block.rows() * columns, NAN);
  if (classes().empty() && block.is_array()) {
    values = block.numbers(target_columns_, DType::f64, false).to_vector<double>();
  } else if (classes().empty()) {
    for (const std::size_t column : target_columns_) block.check_decimal(column);
  }
  for (std::size_t at = 0; at < values.size(); ++at) {
    const std::size_t column = target_columns_[at % columns];
    if (counts[at / (columns / outputs_.count)] == 0) {
      values[at] = 0;
    } else if (!classes().empty()) {
      values[at] = static_cast<double>(classes_.at(block, at / columns, column, "classes"));
    } else if (!fits_float32(values[at])) {
      values[at] = block.checked_number(at / columns, column, type_, true);
    }
  }
  return Tensor::from(values, {block.rows(), columns}).to(type_);
}

std::vector<std::size_t> DatasetEncoder::steps_without_target(const Block& block) const {
  std::vector<std::size_t> steps;
  if (!has_steps_ || source_.strict) return steps;
  const std::size_t columns = target_columns_.size();
  std::vector<double> values;
  if (block.is_array())
    values = block.numbers(target_columns_, block.exact_type(), false).to_vector<double>();
  const auto is_missing = [&](std::size_t at) {
    if (block.is_array()) return std::isnan(values[at]);
    const std::size_t column = target_columns_[at % columns];
    const std::optional<std::string_view> text = block.text(at / columns, column);
    if (!text) return std::isnan(block.plain_number(at / columns, column));
    return classes().empty() ? means_no_number(*text)
                             : means_missing(*text) && std::ranges::count(classes(), *text) == 0;
  };
  const std::size_t width = columns / outputs_.count;
  for (std::size_t step = 0; step * width < block.rows() * columns; ++step) {
    std::size_t missing = 0;
    while (missing < width && is_missing(step * width + missing)) ++missing;
    if (missing == width) steps.push_back(step);
  }
  return steps;
}

Tensor DatasetEncoder::weights(const SampleBlock& rows) const {
  Tensor given = given_weights(rows);
  if (!has_steps_) return given;
  std::vector<double> all = given.defined() ? weight_of_each_step(given, outputs_.count)
                                            : std::vector<double>(rows.rows() * outputs_.count, 1);
  for (const std::size_t step : steps_without_target(rows.targets())) all[step] = 0;
  return Tensor::from(all, {rows.rows(), outputs_.count});
}

Tensor DatasetEncoder::given_weights(const SampleBlock& rows) const {
  if (weight_columns_.empty()) return {};
  const Block& block = rows.step_weights ? *rows.step_weights : rows.data;
  Tensor weights = block.numbers(weight_columns_, DType::f64, true);
  if (ops::min(weights).item() < 0) {
    const auto at = static_cast<std::size_t>(ops::argmin(weights).item());
    block.reject(at / weights.columns(), weight_columns_[at % weights.columns()], "is a weight below 0");
  }
  return weights;
}

Dataset DatasetEncoder::dataset(const SampleBlock& block, bool sparse) {
  steps_without_target_ += steps_without_target(block.targets()).size();
  return {sparse ? encoder_.sparse(block.data, source_) : inputs(block, true), targets(block),
          weights(block)};
}

void DatasetEncoder::note_surprises(const NoteCallback& on_note) const {
  encoder_.note_surprises(source_, on_note);
  if (steps_without_target_ > 0)
    note(on_note, "{} step(s) have no target, and do not count", steps_without_target_);
}

}  // namespace flatnet::table
