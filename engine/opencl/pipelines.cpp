// Builds a plan's generated program and launches its kernels, on the fused path and on the layered path.
#include "opencl/pipelines.hpp"

#include <algorithm>
#include <mutex>

#include "opencl/backend.hpp"
#include "opencl/generator.hpp"
#include "schedule/group_launches.hpp"
#include "schedule/launch_list.hpp"

namespace flatnet::opencl {
namespace {

/// A plan's generated program, with the packed copy of the weights that it reads.
class GeneratedProgram {
 public:
  GeneratedProgram(const Plan& plan, Backend& backend, Runtime& runtime) : plan_(plan), runtime_(runtime) {
    const NetworkSource source = generate(plan);
    vectors_ = source.packed_vectors;
    calls_ = source.calls;
    const std::size_t members = plan.path() == Path::fused ? plan.goal.members : 1;
    packed_ = packed_memory_.matrix(backend, plan.type(), members * vectors_, plan.tuning.lanes);
    // Packing leaves the zeros alone that follow a convolution's weights.
    if (vectors_ > 0 && std::ranges::any_of(plan.steps, &Step::slides)) backend.zero(packed_);
    program_ = runtime.build(source.text);
    if (!plan.is_gpu_style()) return;
    const auto check_fit = [&](const std::string& kernel) {
      runtime.check_fit(*program_, kernel, plan.tuning.group_size, plan.device.item_registers);
    };
    if (plan.path() == Path::fused) check_fit("fused");
    for (const StepCall& call : calls_) {
      if (!call.kernel.empty()) check_fit(call.kernel);
    }
  }

  void load_weights(const Matrix& weights) {
    weights_ = weights;
    Grid grid = Grid::covering(plan_.tuning, vectors_, vectors_ * plan_.tuning.lanes);
    for (std::size_t first = 0; vectors_ > 0 && first < weights.rows; first += grid.height) {
      grid.height = std::min(Grid::most_height, weights.rows - first);
      launch("pack_weights", Arguments().matrix(weights).buffer(packed_).longs(first), grid);
    }
  }

  [[nodiscard]] const StepCall& call(std::size_t step) const { return calls_[step]; }
  [[nodiscard]] const Matrix& weights() const { return weights_; }
  [[nodiscard]] Arguments arguments(const Job& job) const { return job_arguments(job, weights_, packed_); }
  void launch(const std::string& kernel, const Arguments& arguments, Grid grid) const {
    runtime_.launch(*program_, kernel, arguments, grid);
  }

 private:
  const Plan& plan_;
  Runtime& runtime_;
  std::size_t vectors_ = 0;  ///< The size of each member's packed weights.
  std::vector<StepCall> calls_;
  Buffer packed_memory_;
  Matrix packed_;
  Matrix weights_;
  std::shared_ptr<Program> program_;
};

class FusedPipeline final : public Pipeline {
 public:
  FusedPipeline(const Plan& plan, Backend& backend, Runtime& runtime)
      : plan_(plan), backend_(backend), program_(plan, backend, runtime) {}

  void load_weights(const Matrix& weights) override { program_.load_weights(weights); }

  void run(const Job& job, Workspace& workspace) override {
    const auto [parts, groups] = plan_.partition(job.rows, job.members.count, plan_.tile().groups);
    workspace.slots.resize(1);
    const std::size_t scratch =
        plan_.as<GpuTile>() ? plan_.as<GpuTile>()->spill_elements : plan_.tile().elements;
    Arguments arguments = program_.arguments(job);
    add_members(arguments, job.members)
        .ints(parts)
        .buffer(workspace.slots[0].matrix(backend_, plan_.type(), groups, scratch));
    if (plan_.is_gpu_style()) arguments.ints(job.filled_copies);
    arguments.ints(job.steps.count).matrix(job.steps.state);
    arguments.buffer(job.steps.scalars).buffer(job.steps.dropout_keys);
    program_.launch("fused", arguments, {groups, plan_.tuning.group_size});
  }

 private:
  const Plan& plan_;
  Backend& backend_;
  GeneratedProgram program_;
};

class LayeredSteps final : public StepRunner {
 public:
  LayeredSteps(const Plan& plan, Backend& backend, Runtime& runtime)
      : plan_(plan), backend_(backend), program_(plan, backend, runtime) {}

  void load_weights(const Matrix& weights) override { program_.load_weights(weights); }

