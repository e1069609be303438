#pragma once

#include "table/encode/input_encoder.hpp"
#include "table/read/samples.hpp"

namespace flatnet::table {

/// Turns blocks of samples into a network's tensors, on the host.
class Encoding {
 public:
  Encoding(const Samples& samples, const Network& network, bool strict);

  /// If the targets are one column of classes: the network's, or their numbers if it has no names for them.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_.labels(); }
  [[nodiscard]] std::size_t outputs() const { return outputs_; }
  [[nodiscard]] const InputEncoder& encoder() const { return encoder_; }
  Tensor inputs(const SampleBlock& block, bool finite) { return encoder_.dense(block.data, source_, finite); }
  /// Classes are one column of numbers.
  [[nodiscard]] Tensor targets(const SampleBlock& rows) const;
  /// All finite.
  Dataset dataset(const SampleBlock& block, bool sparse);
  /// Of all the inputs so far.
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
