#include "flatnet/evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <mutex>

#include "core/pool.hpp"
#include "device/compiled.hpp"
#include "flatnet/ops.hpp"
#include "run/checks.hpp"
#include "run/choice.hpp"

namespace flatnet {
namespace {

/// A compiled network with its own copy of the weights.
struct Resident {
  Compiled compiled;
  Buffer weights;
  Pool<Workspace> workspaces;

  Resident(const FlatNetwork& network, Purpose purpose, const Device& device, const Schedule& schedule)
      : compiled(network, {purpose}, device, schedule) {
    const Matrix matrix = weights.matrix(compiled.backend(), network.precision, 1, network.weights.size());
    upload(network.weights, matrix);
    compiled.load_weights(matrix);
  }

  void run(const Job& job) { compiled.run(job, *workspaces.borrow()); }
};

/// A result goes where its inputs are, if a buffer there can hold it.
Tensor result_beside(const Tensor& inputs, std::size_t columns) {
  const std::size_t bytes = saturating_product({inputs.rows(), columns, size_of(inputs.type())});
  const bool fits = bytes <= inputs.device().info().buffer_bytes;
  return Tensor::uninitialized({inputs.rows(), columns}, inputs.type(),
                               fits ? inputs.device() : Device::host());
}

}  // namespace

class Evaluator::Engine {
 public:
  Engine(Network network, Device device, Schedule schedule)
      : network_(std::move(network)), device_(std::move(device)), schedule_(std::move(schedule)) {
    resident(Purpose::outputs, device_for(1));
  }

  [[nodiscard]] const Network& network() const { return network_; }

  [[nodiscard]] Device device_for(std::size_t rows) const {
    return device_.is_auto() ? choose_device(network_.flat(), schedule_, rows, false) : device_;
  }

  /// `auto` leaves rows on the OpenCL device where they are.
  [[nodiscard]] Device device_for(const Tensor& inputs) const {
    const bool stays = device_.is_auto() && inputs.device().info().kind != DeviceKind::host;
    return stays ? inputs.device() : device_for(inputs.rows());
  }

  Resident& resident(Purpose purpose, const Device& device) {
    const std::scoped_lock lock(mutex_);
    return residents_
        .try_emplace({purpose, device.backend().get()}, network_.flat(), purpose, device, schedule_)
        .first->second;
  }

  void run(Purpose purpose, const Tensor& inputs, const Tensor& outputs) {
    resident(purpose, device_for(inputs))
        .run({.rows = inputs.rows(), .inputs = inputs.matrix(), .outputs = outputs.matrix()});
  }

  template <class T>
  void run(std::span<const T> inputs, std::span<T> outputs) {
    const std::size_t rows = inputs.size() / network_.inputs();
    if (inputs.size() % network_.inputs() != 0) {
      fail("run: {} inputs are not whole rows of {}", inputs.size(), network_.inputs());
    }
    if (outputs.size() != rows * network_.outputs()) {
      fail("run: {} rows give {} outputs, but there is room for {}", rows, rows * network_.outputs(),
           outputs.size());
    }
    const std::less<const T*> before;
    const bool overlapping = before(inputs.data(), outputs.data() + outputs.size()) &&
                             before(outputs.data(), inputs.data() + inputs.size());
    if (dtype_of<T> != network_.precision() || overlapping) {
      with_real(network_.precision(), [&]<class Own>(Own) {
        const std::vector<Own> own_inputs(inputs.begin(), inputs.end());
        std::vector<Own> own_outputs(outputs.size());
        run<Own>(own_inputs, own_outputs);
        std::ranges::transform(own_outputs, outputs.begin(), [](Own value) { return static_cast<T>(value); });
      });
      return;
    }
    resident(Purpose::outputs, device_for(rows))
        .run({.rows = rows,
              .inputs = host_matrix(inputs.data(), dtype_of<T>, {rows, network_.inputs()}),
              .outputs = host_matrix(outputs.data(), dtype_of<T>, {rows, network_.outputs()})});
  }

