#include "opencl/step_printer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "core/random.hpp"
#include "expr/literal.hpp"
#include "opencl/block_macros.hpp"
#include "opencl/product_macros.hpp"
#include "opencl/step_code.hpp"
#include "schedule/blocks.hpp"

namespace flatnet::opencl {
namespace {

/// Visits a step's operation. Apart from maps and products, each step is one call of a function in `cl/`.
struct StepPrinter {
  Source& source;
  const Plan& plan;
  const Step& step;
  const std::string& name;

  /// Prints the step's function, with one call as its body.
  template <class... Values>
  void call(fmt::format_string<Values...> pattern, Values&&... values) const {
    source.append(fmt::format("\n{} {{\n  {};\n}}\n", signature(plan, step, name),
                              fmt::format(pattern, std::forward<Values>(values)...)));
  }

  /// Prints a constant array, and returns its name.
  [[nodiscard]] std::string array(const char* type, const char* suffix, const std::string& list) const {
    source.append(fmt::format("\nconstant {} {}_{}[] = {{{}}};\n", type, name, suffix, list));
    return fmt::format("{}_{}", name, suffix);
  }

  [[nodiscard]] std::string reals(const char* suffix, const std::vector<double>& values) const {
    std::string list;
    for (const double value : values) list += expr::literal(value, plan.type()) + ", ";
    return array("real", suffix, list);
  }

  /// In either layout a slot is [outer()][width][inner()].
  [[nodiscard]] std::string_view outer() const { return plan.rows_in_lanes() ? "1" : "job->rows"; }
  [[nodiscard]] std::size_t inner() const { return plan.rows_in_lanes() ? plan.tile_rows() : 1; }

  void operator()(const FusedMap& /*map*/) const { append_map(source, plan, step, name); }

  void operator()(const FusedProduct& /*product*/) const {
    if (plan.rows_in_lanes()) return append_lane_product(source, plan, step, name);
    ProductForm(step, plan).append(source, name);
  }

  void operator()(const ir::MatMul& product) const {
    const RegisterTile tile = plan.is_gpu_style() ? RegisterTile{std::min<std::size_t>(4, product.rows), 1}
                                                  : plan.tuning.register_tile(product.rows, product.columns);
    const auto matrix_row = [](const char* slot, SlotUse use, ir::MatMul::Strides strides) {
      return fmt::format("{} + row * {} + (n) * {} + (i) * {}", slot, use.pitch(), strides.batch,
                         strides.row);
    };
    const auto pitch_of = [&](SlotUse use, ir::MatMul::Strides strides, std::size_t length) {
      return std::gcd(std::gcd(use.pitch(), product.batches > 1 ? strides.batch : 0),
                      std::gcd(strides.row, length));
    };
    const bool in_vectors = plan.is_gpu_style() && product.left.column == 1 &&
                            pitch_of(step.in[0], product.left, product.depth) % plan.tuning.lanes == 0;
    source.instantiate(
        "matmul.cl",
        {{"SIGNATURE", signature(plan, step, name)},
         {"BATCHES", std::to_string(product.batches)},
         {"ROWS", std::to_string(product.rows)},
         {"COLUMNS", std::to_string(product.columns)},
         {"DEPTH", std::to_string(product.depth)},
         {"TILE_ROWS", std::to_string(tile.rows)},
         {"TILE_VECTORS", std::to_string(tile.vectors)},
         {"LEFT_RUN", in_vectors ? "LANES" : "1"},
         {"RIGHT_PITCH", std::to_string(pitch_of(step.in[1], product.right, product.columns))},
         {"RESULT_PITCH", std::to_string(pitch_of(step.out[0], product.result, product.columns))},
         {"LEFT(n, i, k)",
          fmt::format("({} + (k) * {})", matrix_row("x0", step.in[0], product.left), product.left.column)},
         {"RIGHT(n, i)", fmt::format("({})", matrix_row("x1", step.in[1], product.right))},
         {"RESULT(n, i)", fmt::format("({})", matrix_row("y0", step.out[0], product.result))}});
  }

