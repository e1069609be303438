// `Evaluator`: computes outputs, derivatives and formulas for many rows. It compiles a plan for each purpose
// and device when that is first needed, and may split the rows among several devices.
#include "flatnet/evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <map>
#include <mutex>
#include <optional>

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/pool.hpp"
#include "dataset/checks.hpp"
#include "dataset/classes.hpp"
#include "dataset/points.hpp"
#include "dataset/results.hpp"
#include "dataset/row_weights.hpp"
#include "device/compiled.hpp"
#include "dispatch/choice.hpp"
#include "evaluate/stored_network.hpp"
#include "evaluate/strided_blocks.hpp"
#include "flatnet/ops.hpp"
#include "network/layers.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

/// Returns each output's squared error, computed in float64 on the host.
Tensor wide_squared_errors(const Tensor& outputs, const Tensor& targets) {
  const auto widened = [](const Tensor& values) { return values.to(Device::host()).to(DType::f64); };
  return ops::map("(y - t) ^ 2", {{"y", widened(outputs)}, {"t", widened(targets)}});
}

double mean_squared_error(const Tensor& outputs, const Tensor& targets, const Tensor& row_errors) {
  const double mean = ops::mean(row_errors).item() / static_cast<double>(outputs.columns());
  // The squares of very large or very small errors are beyond float32.
  if (outputs.type() == DType::f64 || outputs.size() == 0 || (mean > 0x1p-100 && std::isfinite(mean)))
    return mean;
  return ops::mean(wide_squared_errors(outputs, targets)).item();
}

double weighted_squared_error(const Tensor& outputs, const Tensor& targets, const Tensor& weights,
                              OutputSteps steps) {
  const Tensor shares =
      Tensor::from(row_weights({outputs, {}, weights}, {}, steps), {weights.rows() * steps.count, 1});
  return ops::mean(ops::map("w == 0 ? 0 : w * error",
                            {{"error", by_step(wide_squared_errors(outputs, targets), steps.count)},
                             {"w", shares}}))
      .item();
}

}  // namespace

/// A compiled network with its weights on its device. On the host it reads the evaluator's own weights.
struct Resident {
  Compiled compiled;
  Buffer uploaded;
  Pool<Workspace> workspaces;

  Resident(const FlatNetwork& network, const Matrix& weights, const Goal& goal, const Device& device,
           const Schedule& schedule)
      : compiled(network, goal, device, schedule) {
    Matrix here = weights;
    if (!compiled.backend().is_host()) {
      here = uploaded.matrix(compiled.backend(), weights.type, 1, weights.columns);
      copy(weights, here);
    }
    compiled.load_weights(here);
  }

  void run(const Job& job) { compiled.run(job, *workspaces.borrow()); }
};

class Evaluator::Engine {
 public:
  Engine(std::shared_ptr<const StoredNetwork> stored, DeviceShares shares, Schedule schedule)
      : stored_(std::move(stored)),
        shares_(std::move(shares)),
        device_(shares_.devices()[0]),
        schedule_(std::move(schedule)) {
    check_schedule_applies(schedule_, shares_.devices());
    for (const Device& device : devices_for(1))
      plans_for_few_rows_ |= resident(Purpose::outputs, device).compiled.plan().has_loops();
    plans_for_few_rows_ &= std::ranges::count(network_.flat().layers, LayerKind::state, &Layer::kind) == 0;
    if (shares_.devices().size() > 1 || plans_for_few_rows_) return;
    usual_ = &resident(Purpose::outputs, device_for(1));
    usual_rows_ = device_.is_auto() ? rows_kept_on_host(network_.flat(), schedule_) : none;
  }

  [[nodiscard]] const Network& outline() const { return network_; }

  /// Returns the network with its weights. As doubles they take more memory than all the rest, so they are
  /// rebuilt only when a caller asks.
  const Network& network() {
    const std::scoped_lock lock(mutex_);
    if (!whole_) whole_ = stored_->whole();
    return *whole_;
  }

  [[nodiscard]] Device device_for(std::size_t rows, bool sparse = false) const {
    return device_.is_auto() ? choose_device(network_.flat(), schedule_, {.rows = rows, .sparse = sparse})
                             : device_;
  }

  [[nodiscard]] std::vector<Device> devices_for(std::size_t rows) const {
    return device_.is_auto() ? std::vector{device_for(rows)} : shares_.devices();
  }

