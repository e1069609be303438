// Shares a plan's work among the threads, for the fused path and for the layered path.
#include <atomic>

#include "core/basics.hpp"
#include "host/operations.hpp"
#include "host/sharing_trial.hpp"
#include "host/tiles.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet::host {
namespace {

/// Each thread takes tiles of its own rows through every step, and adds to its own copy of the gradient.
template <class T>
class FusedPipeline final : public Pipeline {
 public:
  FusedPipeline(const Plan& plan, Backend& host) : plan_(plan), host_(host), tiles_(plan) {}

  void load_weights(const Matrix& weights) override { tiles_.load_weights(weights); }

  void run(const Job& job, Workspace& workspace) override {
    workspace.slots.resize(1);
    const CpuTile& tile = *plan_.as<CpuTile>();
    const bool is_one_tile =
        job.members.count == 1 && job.rows < std::max(2 * tile.group_rows, tile.shared_rows + 1);
    const auto shared = [&] { is_one_tile ? run_as_one(job, workspace) : run_in_parts(job, workspace); };
    const double flops = plan_.flops_per_row * static_cast<double>(job.rows * job.members.count);
    const bool is_brief =
        flops < (is_one_tile ? thresholds::brief_call_flops : thresholds::brief_rows_flops) &&
        (flops > thresholds::thread_flops || tile.shared_rows > 0);
    if (!is_brief || plan_.has_gradient() || tile.groups == 1) return shared();
    run_the_faster_way(workspace.sharing, job.rows, shared);
  }

 private:
  /// Returns how many threads' tiles fit one buffer.
  [[nodiscard]] std::size_t fitting() const {
    return plan_.device.buffer_bytes / sizeof(T) / tiles_.scratch_elements();
  }

  void run_as_one(const Job& job, Workspace& workspace) const {
    const std::size_t tiles = tiles_.shares_steps() ? threads_up_to(std::min(fitting(), job.rows)) : 1;
    const Matrix scratch = workspace.slots[0].matrix(host_, plan_.type(), tiles, tiles_.scratch_elements());
    tiles_.run(job, {0, job.rows}, 0, scratch.row<T>(), tiles);
  }

  void run_in_parts(const Job& job, Workspace& workspace) const {
    const std::size_t group_rows = plan_.as<CpuTile>()->group_rows;
    const std::size_t threads = threads_up_to(std::min(fitting(), job.rows * job.members.count / group_rows));
    // A gradient's rows are cut as the plan says, so that its bits do not depend on how many threads are
    // free.
    const Partition cut =
        plan_.partition(job.rows, job.members.count, plan_.has_gradient() ? plan_.tile().groups : threads);
    const std::size_t groups = std::min(cut.groups, threads);
    const std::size_t parts = cut.parts;
    const Matrix scratch = workspace.slots[0].matrix(host_, plan_.type(), groups, tiles_.scratch_elements());
    std::atomic<std::size_t> unclaimed = 0;
    in_parallel(groups, [&](Share share) {
      T* const tile = scratch.row<T>(share.index);
      const auto run_parts = [&](Range own) {
        for (std::size_t part = own.start; part < own.start + own.count; ++part) {
          const Share within{part % parts, parts};
          const Range rows = within.of(job.rows, tiles_.row_step());
          if (part < parts) {
            tiles_.run(job, rows, within.index, tile);
          } else {
            tiles_.run(job.of_members({part / parts, 1}), rows, within.index, tile);
          }
        }
      };
      // A gradient's bits depend on which rows each copy sums. Otherwise a faster core may take more.
      if (job.members.count > 1 || (plan_.has_gradient() && parts > groups)) {
        claim(unclaimed, job.members.count * parts, groups, 1, run_parts);
      } else if (plan_.has_gradient() || groups == 1 || job.rows < 4 * groups * plan_.tile_rows()) {
        run_parts(share.of(parts));
      } else {
        claim(unclaimed, job.rows, groups, plan_.rows_in_lanes() ? plan_.tile_rows() : 24,
              [&](Range rows) { tiles_.run(job, rows, 0, tile); });
      }
    });
  }

