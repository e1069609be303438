// `RowEvaluator`: evaluates one row on the calling thread. Once a workspace exists, a call takes no lock and
// allocates nothing.
#include "flatnet/row_evaluator.hpp"

#include <tuple>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/per_thread.hpp"
#include "evaluate/row_program.hpp"
#include "evaluate/strided.hpp"

namespace flatnet {

struct RowEvaluator::Workspace::Memory {
  std::shared_ptr<const Engine> owner;
  RowScratch scratch;
  std::array<host::Scratch, 3> converted;  ///< The inputs, the outputs and the Jacobian.
};

class RowEvaluator::Engine {
 public:
  explicit Engine(const Network& network)
      : type_(network.precision()), inputs_(network.inputs()), outputs_(network.outputs()) {
    with_real(type_, [&]<class T>(T) {
      T* const weights = weights_as<T>(network.flat(), weights_);
      auto& programs = std::get<Pair<T>>(programs_);
      programs[0] =
          std::make_unique<RowProgram<T>>(network.flat(), task::Outputs{.single_rows = true}, weights);
      programs[1] =
          std::make_unique<RowProgram<T>>(network.flat(), task::Jacobian{.single_rows = true}, weights);
    });
  }

  /// Returns a workspace with all its scratch allocated.
  [[nodiscard]] std::unique_ptr<Workspace::Memory> new_memory() const {
    auto memory = std::make_unique<Workspace::Memory>();
    with_real(type_, [&]<class T>(T) {
      for (const auto& program : std::get<Pair<T>>(programs_)) program->prepare(memory->scratch);
    });
    return memory;
  }

  template <class T>
  void run(std::span<const T> inputs, std::span<T> outputs, Workspace::Memory* memory,
           std::span<T> jacobian) const {
    if (dtype_of<T> != type_)
      fail("run: the row is {}, but the network is {}", to_string(dtype_of<T>), to_string(type_));
    check_sizes(inputs.size(), outputs.size(), jacobian.size());
    if (memory == nullptr || memory->owner.get() != this)
      fail("run: the workspace is not one of this evaluator's");
    run(inputs.data(), outputs.data(), jacobian.empty() ? nullptr : jacobian.data(), *memory);
  }

  template <class T>
  void run(std::span<const T> inputs, std::span<T> outputs, std::span<T> jacobian) const {
    check_sizes(inputs.size(), outputs.size(), jacobian.size());
    if (!jacobian.empty() && may_overlap<T>(outputs, jacobian))
      fail<UsageError>("run: the outputs and the Jacobian overlap");
    Workspace::Memory& memory = own_memory();
    if (dtype_of<T> == type_)
      return run(inputs.data(), outputs.data(), jacobian.empty() ? nullptr : jacobian.data(), memory);
    using Own = std::conditional_t<std::is_same_v<T, float>, double, float>;
    const auto [x, y, slopes] = converted<Own>(memory, !jacobian.empty());
    std::ranges::transform(inputs, x, [](T value) { return static_cast<Own>(value); });
    run<Own>(x, y, slopes, memory);
    const auto back = [](Own value) { return static_cast<T>(value); };
    std::ranges::transform(std::span(y, outputs_), outputs.begin(), back);
    std::ranges::transform(std::span(slopes, jacobian.size()), jacobian.begin(), back);
  }

  void run(const StridedRows& row) const {
    check_array("inputs", row.inputs, {1, inputs_, 1});
    row.check(inputs_, outputs_);
    Workspace::Memory& memory = own_memory();
    with_real(type_, [&]<class T>(T) {
      const auto [x, y, slopes] = converted<T>(memory, row.jacobian.defined());
      read_rows(row.inputs, 0, host_matrix(x, type_, {1, inputs_}));
      run<T>(x, y, slopes, memory);
      write_rows(host_matrix(y, type_, {1, outputs_}), row.outputs, 0);
      if (slopes != nullptr) write_rows(host_matrix(slopes, type_, {1, inputs_ * outputs_}), row.jacobian, 0);
    });
  }

 private:
  void check_sizes(std::size_t inputs, std::size_t outputs, std::size_t jacobian) const {
    if (inputs != inputs_ || outputs != outputs_)
      fail("run: a row has {} inputs and {} outputs, not {} and {}", inputs_, outputs_, inputs, outputs);
    if (jacobian != 0 && jacobian != inputs_ * outputs_)
      fail("run: a Jacobian has {} values, not {}", inputs_ * outputs_, jacobian);
  }

  [[nodiscard]] Workspace::Memory& own_memory() const {
    std::unique_ptr<Workspace::Memory>& memory = by_thread_.mine();
    if (!memory) memory = new_memory();
    return *memory;
  }

  template <class T>
  std::array<T*, 3> converted(Workspace::Memory& memory, bool with_jacobian) const {
    return {memory.converted[0].get<T>(inputs_), memory.converted[1].get<T>(outputs_),
            with_jacobian ? memory.converted[2].get<T>(inputs_ * outputs_) : nullptr};
  }

  template <class T>
  void run(const T* inputs, T* outputs, T* jacobian, Workspace::Memory& memory) const {
    std::get<Pair<T>>(programs_)[jacobian == nullptr ? 0 : 1]->run(inputs, outputs, jacobian, memory.scratch);
  }

  /// The code for the outputs alone, and the code for the outputs with the Jacobian.
  template <class T>
  using Pair = std::array<std::unique_ptr<RowProgram<T>>, 2>;

  DType type_;
  std::size_t inputs_;
  std::size_t outputs_;
  host::Scratch weights_;
  std::tuple<Pair<float>, Pair<double>> programs_;
  PerThread<Workspace::Memory> by_thread_;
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
  auto memory = engine_->new_memory();
  memory->owner = engine_;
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

void RowEvaluator::run(std::span<const float> inputs, std::span<float> outputs,
                       std::span<float> jacobian) const {
  const DefaultVectorFloats floats;
  engine_->run(inputs, outputs, jacobian);
}

void RowEvaluator::run(std::span<const double> inputs, std::span<double> outputs,
                       std::span<double> jacobian) const {
  const DefaultVectorFloats floats;
  engine_->run(inputs, outputs, jacobian);
}

void RowEvaluator::run_strided(const Strided& inputs, const Strided& outputs, const Strided& jacobian) const {
  const DefaultVectorFloats floats;
  engine_->run({inputs, outputs, jacobian});
}

}  // namespace flatnet
