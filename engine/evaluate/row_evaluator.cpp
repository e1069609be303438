// `RowEvaluator`: evaluates one row on the calling thread. Once a workspace exists, a call takes no lock and
// allocates nothing.
#include "flatnet/row_evaluator.hpp"

#include <tuple>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/per_thread.hpp"
#include "core/platform/threads.hpp"
#include "evaluate/row_program.hpp"
#include "evaluate/stored_network.hpp"
#include "evaluate/strided.hpp"

namespace flatnet {

struct RowEvaluator::Workspace::Memory {
  std::shared_ptr<const Engine> owner;
  RowScratch scratch;
  std::array<bool, 2> is_prepared{};       ///< Whether the scratch suits each of the programs.
  std::array<host::Scratch, 3> converted;  ///< The inputs, the outputs and the Jacobian.
};

class RowEvaluator::Engine {
 public:
  explicit Engine(std::shared_ptr<const StoredNetwork> network)
      : network_(std::move(network)),
        type_(network_->outline().precision()),
        inputs_(network_->outline().inputs()),
        outputs_(network_->outline().outputs()) {
    with_real(type_, [&]<class T>(T) { program<T>(outputs_only); });
  }

  /// Returns a workspace with all its scratch allocated.
  [[nodiscard]] std::unique_ptr<Workspace::Memory> new_memory() const {
    auto memory = std::make_unique<Workspace::Memory>();
    with_real(type_, [&]<class T>(T) {
      for (const std::size_t kind : {outputs_only, with_derivatives}) prepare<T>(kind, *memory);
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
  // The two kinds of program.
  static constexpr std::size_t outputs_only = 0;
  static constexpr std::size_t with_derivatives = 1;

  /// Returns a program, which it compiles when first asked. The Jacobian's program packs the weights twice
  /// more, and many callers never need it.
  template <class T>
  const RowProgram<T>& program(std::size_t kind) const {
    return std::get<Pair<T>>(programs_)[kind].get([&] {
      const Task task = kind == outputs_only ? Task(task::Outputs{.single_rows = true})
                                             : Task(task::Jacobian{.single_rows = true});
      return std::make_unique<RowProgram<T>>(network_->outline().flat(), task,
                                             network_->weights().matrix().row<T>());
    });
  }

  template <class T>
  [[gnu::noinline]] void prepare(std::size_t kind, Workspace::Memory& memory) const {
    // A call for one row is no cancellation point, but compiling may read files and wait for workers.
    const platform::NoCancellation whole;
    program<T>(kind).prepare(memory.scratch);
    memory.is_prepared[kind] = true;
  }

  void check_sizes(std::size_t inputs, std::size_t outputs, std::size_t jacobian) const {
    if (inputs != inputs_ || outputs != outputs_)
      fail("run: a row has {} inputs and {} outputs, not {} and {}", inputs_, outputs_, inputs, outputs);
    if (jacobian != 0 && jacobian != inputs_ * outputs_)
      fail("run: a Jacobian has {} values, not {}", inputs_ * outputs_, jacobian);
  }

  [[nodiscard]] Workspace::Memory& own_memory() const {
    std::unique_ptr<Workspace::Memory>& memory = by_thread_.mine();
    if (!memory) memory = std::make_unique<Workspace::Memory>();
    return *memory;
  }

  template <class T>
  std::array<T*, 3> converted(Workspace::Memory& memory, bool with_jacobian) const {
    return {memory.converted[0].get<T>(inputs_), memory.converted[1].get<T>(outputs_),
            with_jacobian ? memory.converted[2].get<T>(inputs_ * outputs_) : nullptr};
  }

  template <class T>
  void run(const T* inputs, T* outputs, T* jacobian, Workspace::Memory& memory) const {
    const std::size_t kind = jacobian == nullptr ? outputs_only : with_derivatives;
    if (!memory.is_prepared[kind]) prepare<T>(kind, memory);
    program<T>(kind).run(inputs, outputs, jacobian, memory.scratch);
  }

  template <class T>
  using Pair = std::array<Lazy<RowProgram<T>>, 2>;

  std::shared_ptr<const StoredNetwork> network_;
  DType type_;
  std::size_t inputs_;
  std::size_t outputs_;
  std::tuple<Pair<float>, Pair<double>> programs_;
  PerThread<Workspace::Memory> by_thread_;
};

RowEvaluator::Workspace::Workspace(std::unique_ptr<Memory> memory) : memory_(std::move(memory)) {}
RowEvaluator::Workspace::Workspace(Workspace&&) noexcept = default;
RowEvaluator::Workspace& RowEvaluator::Workspace::operator=(Workspace&&) noexcept = default;
RowEvaluator::Workspace::~Workspace() = default;

RowEvaluator::RowEvaluator(const Network& network) : RowEvaluator(std::make_shared<StoredNetwork>(network)) {}

RowEvaluator::RowEvaluator(std::shared_ptr<const StoredNetwork> network) {
  const DefaultVectorFloats floats;
  engine_ = std::make_shared<Engine>(std::move(network));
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