  /// A transfer has no function of its own. The fused kernel calls `spill` or `restore` for it.
  void operator()(const Transfer& /*transfer*/) const {}

  void operator()(const ir::Delay& /*delay*/) const {
    fail("only the host's streams have delays across rows");
  }

  void operator()(const ir::Load& load) const {
    const SlotUse y = step.out[0];
    const auto rows_of = [&](const char* data) {
      if (plan.rows_in_lanes())
        return call("load_lanes(job, job->{0}s, job->{0}_stride, y0, {1})", data, y.width);
      if (plan.is_gpu_style()) {
        return call("group_load_rows(job, job->{0}s, job->{0}_stride, y0, {1}, {2}, {3})", data, y.pitch(),
                    y.width, vectors_in_flight(plan, y.width));
      }
      call("load_rows(job, job->{0}s, job->{0}_stride, y0, {1}, {2})", data, y.pitch(), y.width);
    };
    switch (load.port) {
      case ir::Load::Port::inputs:
        return plan.goal.sparse ? call("expand_rows(job, y0, {})", y.pitch()) : rows_of("input");
      case ir::Load::Port::targets: return rows_of("target");
      case ir::Load::Port::direction: break;
    }
    call("{}(job, y0, {})", plan.rows_in_lanes() ? "direction_lanes" : "load_direction", y.pitch());
  }

  void operator()(const ir::Store& store) const {
    const std::size_t width = step.in[0].width;
    const std::size_t pitch = step.in[0].pitch();
    const auto from_lanes = [&](const char* data) {
      call(
          "store_lanes(x0, {0}, job->rows, job->{1}s + job->first * job->{1}_stride + job->direction * {2}, "
          "job->{1}_stride, {3})",
          width, data, store.to.offset, store.to.stride);
    };
    switch (store.port) {
      case ir::Store::Port::outputs:
        return plan.rows_in_lanes()
                   ? from_lanes("output")
                   : call("{}store_rows(job, x0, {}, {})", plan.is_gpu_style() ? "group_" : "", pitch, width);
      case ir::Store::Port::derivatives:
        if (plan.rows_in_lanes()) return from_lanes("derivative");
        return call("store_derivatives(job, x0, {}, {}, {}, {})", pitch, width, store.to.stride,
                    store.to.offset);
      case ir::Store::Port::losses: break;
    }
    call("store_losses(job, x0, x1)");
  }

  void operator()(const ir::Mask& mask) const {
    call("dropout_mask(job, y0, {}, {}, {}, {}U, {})", mask.pixels, mask.channels, mask.layer,
         random::dropout_threshold(mask.rate), expr::literal(1 / (1 - mask.rate), plan.type()));
  }

  void operator()(const ir::Accumulate& sums) const {
    const auto [start, channels] = sums.weights;
    if (plan.rows_in_lanes())
      return call("sum_lanes(job, x0, x0, false, {}, job->gradient + {}, 1)", channels, start);
    call("channel_sums(x0, job->gradient + {}, job->rows * {}, {})", start, step.in[0].width / channels,
         channels);
  }

  void operator()(const ir::Piece& piece) const {
    // A slot is padded only where the piece has one run in each row, so the pitch is then the runs' stride.
    const auto stride = [&](ir::Runs runs, SlotUse use) {
      return use.padding > 0 ? use.pitch() : runs.stride * inner();
    };
    const auto offset = [&](ir::Runs runs) {
      return fmt::format("{}{}", runs.offset * inner(),
                         runs.per_step > 0 ? fmt::format(" + job->time * {}", runs.per_step * inner()) : "");
    };
    call("copy_columns(x0 + {}, {}, y0 + {}, {}, {} * {}, {})", offset(piece.from),
         stride(piece.from, step.in[0]), offset(piece.to), stride(piece.to, step.out[0]), outer(), piece.runs,
         piece.length * inner());
  }

