// Measures a network's loss and accuracy on held-out rows during training, without dropout.
#pragma once

#include <vector>

#include "device/compiled.hpp"
#include "ranks/interrupt.hpp"
#include "ranks/shard.hpp"

namespace flatnet {

/// Whether this loss gives each row, or each step of a sequence, one class.
bool has_classes(const FlatNetwork& network, Loss loss);

/// Whether the validation rows are drawn from each class separately.
inline bool splits_by_class(const FlatNetwork& network, const TrainOptions& options) {
  return network.layer_shapes.back().steps <= 1 &&
         (has_classes(network, options.loss) || !options.class_weights.empty());
}

class Validator {
 public:
  struct Result {
    double loss;
    double accuracy;
  };

  Validator(const FlatNetwork& network, const TrainOptions& options, const Device& device,
            const Dataset& like);

  /// Whether the data has the same form as the constructor's `like`, so that the plan can run it.
  [[nodiscard]] bool suits(const Dataset& data) const;

  /// `row_weights` is empty or has a mean of 1. A sequence has a weight for each step.
  void attach(const Dataset& data, std::vector<double> row_weights);
  void detach() { rows_ = {}; }
  /// Returns the mean loss and the accuracy for `weights`, which must be on the validator's device. Throws
  /// `InterruptedError` once the interrupt is set.
  Result measure(const Matrix& weights, const Shard& shard = {}, Interrupt interrupt = {});

 private:
  struct Rows {
    Tensor inputs;
    Tensor targets;
    Tensor logits;  ///< On the host, if there are classes.
    std::vector<double> weights;
    std::vector<std::int64_t> classes;
    std::vector<bool> counts;  ///< Whether each of those counts for the accuracy, which padding does not.
  };

  double report_scale_;
  bool has_classes_;
  Compiled compiled_;
  Workspace workspace_;
  Buffer losses_;
  Rows rows_;
};

}  // namespace flatnet
