#include "opencl/generator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/basics.hpp"
#include "opencl/library_calls.hpp"
#include "opencl/product_macros.hpp"
#include "opencl/rows_in_lanes.hpp"
#include "opencl/step_code.hpp"

namespace flatnet::opencl {
namespace {

std::string_view kind_name(const Step& step) {
  return std::visit(
      Overloaded{[](const ir::Load&) { return "load"; }, [](const ir::Store&) { return "store"; },
                 [](const ir::Mask&) { return "mask"; }, [](const ir::Accumulate&) { return "accumulate"; },
                 [](const ir::Transpose&) { return "transpose"; }, [](const ir::Piece&) { return "copy"; },
                 [](const ir::Gather&) { return "gather"; }, [](const FusedMap&) { return "map"; },
                 [&](const FusedProduct&) { return step.adds_to_gradient() ? "gradient" : "product"; },
                 [](const FusedPool&) { return "pool"; }, [](const Transfer&) { return "transfer"; }},
      step.operation);
}

bool is_generated(const Step& step) {
  return !step.place.on_host && !step.uses(FusedProduct::Method::clblast) && !step.as<Transfer>();
}

Team team_of(const Plan& plan) {
  if (plan.path == Path::layered) return Team::grid;
  return plan.tuning.style == Style::cpu ? Team::item : Team::group;
}

/// Writes a named function for each step, then the kernels that call them.
class Generator {
 public:
  explicit Generator(const Plan& plan) : plan_(plan), source_(network_library(plan, team_of(plan))) {}

  NetworkSource run() {
    if (std::ranges::any_of(plan_.steps, &Step::slides)) {
      source_.include("windows.cl");
    }
    if (plan_.rows_in_lanes) {
      source_.append("\n");
      source_.define({{"TILE_LANES", std::to_string(plan_.tile_rows)}});
    }
    source_.include(plan_.rows_in_lanes ? "rows_in_lanes.cl" : "pack.cl");
    for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
      if (is_generated(plan_.steps[index])) step_function(index);
    }
    if (packed_vectors_ > 0) {
      source_.append(fmt::format(
          "\nkernel void pack_weights(MATRIX_PARAMETERS(const, weights), global vec* packed, long "
          "first_member) {{\n"
          "  const long member = first_member + get_global_id(1);\n  weights += weights_offset + "
          "member * weights_stride;\n"
          "  packed += member * {};\n{}}}\n",
          packed_vectors_, pack_calls_));
    }
    if (plan_.path == Path::fused) fused_kernel();
    for (std::size_t index = 0; plan_.path == Path::layered && index < plan_.steps.size(); ++index) {
      if (is_generated(plan_.steps[index])) layered_kernel(index);
    }
    return {source_.text(), packed_vectors_};
  }

 private:
  [[nodiscard]] std::string name_of(std::size_t index) const {
    const Step& step = plan_.steps[index];
    const std::size_t layer = plan_.stages[step.place.stage].layer;
    return fmt::format("step{}_{}{}", index, layer == none ? "" : fmt::format("layer{}_", layer),
                       kind_name(step));
  }

  void step_function(std::size_t index) {
    const Step& step = plan_.steps[index];
    const std::string name = name_of(index);
    const auto define = [&](const std::string& call) {
      source_.append(fmt::format("\n{} {{\n  {};\n}}\n", signature(plan_, step, name), call));
    };
    std::visit(
        Overloaded{[&](const FusedMap&) { append_map(source_, plan_, step, name); },
                   [&](const FusedProduct&) { product_function(step, name); },
                   [&](const ir::Gather& each) {
                     source_.append(fmt::format(
                         "\nconstant int {0}_starts[] = {{{1}}};\nconstant int {0}_sources[] = {{{2}}};\n",
                         name, fmt::join(each.starts, ", "), fmt::join(each.sources, ", ")));
                     define(calls_.call(each, name));
                   },
                   [](const Transfer&) {}, [&](const auto& each) { define(calls_.call(each, step)); }},
        step.operation);
  }

  void product_function(const Step& step, const std::string& name) {
    if (plan_.rows_in_lanes) return append_lane_product(source_, plan_, step, name);
    const ProductForm form(step, plan_);
    source_.instantiate("product.cl", form.macros(source_, name, packed_vectors_));
    if (form.packed_vectors() > 0) pack_calls_ += fmt::format("  {}\n", form.pack_call(packed_vectors_));
    packed_vectors_ += form.packed_vectors();
  }

