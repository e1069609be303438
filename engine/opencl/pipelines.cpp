#include "opencl/pipelines.hpp"

#include <algorithm>

#include "opencl/generator.hpp"

namespace flatnet::opencl {
namespace {

/// A plan's generated program, with the packed copy of the weights that it reads.
class GeneratedProgram {
 public:
  GeneratedProgram(const Plan& plan, Backend& backend, Runtime& runtime) : plan_(plan), runtime_(runtime) {
    const NetworkSource source = generate(plan);
    vectors_ = source.packed_vectors;
    calls_ = source.calls;
    const std::size_t members = plan.path == Path::fused ? plan.goal.members : 1;
    packed_ = packed_memory_.matrix(backend, plan.type(), members * vectors_, plan.tuning.lanes);
    program_ = runtime.build(source.text);
  }

  void load_weights(const Matrix& weights) {
    weights_ = weights;
    Grid grid = Grid::covering(plan_.tuning, vectors_, vectors_ * plan_.tuning.lanes);
    for (std::size_t first = 0; vectors_ > 0 && first < weights.rows; first += grid.slices) {
      grid.slices = std::min(Grid::most_slices, weights.rows - first);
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
  std::size_t vectors_ = 0;  ///< Of each member.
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
    const auto [parts, groups] = plan_.partition(job.rows, job.members.count, plan_.groups);
    Matrix tiles;
    if (plan_.tuning.style == Style::cpu) {
      workspace.slots.resize(1);
      tiles = workspace.slots[0].matrix(backend_, plan_.type(), groups, plan_.tile_elements);
    }
    Arguments arguments = program_.arguments(job);
    add_members(arguments, job.members).ints(parts).buffer(tiles);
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

  void run(std::size_t index, const StepSlots& slots, const Job& job) override {
    const Step& step = plan_.steps[index];
    if (step.uses(FusedProduct::Method::clblast)) {
      Gemm gemm = as_gemm(step, slots, job, program_.weights());
      gemm.products = Products::clblast;
      backend_.gemm(gemm);
      return;
    }
    Arguments arguments = program_.arguments(job);
    const StepCall& call = program_.call(index);
    arguments.ints(call.first_weight, call.packed_offset);
    for (const Matrix& slot : slots.in) arguments.buffer(slot);
    for (const Matrix& slot : slots.out) arguments.buffer(slot);

    Grid grid = Grid::covering(plan_.tuning, work_items(plan_, step, job.rows), job.rows * step.row_work());
    grid.slices = std::min(step.place.slices, job.rows);
    program_.launch(step_kernel(call.step), arguments, grid);
  }

 private:
  const Plan& plan_;
  Backend& backend_;
  GeneratedProgram program_;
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
  arguments.ints(job.dropout_key, job.position, job.direction, job.rows);
  return arguments;
}

Arguments& add_members(Arguments& arguments, const Members& members) {
  return arguments.ints(members.first, members.count).longs(members.data_step, members.result_step);
}

std::unique_ptr<Pipeline> fused_pipeline(const Plan& plan, Backend& backend, Runtime& runtime) {
  return std::make_unique<FusedPipeline>(plan, backend, runtime);
}

std::unique_ptr<StepRunner> layered_steps(const Plan& plan, Backend& backend, Runtime& runtime) {
  return std::make_unique<LayeredSteps>(plan, backend, runtime);
}

}  // namespace flatnet::opencl