  /// `auto` leaves rows on the OpenCL device where they are.
  [[nodiscard]] Device device_for(const Tensor& inputs) const {
    const bool stays = device_.is_auto() && !inputs.stored().backend->is_host();
    return stays ? inputs.device() : device_for(inputs.rows(), inputs.is_sparse());
  }

  Resident& resident(Purpose purpose, const Device& device, bool sparse = false, std::size_t rows = none) {
    const std::scoped_lock lock(mutex_);
    const bool few = plans_for_few_rows_ && rows <= thresholds::few_windows;
    const Task task =
        purpose == Purpose::input_gradient ? task::InputGradient{.with_outputs = true} : task_for(purpose);
    return residents_
        .try_emplace({purpose, sparse, few, device.backend().get()}, network_.flat(), weights_.matrix(),
                     Goal{.task = task, .sparse = sparse, .batch = few ? thresholds::few_windows : 0}, device,
                     schedule_)
        .first->second;
  }

  void run(Purpose purpose, const Tensor& inputs, const Tensor& outputs) {
    run(purpose, device_for(inputs),
        {.rows = inputs.rows(), .inputs = inputs.stored(), .outputs = outputs.matrix()});
  }

  Tensor evaluate(const BoundFormulas& bound) {
    check_constant_columns(bound);
    const RowFormulas& formulas = *bound.formulas;
    const Tensor inputs = bound.rows.inputs.to(network_.precision());
    const Tensor columns =
        formulas.target_width() == 0 ? Tensor() : bound.rows.targets.to(network_.precision());
    const auto values_of = [&](const std::shared_ptr<const RowFormulas>& wanted) {
      Tensor values = result_beside(inputs, wanted->program.outputs.size());
      const Job job{.rows = inputs.rows(),
                    .inputs = inputs.matrix(),
                    .targets = columns.defined() ? columns.matrix() : Matrix{},
                    .outputs = values.matrix()};
      share_out(device_for(inputs), job,
                [&](const Device& device, const Job& part) { resident(wanted, device)->run(part); });
      return values;
    };
    // Each round settles the means that lie directly around those of the round before.
    for (std::size_t round = 0; round < formulas.mean_depth && inputs.rows() > 0; ++round) {
      const auto averaged = std::make_shared<RowFormulas>(formulas);
      averaged->program = formulas.averaged;
      fill_rows(ops::mean(values_of(averaged), Per::column).to_vector<double>(),
                columns.matrix().column_range(formulas.columns.size(), formulas.means()));
    }
    return values_of(bound.formulas);
  }

  /// Computes the Jacobian or, if `vectors` is defined, the vector-Jacobian product.
  Derivatives differentiate(const char* operation, Tensor inputs, Tensor vectors, Derivatives into) {
    const DefaultVectorFloats floats;
    const DType type = network_.precision();
    inputs = inputs.to(type);
    const auto prepare = [&](Tensor& result, const char* role, std::size_t columns) {
      if (!result.defined()) result = result_beside(inputs, columns);
      check_result(operation, role, result, {inputs.rows(), columns}, type);
      inputs = apart_from(inputs, result);
      if (vectors.defined()) vectors = apart_from(vectors.to(type), result);
    };
    prepare(into.outputs, "outputs", network_.outputs());
    prepare(into.derivatives, "derivatives",
            network_.inputs() * (vectors.defined() ? 1 : network_.outputs()));
    if (overlap(into.outputs.matrix(), into.derivatives.matrix()))
      fail("{}: the outputs and the derivatives overlap", operation);
    run(vectors.defined() ? Purpose::input_gradient : Purpose::jacobian, device_for(inputs),
        {.rows = inputs.rows(),
         .inputs = inputs.stored(),
         .targets = vectors.defined() ? vectors.matrix() : Matrix{},
         .outputs = into.outputs.matrix(),
         .derivatives = into.derivatives.matrix()});
    return into;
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
    if (dtype_of<T> != network_.precision() || may_overlap<T>(inputs, outputs)) {
      return run({Strided::over(inputs.data(), rows, network_.inputs()),
                  Strided::over(outputs.data(), rows, network_.outputs()),
                  {}});
    }
    const Job job{.rows = rows,
                  .inputs = host_matrix(inputs.data(), dtype_of<T>, {rows, network_.inputs()}),
                  .outputs = host_matrix(outputs.data(), dtype_of<T>, {rows, network_.outputs()})};
    if (rows < usual_rows_) return usual_->run(job);
    run(Purpose::outputs, device_for(rows), job);
  }

