#pragma once

#include "host/jit/tile_code.hpp"
#include "host/steps.hpp"

namespace flatnet::host {

/// Takes rows through all the steps of a fused plan, a tile at a time, on the calling thread.
template <class T>
class Tiles {
 public:
  explicit Tiles(const Plan& plan);

  void load_weights(const Matrix& weights);
  [[nodiscard]] std::size_t scratch_elements() const { return scratch_elements_; }
  /// Rows are best shared out in multiples of this.
  [[nodiscard]] std::size_t row_step() const { return plan_.rows_in_lanes ? sizes_.lanes : 1; }
  /// Runs some rows of the job's first member, and adds to this copy of the gradient. See
  /// `StepRows::may_share`.
  void run(const Job& job, Range rows, std::size_t copy, T* scratch, bool may_share = false) const;
  /// A row by its own kernel, which gives false if there is none.
  bool run_row(const T* inputs, T* outputs, T* derivatives, T* scratch) const {
    if (row_kernel_ == none) return false;
    const jit::TileArguments table{{scratch}, {weights_.row<T>()}, {}, {inputs}, {outputs}, {derivatives}};
    module_->call(row_kernel_, &table.scratch);
    return true;
  }
  /// Runs each step once on one row and stores no derivative, so that the kernels size their scratch.
  void rehearse(const Job& job, T* scratch) const;

 private:
  /// Neighbouring steps that have a kernel for each number of vectors in a tile: 1, 2 and 4.
  struct GeneratedRun {
    std::size_t end = 0;
    std::array<std::size_t, 3> kernels{};
  };

  std::vector<std::size_t> lay_out_lanes();
  void generate_lanes(std::span<const std::size_t> first_units);
  [[nodiscard]] std::size_t lanes_for(std::size_t rows) const;
  void run_by_units(std::size_t start, std::size_t end, StepRows<T>& rows, T* scratch) const;
  void set_lanes(StepRows<T>& rows, std::size_t lanes, T* scratch) const;
  [[nodiscard]] T** addresses(T* scratch) const { return reinterpret_cast<T**>(scratch + addresses_start_); }
  void run_in_lanes(std::size_t start, std::size_t end, StepRows<T>& rows, T* scratch) const;

  const Plan& plan_;
  VectorSizes sizes_;
  bool by_units_;  ///< Whether it can also run a tile row by row, which suits a job of very few.
  Steps<T> steps_;
  std::size_t first_repeated_;
  std::size_t scratch_elements_;
  Matrix weights_;
  std::optional<jit::Module> module_;
  std::size_t row_kernel_ = none;
  std::vector<GeneratedRun> generated_;  ///< For each step, the run that starts with it.

  // With a row in each lane, the scratch holds the slots, the spare room, and the addresses that the steps
  // use.
  std::size_t slot_units_ = 0;
  std::size_t addresses_start_ = 0;
  /// For each step in turn, where its inputs and then its results start.
  std::vector<std::size_t> units_of_uses_;
  std::vector<std::size_t> first_uses_;  ///< Two places in those for each step.
};

}  // namespace flatnet::host
