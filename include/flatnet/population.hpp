// Evaluates and trains many small networks together, as ensembles and evolutionary searches need.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "flatnet/export.h"
#include "flatnet/network.hpp"
#include "flatnet/schedule.hpp"
#include "flatnet/tensor.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet {

/// With `shared`, all members get the same rows. With `own`, the rows are one equal block for each member.
enum class Rows : bool { shared, own };

/// The mean and spread over the members, for each row and output. The spread is a standard deviation that
/// divides by n.
struct Prediction {
  Tensor mean;
  Tensor spread;
};

/// Many networks that run together, with their weights on one device. They may differ in shape, but not in
/// their inputs, outputs or precision. Any number of threads may make `const` calls at once. Results are
/// where the inputs are.
class FLATNET_API Population {
 public:
  /// Both copy the weights. `auto` chooses its device here, once.
  explicit Population(std::vector<Network> members, const Device& device = {}, const Schedule& schedule = {});
  /// A member shaped like `shape` for each row of `weights`.
  Population(const Network& shape, const Tensor& weights, const Device& device = {},
             const Schedule& schedule = {});
  Population(Population&&) noexcept;
  Population& operator=(Population&&) noexcept;
  ~Population();

  /// Returns the first member's rows of outputs, then the second's, and so on, in `out` if it is given. On
  /// OpenCL it only queues the work, if the tensors are all on the device.
  // NOLINTNEXTLINE(*-nodiscard)
  Tensor run(const Tensor& inputs, Rows rows = Rows::shared, const Tensor& out = {}) const;
  /// A row for each member: the mean over its rows and outputs of a formula in the output y and the target t.
  /// With row weights it is a weighted mean.
  [[nodiscard]] Tensor score(const Dataset& data, Rows rows = Rows::shared,
                             const std::string& formula = "(y - t) ^ 2") const;
  /// Every member gets all the rows.
  [[nodiscard]] Prediction predict(const Tensor& inputs) const;

  /// These four need members of one shape. `weights` is a copy, with a row for each member.
  [[nodiscard]] Tensor weights() const;
  void set_weights(const Tensor& weights);
  /// Trains every member as a `Trainer` would, all on the same batches. The loss is their mean. It refuses
  /// clipping, validation and iRPROP+. One member that diverges stops them all. A later call goes on with the
  /// optimiser's state, unless it has another kind of optimiser or `set_weights` came between.
  Progress fit(const Dataset& data, const TrainOptions& options = {}, const FitOptions& fit = {});
  /// Trains one member after another on the terms, each with a `Trainer` of its own. So any optimiser will
  /// do, and each member finds its own unknowns. The callbacks see each member's epochs in turn. The result
  /// has the members' mean losses. A later call goes on as above.
  Progress fit(const std::vector<Term>& terms, const TrainOptions& options = {}, const FitOptions& fit = {});

  [[nodiscard]] std::size_t size() const;
  /// A copy, with its current weights.
  [[nodiscard]] Network member(std::size_t index) const;
  [[nodiscard]] Device device() const;

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace flatnet