  void run(const StridedRows& arrays) {
    arrays.check(network_.inputs(), network_.outputs());
    const Purpose purpose = arrays.jacobian.defined() ? Purpose::jacobian : Purpose::outputs;
    const DType type = network_.precision();
    if (purpose == Purpose::outputs && arrays.inputs.rows() < usual_rows_)
      return blocks_.run(arrays, type, usual_->compiled.backend().is_host(),
                         [&](const Job& job) { usual_->run(job); });
    const Device device = device_for(arrays.inputs.rows());
    const bool on_host = shares_.devices().size() == 1 && device.backend()->is_host();
    blocks_.run(arrays, type, on_host, [&](const Job& job) { run(purpose, device, job); });
  }

 private:
  /// Returns the formulas compiled for the device. Only the latest are cached, since a caller may try any
  /// number of them.
  std::shared_ptr<Resident> resident(const std::shared_ptr<const RowFormulas>& formulas,
                                     const Device& device) {
    constexpr std::size_t most_kept = 16;
    const std::scoped_lock lock(mutex_);
    for (const auto& known : for_formulas_) {
      if (&known->compiled.backend() == device.backend().get() &&
          *known->compiled.plan().goal.formulas() == *formulas)
        return known;
    }
    if (for_formulas_.size() == most_kept) for_formulas_.erase(for_formulas_.begin());
    return for_formulas_.emplace_back(std::make_shared<Resident>(
        network_.flat(), weights_.matrix(), Goal{task::Formulas{formulas}}, device, schedule_));
  }

  void run(Purpose purpose, const Device& first, const Job& job) {
    share_out(first, job, [&](const Device& device, const Job& part) {
      resident(purpose, device, job.inputs.non_zeros != nullptr, part.rows).run(part);
    });
  }

  template <class Run>
  void share_out(const Device& first, const Job& job, const Run& run_on) {
    const std::vector<Device>& devices = shares_.devices();
    if (devices.size() == 1) return run_on(first, job);
    const auto run_part = [&](std::size_t index) {
      const Range rows = shares_.rows_of(index, job.rows);
      if (rows.count > 0) run_on(devices[index], job.of_rows(rows));
    };
    // The host's part stays on this thread, where its limits on threads apply.
    std::size_t here = 0;
    for (std::size_t index = 0; index < devices.size(); ++index) {
      if (devices[index].backend()->is_host()) here = index;
    }
    std::vector<std::future<void>> others;
    for (std::size_t index = 0; index < devices.size(); ++index) {
      if (index != here) others.push_back(std::async(std::launch::async, run_part, index));
    }
    run_part(here);
    for (std::future<void>& other : others) other.get();
  }

  /// The plan for calls of fewer than `usual_rows_` rows. Such a small call spends no time on choosing a
  /// device, and never waits for the lock while another thread compiles.
  Resident* usual_ = nullptr;
  std::size_t usual_rows_ = 0;
  std::shared_ptr<const StoredNetwork> stored_;
  const Network& network_ = stored_->outline();
  const Tensor& weights_ = stored_->weights();
  /// A few windows without a recurrence get a plan of their own. See schedule/whole_sequences.hpp.
  bool plans_for_few_rows_ = false;
  std::optional<Network> whole_;
  DeviceShares shares_;
  Device device_;  ///< The first of the shares' devices.
  Schedule schedule_;
  std::mutex mutex_;
  std::map<std::tuple<Purpose, bool, bool, const Backend*>, Resident> residents_;
  std::vector<std::shared_ptr<Resident>> for_formulas_;
  StridedBlocks blocks_;
};

Evaluator::Evaluator(Network network, const Device& device, const Schedule& schedule)
    : Evaluator(std::move(network), DeviceShares({device}), schedule) {}

Evaluator::Evaluator(Network network, const DeviceShares& devices, const Schedule& schedule)
    : Evaluator(std::make_shared<StoredNetwork>(std::move(network)), devices, schedule) {}

Evaluator::Evaluator(std::shared_ptr<const StoredNetwork> network, const DeviceShares& devices,
                     const Schedule& schedule) {
  const DefaultVectorFloats floats;
  engine_ = std::make_shared<Engine>(std::move(network), devices, schedule);
}

void Evaluator::run(std::span<const float> inputs, std::span<float> outputs) const {
  const DefaultVectorFloats floats;
  engine_->run(inputs, outputs);
}

