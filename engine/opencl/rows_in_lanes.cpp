// Prints a dense layer and its gradient for a CPU's tile that has a row in each lane.
#include "core/basics.hpp"
#include "opencl/product_macros.hpp"
#include "opencl/step_code.hpp"

namespace flatnet::opencl {
namespace {

void instantiate_product(Source& source, const Plan& plan, const std::string& head, Extent result, bool light,
                         Macros macros) {
  const RegisterTile tile = plan.tuning.register_tile(result.rows, result.columns);
  extend(macros, {{"SIGNATURE", head},
                  {"ROWS", std::to_string(result.rows)},
                  {"COLUMNS", std::to_string(result.columns)},
                  {"TILE_ROWS", std::to_string(tile.rows)},
                  {"TILE_VECTORS", std::to_string(tile.vectors)},
                  {"WHOLE_TILES", flag(result.rows % tile.rows == 0)},
                  {"EPILOGUE_LOOP", light ? "UNROLL" : "ROLLED"}});
  source.product(macros);
}

/// Prints a forward or transposed product. The left operand is the weights, straight from the flat array, and
/// the right is the slot, so the result's columns are the tile's rows.
void dense(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  const FusedProduct& product = *step.product();
  const bool ahead = product.contract.role == ir::Contract::Role::forward;
  const std::size_t inputs = product.contract.geometry.channels;
  const std::size_t units = product.contract.geometry.filters;
  const std::string access = "*(global vec*)({0} + (row) * TILE_LANES + (column))";
  Macros macros = epilogue_macros(source, step, name, {access, access + " = {2}"});
  extend(macros,
         {{"DEPTH", std::to_string(ahead ? inputs : units)},
          {"LEFT", fmt::format("(job->weights + {})", product.contract.weights)},
          {"LEFT_START(row)", fmt::format("((row) * {})", ahead ? 1 : units)},
          {"LEFT_STEP", std::to_string(ahead ? units : 1)},
          {"RIGHT(k, v)", "((global const vec*)(x0 + (k) * TILE_LANES + first_column))[v]"},
          {"START(row, column, count)",
           product.bias == none ? "ZERO" : fmt::format("(vec)(job->weights[{} + (row)])", product.bias)}});
  instantiate_product(source, plan, signature(plan, step, name), {ahead ? units : inputs, plan.tile_rows()},
                      is_light(product.epilogue), macros);
}

/// Returns the body of a gradient's function. The deltas of the `transposed_units` go through the spare slot
/// into a product, which this prints. The remaining units sum their lanes.
std::string gradient(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  const std::size_t lanes = plan.tuning.lanes;
  const ir::Contract& contract = step.product()->contract;
  const std::size_t inputs = contract.geometry.channels;
  const std::size_t units = contract.geometry.filters;
  const std::size_t transposed = transposed_units(units, lanes);
  const std::size_t stride = round_up(transposed, lanes);
  std::string calls;
  if (transposed > 0) {
    const std::string address =
        fmt::format("job->gradient + {} + (row) * {} + (column)", contract.weights, units);
    instantiate_product(
        source, plan, signature(plan, step, name + "_sums"), {inputs, transposed}, transposed % lanes == 0,
        {{"DEPTH", "job->rows"},
         {"LEFT", "x0"},
         {"LEFT_START(row)", "((row) * TILE_LANES)"},
         {"LEFT_STEP", "1"},
         {"RIGHT(k, v)",
          fmt::format("*(global const vec*)(spare + (k) * {} + min(first_column + (v) * LANES, {}))", stride,
                      stride - lanes)},
         {"EPILOGUE(sum, row, column, count)",
          fmt::format("store_global(load_global({0}, count) + (sum), {0}, count)", address)}});
    calls = fmt::format(
        "  store_lanes(x1, {0}, job->rows, spare, {0}, 1);\n  {1}_sums(job, x0, x1, spare);\n", stride, name);
  }
  if (transposed == units) return calls;
  return calls +
         fmt::format(
             "  for (int unit = {}; unit < {}; ++unit)\n    sum_lanes(job, x0, x1 + unit * TILE_LANES, true, "
             "{}, job->gradient + {} + unit, {});\n",
             transposed, units, inputs, contract.weights, units);
}

}  // namespace

void append_lane_product(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  if (!step.adds_to_gradient()) return dense(source, plan, step, name);
  const std::string body = gradient(source, plan, step, name);
  source.append(fmt::format("\n{} {{\n{}}}\n", signature(plan, step, name), body));
}

}  // namespace flatnet::opencl
