// Prints the fused path's `run_tile`, which calls every step on one tile, and the kernel around it.
#include <fmt/format.h>

#include "device/backend.hpp"
#include "opencl/step_code.hpp"
#include "opencl/step_functions.hpp"

namespace flatnet::opencl {
namespace {

class FusedKernel {
 public:
  FusedKernel(const Plan& plan, StepFunctions& functions)
      : plan_(plan), functions_(functions), source_(functions.source()) {}

  void append() {
    const std::size_t repeated = plan_.first_repeated();
    std::string calls = sections_of(0, repeated, "  ");
    if (repeated < plan_.steps.size()) {
      calls += fmt::format("  for (job->direction = 0; job->direction < {}; ++job->direction) {{\n{}  }}\n",
                           plan_.directions,
                           sections_of(repeated, plan_.steps.size(), "    ") +
                               (plan_.is_gpu_style() ? "    ITERATION_BARRIER;\n" : ""));
    }
    source_.append(fmt::format("\nINLINE void run_tile(Job* job, TILE real* tile{}) {{\n{}}}\n",
                               plan_.is_gpu_style() ? ", global real* spills, vec* kept_sums" : "", calls));
    Macros macros{
        {"FUSED_ROWS", std::to_string(plan_.tile_rows())},
        {"TILE_ELEMENTS", std::to_string(plan_.tile().elements)},
        {"MEMBER_STRIDE", std::to_string(plan_.has_gradient() ? plan_.member_gradient_stride() : 0)},
        {"GRADIENT_STRIDE", std::to_string(plan_.has_gradient() ? plan_.gradient_stride() : 0)}};
    if (plan_.is_gpu_style()) return append_for_groups(macros);
    extend(macros, {{"ROW_STEP", plan_.rows_in_lanes() ? "FUSED_ROWS" : "1"},
                    {"PACKED_VECTORS", std::to_string(functions_.packed_vectors())}});
    source_.instantiate("fused.cl", macros);
  }

 private:
  [[nodiscard]] Call transfer_call(const Step& step) const {
    const Slot& from = plan_.slots[step.in[0].slot];
    return {from.spilled ? fmt::format("restore(job, spills + {{}}, tile + {{}}, {}, {});",
                                       step.out[0].pitch(), from.width)
                         : fmt::format("spill(job, tile + {{}}, {}, spills + {{}}, {});", step.in[0].pitch(),
                                       from.width),
            {from.offset, plan_.slots[step.out[0].slot].offset}};
  }

  [[nodiscard]] Call function_call(std::size_t index) const {
    const Step& step = plan_.steps[index];
    const StepCall& own = functions_.calls()[index];
    Call call{fmt::format("{{{{ const Job own = {}(for_layer({}, {{}}, {{}})); {}(&own",
                          step.place.adds_again ? "adding_again" : "", step.place.by_row ? "&image" : "job",
                          functions_.name_for(index)),
              {own.first_weight, own.packed_offset}};
    for (const SlotUse use : step.slots()) {
      call.pattern += step.place.by_row ? ", tile + {} + row * {}" : ", tile + {}";
      call.numbers.push_back(plan_.slots[use.slot].offset);
      if (step.place.by_row) call.numbers.push_back(plan_.slots[use.slot].one_row ? 0 : use.width);
    }
    if (takes_spare_slot(plan_, step))
      call.pattern += fmt::format(", tile + {}", plan_.as<CpuTile>()->slots_end);
    // Registers have no addresses, so this offset must be a literal, and not one of the call's numbers.
    if (step.place.first_register != none)
      call.pattern += fmt::format(", kept_sums + {}", step.place.first_register);
    call.pattern += "); }}";
    return call;
  }

  [[nodiscard]] Call call_of(std::size_t index) const {
    const Step& step = plan_.steps[index];
    Call call = step.as<Transfer>() ? transfer_call(step) : function_call(index);
    if (plan_.is_gpu_style() && step.place.waits) call.pattern.insert(0, "barrier(CLK_LOCAL_MEM_FENCE); ");
    return call;
  }

  std::string calls_of(std::size_t start, std::size_t end, const std::string& indent) {
    std::string text;
    while (start < end) {
      const bool by_row = plan_.steps[start].place.by_row;
      const std::string array = fmt::format("steps_from{}", start);
      std::vector<Call> calls;
      for (; start < end && plan_.steps[start].place.by_row == by_row; ++start)
        calls.push_back(call_of(start));
      if (!by_row) {
        text += plan_.is_gpu_style() ? periodic_calls(source_, array, calls, indent)
                                     : call_list(source_, array, calls, indent);
        continue;
      }
      text += fmt::format(
          "{0}for (int row = 0; row < job->rows; ++row) {{\n{0}  const Job image = one_row(job, "
          "row);\n{1}{0}}}\n",
          indent, call_list(source_, array, calls, indent + "  "));
    }
    return text;
  }

  std::string sections_of(std::size_t start, std::size_t end, const std::string& indent) {
    std::string text;
    for (const auto [first, count] : plan_.sections) {
      if (first < start || first >= end) continue;
      const Loop& loop = plan_.steps[first].place.loop;
      text += loop.steps == 0 ? calls_of(first, first + count, indent)
                              : fmt::format("{0}{1} {{\n{2}{0}}}\n", indent, loop_head(loop, "job->time"),
                                            calls_of(first, first + count, indent + "  "));
    }
    return text;
  }

  void append_for_groups(Macros macros) {
    std::string stores;
    for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
      const Placement& place = plan_.steps[index].place;
      if (place.first_register == none || place.adds_again) continue;
      stores += fmt::format(
          "  {{ const Job own = for_layer(job, {}, 0); {}_finish(kept_sums + {}, 0, 0, 0, &own); }}\n",
          functions_.calls()[index].first_weight, functions_.name_for(index), place.first_register);
    }
    source_.append(
        fmt::format("\nINLINE void store_kept_sums(const Job* job, vec* kept_sums) {{\n{}}}\n", stores));
    extend(macros, {{"STAGING_ELEMENTS", std::to_string(staging_elements(plan_, 0, plan_.steps.size()))},
                    {"SPILL_ELEMENTS", std::to_string(plan_.as<GpuTile>()->spill_elements)},
                    {"KEPT_VECTORS", std::to_string(plan_.as<GpuTile>()->gradient_registers)},
                    {"OVERWRITES", flag(plan_.overwrites_gradient())},
                    {"TAKES_STEPS", flag(plan_.takes_steps())}});
    if (!plan_.takes_steps()) return source_.instantiate("fused_group.cl", macros);
    source_.rule(*plan_.goal.as<task::Training>()->rule, rule_scalars);
    std::string runs;
    for (const Range weights : plan_.trainable())
      runs += fmt::format("{}, {}, ", weights.start, weights.start + weights.count);
    extend(macros, {{"TRAINABLE", runs}, {"RULE_SCALARS", std::to_string(rule_scalars)}});
    source_.instantiate({"member_update.cl", "fused_group.cl"}, macros);
  }

  const Plan& plan_;
  StepFunctions& functions_;
  Source& source_;
};

}  // namespace

void append_fused_kernel(const Plan& plan, StepFunctions& functions) {
  FusedKernel(plan, functions).append();
}

}  // namespace flatnet::opencl
