// Turns blocks of samples into a network's inputs, targets and row weights, as tensors on the host.
#pragma once

#include "flatnet/export.h"
#include "table/encode/input_encoder.hpp"
#include "table/read/samples.hpp"

namespace flatnet::table {

class FLATNET_INTERNAL DatasetEncoder {
 public:
  DatasetEncoder(const Samples& samples, const Network& network, bool strict);

  /// Empty unless the targets are one column of classes. See `classes_of`.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_.labels(); }
  [[nodiscard]] std::size_t outputs() const { return outputs_; }
  [[nodiscard]] const InputEncoder& input_encoder() const { return encoder_; }
  Tensor inputs(const SampleBlock& block, bool finite) { return encoder_.dense(block.data, source_, finite); }
  /// Classes become one column of class numbers.
  [[nodiscard]] Tensor targets(const SampleBlock& rows) const;
  /// Throws at a value that is not finite.
  Dataset dataset(const SampleBlock& block, bool sparse);
  /// Tells the user of the surprises in all the inputs so far.
  void note_surprises(const NoteCallback& on_note) const { encoder_.note_surprises(source_, on_note); }

 private:
  [[nodiscard]] Tensor weights(const Block& block) const;

  DType type_;
  std::size_t outputs_;
  InputEncoder encoder_;
  InputEncoder::Source source_;
  Columns target_columns_;
  Columns weight_columns_;
  LabelIndex classes_;
};

}  // namespace flatnet::table
