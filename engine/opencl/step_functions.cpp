#include "opencl/step_functions.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/basics.hpp"
#include "expr/literal.hpp"
#include "opencl/product_macros.hpp"
#include "opencl/step_printer.hpp"

namespace flatnet::opencl {
namespace {

std::string_view kind_name(const Step& step) {
  return std::visit(
      Overloaded{[](const ir::Load&) { return "load"; }, [](const ir::Store&) { return "store"; },
                 [](const ir::Mask&) { return "mask"; }, [](const ir::Accumulate&) { return "accumulate"; },
                 [](const ir::Transpose&) { return "transpose"; }, [](const ir::Piece&) { return "copy"; },
                 [](const ir::Gather&) { return "gather"; }, [](const FusedMap&) { return "map"; },
                 [](const ir::Constant&) { return "constant"; }, [](const ir::Corners&) { return "corners"; },
                 [](const ir::Lookup&) { return "lookup"; }, [](const ir::Delay&) { return "delay"; },
                 [](const ir::MatMul&) { return "matmul"; },
                 [](const ScatterOperand&) { return "for_scatter"; },
                 [&](const FusedProduct&) { return step.adds_to_gradient() ? "gradient" : "product"; },
                 [](const FusedPool&) { return "pool"; }, [](const Transfer&) { return "transfer"; }},
      step.operation);
}

bool looks_up(const Plan& plan) {
  return plan.goal.sparse || std::ranges::any_of(plan.steps, [](const Step& step) {
           return step.as<ir::Lookup>() || step.as<ir::Constant>();
         });
}

Team team_of(const Plan& plan) {
  if (plan.path() == Path::layered) return Team::grid;
  return plan.tuning.style == Style::cpu ? Team::work_item : Team::group;
}

/// Makes the step's weight indexes relative to its first weight, and returns that weight's flat index.
std::size_t rebase_weights(Step& step) {
  std::vector<std::size_t*> places;
  if (auto* const product = std::get_if<FusedProduct>(&step.operation)) {
    places.push_back(&product->contract.weights);
    if (product->bias != none) places.push_back(&product->bias);
  } else if (auto* const map = std::get_if<FusedMap>(&step.operation)) {
    for (Range& weights : map->parameters) places.push_back(&weights.start);
  } else if (auto* const sums = std::get_if<ir::Accumulate>(&step.operation)) {
    places.push_back(&sums->weights.start);
  } else if (auto* const lookup = std::get_if<ir::Lookup>(&step.operation)) {
    places.push_back(&lookup->weights);
  }
  if (places.empty()) return 0;
  const std::size_t first = *std::ranges::min(places, {}, [](const std::size_t* place) { return *place; });
  for (std::size_t* const place : places) *place -= first;
  return first;
}

}  // namespace

StepFunctions::StepFunctions(const Plan& plan) : plan_(plan), source_(network_library(plan, team_of(plan))) {
  if (std::ranges::any_of(plan.steps, &Step::slides)) source_.include("windows.cl");
  if (plan.rows_in_lanes()) {
    source_.append("\n");
    source_.define({{"TILE_LANES", std::to_string(plan.tile_rows())}});
  }
  if (!plan.is_gpu_style()) source_.include("transpose.cl");
  source_.include(plan.is_gpu_style()    ? "group_job.cl"
                  : plan.rows_in_lanes() ? "rows_in_lanes.cl"
                                         : "pack.cl");
  if (looks_up(plan)) {
    source_.instantiate("lookups.cl",
                        {{"INNER", plan.rows_in_lanes() ? "TILE_LANES" : "1"},
                         {"FARTHEST_CELL", expr::literal(ir::Corners::farthest_cell, plan.type())}});
  }
  for (std::size_t index = 0; index < plan.steps.size(); ++index)
    calls_.push_back(plan.steps[index].is_generated() ? add_step(index) : StepCall{});
  if (packed_vectors_ > 0) add_packing_kernel();
}

std::string StepFunctions::name_of(std::size_t index) const {
  const Step& step = plan_.steps[index];
  const std::size_t layer = plan_.stages[step.place.stage].layer;
  return fmt::format("step{}_{}{}", index, layer == none ? "" : fmt::format("layer{}_", layer),
                     kind_name(step));
}

StepCall StepFunctions::add_step(std::size_t index) {
  Step step = plan_.steps[index];
  StepCall call{index, rebase_weights(step), packed_vectors_};
  if (auto* const piece = std::get_if<ir::Piece>(&step.operation); piece != nullptr && plan_.as<CpuTile>()) {
    const std::size_t inner = plan_.rows_in_lanes() ? plan_.tile_rows() : 1;
    call.slot_offsets = {std::exchange(piece->from.offset, 0) * inner,
                         std::exchange(piece->to.offset, 0) * inner};
  }
  if (step.product() != nullptr && !plan_.rows_in_lanes() && !plan_.is_gpu_style()) {
    const ProductForm form(step, plan_);
    if (form.weight_vectors() > 0) pack_calls_.push_back(form.pack_call(call.first_weight, packed_vectors_));
    packed_vectors_ += form.packed_vectors();
  }
  // Steps whose text is equal but for the name share one function.
  Source nameless(plan_.type());
  append_step(nameless, plan_, step, "");
  call.function = functions_.try_emplace(nameless.text(), index).first->second;
  if (call.function == index) append_step(source_, plan_, step, name_of(index));
  return call;
}

void StepFunctions::add_packing_kernel() {
  const std::string calls = call_list(source_, "packings", pack_calls_, "  ");
  source_.append(fmt::format(R"(
OUT_OF_LINE void pack_member(global const real* weights, global vec* packed, Sharers sharers) {{
{}}}

kernel void pack_weights(MATRIX_PARAMETERS(const, weights), global vec* packed, long first_member) {{
  const long member = first_member + get_global_id(1);
  const Sharers grid = {{get_global_id(0), get_global_size(0)}};
  pack_member(weights + weights_offset + member * weights_stride, packed + member * {}, grid);
}}
)",
                             calls, packed_vectors_));
}

}  // namespace flatnet::opencl
