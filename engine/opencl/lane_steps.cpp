#include "opencl/lane_steps.hpp"

#include "core/basics.hpp"
#include "opencl/product_macros.hpp"

namespace flatnet::opencl {
namespace {

void instantiate_product(Source& source, const Plan& plan, const std::string& name, Extent result, bool light,
                         Macros macros) {
  const RegisterTile tile = plan.tuning.register_tile(result.rows, result.columns);
  macros.insert(macros.end(), {{"SIGNATURE", fmt::format("INLINE void {}(STEP_PARAMETERS)", name)},
                               {"ROWS", std::to_string(result.rows)},
                               {"COLUMNS", std::to_string(result.columns)},
                               {"TILE_ROWS", std::to_string(tile.rows)},
                               {"TILE_VECTORS", std::to_string(tile.vectors)},
                               {"WHOLE_TILES", result.rows % tile.rows == 0 ? "1" : "0"},
                               {"FINISH_LOOP", light ? "UNROLL" : "ROLLED"},
                               {"GROUPS", "1"},
                               {"PASSES", "1"},
                               {"SEGMENTS", "1"},
                               {"PADDED", "0"}});
  source.instantiate("product.cl", macros);
}

/// The weights are the left side, straight from the flat array, and the lines of rows are the right.
void dense(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  const bool ahead = step.kind == StepKind::product;
  const std::size_t inputs = step.geometry.channels;
  const std::size_t units = step.geometry.filters;
  const auto cell = [](char slot) {
    return fmt::format("*(global vec*)({} + (row) * LINE + (column))", slot);
  };
  const auto operand = [&](std::size_t i) { return step.in[i] == none ? "ZERO" : cell("abc"[i]); };
  source.function(name + "_formula", step.program, 3);
  instantiate_product(
      source, plan, name, {ahead ? units : inputs, plan.tile_rows}, is_light(step.program),
      {{"DEPTH", std::to_string(ahead ? inputs : units)},
       {"LEFT", fmt::format("(job->weights + {})", step.weights)},
       {"LEFT_START(row)", fmt::format("((row) * {})", ahead ? 1 : units)},
       {"LEFT_STEP", std::to_string(ahead ? units : 1)},
       {"RIGHT(k, v)", "((global const vec*)(a + (k) * LINE + first_column))[v]"},
       {"START(row, column, count)",
        step.bias == none ? "ZERO" : fmt::format("(vec)(job->weights[{} + (row)])", step.bias)},
       {"ACTIVATION(x)", fmt::format("{}_formula(x, {}, {})", name, operand(1), operand(2))},
       {"FINISH(sum, row, column, count)",
        fmt::format("{}{} = ACTIVATION(sum)", step.out[1] == none ? "" : cell('z') + " = sum; ",
                    cell('y'))}});
}

std::string gradient(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  const std::size_t lanes = plan.tuning.lanes;
  const std::size_t inputs = step.geometry.channels;
  const std::size_t units = step.geometry.filters;
  const std::size_t turned = turned_units(units, lanes);
  const std::size_t stride = round_up(turned, lanes);
  std::string calls;
  if (turned > 0) {
    const std::string cell = fmt::format("job->gradient + {} + (row) * {} + (column)", step.weights, units);
    instantiate_product(
        source, plan, name + "_sums", {inputs, turned}, turned % lanes == 0,
        {{"DEPTH", "job->rows"},
         {"LEFT", "a"},
         {"LEFT_START(row)", "((row) * LINE)"},
         {"LEFT_STEP", "1"},
         {"RIGHT(k, v)",
          fmt::format("*(global const vec*)(z + (k) * {} + min(first_column + (v) * LANES, {}))", stride,
                      stride - lanes)},
         {"START(row, column, count)", "ZERO"},
         {"FINISH(sum, row, column, count)",
          fmt::format("store_global(load_global({0}, count) + (sum), {0}, count)", cell)}});
    calls = fmt::format("  store_lanes(b, {0}, job->rows, z, {0}, 1);\n  {1}_sums(job, a, b, c, y, z);\n",
                        stride, name);
  }
  if (turned == units) return calls;
  return calls + fmt::format(
                     "  for (int unit = {}; unit < {}; ++unit)\n    sum_lanes(job, a, b + unit * LINE, true, "
                     "0, {}, job->gradient + {} + unit, {});\n",
                     turned, units, inputs, step.weights, units);
}

std::string library_call(const Source& source, const Step& step) {
  const std::size_t width = step.lines.length;
  switch (step.kind) {
    case StepKind::load_inputs:
      return fmt::format("load_lanes(job, job->inputs, job->input_stride, y, {})", width);
    case StepKind::load_targets:
      return fmt::format("load_lanes(job, job->targets, job->target_stride, y, {})", width);
    case StepKind::store_outputs:
      return fmt::format(
          "store_lanes(a, {}, job->rows, job->outputs + job->first * job->output_stride, job->output_stride, "
          "1)",
          width);
    case StepKind::store_derivatives:
      return fmt::format(
          "store_lanes(a, {}, job->rows, job->derivatives + job->first * job->derivative_stride + "
          "job->direction * {}, job->derivative_stride, {})",
          width, step.to.offset, step.to.stride);
    case StepKind::seed: return fmt::format("seed_lanes(job, y, {})", width);
    case StepKind::channel_affine:
      return fmt::format("affine_lanes(job, a, y, {}, {}, {}, {})", width, place(step.subtract),
                         place(step.weights), place(step.bias));
    case StepKind::channel_sums:
      return fmt::format("sum_lanes(job, a, b, {}, 1, {}, job->gradient + {}, 1)", step.in[1] != none, width,
                         step.weights);
    case StepKind::copy_columns:
      return fmt::format("copy_columns(a + {} * LINE, 0, y + {} * LINE, 0, 1, {} * LINE)", step.from.offset,
                         step.to.offset, width);
    case StepKind::softmax: return fmt::format("softmax_lanes(a, y, {})", width);
    default:
      if (step.loss == Loss::cross_entropy)
        return fmt::format("cross_entropy_lanes(job, a, b, y, {})", width);
      return fmt::format("cell_loss_lanes(job, {}, {}, a, b, y, {}, {}, {})", static_cast<int>(step.loss),
                         source.literal(step.number), width, place(step.subtract), place(step.weights));
  }
}

}  // namespace

void append_lane_step(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  if (step.is_product() && !step.adds_to_gradient()) return dense(source, plan, step, name);
  const std::string body = step.is_product() ? gradient(source, plan, step, name)
                                             : fmt::format("  {};\n", library_call(source, step));
  source.append(fmt::format("\nINLINE void {}(STEP_PARAMETERS) {{\n{}}}\n", name, body));
}

}  // namespace flatnet::opencl
