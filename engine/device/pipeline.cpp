#include "device/pipeline.hpp"

#include <algorithm>

#include "device/backend.hpp"

namespace flatnet {
namespace {

/// Runs a plan a step at a time, each on the side where it is placed.
class LayeredPipeline final : public Pipeline {
 public:
  LayeredPipeline(const Plan& plan, Backend& device, Backend& host)
      : plan_(plan), device_(device), host_(host), device_steps_(device.compile_steps(plan)) {
    if (std::ranges::any_of(plan.steps, &Step::on_host)) host_steps_ = host.compile_steps(plan);
  }

  void load_weights(const Matrix& weights) override {
    device_steps_->load_weights(weights);
    if (!host_steps_) return;
    const Matrix mirror = host_weights_.matrix(host_, weights.type, 1, weights.columns);
    copy(weights, mirror);
    host_steps_->load_weights(mirror);
  }

  void run(const Job& job, Workspace& workspace) override {
    workspace.slots.resize(plan_.slots.size());
    const auto slot = [&](std::size_t index) {
      if (index == none) return Matrix{};
      const Slot& place = plan_.slots[index];
      return workspace.slots[index].matrix(place.on_host ? host_ : device_, plan_.type(), 1,
                                           job.rows * place.width + slot_slack);
    };
    for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
      const Step& step = plan_.steps[index];
      const StepSlots slots{{slot(step.in[0]), slot(step.in[1]), slot(step.in[2])},
                            {slot(step.out[0]), slot(step.out[1])}};
      if (step.kind == StepKind::transfer) {
        const std::size_t count = job.rows * step.lines.size();
        copy(slots.in[0].reshaped(1, count), slots.out[0].reshaped(1, count));
      } else if (step.on_host && step.adds_to_gradient()) {
        add_gradient_on_host(index, slots, job, workspace);
      } else {
        (step.on_host ? host_steps_ : device_steps_)->run(index, slots, job);
      }
    }
  }

 private:
  void add_gradient_on_host(std::size_t index, const StepSlots& slots, Job job, Workspace& workspace) {
    const Range own = plan_.steps[index].gradient_range();
    const Matrix on_device = job.gradient.row_range(0, 1).column_range(own.start, own.count);
    job.gradient = workspace.host_gradient.matrix(host_, plan_.type(), 1, plan_.weight_count());
    const Matrix on_host = job.gradient.column_range(own.start, own.count);
    copy(on_device, on_host);
    host_steps_->run(index, slots, job);
    copy(on_host, on_device);
  }

  const Plan& plan_;
  Backend& device_;
  Backend& host_;
  std::unique_ptr<StepRunner> device_steps_;
  std::unique_ptr<StepRunner> host_steps_;
  Buffer host_weights_;
};

}  // namespace

std::unique_ptr<Pipeline> make_pipeline(const Plan& plan, Backend& device, Backend& host) {
  if (plan.path == Path::layered) return std::make_unique<LayeredPipeline>(plan, device, host);
  return device.compile(plan);
}

}  // namespace flatnet
