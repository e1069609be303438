#include "flatnet/row_evaluator.hpp"

#include <tuple>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "host/host.hpp"
#include "host/tiles.hpp"

namespace flatnet {

struct RowEvaluator::Workspace::Memory {
  std::shared_ptr<const Engine> owner;
  host::Scratch tile;
  host::ScratchSet kernels;
  Job job;
};

class RowEvaluator::Engine {
 public:
  explicit Engine(const Network& network)
      : type_(network.precision()), inputs_(network.inputs()), outputs_(network.outputs()) {
    const Schedule one_row{.path = Path::fused, .tile_rows = 1, .lanes = Lanes::units};
    with_real(type_, [&]<class T>(T) {
      const std::vector<double>& values = network.flat().weights;
      T* const weights = weights_.get<T>(values.size());
      std::ranges::transform(values, weights, [](double value) { return static_cast<T>(value); });
      for (const std::size_t which : {0, 1}) {
        plans_.at(which) =
            make_plan(network.flat(),
                      {.purpose = which == 0 ? Purpose::outputs : Purpose::jacobian, .single_rows = true},
                      host::backend()->info(), one_row);
        auto& tiles = std::get<Pair<T>>(tiles_).at(which) =
            std::make_unique<host::Tiles<T>>(plans_.at(which));
        tiles->load_weights(host_matrix(weights, type_, {1, values.size()}));
        scratch_elements_ = std::max(scratch_elements_, tiles->scratch_elements());
      }
    });
  }

  /// Sizes all the scratch. The kernels size theirs when they first run, so they run here, for one direction.
  void prepare(Workspace::Memory& memory) const {
    with_real(type_, [&]<class T>(T) {
      std::vector<T> zeros(std::max(inputs_, outputs_));
      const auto row = [&](std::size_t width) { return host_matrix(zeros.data(), type_, {1, width}); };
      memory.job = {.rows = 1,
                    .inputs = row(inputs_),
                    .outputs = row(outputs_),
                    .derivatives = row(inputs_ * outputs_)};
      const host::ScratchLoan loan(memory.kernels);
      for (const auto& tiles : std::get<Pair<T>>(tiles_))
        tiles->rehearse(memory.job, memory.tile.get<T>(scratch_elements_));
    });
  }

  template <class T>
  void run(std::span<const T> inputs, std::span<T> outputs, Workspace::Memory* memory,
           std::span<T> jacobian) const {
    if (dtype_of<T> != type_)
      fail("run: the row is {}, but the network is {}", to_string(dtype_of<T>), to_string(type_));
    if (inputs.size() != inputs_ || outputs.size() != outputs_) {
      fail("run: a row has {} inputs and {} outputs, not {} and {}", inputs_, outputs_, inputs.size(),
           outputs.size());
    }
    if (!jacobian.empty() && jacobian.size() != inputs_ * outputs_)
      fail("run: a Jacobian has {} values, not {}", inputs_ * outputs_, jacobian.size());
    if (memory == nullptr || memory->owner.get() != this)
      fail("run: the workspace is not one of this evaluator's");
    const host::Tiles<T>& tiles = *std::get<Pair<T>>(tiles_)[jacobian.empty() ? 0 : 1];
    T* const scratch = memory->tile.get<T>(scratch_elements_);
    if (tiles.run_row(inputs.data(), outputs.data(), jacobian.data(), scratch)) return;
    memory->job.inputs.memory = const_cast<T*>(inputs.data());
    memory->job.outputs.memory = outputs.data();
    memory->job.derivatives.memory = jacobian.data();
    const host::ScratchLoan loan(memory->kernels);
    tiles.run(memory->job, {0, 1}, 0, scratch);
  }

 private:
  /// For the outputs alone, and with the Jacobian.
  template <class T>
  using Pair = std::array<std::unique_ptr<host::Tiles<T>>, 2>;

  DType type_;
  std::size_t inputs_;
  std::size_t outputs_;
  std::size_t scratch_elements_ = 0;
  host::Scratch weights_;
  std::array<Plan, 2> plans_;
  std::tuple<Pair<float>, Pair<double>> tiles_;
};

RowEvaluator::Workspace::Workspace(std::unique_ptr<Memory> memory) : memory_(std::move(memory)) {}
RowEvaluator::Workspace::Workspace(Workspace&&) noexcept = default;
RowEvaluator::Workspace& RowEvaluator::Workspace::operator=(Workspace&&) noexcept = default;
RowEvaluator::Workspace::~Workspace() = default;

RowEvaluator::RowEvaluator(const Network& network) {
  const DefaultVectorFloats floats;
  engine_ = std::make_shared<Engine>(network);
}

RowEvaluator::Workspace RowEvaluator::workspace() const {
  const DefaultVectorFloats floats;
  auto memory = std::make_unique<Workspace::Memory>();
  memory->owner = engine_;
  engine_->prepare(*memory);
  return Workspace(std::move(memory));
}

void RowEvaluator::run(std::span<const float> inputs, std::span<float> outputs, Workspace& workspace,
                       std::span<float> jacobian) const {
  const DefaultVectorFloats floats;
  engine_->run(inputs, outputs, workspace.memory_.get(), jacobian);
}

void RowEvaluator::run(std::span<const double> inputs, std::span<double> outputs, Workspace& workspace,
                       std::span<double> jacobian) const {
  const DefaultVectorFloats floats;
  engine_->run(inputs, outputs, workspace.memory_.get(), jacobian);
}

}  // namespace flatnet
