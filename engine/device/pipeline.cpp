#include "device/pipeline.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "device/backend.hpp"

namespace flatnet {
namespace {

/// Runs a plan one step at a time, each on the device or on the host as the plan has placed it.
class LayeredPipeline final : public Pipeline {
 public:
  LayeredPipeline(const Plan& plan, Backend& device, Backend& host)
      : plan_(plan), device_(device), host_(host), device_steps_(device.compile_steps(plan)) {
    if (std::ranges::any_of(plan.steps, [](const Step& step) { return step.place.on_host; }))
      host_steps_ = host.compile_steps(plan);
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
    const std::size_t first_repeated = plan_.first_repeated();
    Job pass = job;
    const auto run_once = [&](std::size_t start, std::size_t end, std::size_t time) {
      pass.time = time;
      if (time == 0 || !plan_.launch_has_loop(start)) run_steps(start, end, pass, workspace);
    };
    plan_.for_each_iteration(0, first_repeated, run_once);
    for (; pass.direction < plan_.directions; ++pass.direction)
      plan_.for_each_iteration(first_repeated, plan_.steps.size(), run_once);
  }

 private:
  void run_steps(std::size_t start, std::size_t end, const Job& job, Workspace& workspace) {
    std::vector<Matrix>& all = workspace.step_slots;
    for (std::size_t index = start; index < end; index = plan_.end_of_launch(index)) {
      const Step& step = plan_.steps[index];
      all.clear();
      for (const Step& each : std::span(plan_.steps).subspan(index, plan_.end_of_launch(index) - index)) {
        for (const auto* uses : {&each.in, &each.out}) {
          for (const SlotUse use : *uses) {
            const Slot& slot = plan_.slots[use.slot];
            all.push_back(workspace.slots[use.slot].matrix(slot.on_host ? host_ : device_, plan_.type(), 1,
                                                           job.rows * slot.width + slot_slack));
          }
        }
      }
      const StepSlots slots{std::span(all).first(step.in.size()), std::span(all).subspan(step.in.size())};
      if (step.as<Transfer>()) {
        const std::size_t count = job.rows * step.in[0].width;
        copy(slots.in[0].reshaped(1, count), slots.out[0].reshaped(1, count));
      } else if (step.place.on_host && step.adds_to_gradient()) {
        add_gradient_on_host(index, slots, job, workspace);
      } else if (step.place.on_host && step.as<ir::Mask>() && job.places) {
        Job here = job;
        here.places = workspace.host_places.matrix(host_, DType::i64, 1, job.rows);
        copy(job.places, here.places);
        host_steps_->run(index, slots, here, workspace);
      } else {
        (step.place.on_host ? host_steps_ : device_steps_)->run(index, slots, job, workspace);
      }
    }
  }

  void add_gradient_on_host(std::size_t index, const StepSlots& slots, Job job, Workspace& workspace) {
    const Range own = plan_.steps[index].gradient_range();
    const Matrix on_device = job.gradient.row_range(0, 1).column_range(own.start, own.count);
    job.gradient = workspace.host_gradient.matrix(host_, plan_.type(), 1, plan_.dense_weight_count());
    const Matrix on_host = job.gradient.column_range(own.start, own.count);
    copy(on_device, on_host);
    host_steps_->run(index, slots, job, workspace);
    copy(on_host, on_device);
  }

  const Plan& plan_;
  Backend& device_;
  Backend& host_;
  std::unique_ptr<StepRunner> device_steps_;
  std::unique_ptr<StepRunner> host_steps_;
  Buffer host_weights_;
};

/// Follows each launch with its scatters.
class ScatteringPipeline final : public Pipeline {
 public:
  ScatteringPipeline(const Plan& plan, Backend& device, std::unique_ptr<Pipeline> steps)
      : plan_(plan), device_(device), steps_(std::move(steps)) {
    for (const Scatter& scatter : plan.scatters) scatters_.push_back(device.compile_scatter(plan, scatter));
  }

  void load_weights(const Matrix& weights) override { steps_->load_weights(weights); }

  void run(const Job& given, Workspace& workspace) override {
    // Rows that lie a power of two apart would all compete for the same few sets of a cache.
    constexpr std::size_t cache_line = 16;
    const std::size_t apart = given.rows % (2 * cache_line) == 0 ? given.rows + cache_line : given.rows;
    const bool fits = plan_.scatter_width * apart * size_of(plan_.type()) <= plan_.device.buffer_bytes;
    Job job = given;
    job.scatter_operands = workspace.scatter_operands.matrix(device_, plan_.type(), plan_.scatter_width,
                                                             fits ? apart : job.rows);
    steps_->run(job, workspace);
    for (const auto& scatter : scatters_) scatter->run(job, workspace);
  }

