#include "opencl/generator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/basics.hpp"
#include "core/random.hpp"
#include "opencl/lane_steps.hpp"
#include "opencl/product_macros.hpp"

namespace flatnet::opencl {
namespace {

/// In the order of `StepKind`.
constexpr std::array<std::string_view, 27> step_names{"load_inputs",
                                                      "load_targets",
                                                      "store_outputs",
                                                      "store_derivatives",
                                                      "seed",
                                                      "transfer",
                                                      "map",
                                                      "product",
                                                      "product_backward",
                                                      "product_gradient",
                                                      "channel_affine",
                                                      "channel_sums",
                                                      "transpose",
                                                      "copy_columns",
                                                      "softmax",
                                                      "softmax_backward",
                                                      "log_softmax",
                                                      "log_softmax_backward",
                                                      "standardize",
                                                      "standardize_backward",
                                                      "dropout",
                                                      "max_pool",
                                                      "max_pool_backward",
                                                      "average_pool",
                                                      "average_pool_backward",
                                                      "loss",
                                                      "weigh_rows"};

std::string_view kind_name(const Step& step) { return step_names.at(static_cast<std::size_t>(step.kind)); }

bool is_generated(const Step& step) {
  return !step.on_host && !step.clblast && step.kind != StepKind::transfer;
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
      source_.define({{"LINE", std::to_string(plan_.tile_rows)}});
    }
    source_.include(plan_.rows_in_lanes ? "lanes.cl" : "pack.cl");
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
    const std::string layer = step.layer == none ? "" : fmt::format("layer{}_", step.layer);
    return fmt::format("step{}_{}{}", index, layer, kind_name(step));
  }

  void step_function(std::size_t index) {
    const Step& step = plan_.steps[index];
    const std::string name = name_of(index);
    const std::string formula = name + "_formula";
    if (step.kind == StepKind::map) {
      source_.function(formula, step.program, 3);
      const auto operand = [&](std::size_t i) {
        return step.in[i] == none ? "ZERO" : fmt::format("load_tile({} + i, count)", "abc"[i]);
      };
      source_.instantiate(
          "map.cl",
          {{"NAME", name},
           {"VALUES",
            fmt::format("({} * {})", plan_.rows_in_lanes ? "LINE" : "job->rows", step.lines.size())},
           {"FORMULA", fmt::format("{}({}, {}, {})", formula, operand(0), operand(1), operand(2))}});
    } else if (plan_.rows_in_lanes) {
      append_lane_step(source_, plan_, step, name);
    } else if (step.is_product()) {
      const ProductForm form(step, plan_);
      if (!step.adds_to_gradient()) source_.function(formula, step.program, 3);
      source_.instantiate("product.cl", form.macros(name, formula, packed_vectors_));
      if (form.packed_vectors() > 0) pack_calls_ += fmt::format("  {}\n", form.pack_call(packed_vectors_));
      packed_vectors_ += form.packed_vectors();
    } else {
      source_.append(fmt::format("\nINLINE void {}(STEP_PARAMETERS) {{\n  {};\n}}\n", name,
                                 step.is_pool() ? pool_call(step) : library_call(step)));
    }
  }

  static std::string pool_call(const Step& step) {
    const bool is_max = step.kind == StepKind::max_pool || step.kind == StepKind::max_pool_backward;
    const std::string common =
        fmt::format("{}, job->rows, {}, {}", window_literal(step.geometry), step.geometry.channels, is_max);
    if (step.kind == StepKind::max_pool_backward || step.kind == StepKind::average_pool_backward) {
      return fmt::format("pool_backward({}, {}, a, b, y)", common, step.count_padding);
    }
    return fmt::format("pool({}, {}, {}, a, y, z, {})", common, !step.program.is_identity(),
                       step.count_padding, step.out[1] != none);
  }

