// A network compiled for one row at a time on the calling thread. `RowEvaluator` and `Stream` are built on
// it.
#pragma once

#include "flatnet/network.hpp"
#include "host/host.hpp"
#include "host/tiles.hpp"

namespace flatnet {

/// What one call at a time works in. Several programs for one network may share it.
struct RowScratch {
  host::Scratch tile;
  host::ScratchSet kernels;
  Job job;
};

template <class T>
class RowProgram {
 public:
  /// `weights` are the network's as T, and must outlive the program.
  RowProgram(const FlatNetwork& network, const Task& task, T* weights)
      : plan_(make_plan(network, {task}, host::backend()->info(),
                        {.path = Path::fused, .tile_rows = 1, .lanes = Lanes::units})),
        tiles_(plan_) {
    tiles_.load_weights(host_matrix(weights, dtype_of<T>, {1, plan_.weight_count()}));
  }
  RowProgram(const RowProgram&) = delete;
  RowProgram& operator=(const RowProgram&) = delete;

  /// Allocates all that `run` needs. A kernel sizes its scratch when it first runs, so each is run here once.
  void prepare(RowScratch& scratch) const {
    const std::size_t inputs = plan_.network.layer_counts.front();
    const std::size_t outputs = plan_.network.layer_counts.back();
    std::vector<T> zeros(std::max(inputs, outputs));
    const auto row = [&](std::size_t width) { return host_matrix(zeros.data(), dtype_of<T>, {1, width}); };
    scratch.job = {
        .rows = 1, .inputs = row(inputs), .outputs = row(outputs), .derivatives = row(inputs * outputs)};
    const host::ScratchLoan loan(scratch.kernels);
    tiles_.rehearse(scratch.job, scratch.tile.get<T>(tiles_.scratch_elements()));
  }

  /// The results may overlap the inputs.
  void run(const T* inputs, T* outputs, T* jacobian, RowScratch& scratch) const {
    T* const tile = scratch.tile.get<T>(tiles_.scratch_elements());
    if (tiles_.run_row(inputs, outputs, jacobian, tile)) return;
    scratch.job.inputs.memory = const_cast<T*>(inputs);
    scratch.job.outputs.memory = outputs;
    scratch.job.derivatives.memory = jacobian;
    const host::ScratchLoan loan(scratch.kernels);
    tiles_.run(scratch.job, {0, 1}, 0, tile);
  }

 private:
  Plan plan_;
  host::Tiles<T> tiles_;
};

/// Converts a network's weights to T, in `memory`.
template <class T>
T* weights_as(const FlatNetwork& network, host::Scratch& memory) {
  T* const weights = memory.get<T>(network.weights.size());
  std::ranges::transform(network.weights, weights, [](double value) { return static_cast<T>(value); });
  return weights;
}

}  // namespace flatnet