  /// Claims ever smaller ranges, in multiples of `step`, and runs `work` on each until all of `total` is
  /// claimed.
  template <class Work>
  static void claim(std::atomic<std::size_t>& unclaimed, std::size_t total, std::size_t threads,
                    std::size_t step, const Work& work) {
    for (std::size_t seen = 0; seen < total;) {
      const std::size_t count = round_up(ceil_div(total - seen, 4 * threads), step);
      if (unclaimed.compare_exchange_weak(seen, seen + count))
        work(Range{seen, std::min(count, total - seen)});
    }
  }

  const Plan& plan_;
  Backend& host_;
  Tiles<T> tiles_;
};

/// The threads share each step, and add to the one gradient.
template <class T>
class LayeredSteps final : public StepRunner {
 public:
  explicit LayeredSteps(const Plan& plan) : plan_(plan), steps_(plan) {}

  void load_weights(const Matrix& weights) override {
    weights_ = weights;
    steps_.load_weights(weights);
  }

  void run(std::size_t index, const StepSlots& slots, const Job& job, Workspace& workspace) override {
    const Step& step = plan_.steps[index];
    const Epilogue epilogue = steps_.epilogue(index);
    const bool plain = epilogue != Epilogue::other;
    if (step.uses(FusedProduct::Method::blocked)) {
      multiply_in_blocks(step, slots, job, plain ? epilogue : Epilogue::none, workspace);
      if (plain) return;
    }
    StepRows<T> rows{.rows = job.rows, .gradient = job.gradient.row<T>(), .job = &job, .time = job.time};
    SlotPointers<T> pointers;
    std::size_t next = 0;
    pointers.point(step, rows, [&](SlotUse /*use*/) {
      const std::size_t k = next++;
      return (k < slots.in.size() ? slots.in[k] : slots.out[k - slots.in.size()]).row<T>();
    });
    steps_.run_shared(index, rows);
  }

 private:
  void multiply_in_blocks(const Step& step, const StepSlots& slots, const Job& job, Epilogue formula,
                          Workspace& workspace) const {
    const FusedProduct& product = *step.product();
    LayerEpilogue epilogue{.formula = formula};
    if (product.bias != none)
      epilogue.bias = weights_.column_range(product.bias, product.contract.geometry.filters);
    if (formula == Epilogue::relu_backward) epilogue.y = slots.in[1].reshaped(job.rows, step.in[1].width);
    const Gemm whole = as_gemm(step, slots, job, weights_);
    // The parts follow from the plan and not from the free threads, since they decide how the sums round.
    const std::size_t parts = plan_.tuning.groups;
    const Geometry& layer = product.contract.geometry;
    const bool is_tall = parts > 1 &&
                         layer.channels >= parts * std::max(job.rows, thresholds::blocked_side) &&
                         layer.channels * layer.filters >= parts * thresholds::owned_weights;
    if (!is_tall || (formula == Epilogue::relu_backward && !whole.transpose_b)) return gemm(whole, epilogue);
    gemm_by_weight_rows(whole, epilogue,
                        workspace.gradient_chunks.matrix(*weights_.backend, plan_.type(), parts - 1,
                                                         job.rows * layer.filters));
  }

  const Plan& plan_;
  Steps<T> steps_;
  Matrix weights_;
};

}  // namespace

std::unique_ptr<Pipeline> fused_pipeline(const Plan& plan, Backend& host) {
  return with_real(plan.type(), [&]<class T>(T) -> std::unique_ptr<Pipeline> {
    return std::make_unique<FusedPipeline<T>>(plan, host);
  });
}

std::unique_ptr<StepRunner> layered_steps(const Plan& plan) {
  return with_real(plan.type(), [&]<class T>(T) -> std::unique_ptr<StepRunner> {
    return std::make_unique<LayeredSteps<T>>(plan);
  });
}

}  // namespace flatnet::host
