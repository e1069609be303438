// Shares a plan's work among the threads, for the fused path and for the layered path.
#include <atomic>

#include "core/basics.hpp"
#include "host/operations.hpp"
#include "host/tiles.hpp"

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
    const std::size_t group_rows = plan_.as<CpuTile>()->group_rows;
    if (job.members.count == 1 && job.rows < 2 * group_rows) {
      const Matrix tile = workspace.slots[0].matrix(host_, plan_.type(), 1, tiles_.scratch_elements());
      return tiles_.run(job, {0, job.rows}, 0, tile.row<T>(), true);
    }
    const std::size_t fitting = plan_.device.buffer_bytes / sizeof(T) / tiles_.scratch_elements();
    const std::size_t threads = threads_up_to(std::min(fitting, job.rows * job.members.count / group_rows));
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

 private:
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

/// The threads share each step by rows. They share it by weights if it adds to the one gradient, or has few
/// rows.
template <class T>
class LayeredSteps final : public StepRunner {
 public:
  explicit LayeredSteps(const Plan& plan) : plan_(plan), steps_(plan) {}

  void load_weights(const Matrix& weights) override {
    weights_ = weights;
    steps_.load_weights(weights);
  }

  void run(std::size_t index, const StepSlots& slots, const Job& job, Workspace& /*workspace*/) override {
    const Step& step = plan_.steps[index];
    const Epilogue epilogue = steps_.epilogue(index);
    const bool plain = epilogue != Epilogue::other;
    if (step.uses(FusedProduct::Method::blocked)) {
      multiply_in_blocks(step, slots, job, plain ? epilogue : Epilogue::none);
      if (plain) return;
    }
    const std::size_t threads = step.as<ir::Accumulate>() ? 1 : threads_for(job.rows * step.row_work());
    const bool by_weights = step.product() != nullptr &&
                            (step.adds_to_gradient() || (!step.slides() && plain && job.rows < 48 * threads &&
                                                         step.out[0].width >= 64 * threads));
    in_parallel(threads, [&](Share share) {
      const Range own = by_weights ? Range{0, job.rows} : share.of(job.rows);
      if (own.count == 0) return;
      StepRows<T> rows{.rows = own.count,
                       .gradient = job.gradient.row<T>(),
                       .job = &job,
                       .first = own.start,
                       .time = job.time};
      SlotPointers<T> pointers;
      std::size_t next = 0;
      pointers.point(step, rows, [&](SlotUse use) {
        const Matrix& slot = next < slots.in.size() ? slots.in[next] : slots.out[next - slots.in.size()];
        ++next;
        return slot.row<T>() + own.start * use.width;
      });
      steps_.run(index, rows, by_weights ? share : Share{});
    });
  }

 private:
  void multiply_in_blocks(const Step& step, const StepSlots& slots, const Job& job, Epilogue formula) const {
    const FusedProduct& product = *step.product();
    LayerEpilogue epilogue{.formula = formula};
    if (product.bias != none)
      epilogue.bias = weights_.column_range(product.bias, product.contract.geometry.filters);
    if (formula == Epilogue::relu_backward) epilogue.y = slots.in[1].reshaped(job.rows, step.in[1].width);
    gemm(as_gemm(step, slots, job, weights_), epilogue);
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
