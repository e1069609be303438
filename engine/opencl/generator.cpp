#include "opencl/generator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <map>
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

/// Counts the step's weights from its first, and gives where that is in the flat array.
std::size_t rebase_weights(Step& step) {
  std::vector<std::size_t*> places;
  if (auto* const product = std::get_if<FusedProduct>(&step.operation)) {
    places.push_back(&product->contract.weights);
    if (product->bias != none) places.push_back(&product->bias);
  } else if (auto* const map = std::get_if<FusedMap>(&step.operation)) {
    for (Range& weights : map->parameters) places.push_back(&weights.start);
  } else if (auto* const sums = std::get_if<ir::Accumulate>(&step.operation)) {
    places.push_back(&sums->weights.start);
  }
  if (places.empty()) return 0;
  const std::size_t first = *std::ranges::min(places, {}, [](const std::size_t* place) { return *place; });
  for (std::size_t* const place : places) *place -= first;
  return first;
}

/// Writes a named function for each kind of step, then the kernels that call them.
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
    for (std::size_t index = 0; index < plan_.steps.size(); ++index)
      step_calls_.push_back(is_generated(plan_.steps[index]) ? add_step(index) : StepCall{});
    if (packed_vectors_ > 0) {
      const std::string calls = call_list(source_, "packings", pack_calls_, "  ");
      source_.append(fmt::format(
          "\nkernel void pack_weights(MATRIX_PARAMETERS(const, weights), global vec* packed, long "
          "first_member) {{\n"
          "  const long member = first_member + get_global_id(1);\n  weights += weights_offset + "
          "member * weights_stride;\n"
          "  packed += member * {};\n{}}}\n",
          packed_vectors_, calls));
    }
    if (plan_.path == Path::fused) fused_kernel();
    for (std::size_t index = 0; plan_.path == Path::layered && index < plan_.steps.size(); ++index) {
      if (step_calls_[index].step == index) layered_kernel(index);
    }
    return {source_.text(), packed_vectors_, step_calls_};
  }

 private:
  [[nodiscard]] std::string name_of(std::size_t index) const {
    const Step& step = plan_.steps[index];
    const std::size_t layer = plan_.stages[step.place.stage].layer;
    return fmt::format("step{}_{}{}", index, layer == none ? "" : fmt::format("layer{}_", layer),
                       kind_name(step));
  }

  StepCall add_step(std::size_t index) {
    Step step = plan_.steps[index];
    StepCall call{index, rebase_weights(step), packed_vectors_};
    if (step.product() != nullptr && !plan_.rows_in_lanes) {
      const ProductForm form(step, plan_);
      if (form.packed_vectors() > 0)
        pack_calls_.push_back(form.pack_call(call.first_weight, packed_vectors_));
      packed_vectors_ += form.packed_vectors();
    }
    Source nameless(plan_.type());
    step_function(nameless, step, "");
    call.step = functions_.try_emplace({nameless.text(), step.place.slices}, index).first->second;
    if (call.step == index) step_function(source_, step, name_of(index));
    return call;
  }

  void step_function(Source& source, const Step& step, const std::string& name) const {
    const auto define = [&](const std::string& call) {
      source.append(fmt::format("\n{} {{\n  {};\n}}\n", signature(plan_, step, name), call));
    };
    std::visit(
        Overloaded{[&](const FusedMap&) { append_map(source, plan_, step, name); },
                   [&](const FusedProduct&) {
                     if (plan_.rows_in_lanes) return append_lane_product(source, plan_, step, name);
                     ProductForm(step, plan_).append(source, name);
                   },
                   [&](const ir::Gather& each) {
                     source.append(fmt::format(
                         "\nconstant int {0}_starts[] = {{{1}}};\nconstant int {0}_sources[] = {{{2}}};\n",
                         name, fmt::join(each.starts, ", "), fmt::join(each.sources, ", ")));
                     define(calls_.call(each, name));
                   },
                   [](const Transfer&) {}, [&](const auto& each) { define(calls_.call(each, step)); }},
        step.operation);
  }

  [[nodiscard]] Call fused_call(std::size_t index) const {
    const Step& step = plan_.steps[index];
    const auto [function, first_weight, packed_offset] = step_calls_[index];
    Call call{fmt::format("{{{{ const Job own = for_layer({}, {{}}, {{}}); {}(&own",
                          step.place.by_row ? "&image" : "job", name_of(function)),
              {first_weight, packed_offset}};
    for (const auto* uses : {&step.in, &step.out}) {
      for (const auto [slot, width] : *uses) {
        call.pattern += step.place.by_row ? ", tile + {} + row * {}" : ", tile + {}";
        call.numbers.push_back(plan_.slots[slot].offset);
        if (step.place.by_row) call.numbers.push_back(plan_.slots[slot].one_row ? 0 : width);
      }
    }
    if (takes_spare_room(plan_, step)) call.pattern += fmt::format(", tile + {}", plan_.spare_offset);
    call.pattern += "); }}";
    return call;
  }

  std::string fused_calls(std::size_t start, std::size_t end, const std::string& indent) {
    std::string text;
    while (start < end) {
      const bool by_row = plan_.steps[start].place.by_row;
      const std::string table = fmt::format("steps_from{}", start);
      std::vector<Call> calls;
      for (; start < end && plan_.steps[start].place.by_row == by_row; ++start)
        calls.push_back(fused_call(start));
      if (!by_row) {
        text += call_list(source_, table, calls, indent,
                          plan_.tuning.style == Style::gpu ? "barrier(CLK_LOCAL_MEM_FENCE);" : "");
        continue;
      }
      text += fmt::format(
          "{0}for (int row = 0; row < job->rows; ++row) {{\n{0}  const Job image = one_row(job, "
          "row);\n{1}{0}}}\n",
          indent, call_list(source_, table, calls, indent + "  "));
    }
    return text;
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
    source_.append(
        fmt::format("\nkernel void {}(JOB_PARAMETERS, int first_weight, int packed_offset{}) {{\n"
                    "  const Job whole = JOB_FROM_PARAMETERS;\n  Job job = for_layer(&whole, first_weight, "
                    "packed_offset);\n",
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
  std::map<std::pair<std::string, std::size_t>, std::size_t> functions_;  ///< By their text and their slices.
  std::vector<StepCall> step_calls_;
  std::vector<Call> pack_calls_;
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
