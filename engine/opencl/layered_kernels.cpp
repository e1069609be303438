// Prints the layered path's kernels, one for each distinct launch. A kernel takes the job, then a few numbers
// for each of its steps or gradient shares, and then all its steps' slots in order.
#include <fmt/format.h>

#include "opencl/step_code.hpp"
#include "opencl/step_functions.hpp"
#include "schedule/blocks.hpp"
#include "schedule/group_launches.hpp"

namespace flatnet::opencl {
namespace {

/// Gives the text of one launch's kernels. Their name is the macro KERNEL, so equal launches have equal text.
class LaunchKernel {
 public:
  LaunchKernel(const Plan& plan, const StepFunctions& functions, std::size_t launch)
      : plan_(plan), functions_(functions), launch_(launch), end_(plan.end_of_launch(launch)) {}

  std::string text() {
    if (!plan_.is_gpu_style()) return for_cpu();
    return plan_.steps[launch_].adds_to_gradient() ? for_gradients() : for_rows();
  }

 private:
  /// Returns a call of a step on the kernel's next slots. `first` is the expression for its first row, if
  /// any.
  std::string call(std::size_t index, std::string_view first = "") {
    std::string slots;
    for (const SlotUse use : plan_.steps[index].slots())
      slots += fmt::format(", slot{}{}", slots_++,
                           first.empty() ? "" : fmt::format(" + {} * {}", first, use.width));
    return fmt::format("{}(&own{});", functions_.name_for(index), slots);
  }

  [[nodiscard]] std::string kernel(const std::string& numbers, const std::string& body) const {
    const std::string staging =
        fmt::format("  local vec staging[{}];\n", staging_elements(plan_, launch_, end_) / Block::lanes);
    return fmt::format(
        "\n{}kernel void KERNEL(JOB_PARAMETERS{}{}) {{\n{}  Job job = JOB_FROM_PARAMETERS;\n{}}}\n",
        plan_.is_gpu_style() ? "GROUP_KERNEL\n" : "", numbers, repeated(slots_, ", global real* slot{}"),
        plan_.is_gpu_style() ? staging : "", body);
  }

  std::string for_cpu() {
    const bool chunked = plan_.steps[launch_].place.chunks > 1;
    std::string body = "  Job own = for_layer(&job, first_weight, packed_offset);\n";
    if (chunked) body += fmt::format("  const int first = take_chunk(&own, {});\n", plan_.gradient_stride());
    body += fmt::format("  {}\n", call(launch_, chunked ? "first" : ""));
    return kernel(", int first_weight, int packed_offset", body);
  }

  std::string for_rows() {
    std::string body;
    for (std::size_t index = launch_; index < end_; ++index) {
      if (index > launch_) body += "  barrier(CLK_GLOBAL_MEM_FENCE);\n";
      body += fmt::format("  {{ const Job own = for_step(&job, weights{0}, job.time + {0}); {1} }}\n",
                          index - launch_, call(index, "(job.first + own.zero)"));
    }
    if (plan_.launch_has_loop(launch_))
      body = fmt::format("  {} {{\n{}  barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);\n  }}\n",
                         loop_head(plan_.steps[launch_].place.loop, "job.time"), body);
    return kernel(repeated(end_ - launch_, ", int weights{}"), "  take_tile(&job, staging);\n" + body);
  }

  std::string for_gradients() {
    const std::vector<GradientShare> shares = gradient_shares(plan_, launch_, 1);
    std::string body;
    std::string choices;
    for (std::size_t k = 0; k < shares.size(); ++k) {
      const GradientShare& share = shares[k];
      for (std::size_t index = share.steps.start; index < share.steps.start + share.steps.count; ++index) {
        body += fmt::format(
            "  {{\n    const Share share = {{first{0}, {1}, chunks{0}, weights{0}, {2}, scratch + "
            "offset{0}}};\n"
            "    const Job own = {3}(take_share(&job, staging, share, {4}));\n    {5}{6}\n  }}\n",
            k, share.blocks, share.weights.count, index > share.steps.start ? "adding_again" : "",
            product_size(plan_.steps[index], 1).depth,
            plan_.tuning.skips_barriers ? "if (is_in_share(share)) " : "", call(index));
      }
      choices +=
          fmt::format("  if (get_group_id(1) == {0}) own = (int4)(weights{0}, {1}, chunks{0}, offset{0});\n",
                      k, share.weights.count);
    }
    const std::string numbers =
        ", global real* scratch" +
        repeated(shares.size(), ", int weights{0}, int first{0}, int chunks{0}, int offset{0}");
    return kernel(numbers, body) + fmt::format(R"(
kernel void PASTE(KERNEL, _merge)(global real* gradient, long gradient_offset, int splits{}) {{
  local vec staging[ITEMS];
  int4 own = 0;
{}  merge_chunks(scratch + own.w, own.y, own.z, own.z > 1 ? own.y : 0, splits, false, staging, gradient + gradient_offset + own.x);
}}
)",
                                               numbers, choices);
  }

  const Plan& plan_;
  const StepFunctions& functions_;
  std::size_t launch_;
  std::size_t end_;
  std::size_t slots_ = 0;
};

}  // namespace

void append_layered_kernels(const Plan& plan, StepFunctions& functions, std::vector<StepCall>& calls) {
  Source& source = functions.source();
  if (plan.is_gpu_style() && plan.has_gradient()) {
    source.instantiate("merge.cl", {{"NAME", "merge_chunks"},
                                    {"PARAMETERS", "global real* gradient"},
                                    {"MERGED(sum, i, count)", "add_merged(sum, gradient + (i), count)"}});
  }
  std::map<std::string, std::string> names;
  for (std::size_t launch = 0; launch < plan.steps.size(); launch = plan.end_of_launch(launch)) {
    if (!plan.steps[launch].is_generated()) continue;
    const auto [known, is_new] =
        names.try_emplace(LaunchKernel(plan, functions, launch).text(), fmt::format("run_step{}", launch));
    if (is_new)
      source.append(fmt::format("\n#define KERNEL {}{}#undef KERNEL\n", known->second, known->first));
    calls[launch].kernel = known->second;
  }
}

}  // namespace flatnet::opencl
