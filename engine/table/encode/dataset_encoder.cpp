#include "table/encode/dataset_encoder.hpp"

#include "core/fail.hpp"

namespace flatnet::table {

DatasetEncoder::DatasetEncoder(const Samples& samples, const Network& network, bool strict)
    : type_(network.precision()),
      outputs_(network.outputs()),
      encoder_(network),
      source_{samples.input_columns(), strict},
      target_columns_(samples.target_columns()),
      weight_columns_(samples.weight_columns()),
      classes_(target_columns_.size() == 1 ? classes_of(network) : std::vector<std::string>()) {
  if (!target_columns_.empty() && classes().empty() && target_columns_.size() != outputs_) {
    fail("the model gives {} outputs, but {} has {} target columns", outputs_, samples.target_file().name(),
         target_columns_.size());
  }
}

Tensor DatasetEncoder::targets(const SampleBlock& rows) const {
  const Block& block = rows.targets();
  if (classes().empty()) return block.numbers(target_columns_, type_, true);
  std::vector<double> numbers(block.rows());
  for (std::size_t row = 0; row < numbers.size(); ++row)
    numbers[row] = static_cast<double>(classes_.at(block, row, target_columns_[0], "classes"));
  return Tensor::from(numbers, {numbers.size(), 1}).to(type_);
}

Tensor DatasetEncoder::weights(const Block& block) const {
  if (weight_columns_.empty()) return {};
  Tensor weights = block.numbers(weight_columns_, DType::f64, true);
  if (ops::min(weights).item() < 0)
    block.reject(static_cast<std::size_t>(ops::argmin(weights).item()), weight_columns_[0],
                 "is a weight below 0");
  return weights;
}

Dataset DatasetEncoder::dataset(const SampleBlock& block, bool sparse) {
  return {sparse ? encoder_.sparse(block.data, source_) : inputs(block, true), targets(block),
          weights(block.data)};
}

}  // namespace flatnet::table
