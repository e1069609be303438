// Turns blocks of samples into a network's inputs, targets and row weights, as tensors on the host.
#pragma once

#include "dataset/steps.hpp"
#include "flatnet/export.h"
#include "table/encode/input_encoder.hpp"
#include "table/read/samples.hpp"

namespace flatnet::table {

/// Throws unless the targets suit outputs that are a sequence, with a class or a value for each output at
/// each step.
void check_step_targets(const Samples& samples, Shape outputs);

class FLATNET_INTERNAL DatasetEncoder {
 public:
  DatasetEncoder(const Samples& samples, const Network& network, bool strict);

  /// Empty unless the targets are one class for each row or step. See `classes_of`.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_.labels(); }
  [[nodiscard]] OutputSteps outputs() const { return outputs_; }
  /// Whether the targets are those of steps: of a sequence in each row, or of a stream with a step in each
  /// row.
  [[nodiscard]] bool has_steps() const { return has_steps_; }
  [[nodiscard]] const InputEncoder& input_encoder() const { return encoder_; }
  Tensor inputs(const SampleBlock& block, bool finite) { return encoder_.dense(block.data, source_, finite); }
  /// Classes become class numbers. The steps of a sequence that have the weight 0 get the target 0.
  [[nodiscard]] Tensor targets(const SampleBlock& rows) const;
  /// Returns the rows' weights, if they have any. Steps always have a weight each, which is 0 where all the
  /// step's targets are missing, unless the encoder is `strict`.
  [[nodiscard]] Tensor weights(const SampleBlock& rows) const;
  /// Throws at a value that is not finite.
  Dataset dataset(const SampleBlock& block, bool sparse);
  /// Tells the user of the surprises in all the inputs so far, and of the steps that `dataset` found without
  /// a target.
  void note_surprises(const NoteCallback& on_note) const;

 private:
  /// Returns the weights that the user gave, if any.
  [[nodiscard]] Tensor given_weights(const SampleBlock& rows) const;
  /// Returns the steps, counted through all the rows, whose targets are all missing.
  [[nodiscard]] std::vector<std::size_t> steps_without_target(const Block& block) const;
  [[nodiscard]] Tensor step_targets(const SampleBlock& rows) const;

  DType type_;
  OutputSteps outputs_;
  bool has_steps_;
  std::size_t steps_without_target_ = 0;
  InputEncoder encoder_;
  InputEncoder::Source source_;
  Columns target_columns_;
  Columns weight_columns_;
  LabelIndex classes_;
};

}  // namespace flatnet::table
