// Runs a network on batches of rows, for its outputs or their derivatives. For one row at a time, see
// row_evaluator.hpp.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/export.h"
#include "flatnet/network.hpp"
#include "flatnet/schedule.hpp"
#include "flatnet/strided.hpp"
#include "flatnet/tensor.hpp"
#include "flatnet/terms.hpp"

namespace flatnet {

class StoredNetwork;

struct EvaluateOptions {
  Range rows{};               ///< The rows of the data set to evaluate.
  bool layer_values = false;  ///< Whether to keep every layer's values.
};

/// The result of `evaluate`. Its tensors are on the inputs' device, or on the host if one is too large for a
/// buffer there.
struct Evaluation {
  Tensor outputs;       ///< With `layer_values`, a view of its last columns.
  Tensor layer_values;  ///< If asked for: every layer's values for each row, placed by `layer_index`.
  Tensor row_errors;    ///< If the data has targets: each row's sum of squared errors.
  double mse = 0;       ///< The mean squared error over rows and outputs. NaN without targets or rows.
};

/// The outputs of some rows, and a row of derivatives for each.
struct Derivatives {
  Tensor outputs{};
  Tensor derivatives{};
};

/// Devices that evaluate at the same time, each its share of the rows.
class FLATNET_API DeviceShares {
 public:
  /// Only the shares' ratios matter. Without any, they are equal. `auto` cannot be one of several.
  explicit DeviceShares(std::vector<Device> devices, std::vector<double> shares = {});

  [[nodiscard]] const std::vector<Device>& devices() const { return devices_; }
  /// Returns the range of a batch of `rows` rows that goes to one of the devices.
  [[nodiscard]] Range rows_of(std::size_t device, std::size_t rows) const;

 private:
  std::vector<Device> devices_;
  std::vector<double> ends_;  ///< Where each device's part ends, as a share of the rows.
};

/// Evaluates its own copy of a network, without dropout. Any number of threads may call it at once, and
/// copies share all that it has compiled. Inputs are rows x `network().inputs()`, of either precision; a
/// tensor for a result has the network's. A wrong size throws. A result on the host is complete when the call
/// returns. Work on tensors of an OpenCL device may only be queued, and reading a tensor waits for it.
class FLATNET_API Evaluator {
 public:
  /// Compiles for the outputs now. Derivatives, and a GPU that `auto` picks, are compiled at first use.
  explicit Evaluator(Network network, const Device& device = {}, const Schedule& schedule = {});
  Evaluator(Network network, const DeviceShares& devices, const Schedule& schedule = {});
  /// For the engine's own use: it shares the weights, and makes no copy.
  Evaluator(std::shared_ptr<const StoredNetwork> network, const DeviceShares& devices,
            const Schedule& schedule);

  /// Evaluates whole rows of inputs into exactly as many rows of outputs, which may overlap the inputs. Both
  /// are converted if the network has the other precision.
  void run(std::span<const float> inputs, std::span<float> outputs) const;
  void run(std::span<const double> inputs, std::span<double> outputs) const;
  /// Evaluates arrays of any layout and of either precision. It computes the Jacobians too if there is an
  /// array for them. The results may overlap the inputs.
  void run_strided(const Strided& inputs, const Strided& outputs, const Strided& jacobian = {}) const;
  /// Tensors on the evaluator's device are used in place; others are streamed through it. They may overlap.
  void run(const Tensor& inputs, const Tensor& outputs) const;
  /// Returns the outputs in a new tensor. Here and below, new tensors are placed as in `Evaluation`.
  [[nodiscard]] Tensor run(const Tensor& inputs) const;

  /// Evaluates a data set. With targets, it waits for the device to compute `mse`, which is a weighted mean
  /// if the rows have weights.
  [[nodiscard]] Evaluation evaluate(const Dataset& data, const EvaluateOptions& options = {}) const;
  /// Returns a column for each formula. The formulas are written like a `Term`'s residuals, and may use the
  /// network's unknowns.
  [[nodiscard]] Tensor evaluate(const std::vector<std::string>& formulas, const Points& points) const;
  /// For each row, the derivative of every output by every input, as [output][input].
  [[nodiscard]] Tensor jacobian(const Tensor& inputs) const;
  /// The outputs and that Jacobian, from one pass. It writes to the tensors of `into` that are given.
  Derivatives run_with_jacobian(const Tensor& inputs, Derivatives into = {}) const;  // NOLINT(*-nodiscard)
  /// The outputs, and each row of `vectors` (rows x outputs) times that row's Jacobian (rows x inputs).
  // NOLINTNEXTLINE(*-nodiscard)
  Derivatives run_with_vjp(const Tensor& inputs, const Tensor& vectors, Derivatives into = {}) const;

  /// Both return the network. The first call of `network` copies the weights. `outline` avoids that copy, so
  /// its `flat().weights` is empty.
  [[nodiscard]] const Network& network() const;
  [[nodiscard]] const Network& outline() const;
  /// Returns the device that would evaluate that many rows from the host, or these inputs. Of several
  /// devices, it returns the first.
  [[nodiscard]] Device device(std::size_t rows) const;
  [[nodiscard]] Device device(const Tensor& inputs) const;
  /// Describes the stages, fusions, placement and memory that a large batch gets, as text for people.
  [[nodiscard]] std::string plan() const;
  /// The OpenCL C behind that plan; empty on the host.
  [[nodiscard]] std::string source() const;

 private:
  class Engine;
  std::shared_ptr<Engine> engine_;
};

}  // namespace flatnet
