// Prints the fused path's `run_tile`, which calls every step on one tile, and the kernel around it.
#include <fmt/format.h>

#include <set>

#include "device/backend.hpp"
#include "opencl/step_code.hpp"
#include "opencl/step_functions.hpp"
#include "schedule/blocks.hpp"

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
    source_.append(fmt::format("\n{} void run_tile(Job* job, TILE real* tile{}) {{\n{}}}\n",
                               plan_.is_gpu_style() ? "INLINE" : "OUT_OF_LINE",
                               plan_.is_gpu_style() ? ", global real* spills, vec* kept_sums" : "", calls));
    Macros macros{
        {"FUSED_ROWS", std::to_string(plan_.tile_rows())},
        {"TILE_ELEMENTS", std::to_string(plan_.tile().elements)},
        {"MEMBER_STRIDE", std::to_string(plan_.has_gradient() ? plan_.member_gradient_stride() : 0)},
        {"GRADIENT_STRIDE", std::to_string(plan_.has_gradient() ? plan_.gradient_stride() : 0)}};
    if (plan_.is_gpu_style()) return append_for_groups(macros);
    extend(macros, {{"ROW_STEP", plan_.rows_in_lanes() ? "FUSED_ROWS" : "1"},
                    {"PACKED_VECTORS", std::to_string(functions_.packed_vectors())}});
    append_kernel("fused.cl", macros);
  }

 private:
  [[nodiscard]] Call transfer_call(std::size_t index) const {
    const Step& step = plan_.steps[index];
    const Slot& from = plan_.slots[step.in[0].slot];
    const std::size_t pitch = (from.spilled ? step.out : step.in)[0].pitch();
    // A slot without gaps between its rows is copied as runs of one vector, which saves finding their rows.
    // With an odd number of vectors in a row, each vector goes to the same work-item either way.
    const bool by_rows = pitch != round_up(from.width, Block::lanes) || pitch != Block::odd_pitch(from.width);
    const std::string runs = by_rows ? fmt::format("own.rows, {}", from.width)
                                     : fmt::format("own.rows * {}, LANES", pitch / Block::lanes);
    const std::string call = fmt::format(
        fmt::runtime(from.spilled ? "restore(&own, spills + own.zero + {{}}, tile + {{}}, {}, {}, {});"
                                  : "spill(&own, tile + {{}}, {}, spills + own.zero + {{}}, {}, {});"),
        by_rows ? pitch : Block::lanes, runs, vectors_in_flight(plan_, from.width));
    return {"{{ const Job own = for_step(job, 0, {}); " + call + " }}",
            {index, from.offset, plan_.slots[step.out[0].slot].offset}};
  }

  [[nodiscard]] Call function_call(std::size_t index) const {
    const Step& step = plan_.steps[index];
    Call call = start_of_call(index, "", step.place.kept.shared);
    const std::vector<std::size_t>& offsets = functions_.calls()[index].slot_offsets;
    for (std::size_t k = 0; const SlotUse use : step.slots()) {
      call.pattern += step.place.by_row ? ", tile + {} + row * {}" : ", tile + {}";
      call.numbers.push_back(plan_.slots[use.slot].offset + (offsets.empty() ? 0 : offsets[k++]));
      if (step.place.by_row) call.numbers.push_back(plan_.slots[use.slot].one_row ? 0 : use.width);
    }
    if (takes_spare_slot(plan_, step))
      call.pattern += fmt::format(", tile + {}", plan_.as<CpuTile>()->slots_end);
    return ended(std::move(call), step.place.kept);
  }

  /// Returns a call of a step's function, or of the one with `suffix`, up to its first argument. With
  /// `adds_again`, a gradient's step adds to its sums even in a fresh job.
  [[nodiscard]] Call start_of_call(std::size_t index, std::string_view suffix, bool adds_again) const {
    const StepCall& own = functions_.calls()[index];
    Call call{"{{ ", {own.first_weight, plan_.is_gpu_style() ? index : own.packed_offset}};
    call.pattern +=
        fmt::format("Job own = {}({}, {{}}, {{}}); ", plan_.is_gpu_style() ? "for_step" : "for_layer",
                    plan_.steps[index].place.by_row ? "&image" : "job");
    if (plan_.is_gpu_style() && plan_.steps[index].adds_to_gradient()) {
      call.pattern += "own.fresh &= !{}; ";
      call.numbers.push_back(adds_again ? 1 : 0);
    }
    call.pattern += fmt::format("{}{}(&own", functions_.name_for(index), suffix);
    return call;
  }

  static Call ended(Call call, const KeptSums& kept) {
    if (kept.in_registers) {
      // Registers have no addresses, so this offset must be a literal, and not one of the call's numbers.
      call.pattern += fmt::format(", kept_sums + {}", kept.first);
    } else if (kept.first != none) {
      call.pattern += ", (global vec*)spills + own.zero + {}";
      call.numbers.push_back(kept.first);
    }
    call.pattern += "); }}";
    return call;
  }

  [[nodiscard]] bool is_listed() const { return plan_.as<GpuTile>() && plan_.as<GpuTile>()->listed; }

  [[nodiscard]] Call call_of(std::size_t index) const {
    const Step& step = plan_.steps[index];
    Call call = step.as<Transfer>() ? transfer_call(index) : function_call(index);
    // In a list every call waits, so that calls differ only in their numbers.
    return plan_.is_gpu_style() && (step.place.waits || is_listed()) ? after_barrier("LOCAL", call) : call;
  }

  static Call after_barrier(const std::string& memory, Call call) {
    call.pattern = "{{ barrier(CLK_" + memory + "_MEM_FENCE); " + call.pattern + " }}";
    return call;
  }

  std::string in_order(const std::string& array, const std::vector<Call>& calls, const std::string& indent) {
    return plan_.is_gpu_style() && !is_listed() ? periodic_calls(source_, array, calls, indent)
                                                : call_list(source_, array, calls, indent);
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
        text += in_order(array, calls, indent);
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

  void append_store_of_kept_sums() {
    std::vector<Call> calls;
    std::set<std::size_t> written;
    for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
      const Step& step = plan_.steps[index];
      if (step.place.kept.first == none || step.place.kept.shared) continue;
      // Steps that add to the same weights in other blocks give a weight to another work-item.
      const bool again = !written.insert(step.gradient_range().start).second;
      calls.push_back(ended(start_of_call(index, "_store_kept", again), step.place.kept));
      if (again) calls.back() = after_barrier("GLOBAL", calls.back());
    }
    const std::string stores = in_order("kept_stores", calls, "  ");
    source_.append(fmt::format(
        "\nINLINE void store_kept_sums(const Job* job, global real* spills, vec* kept_sums) {{\n{}}}\n",
        stores));
  }

  void append_for_groups(Macros macros) {
    append_store_of_kept_sums();
    extend(macros, {{"STAGING_ELEMENTS", std::to_string(staging_elements(plan_, 0, plan_.steps.size()))},
                    {"SPILL_ELEMENTS", std::to_string(plan_.as<GpuTile>()->spill_elements)},
                    {"KEPT_VECTORS", std::to_string(plan_.as<GpuTile>()->gradient_registers)},
                    {"KEEPS_IN_SCRATCH", flag(plan_.as<GpuTile>()->keeps_in_scratch)},
                    {"OVERWRITES", flag(plan_.overwrites_gradient())},
                    {"ONE_MEMBER", flag(plan_.goal.members == 1)}});
    append_kernel("fused_group.cl", macros);
  }

  void append_kernel(std::string_view file, Macros macros) {
    macros.emplace_back("TAKES_STEPS", flag(plan_.takes_steps()));
    if (!plan_.takes_steps()) return source_.instantiate(file, macros);
    source_.rule(*plan_.goal.as<task::Training>()->rule, rule_scalars);
    std::string runs;
    for (const Range weights : plan_.trainable())
      runs += fmt::format("{}, {}, ", weights.start, weights.start + weights.count);
    extend(macros, {{"TRAINABLE", runs}, {"RULE_SCALARS", std::to_string(rule_scalars)}});
    source_.instantiate_all({"member_update.cl", file}, macros);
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