 private:
  const Plan& plan_;
  Backend& device_;
  std::unique_ptr<Pipeline> steps_;
  std::vector<std::unique_ptr<ScatterRunner>> scatters_;
};

/// Runs a population on a pipeline that holds one member's weights at a time.
class MemberByMember final : public Pipeline {
 public:
  MemberByMember(const Plan& plan, std::unique_ptr<Pipeline> single)
      : plan_(plan), single_(std::move(single)) {}

  void load_weights(const Matrix& weights) override { weights_ = weights; }

  void run(const Job& job, Workspace& workspace) override {
    const std::scoped_lock lock(mutex_);
    for (std::size_t index = 0; index < job.members.count; ++index) {
      Job own = job.of_members({index, 1});
      const std::size_t member = std::exchange(own.members.first, 0);
      const std::size_t stride = plan_.member_gradient_stride();
      own.gradient = job.gradient.column_range(member * stride, stride);
      LookupSums lookups = job.lookups != nullptr ? *job.lookups : LookupSums{};
      lookups.first_weight = member * plan_.member_stride();
      own.lookups = &lookups;
      single_->load_weights(weights_.row_range(member, 1));
      single_->run(own, workspace);
    }
  }

 private:
  const Plan& plan_;
  std::unique_ptr<Pipeline> single_;
  Matrix weights_;
  std::mutex mutex_;
};

bool runs_members_together(const Plan& plan) {
  if (!plan.scatters.empty()) return false;
  if (plan.path() == Path::table) return !plan.has_gradient();
  return plan.path() == Path::fused && (plan.rows_in_lanes() || plan.device.kind != DeviceKind::host);
}

}  // namespace

Gemm as_gemm(const Step& step, const StepSlots& slots, const Job& job, const Matrix& weights) {
  const ir::Contract& contract = step.product()->contract;
  const std::size_t inputs = contract.geometry.channels;
  const std::size_t units = contract.geometry.filters;
  const auto own = [&](const Matrix& flat) {
    return flat.column_range(contract.weights, inputs * units).reshaped(inputs, units);
  };
  const Matrix first = slots.in[0].reshaped(job.rows, step.in[0].width);
  if (contract.role == ir::Contract::Role::gradient) {
    return {.a = first,
            .b = slots.in[1].reshaped(job.rows, units),
            .c = own(job.gradient),
            .transpose_a = true,
            .beta = 1};
  }
  return {.a = first,
          .b = own(weights),
          .c = slots.out.back().reshaped(job.rows, step.out[0].width),
          .transpose_b = contract.role == ir::Contract::Role::transposed};
}

Job Job::of_rows(Range part) const {
  Job job = *this;
  job.rows = part.count;
  job.position += part.start;
  if (!order) {
    job.inputs = inputs.row_range(part.start, part.count);
    job.targets = targets.row_range(part.start, part.count);
  }
  job.outputs = outputs.row_range(part.start, part.count);
  job.derivatives = derivatives.row_range(part.start, part.count);
  job.losses = losses.column_range(part.start, part.count);
  job.order = order.column_range(part.start, part.count);
  job.places = places.column_range(part.start, part.count);
  return job;
}

Job Job::of_members(Range part) const {
  Job job = *this;
  job.members.first += part.start;
  job.members.count = part.count;
  job.inputs.offset += part.start * members.data_step * inputs.stride;
  job.targets.offset += part.start * members.data_step * targets.stride;
  job.outputs.offset += part.start * members.result_step * outputs.stride;
  job.losses.offset += part.start * members.result_step;
  return job;
}

std::unique_ptr<Pipeline> make_pipeline(const Plan& plan, Backend& device, Backend& host) {
  std::unique_ptr<Pipeline> pipeline = plan.path() == Path::layered
                                           ? std::make_unique<LayeredPipeline>(plan, device, host)
                                           : device.compile(plan);
  if (!plan.scatters.empty())
    pipeline = std::make_unique<ScatteringPipeline>(plan, device, std::move(pipeline));
  if (plan.goal.members == 1 || runs_members_together(plan)) return pipeline;
  return std::make_unique<MemberByMember>(plan, std::move(pipeline));
}

}  // namespace flatnet
