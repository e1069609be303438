#include <atomic>

#include "core/basics.hpp"
#include "host/operations.hpp"
#include "host/steps.hpp"

namespace flatnet::host {
namespace {

/// Each thread takes tiles of its own rows through every step, and adds to its own copy of the gradient.
template <class T>
class FusedPipeline final : public Pipeline {
 public:
  FusedPipeline(const Plan& plan, Backend& host) : plan_(plan), host_(host), steps_(plan) {}

  void load_weights(const Matrix& weights) override { steps_.load_weights(weights); }

  void run(const Job& job, Workspace& workspace) override {
    const std::size_t groups = plan_.groups_for(job.rows);
    workspace.slots.resize(1);
    const Matrix tiles = workspace.slots[0].matrix(host_, plan_.type(), groups, plan_.tile_elements);
    std::atomic<std::size_t> unclaimed = 0;
    in_parallel(groups, [&](Share share) {
      const auto run_rows = [&](Range own) {
        for (std::size_t done = 0; done < own.count; done += plan_.tile_rows) {
          run_tile({.rows = std::min(plan_.tile_rows, own.count - done),
                    .gradient = job.gradient.row<T>(share.index),
                    .job = &job,
                    .first = own.start + done},
                   tiles.row<T>(share.index));
        }
      };
      // A gradient's bits depend on which rows each copy sums. Without one, a faster core may take more.
      if (plan_.has_gradient() || job.rows < 4 * groups * plan_.tile_rows) {
        run_rows(share.of(job.rows));
        return;
      }
      for (std::size_t seen = 0; seen < job.rows;) {
        const std::size_t count = round_up(ceil_div(job.rows - seen, 4 * groups), 24);
        if (!unclaimed.compare_exchange_weak(seen, seen + count)) continue;
        run_rows({seen, std::min(count, job.rows - seen)});
      }
    });
  }

 private:
  void run_tile(const StepRows<T>& whole, T* tile) const {
    for (std::size_t start = 0; start < plan_.steps.size(); start = plan_.end_of_run(start)) {
      StepRows<T> rows = whole;
      if (plan_.steps[start].by_row) rows.rows = 1;
      for (std::size_t row = 0; row < whole.rows; row += rows.rows) {
        rows.first = whole.first + row;
        for (std::size_t index = start, end = plan_.end_of_run(start); index < end; ++index)
          run_step(index, rows, tile, row);
      }
    }
  }

  void run_step(std::size_t index, StepRows<T>& rows, T* tile, std::size_t row) const {
    const Step& step = plan_.steps[index];
    const auto place = [&](std::size_t slot, std::size_t width) -> T* {
      if (slot == none) return nullptr;
      return tile + plan_.slots[slot].offset + (plan_.slots[slot].one_row ? 0 : row * width);
    };
    std::ranges::transform(step.in, step.in_widths, rows.in.begin(), place);
    std::ranges::transform(step.out, step.out_widths, rows.out.begin(), place);
    steps_.run(index, rows);
  }

  const Plan& plan_;
  Backend& host_;
  Steps<T> steps_;
};

/// The threads share each step: its rows, or its weights where there is one gradient or few rows.
template <class T>
class LayeredSteps final : public StepRunner {
 public:
  explicit LayeredSteps(const Plan& plan) : plan_(plan), steps_(plan) {}

  void load_weights(const Matrix& weights) override { steps_.load_weights(weights); }

  void run(std::size_t index, const StepSlots& slots, const Job& job) override {
    const Step& step = plan_.steps[index];

    const std::size_t threads =
        step.kind == StepKind::channel_sums ? 1 : threads_for(job.rows * step.row_work());
    const bool plain =
        step.program.nodes.empty() || step.program.is_identity() || step.program.is(expr::Op::relu);
    const bool by_weights = step.kind == StepKind::product_gradient ||
                            (step.is_product() && step.geometry.is_dense() && plain && step.out[1] == none &&
                             job.rows < 48 * threads && step.out_widths[0] >= 64 * threads);
    in_parallel(threads, [&](Share share) {
      const Range own = by_weights ? Range{0, job.rows} : share.of(job.rows);
      if (own.count == 0) return;
      StepRows<T> rows{.rows = own.count, .gradient = job.gradient.row<T>(), .job = &job, .first = own.start};
      for (std::size_t i = 0; i < rows.in.size(); ++i) {
        if (slots.in[i]) rows.in[i] = slots.in[i].row<T>() + own.start * step.in_widths[i];
      }
      for (std::size_t i = 0; i < rows.out.size(); ++i) {
        if (slots.out[i]) rows.out[i] = slots.out[i].row<T>() + own.start * step.out_widths[i];
      }
      steps_.run(index, rows, by_weights ? share : Share{});
    });
  }

 private:
  const Plan& plan_;
  Steps<T> steps_;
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