  [[nodiscard]] std::string fused_call(std::size_t index) const {
    const Step& step = plan_.steps[index];
    std::string call = fmt::format("{}({}", name_of(index), step.place.by_row ? "&image" : "job");
    for (const auto* uses : {&step.in, &step.out}) {
      for (const auto [slot, width] : *uses) {
        call += fmt::format(", tile + {}", plan_.slots[slot].offset);
        if (step.place.by_row && !plan_.slots[slot].one_row) call += fmt::format(" + row * {}", width);
      }
    }
    if (takes_spare_room(plan_, step)) call += fmt::format(", tile + {}", plan_.spare_offset);
    return call + ");\n";
  }

  [[nodiscard]] std::string fused_calls(std::size_t start, std::size_t end, const std::string& indent) const {
    std::string calls;
    for (; start < end; start = plan_.end_of_run(start)) {
      if (!plan_.steps[start].place.by_row) {
        calls += indent + fused_call(start);
        if (plan_.tuning.style == Style::gpu) calls += indent + "barrier(CLK_LOCAL_MEM_FENCE);\n";
        continue;
      }
      calls += fmt::format(
          "{0}for (int row = 0; row < job->rows; ++row) {{\n{0}  const Job image = one_row(job, row);\n",
          indent);
      for (std::size_t index = start; index < plan_.end_of_run(start); ++index)
        calls += indent + "  " + fused_call(index);
      calls += indent + "}\n";
    }
    return calls;
  }

  void fused_kernel() {
    const std::size_t repeated = plan_.first_repeated();
    std::string calls = fused_calls(0, repeated, "  ");
    if (repeated < plan_.steps.size()) {
      calls += fmt::format("  for (job->direction = 0; job->direction < {}; ++job->direction) {{\n{}  }}\n",
                           plan_.directions, fused_calls(repeated, plan_.steps.size(), "    "));
    }
    source_.append(fmt::format("\nINLINE void run_tile(Job* job, TILE real* tile) {{\n{}}}\n", calls));
    source_.instantiate(
        "fused.cl",
        {{"TILE_ROWS", std::to_string(plan_.tile_rows)},
         {"TILE_ELEMENTS", std::to_string(plan_.tile_elements)},
         {"ROW_STEP", plan_.rows_in_lanes ? "TILE_ROWS" : "1"},
         {"PACKED_VECTORS", std::to_string(packed_vectors_)},
         {"MEMBER_STRIDE", std::to_string(plan_.has_gradient() ? plan_.member_stride() : 0)},
         {"GRADIENT_STRIDE", std::to_string(plan_.has_gradient() ? plan_.gradient_stride() : 0)}});
  }

  void layered_kernel(std::size_t index) {
    const Step& step = plan_.steps[index];
    source_.append(fmt::format("\nkernel void {}(JOB_PARAMETERS{}) {{\n  Job job = JOB_FROM_PARAMETERS;\n",
                               step_kernel(index), slot_parameters(plan_, step)));
    const bool sliced = step.place.slices > 1;
    if (sliced)
      source_.append(fmt::format("  const int first = take_slice(&job, {});\n", plan_.gradient_stride()));
    std::string slots;
    for (std::size_t k = 0; k < step.in.size(); ++k)
      slots += fmt::format(", x{}{}", k, sliced ? fmt::format(" + first * {}", step.in[k].width) : "");
    for (std::size_t k = 0; k < step.out.size(); ++k) slots += fmt::format(", y{}", k);
    source_.append(fmt::format("  {}(&job{});\n}}\n", name_of(index), slots));
  }

  const Plan& plan_;
  LibraryCalls calls_{plan_};
  Source source_;
  std::string pack_calls_;
  std::size_t packed_vectors_ = 0;
};

}  // namespace

Source network_library(const Plan& plan, Team team) {
  Source source(plan.type(), plan.tuning, team, "int");
  source.include("job.cl");
  return source;
}

NetworkSource generate(const Plan& plan) { return Generator(plan).run(); }

std::string step_kernel(std::size_t step) { return fmt::format("run_step{}", step); }

std::size_t work_items(const Plan& plan, const Step& step, std::size_t rows) {
  if (step.product() != nullptr) return ProductForm(step, plan).tiles(rows);
  if (step.adds_to_gradient()) return ceil_div(step.gradient_range().count, plan.tuning.lanes);
  return rows * ceil_div(step.widest_row(), plan.tuning.lanes);
}

}  // namespace flatnet::opencl