void Evaluator::run(std::span<const double> inputs, std::span<double> outputs) const {
  const DefaultVectorFloats floats;
  engine_->run(inputs, outputs);
}

void Evaluator::run_strided(const Strided& inputs, const Strided& outputs, const Strided& jacobian) const {
  const DefaultVectorFloats floats;
  engine_->run({inputs, outputs, jacobian});
}

void Evaluator::run(const Tensor& inputs, const Tensor& outputs) const {
  const DefaultVectorFloats floats;
  check_inputs("run", outline(), inputs);
  check_result("run", "outputs", outputs, {inputs.rows(), outline().outputs()}, outline().precision());
  const Tensor rows = inputs.to(outline().precision());
  const bool in_place = same_view(rows.stored(), outputs.matrix());
  engine_->run(Purpose::outputs, in_place ? rows : apart_from(rows, outputs), outputs);
}

Tensor Evaluator::run(const Tensor& inputs) const { return evaluate({inputs}).outputs; }

Evaluation Evaluator::evaluate(const Dataset& data, const EvaluateOptions& options) const {
  const DefaultVectorFloats floats;
  check_inputs("evaluate", outline(), data.inputs);
  if (data.targets.defined()) {
    check_data("evaluate", outline(), data);
    check_class_numbers("evaluate", outline(), with_padding_cleared(outline(), data).targets, Shard());
  }
  const Tensor inputs = data.inputs.view(options.rows).to(outline().precision());
  const std::vector<std::uint32_t>& index = outline().flat().layer_index;
  Evaluation result;
  result.mse = std::nan("");
  if (options.layer_values) {
    result.layer_values = result_beside(inputs, index.back());
    engine_->run(Purpose::layer_values, inputs, result.layer_values);
    result.outputs = result.layer_values.view({}, {index.back() - outline().outputs()});
  } else {
    result.outputs = result_beside(inputs, outline().outputs());
    engine_->run(Purpose::outputs, inputs, result.outputs);
  }
  if (data.targets.defined()) {
    const Tensor targets = one_hot_rows(
        data.targets.view(options.rows).to(inputs.type()).to(result.outputs.device()), outline());
    result.row_errors = ops::sum(ops::map("(y - t) ^ 2", {{"y", result.outputs}, {"t", targets}}), Per::row);
    result.mse =
        data.weights.defined() && inputs.rows() > 0
            ? weighted_squared_error(result.outputs, targets, data.weights.view(options.rows), outline())
            : mean_squared_error(result.outputs, targets, result.row_errors);
  }
  return result;
}

Tensor Evaluator::evaluate(const std::vector<std::string>& formulas, const Points& points) const {
  const DefaultVectorFloats floats;
  return engine_->evaluate(bind(outline(), formulas, points));
}

Tensor Evaluator::jacobian(const Tensor& inputs) const { return run_with_jacobian(inputs).derivatives; }

Derivatives Evaluator::run_with_jacobian(const Tensor& inputs, Derivatives into) const {
  check_inputs("jacobian", outline(), inputs);
  return engine_->differentiate("jacobian", inputs, {}, std::move(into));
}

Derivatives Evaluator::run_with_vjp(const Tensor& inputs, const Tensor& vectors, Derivatives into) const {
  check_inputs("vjp", outline(), inputs);
  check_outputs("vjp", "vectors", outline(), inputs, vectors);
  return engine_->differentiate("vjp", inputs, vectors, std::move(into));
}

const Network& Evaluator::outline() const { return engine_->outline(); }

const Network& Evaluator::network() const { return engine_->network(); }

Device Evaluator::device(std::size_t rows) const {
  const DefaultVectorFloats floats;
  return engine_->device_for(rows);
}

Device Evaluator::device(const Tensor& inputs) const {
  const DefaultVectorFloats floats;
  return engine_->device_for(inputs);
}

std::string Evaluator::plan() const {
  const DefaultVectorFloats floats;
  std::string plans;
  for (const Device& each : engine_->devices_for(Range::to_end)) {
    if (!plans.empty()) plans += '\n';
    plans += describe(engine_->resident(Purpose::outputs, each).compiled.plan());
  }
  return plans;
}

std::string Evaluator::source() const {
  const DefaultVectorFloats floats;
  const Compiled& compiled = engine_->resident(Purpose::outputs, device(Range::to_end)).compiled;
  return compiled.backend().source(compiled.plan());
}

}  // namespace flatnet
