// A job is one launch's rows and results, and a pipeline is a compiled plan that runs jobs. The back ends
// implement the interfaces here.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/copy_queue.hpp"
#include "device/matrix.hpp"
#include "device/sparse_rows.hpp"
#include "schedule/plan.hpp"

namespace flatnet {

/// The members of a population that a job covers. The job's matrices describe the rows of the first of them.
struct Members {
  std::size_t first = 0;
  std::size_t count = 1;
  /// Rows from one member's inputs and targets to the next's; 0 if they share them.
  std::size_t data_step = 0;
  std::size_t result_step = 0;  ///< Likewise for the outputs and the losses.
};

/// The most scalars of an optimiser's formula.
inline constexpr std::size_t rule_scalars = 5;

/// Training steps that a launch takes by itself, each on the next `Job::rows` rows. Its plan must have
/// `takes_steps`.
struct OwnSteps {
  std::size_t count = 0;
  Matrix state{};         ///< As in an `Update`.
  Matrix scalars{};       ///< A row for each step.
  Matrix dropout_keys{};  ///< One for each step, as int64.
};

/// The gradient of the lookup weights, with marks on the blocks that a step has touched.
struct LookupSums {
  /// The number of neighbouring weights that share a mark.
  static constexpr std::size_t block = 16;

  Matrix gradient{};             ///< One row, laid out as the weights are. It is 0 outside the marked blocks.
  Matrix marks{};                ///< Their layout is the back end's. All zeros means no marks.
  std::size_t first_weight = 0;  ///< Where the present member's weights start.

  /// Returns how many int64 `marks` needs: a byte for each block, and a byte for each group of 64 blocks.
  static constexpr std::size_t mark_words(std::size_t weights) {
    return 8 * mark_groups(weights) + ceil_div(mark_groups(weights), 8);
  }
  static constexpr std::size_t mark_groups(std::size_t weights) { return ceil_div(weights, 64 * block); }
};

/// One launch: at most `Plan::launch_rows` rows, all on the pipeline's device.
struct Job {
  std::size_t rows = 0;
  Matrix inputs{};
  Matrix targets{};
  Matrix order{};  ///< If present, the row of `inputs` and `targets` for each row of the job, as int64.
  Matrix outputs{};
  Matrix gradient{};  ///< A row for each copy. The job adds to it.
  Matrix losses{};    ///< Two rows: each row's loss as trained on, and in the targets' units.
  double loss_scale = 1;
  double report_scale = 1;  ///< Multiplies the targets' units in the second row of `losses`.
  std::uint32_t dropout_key = 0;
  std::size_t position = 0;  ///< The place of the job's first row in the batch.
  Matrix derivatives{};
  std::size_t direction = 0;  ///< The direction of a Jacobian's pass. The pipeline sets it.
  std::size_t time = 0;       ///< In a loop, the step of the sequence. The pipeline sets it.
  Members members{};
  Matrix places{};  ///< If present, each row's place in the batch, as int64, and `position` is not used.
  /// How many of the gradient's copies hold sums. The others hold zeros, unless the plan
  /// `overwrites_gradient`.
  std::size_t filled_copies = 0;
  OwnSteps steps{};
  const LookupSums* lookups = nullptr;
  /// Set by the pipeline. It has a row for each element of the operands, and a column for each row of the
  /// job.
  Matrix scatter_operands{};
  void* past = nullptr;  ///< For a stream on the host, the earlier values that `ir::Delay` reads and adds to.

  /// Returns a row's place in the batch, which decides its dropout mask. It works only on the host.
  [[nodiscard]] std::uint32_t place(std::size_t row) const {
    return static_cast<std::uint32_t>(places ? static_cast<std::size_t>(places.row<std::int64_t>()[row])
                                             : position + row);
  }
  /// Returns the row of `inputs` and `targets` that a row of the job reads. It works only on the host.
  [[nodiscard]] std::size_t data_row(std::size_t row) const {
    return order ? static_cast<std::size_t>(order.row<std::int64_t>()[row]) : row;
  }
  [[nodiscard]] const Matrix& rows_for(const ir::Load& load) const {
    return load.port == ir::Load::Port::inputs ? inputs : targets;
  }
  /// These two return the same job for only some of its rows, or of its members.
  [[nodiscard]] Job of_rows(Range part) const;
  [[nodiscard]] Job of_members(Range part) const;
};

/// What the host has measured of one caller's brief calls. See host/sharing_trial.hpp.
struct SharingTimes {
  std::size_t rows = 0;
  bool is_alone = false;  ///< The usual way is without other threads.
  std::size_t calls = 0;  ///< In the present round.
  double usual_seconds = HUGE_VAL;
  double trial_seconds = HUGE_VAL;
};

/// The scratch of a pipeline's run. Only one call at a time may use it.
struct Workspace {
  std::vector<Buffer> slots;
  Buffer inputs;  ///< These four pass rows to and from a device that does not hold them.
  Buffer targets;
  Buffer outputs;
  Buffer derivatives;
  std::unique_ptr<CopyQueue> stream;  ///< Replaces those four for a job of many rows.
  std::unique_ptr<SparseRows> sparse_inputs;
  Buffer scatter_operands;
  Buffer scatter_sums;
  Buffer gradient_chunks;  ///< Also for the partial sums of the host's split-K products.
  Buffer host_gradient;
  Buffer host_places;
  std::vector<Matrix> step_slots;
  SharingTimes sharing;
};

/// A plan compiled for a back end. `run` may be called from many threads, each with its own workspace.
class Pipeline {
 public:
  virtual ~Pipeline() = default;
  /// Must be called after every change of the weights. They have a row for each member, and the caller keeps
  /// them alive.
  virtual void load_weights(const Matrix& weights) = 0;
  virtual void run(const Job& job, Workspace& workspace) = 0;
};

/// The slots of one step, as `Step::in` and `Step::out` list them. Those of further steps in its launch
/// follow in `out`.
struct StepSlots {
  std::span<const Matrix> in;
  std::span<const Matrix> out;
};

/// The steps of a layered plan that one back end runs, compiled.
class StepRunner {
 public:
  virtual ~StepRunner() = default;
  virtual void load_weights(const Matrix& weights) = 0;
  virtual void run(std::size_t step, const StepSlots& slots, const Job& job, Workspace& workspace) = 0;
};

/// One of a plan's scatters, compiled.
class ScatterRunner {
 public:
  virtual ~ScatterRunner() = default;
  virtual void run(const Job& job, Workspace& workspace) = 0;
};

/// `host` runs the stages that the plan places there. The plan and the back ends must outlive the result.
std::unique_ptr<Pipeline> make_pipeline(const Plan& plan, Backend& device, Backend& host);

}  // namespace flatnet
