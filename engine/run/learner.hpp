#pragma once

#include "device/compiled.hpp"
#include "flatnet/trainer.hpp"
#include "run/batches.hpp"

namespace flatnet {

/// Sums over rows of the loss as trained on and in the targets' units.
struct LossSums {
  double trained = 0;
  double reported = 0;
};

/// The part of a trainer that lives on a device: weights, moments, gradient and losses.
class Learner {
 public:
  Learner(const FlatNetwork& network, const TrainOptions& options, const Device& device,
          std::span<const double> moments);

  [[nodiscard]] const Compiled& compiled() const { return compiled_; }
  /// What a loss summed over so many rows is divided by.
  [[nodiscard]] double loss_terms(std::size_t rows) const;

  /// Adds the gradient of these rows' mean loss.
  void accumulate(Batches& batches, Range rows, std::uint32_t dropout_key);
  /// Both of these clear the gradient.
  void update(const expr::Program& rule, std::span<const double> scalars);
  std::vector<double> take_gradient();

  /// The losses since the last call. Waits for the device.
  LossSums take_losses();
  /// True once for every so much work, when it is time to look at the loss.
  bool check_is_due();
  [[nodiscard]] bool weights_are_finite();

  /// Copies the state aside. `keep` makes that copy the one that `roll_back` returns to.
  void begin_epoch();
  void keep();
  void roll_back();
  /// Forgets a step that an exception cut short.
  void discard_step();

  [[nodiscard]] std::vector<double> weights() const { return download(state_.row_range(0, 1)); }
  [[nodiscard]] std::vector<double> moments() const { return download(state_.row_range(1, 2)); }

 private:
  Matrix allocate(std::size_t rows, std::size_t columns);
  std::vector<double> row_sums(const Matrix& values);
  void drain_losses();
  void set_gradient_aside(bool first);

  Compiled compiled_;
  Range trainable_;
  std::vector<Buffer> memory_;
  Workspace workspace_;
  Matrix state_;  ///< Three rows: the weights and their two moments.
  Matrix pending_;
  Matrix kept_;
  Matrix gradients_;
  Matrix aside_;  ///< Shaped as a state, for `Update`. Its first row holds a huge batch's gradient so far.
  Matrix losses_;
  Matrix sums_;
  std::size_t copies_used_ = 0;
  std::size_t losses_held_ = 0;
  std::size_t rows_since_check_ = 0;
  LossSums drained_;
  bool has_kept_ = false;
};

}  // namespace flatnet
