// The loss over all the rows as a function of the trainable weights, which is what a minimiser works on.
#pragma once

#include "optimize/minimizer.hpp"
#include "train/device_trainer.hpp"

namespace flatnet {

/// Each call leaves the device with the weights that it has tried.
class FullBatch final : public Objective {
 public:
  /// Its calls throw `InterruptedError` on every rank, once the interrupt is set on any.
  FullBatch(DeviceTrainer& device, std::span<Feed> feeds, Ranks* ranks, Interrupt interrupt);

  /// Returns the point at the weights that the device had when this object was made.
  Point first_point() { return at(trainable_of(weights_)); }
  void move_to(const std::vector<double>& trainable);

  Point at(std::vector<double> trainable) override;
  Tensor curvature(const Point& point) override;
  void agree(std::vector<double>& values) override;
  [[nodiscard]] bool is_interrupted() const override { return interrupt_.is_set(); }

 private:
  [[nodiscard]] std::vector<double> trainable_of(const std::vector<double>& all) const;

  DeviceTrainer& device_;
  std::span<Feed> feeds_;
  Ranks* ranks_;
  Interrupt interrupt_;
  std::vector<Range> trainable_;
  std::vector<double> weights_;  ///< The frozen weights too.
  Tensor jacobian_;
};

/// Returns the loss over all the feeds' rows, with its gradient by every weight. Appends each part's mean
/// loss, in the targets' units, to `reported`.
Gradient whole_gradient(DeviceTrainer& device, std::span<Feed> feeds, std::uint32_t dropout_key,
                        std::vector<double>& reported, Interrupt interrupt);

}  // namespace flatnet
