// Takes rows through all the steps of a fused plan, a tile at a time, on the calling thread.
#pragma once

#include <bit>

#include "core/lazy.hpp"
#include "host/jit/row_code.hpp"
#include "host/steps.hpp"

namespace flatnet::host {

template <class T>
class Tiles {
 public:
  explicit Tiles(const Plan& plan);

  void load_weights(const Matrix& weights);
  [[nodiscard]] std::size_t scratch_elements() const { return scratch_elements_; }
  /// Rows are best shared out in multiples of this.
  [[nodiscard]] std::size_t row_step() const { return plan_.rows_in_lanes() ? sizes_.lanes : 1; }
  /// Whether the threads share each step of a job that has few rows. See `CpuTile::shared_rows`.
  [[nodiscard]] bool shares_steps() const { return plan_.as<CpuTile>()->shared_rows > 0; }
  /// Runs some rows of the job's first member, and adds to this copy of the gradient. If `shared_scratches`
  /// is above 0, these are all the job's rows, and long steps may use other threads. The scratch is then that
  /// many times `scratch_elements`.
  void run(const Job& job, Range rows, std::size_t copy, T* scratch, std::size_t shared_scratches = 0) const;
  /// Runs one row through the plan's single-row kernel. Returns false unless one kernel has the whole plan.
  bool run_row(const T* inputs, T* outputs, T* derivatives, T* scratch, void* past = nullptr) const {
    const RowCode& code = row_code();
    if (code.pieces.size() != 1) return false;
    const jit::TileArguments arguments = row_arguments(inputs, outputs, derivatives, scratch, past);
    code.module->call(code.pieces[0].kernel, &arguments.scratch);
    return true;
  }
  /// Generates the code and allocates the scratch that a single row needs, so that the first real row need
  /// not. It may run the job's row, but stores no derivative.
  void rehearse(const Job& job, T* scratch) const;

 private:
  // Generating code takes longer than a small job does, so each kind of tile gets its code on first use.

  struct RowCode {
    std::unique_ptr<jit::Module> module;
    std::vector<jit::RowPiece> pieces;
  };
  struct LaneCode {
    /// Consecutive steps that share one kernel.
    struct Run {
      std::size_t end = 0;
      std::size_t kernel = none;
      bool whole_loop = false;  ///< The kernel runs all the iterations of a loop.
    };
    std::unique_ptr<jit::Module> module;
    std::vector<Run> runs;  ///< For each step, the run that starts with it.
  };

  const RowCode& row_code() const {
    return row_code_.get([this] { return generate_row(); });
  }
  jit::TileArguments row_arguments(const T* inputs, T* outputs, T* derivatives, T* scratch,
                                   void* past) const {
    return {.scratch = {scratch},
            .weights = {weights_.row<T>()},
            .past = {past},
            .inputs = {inputs},
            .outputs = {outputs},
            .derivatives = {derivatives}};
  }
  void run_pieces(const Job& job, std::size_t row, T* scratch) const;
  [[nodiscard]] std::unique_ptr<RowCode> generate_row() const;
  [[nodiscard]] std::unique_ptr<LaneCode> generate_lanes(std::size_t tile_lanes) const;
  [[nodiscard]] std::size_t lanes_for(std::size_t rows) const;
  void run_steps_by_units(std::size_t start, std::size_t end, StepRows<T>& rows, T* scratch) const;
  /// Runs the steps of one run of the plan. `own` is the scratch for the slots that hold one row.
  void run_together(Range steps, Range some_rows, StepRows<T> rows, T* scratch, T* own) const;
  void set_lanes(StepRows<T>& rows, std::size_t lanes, T* scratch) const;
  [[nodiscard]] T** addresses(T* scratch) const { return reinterpret_cast<T**>(scratch + addresses_start_); }
  /// Both run all the iterations of one section of the plan.
  void run_by_units(Range section, StepRows<T>& rows, T* scratch) const;
  void run_in_lanes(Range section, StepRows<T>& rows, T* scratch) const;

  const Plan& plan_;
  VectorSizes sizes_;
  std::size_t widest_tile_;
  bool by_units_;  ///< Whether units in the lanes are available, as a job of very few rows prefers.
  std::size_t most_rows_by_units_;  ///< The most rows of such a job.
  std::size_t most_single_rows_;    ///< A job of up to so many rows takes each through the single-row kernel.
  Steps<T> steps_;
  std::size_t first_repeated_;
  std::size_t scratch_elements_;
  Matrix weights_;
  /// For each step, whether its first input is the job's inputs, and can be read where the caller has them.
  std::vector<bool> reads_in_place_;
  std::optional<jit::Target> target_;
  Lazy<RowCode> row_code_;
  std::array<Lazy<LaneCode>, std::bit_width(lane_tile_vectors)> lane_code_;  ///< For 1, 2 and 4 vectors.

  // With a row in each lane, the scratch holds the slots, then the spare slot, then the slots' addresses for
  // each step. The plan's offsets are not used: the slots here close up when a tile has fewer lanes.
  std::vector<std::size_t> first_units_;  ///< The units before each slot, and before the spare one.
  std::vector<T> row_masks_;              ///< All bits set for `widest_tile_` lanes, then as many zeros.
  std::size_t addresses_start_ = 0;
  /// For each step in order, the first unit of each of its inputs and then of each of its results.
  std::vector<std::size_t> units_of_uses_;
  std::vector<std::size_t> first_uses_;  ///< Where each step's inputs and results start in that list.
};

}  // namespace flatnet::host
