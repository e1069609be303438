#include "encoding.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "features.hpp"
#include "formats/numbers.hpp"
#include "run/classes.hpp"
#include "spelling.hpp"

namespace flatnet::cli {
namespace {

std::vector<std::string> classes_for(const Network& network, const Columns& targets) {
  if (targets.size() != 1) return {};
  const std::vector<std::string>& names = network.labels().classes;
  return names.empty() && network.outputs() > 1 ? numbered_classes(network.outputs()) : names;
}

}  // namespace

std::vector<std::string> numbered_classes(std::size_t count) {
  std::vector<std::string> names(count);
  for (std::size_t index = 0; index < count; ++index) names[index] = std::to_string(index);
  return names;
}

LabelIndex::LabelIndex(std::vector<std::string> labels, const char* what)
    : labels_(std::move(labels)), what_(what) {
  for (std::size_t index = 0; index < labels_.size(); ++index) places_.emplace(labels_[index], index);
  // An imported model may spell its classes 1.0 or True, or with separate accents.
  for (std::size_t index = 0; index < labels_.size(); ++index)
    places_.emplace(spelled(labels_[index]), index);
  for (std::size_t index = 0; index < labels_.size(); ++index) {
    const auto [place, is_new] = by_key_.emplace(label_key(labels_[index]), index);
    if (!is_new) place->second = std::nullopt;
  }
}

std::size_t LabelIndex::find(const Block& block, std::size_t row, std::size_t column) const {
  const TableRows* const table = block.table();
  auto found = table == nullptr ? places_.end() : places_.find(table->text(row, column));
  if (found == places_.end()) found = places_.find(block.label(row, column));
  if (found != places_.end()) return found->second;
  const auto alike = by_key_.find(label_key(block.label(row, column)));
  if (const auto index = alike == by_key_.end() ? std::nullopt : alike->second) return *index;
  const bool unnamed = labels_ == numbered_classes(labels_.size()) && !is_number(block.label(row, column));
  block.reject(
      row, column,
      fmt::format("is none of the model's {} {}, {}{}", labels_.size(), what_,
                  quote(fmt::format("{}", fmt::join(labels_, ", "))),
                  unnamed && std::string_view(what_) == "classes" ? "; --classes gives them names" : ""));
}

Encoding::Encoding(const Samples& samples, const Network& network)
    : type_(network.precision()),
      inputs_(network.inputs()),
      outputs_(network.outputs()),
      target_columns_(samples.target_columns()),
      weight_columns_(samples.weight_columns()),
      classes_(classes_for(network, target_columns_), "classes") {
  auto column = samples.input_columns().begin();
  for (Feature& feature : features_of(network.labels(), inputs_)) {
    if (feature.categories.empty()) {
      number_columns_.push_back(*column++);
      number_inputs_.push_back(feature.first_input);
    } else {
      text_columns_.push_back(
          {*column++, feature.first_input, {std::move(feature.categories), "categories for this column"}});
    }
  }
  if (!target_columns_.empty() && classes().empty() && target_columns_.size() != outputs_) {
    fail("the model gives {} outputs, but {} has {} target columns", outputs_, samples.target_file().name(),
         target_columns_.size());
  }
}

Tensor Encoding::inputs(const SampleBlock& block, bool finite) const {
  Tensor numbers = block.data.numbers(number_columns_, type_, finite);
  if (text_columns_.empty()) return numbers;
  Tensor inputs = Tensor::zeros({block.rows(), inputs_}, type_);
  with_real(type_, [&]<class T>(T) {
    const Matrix from = numbers.matrix();
    const Matrix to = inputs.matrix();
    for (std::size_t row = 0; row < to.rows; ++row) {
      T* const out = to.row<T>(row);
      for (std::size_t i = 0; i < number_inputs_.size(); ++i) out[number_inputs_[i]] = from.row<T>(row)[i];
      for (const TextColumn& text : text_columns_)
        out[text.first_input + text.categories.find(block.data, row, text.column)] = 1;
    }
  });
  return inputs;
}

Tensor Encoding::sparse_inputs(const Block& block) const {
  const std::size_t numbers = number_columns_.size();
  const std::size_t each = numbers + text_columns_.size();
  const Tensor values = Tensor::uninitialized({block.rows(), each}, type_);
  values.view({}, {0, numbers}).copy_from(block.numbers(number_columns_, type_, true));
  std::vector<std::int64_t> offsets{0};
  std::vector<std::int32_t> columns;
  columns.reserve(values.size());
  return with_real(type_, [&]<class T>(T) {
    const std::span all(values.matrix().row<T>(), values.size());
    for (std::size_t row = 0; row < block.rows(); ++row) {
      for (const std::size_t input : number_inputs_) columns.push_back(static_cast<std::int32_t>(input));
      for (const TextColumn& text : text_columns_) {
        all[columns.size()] = 1;
        columns.push_back(
            static_cast<std::int32_t>(text.first_input + text.categories.find(block, row, text.column)));
      }
      offsets.push_back(std::ssize(columns));
    }
    return Tensor::sparse({inputs_, offsets, columns}, all);
  });
}

Tensor Encoding::class_numbers(const Block& block) const {
  std::vector<double> numbers(block.rows());
  for (std::size_t row = 0; row < numbers.size(); ++row)
    numbers[row] = static_cast<double>(classes_.find(block, row, target_columns_[0]));
  return Tensor::from(numbers, {numbers.size(), 1}).to(type_);
}

Tensor Encoding::targets(const SampleBlock& rows) const {
  const Block& block = rows.targets();
  return classes().empty() ? block.numbers(target_columns_, type_, true)
                           : one_hot_rows(class_numbers(block), outputs_);
}

Tensor Encoding::weights(const Block& block) const {
  if (weight_columns_.empty()) return {};
  Tensor weights = block.numbers(weight_columns_, DType::f64, true);
  if (ops::min(weights).item() < 0)
    block.reject(static_cast<std::size_t>(ops::argmin(weights).item()), weight_columns_[0],
                 "is a weight below 0");
  return weights;
}

Dataset Encoding::dataset(const SampleBlock& block) const {
  const bool is_sparse = is_worth_keeping_sparse({1, inputs_}, number_columns_.size() + text_columns_.size());
  return {is_sparse ? sparse_inputs(block.data) : inputs(block, true),
          classes().empty() ? targets(block) : class_numbers(block.targets()), weights(block.data)};
}

}  // namespace flatnet::cli