  void operator()(const ir::Transpose& shape) const {
    call("transpose_rows(x0, y0, job->rows, {}, {})", shape.outer, shape.length);
  }

  void operator()(const FusedPool& fused) const {
    using enum ir::Pool::Role;
    const ir::Pool& pool = fused.pool;
    const std::string images =
        fmt::format("{}, job->rows, {}", window_literal(pool.geometry), pool.geometry.channels);
    switch (pool.role) {
      case pick: return call("pool_pick({}, x0, x1, y0)", images);
      case pick_transposed: return call("pool_backward({}, true, false, x0, x1, y0)", images);
      case average_transposed:
        return call("pool_backward({}, false, {}, x0, x0, y0)", images, pool.count_padding);
      case average:
      case max:
      case winners: break;
    }
    call("pool({}, {}, {}, {}, x0, y0, y{}, {})", images, pool.role != average, fused.rectifies,
         pool.count_padding, step.out.size() - 1, step.out.size() > 1);
  }

  void operator()(const ScatterOperand& operand) const {
    call("leave_for_scatter(job, x0, {}, {}, {})", step.in[0].width, operand.first_row, operand.by_element);
  }

  void operator()(const ir::Gather& gather) const {
    const std::string starts = array("int", "starts", fmt::to_string(fmt::join(gather.starts, ", ")));
    const std::string sources = array("int", "sources", fmt::to_string(fmt::join(gather.sources, ", ")));
    const std::string factors =
        gather.factors.empty() ? "false, 0" : "true, " + reals("factors", gather.factors);
    call("gather_places(x0, y0, {}, {}, {}, {} * {}, {}, {}, {})", starts, sources, factors, outer(),
         gather.from.outer, gather.from.length, gather.length(), gather.from.inner * inner());
  }

  void operator()(const ir::Constant& constant) const {
    if (constant.values.empty()) return call("fill_places(job, y0, {})", step.out[0].width);
    call("fill_constant(job, {}, y0, {})", reals("values", constant.values), step.out[0].width);
  }

  void operator()(const ir::Corners& corners) const {
    std::string levels;
    for (const ir::Corners::Level& level : corners.levels)
      levels +=
          fmt::format("\n    {}U, {}U, {:d},", fmt::join(level.strides, "U, "), level.entries, level.hashed);
    std::string cells;
    for (std::size_t axis = 0; axis < ir::Corners::most_axes; ++axis)
      cells += fmt::format("x{}, ", axis < step.in.size() ? axis : 0);
    call("grid_corners(job, {}, {}, {}, {}y0)", array("uint", "levels", levels), corners.levels.size(),
         step.in.size(), cells);
  }

  void operator()(const ir::Lookup& lookup) const {
    if (lookup.reads_sparse_rows())
      return call("gather_non_zeros(job, job->weights + {}, {}, y0)", lookup.weights, lookup.features);
    call("{}(job, (Lookup){{job->weights + {}, {}, {}, {}, {}, {}}}, x0, x1, y0)",
         lookup.role == ir::Lookup::Role::gather ? "gather_entries" : "entry_products", lookup.weights,
         array("int", "starts", part_starts(lookup)), lookup.parts.size(), lookup.features, lookup.bags,
         lookup.bag_size);
  }
};

}  // namespace

void append_step(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  if (plan.is_gpu_style() && (step.product() != nullptr || step.adds_to_gradient()))
    return append_block_step(source, plan, step, name);
  std::visit(StepPrinter{source, plan, step, name}, step.operation);
}

std::string part_starts(const ir::Lookup& lookup) {
  std::string starts;
  for (const Range part : lookup.parts) starts += fmt::format("{}, ", part.start);
  return starts + std::to_string(lookup.entries());
}

}  // namespace flatnet::opencl