  [[nodiscard]] std::string library_call(const Step& step) const {
    const auto [outer, length, inner] = step.lines;
    const std::string lines = fmt::format("job->rows * {}", outer * inner);
    // The pixels of a single channel make one line, which fills the vectors.
    const bool plane = length == 1;
    switch (step.kind) {
      case StepKind::load_inputs:
        return fmt::format("load_rows(job, job->inputs, job->input_stride, y, {})", length);
      case StepKind::load_targets:
        return fmt::format("load_rows(job, job->targets, job->target_stride, y, {})", length);
      case StepKind::store_outputs: return fmt::format("store_rows(job, a, {})", length);
      case StepKind::store_derivatives:
        return fmt::format("store_derivatives(job, a, {}, {}, {})", length, step.to.stride, step.to.offset);
      case StepKind::seed: return fmt::format("seed(job, y, {})", length);
      case StepKind::channel_affine:
        return fmt::format("channel_affine(job, a, y, {}, {}, {:d}, {}, {}, {})", plane ? "1" : lines,
                           plane ? lines : std::to_string(length), plane, place(step.subtract),
                           place(step.weights), place(step.bias));
      case StepKind::channel_sums:
        return fmt::format("channel_sums(a, b, {}, job->gradient + {}, {}, {})", step.in[1] != none,
                           step.weights, lines, length);
      case StepKind::transpose: return fmt::format("transpose_rows(a, y, job->rows, {}, {})", outer, length);
      case StepKind::copy_columns:
        return fmt::format("copy_columns(a + {}, {}, y + {}, {}, {}, {})", step.from.offset, step.from.stride,
                           step.to.offset, step.to.stride, lines, length);
      case StepKind::softmax:
      case StepKind::log_softmax:
        return fmt::format("{}(a, y, {}, {}, {})", kind_name(step), lines, length, inner);
      case StepKind::softmax_backward:
      case StepKind::log_softmax_backward:
        return fmt::format("{}(a, b, y, {}, {}, {})", kind_name(step), lines, length, inner);
      case StepKind::weigh_rows: return fmt::format("weigh_rows(job, a, b, y, {})", length);
      case StepKind::standardize:
        return fmt::format("standardize(a, y, z, {}, job->rows, {}, {})", step.out[1] != none, length,
                           source_.literal(step.number));
      case StepKind::standardize_backward:
        return fmt::format("standardize_backward(a, b, c, y, job->rows, {})", length);
      case StepKind::dropout:
        return fmt::format("dropout(job, a, y, {}, {}, {}, {}U, {})", outer, length, step.layer,
                           random::dropout_threshold(step.number), source_.literal(1 / (1 - step.number)));
      default:
        if (step.loss == Loss::cross_entropy) return fmt::format("cross_entropy(job, a, b, y, {})", length);
        return fmt::format("cell_losses(job, {}, {}, a, b, y, {}, {}, {:d}, {}, {})",
                           static_cast<int>(step.loss), source_.literal(step.number), plane ? 1 : outer,
                           plane ? outer : length, plane, place(step.subtract), place(step.weights));
    }
  }

  [[nodiscard]] std::string fused_call(std::size_t index) const {
    const Step& step = plan_.steps[index];
    std::string call = fmt::format("{}({}", name_of(index), step.by_row ? "&image" : "job");
    const auto pass = [&](std::size_t slot, std::size_t width) {
      call += slot == none ? ", 0" : fmt::format(", tile + {}", plan_.slots[slot].offset);
      if (slot != none && step.by_row && !plan_.slots[slot].one_row)
        call += fmt::format(" + row * {}", width);
    };
    for (std::size_t i = 0; i < step.in.size(); ++i) pass(step.in[i], step.in_widths[i]);
    if (plan_.rows_in_lanes && step.kind == StepKind::product_gradient)
      return call + fmt::format(", 0, tile + {});\n", plan_.spare_offset);
    for (std::size_t i = 0; i < step.out.size(); ++i) pass(step.out[i], step.out_widths[i]);
    return call + ");\n";
  }

  [[nodiscard]] std::string fused_calls(std::size_t start, std::size_t end, const std::string& indent) const {
    std::string calls;
    for (; start < end; start = plan_.end_of_run(start)) {
      if (!plan_.steps[start].by_row) {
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
    source_.append(fmt::format(
        "\nkernel void {}(JOB_PARAMETERS, SLOT_PARAMETERS) {{\n  Job job = JOB_FROM_PARAMETERS;\n",
        step_kernel(index)));
    if (step.slices > 1) {
      source_.append(
          fmt::format("  const int first = take_slice(&job, {});\n  a += first * {};\n  b += first * {};\n",
                      plan_.gradient_stride(), step.in_widths[0], step.in_widths[1]));
    }
    source_.append(fmt::format("  {}(&job, a, b, c, y, z);\n}}\n", name_of(index)));
  }

  const Plan& plan_;
  Source source_;
  std::string pack_calls_;
  std::size_t packed_vectors_ = 0;
};

}  // namespace

Source network_library(const Plan& plan, Team team) {
  Source source(plan.type(), plan.tuning, team, "int");
  const auto code = [](Loss loss) { return std::to_string(static_cast<int>(loss)); };
  source.append("\n");
  source.define({{"LOSS_MEAN_SQUARED", code(Loss::mean_squared)},
                 {"LOSS_FORMULA", code(Loss::formula)},
                 {"LOSS_HUBER", code(Loss::huber)},
                 {"LOSS_CROSS_ENTROPY", code(Loss::cross_entropy)},
                 {"LOSS_BINARY_CROSS_ENTROPY", code(Loss::binary_cross_entropy)}});
  for (const std::string_view file : {"job.cl", "rows.cl", "loss.cl"}) source.include(file);
  return source;
}

NetworkSource generate(const Plan& plan) { return Generator(plan).run(); }

std::string step_kernel(std::size_t step) { return fmt::format("run_step{}", step); }

std::size_t work_items(const Plan& plan, const Step& step, std::size_t rows) {
  if (step.is_product()) return ProductForm(step, plan).tiles(rows);
  if (step.kind == StepKind::channel_sums) return ceil_div(step.lines.length, plan.tuning.lanes);
  return rows * ceil_div(step.widest_row(), plan.tuning.lanes);
}

}  // namespace flatnet::opencl