 private:
  Network network_;
  Device device_;
  Schedule schedule_;
  std::mutex mutex_;
  std::map<std::pair<Purpose, const Backend*>, Resident> residents_;
};

Evaluator::Evaluator(Network network, const Device& device, const Schedule& schedule)
    : engine_(std::make_shared<Engine>(std::move(network), device, schedule)) {}

void Evaluator::run(std::span<const float> inputs, std::span<float> outputs) const {
  engine_->run(inputs, outputs);
}

void Evaluator::run(std::span<const double> inputs, std::span<double> outputs) const {
  engine_->run(inputs, outputs);
}

void Evaluator::run(const Tensor& inputs, const Tensor& outputs) const {
  check_inputs("run", network(), inputs);
  check_outputs("run", "outputs", network(), inputs, outputs);
  if (outputs.type() != network().precision()) {
    fail("run: the outputs are {}, but the network is {}", to_string(outputs.type()),
         to_string(network().precision()));
  }
  const bool clashes =
      overlap(inputs.matrix(), outputs.matrix()) && !same_view(inputs.matrix(), outputs.matrix());
  engine_->run(Purpose::outputs, clashes ? inputs.clone() : inputs.to(network().precision()), outputs);
}

Tensor Evaluator::run(const Tensor& inputs) const { return evaluate({inputs}).outputs; }

Evaluation Evaluator::evaluate(const Dataset& data, const EvaluateOptions& options) const {
  check_inputs("evaluate", network(), data.inputs);
  if (data.targets.defined()) check_outputs("evaluate", "targets", network(), data.inputs, data.targets);
  const Tensor inputs = data.inputs.view(options.rows).to(network().precision());
  const std::vector<std::uint32_t>& index = network().flat().layer_index;
  Evaluation result;
  result.mse = std::nan("");
  if (options.layer_values) {
    result.layer_values = result_beside(inputs, index.back());
    engine_->run(Purpose::layer_values, inputs, result.layer_values);
    result.outputs = result.layer_values.view({}, {index.back() - network().outputs()});
  } else {
    result.outputs = result_beside(inputs, network().outputs());
    engine_->run(Purpose::outputs, inputs, result.outputs);
  }
  if (data.targets.defined()) {
    const Tensor targets = data.targets.view(options.rows).to(inputs.type()).to(result.outputs.device());
    result.row_errors = ops::sum(ops::map("(y - t) ^ 2", {{"y", result.outputs}, {"t", targets}}), Per::row);
    result.mse = ops::mean(result.row_errors).item() / static_cast<double>(network().outputs());
  }
  return result;
}

Tensor Evaluator::jacobian(const Tensor& inputs) const {
  check_inputs("jacobian", network(), inputs);
  const Tensor rows = inputs.to(network().precision());
  const std::size_t outputs = network().outputs();
  Tensor result = result_beside(rows, outputs * network().inputs());
  Resident& resident = engine_->resident(Purpose::input_gradient, engine_->device_for(rows));
  // Each window of this row is a row of the identity. With a stride of 0 it serves every row of the job.
  std::vector<double> pulse(2 * outputs - 1);
  pulse[outputs - 1] = 1;
  const Tensor pulses = Tensor::from(pulse, {1, pulse.size()}).to(rows.type()).to(resident.compiled.device());
  for (std::size_t output = 0; output < outputs; ++output) {
    Matrix seeds = pulses.matrix().column_range(outputs - 1 - output, outputs);
    seeds.stride = 0;
    resident.run({.rows = rows.rows(),
                  .inputs = rows.matrix(),
                  .targets = seeds,
                  .outputs = result.matrix().column_range(output * rows.columns(), rows.columns())});
  }
  return result;
}

const Network& Evaluator::network() const { return engine_->network(); }

Device Evaluator::device(std::size_t rows) const { return engine_->device_for(rows); }

std::string Evaluator::plan() const {
  return describe(engine_->resident(Purpose::outputs, device(Range::to_end)).compiled.plan());
}

std::string Evaluator::source() const {
  const Compiled& compiled = engine_->resident(Purpose::outputs, device(Range::to_end)).compiled;
  return compiled.backend().source(compiled.plan());
}

}  // namespace flatnet