  void run(std::size_t index, const StepSlots& slots, const Job& job, Workspace& workspace) override {
    const Step& step = plan_.steps[index];
    if (step.uses(FusedProduct::Method::clblast)) {
      Gemm gemm = as_gemm(step, slots, job, program_.weights());
      gemm.products = Products::clblast;
      backend_.gemm(gemm);
      return;
    }
    if (plan_.is_gpu_style() && step.adds_to_gradient()) return run_gradients(index, slots, job, workspace);
    Arguments arguments = program_.arguments(job);
    if (!plan_.is_gpu_style()) {
      arguments.ints(program_.call(index).first_weight, program_.call(index).packed_offset);
      return launch(index, arguments, slots,
                    {cpu_groups(plan_, step, job.rows), 1, std::min(step.place.chunks, job.rows)});
    }
    for (std::size_t each = index; each < plan_.end_of_launch(index); ++each)
      arguments.ints(program_.call(each).first_weight);
    const Spread spread = grid_for(index, job.rows).spread;
    launch(index, arguments, slots, {spread.groups, plan_.tuning.group_size, spread.tiles});
  }

 private:
  /// How a GPU's launch of so many rows is spread. A gradient's launch has shares, and any other a spread.
  struct KnownGrid {
    std::size_t rows = 0;
    Spread spread{};
    std::vector<GradientShare> shares{};
  };

  // Finding a grid searches for each product's best block, which takes longer than the launch does.
  KnownGrid grid_for(std::size_t index, std::size_t rows) const {
    const std::scoped_lock lock(grids_mutex_);
    KnownGrid& known = grids_[index];
    if (known.rows == rows) return known;
    if (plan_.steps[index].adds_to_gradient())
      return known = {.rows = rows, .shares = gradient_shares(plan_, index, rows)};
    return known = {rows, spread_of(plan_, index, rows)};
  }

  void launch(std::size_t index, Arguments& arguments, const StepSlots& slots, Grid grid) const {
    for (const Matrix& slot : slots.in) arguments.buffer(slot);
    for (const Matrix& slot : slots.out) arguments.buffer(slot);
    program_.launch(program_.call(index).kernel, arguments, grid);
  }

  void run_gradients(std::size_t index, const StepSlots& slots, const Job& job, Workspace& workspace) const {
    const std::vector<GradientShare> shares = grid_for(index, job.rows).shares;
    const Merge merge = merge_of(plan_.tuning, shares);
    const Matrix scratch =
        workspace.gradient_chunks.matrix(backend_, plan_.type(), 1, scratch_elements(shares));
    Arguments adding = program_.arguments(job).buffer(scratch);
    Arguments merging =
        Arguments().buffer(job.gradient).longs(job.gradient.offset).ints(merge.split).buffer(scratch);
    std::size_t groups = 0;
    std::size_t offset = 0;
    for (const GradientShare& share : shares) {
      for (Arguments* arguments : {&adding, &merging})
        arguments->ints(share.weights.start, groups, share.chunks, offset);
      groups += share.blocks * share.chunks;
      offset += share.scratch_elements();
    }
    launch(index, adding, slots, {groups, plan_.tuning.group_size});
    if (merge.groups > 0)
      program_.launch(merge_kernel(program_.call(index).kernel), merging,
                      {merge.groups, plan_.tuning.group_size, shares.size()});
  }

  const Plan& plan_;
  Backend& backend_;
  GeneratedProgram program_;
  mutable std::mutex grids_mutex_;
  mutable std::vector<KnownGrid> grids_ = std::vector<KnownGrid>(plan_.steps.size());
};

}  // namespace

Arguments job_arguments(const Job& job, const Matrix& weights, const Matrix& packed) {
  Arguments arguments;
  arguments.matrix(weights).buffer(packed).buffer(job.gradient).longs(job.gradient.offset);
  arguments.matrix(job.inputs)
      .matrix(job.targets)
      .matrix(job.outputs)
      .matrix(job.derivatives)
      .matrix(job.losses);
  arguments.buffer(job.order).longs(job.order ? job.order.offset : none);
  arguments.buffer(job.places)
      .longs(job.places ? job.places.offset : none)
      .real(weights.type, job.loss_scale)
      .real(weights.type, job.report_scale);
  arguments.ints(job.dropout_key, job.position, job.direction, job.time, job.rows);
  return add_sparse_rows(arguments.buffer(job.scatter_operands).ints(job.scatter_operands.stride),
                         job.inputs);
}

Arguments& add_members(Arguments& arguments, const Members& members) {
  return arguments.ints(members.first, members.count).longs(members.data_step, members.result_step);
}

std::unique_ptr<Pipeline> OpenClBackend::compile(const Plan& plan) {
  if (plan.path() == Path::table) return interpreter_pipeline(plan, *this, *runtime_);
  return std::make_unique<FusedPipeline>(plan, *this, *runtime_);
}

std::unique_ptr<StepRunner> OpenClBackend::compile_steps(const Plan& plan) {
  return std::make_unique<LayeredSteps>(plan, *this, *runtime_);
}

std::string OpenClBackend::source(const Plan& plan) const {
  return plan.path() == Path::table ? interpreter_source(plan) : generate(plan).text;
}

}  // namespace flatnet::opencl
