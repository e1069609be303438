#include "opencl/library_calls.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include "core/random.hpp"
#include "expr/literal.hpp"
#include "opencl/product_macros.hpp"

namespace flatnet::opencl {

std::string LibraryCalls::call(const ir::Load& load, const Step& step) const {
  const SlotUse y = step.out[0];
  const auto rows_of = [&](const char* data) {
    if (plan_.rows_in_lanes())
      return fmt::format("load_lanes(job, job->{0}s, job->{0}_stride, y0, {1})", data, y.width);
    return fmt::format("load_rows(job, job->{0}s, job->{0}_stride, y0, {1}, {2})", data, y.pitch(), y.width);
  };
  switch (load.port) {
    case ir::Load::Port::inputs:
      return plan_.goal.sparse ? fmt::format("expand_rows(job, y0, {})", y.pitch()) : rows_of("input");
    case ir::Load::Port::targets: return rows_of("target");
    case ir::Load::Port::direction: break;
  }
  return fmt::format("{}(job, y0, {})", plan_.rows_in_lanes() ? "direction_lanes" : "load_direction",
                     y.pitch());
}

std::string LibraryCalls::call(const ir::Store& store, const Step& step) const {
  const std::size_t width = step.in[0].width;
  const std::size_t pitch = step.in[0].pitch();
  const auto from_lanes = [&](const char* data) {
    return fmt::format(
        "store_lanes(x0, {0}, job->rows, job->{1}s + job->first * job->{1}_stride + job->direction * {2}, "
        "job->{1}_stride, {3})",
        width, data, store.to.offset, store.to.stride);
  };
  switch (store.port) {
    case ir::Store::Port::outputs:
      return plan_.rows_in_lanes() ? from_lanes("output")
                                   : fmt::format("store_rows(job, x0, {}, {})", pitch, width);
    case ir::Store::Port::derivatives:
      if (plan_.rows_in_lanes()) return from_lanes("derivative");
      return fmt::format("store_derivatives(job, x0, {}, {}, {}, {})", pitch, width, store.to.stride,
                         store.to.offset);
    case ir::Store::Port::losses: break;
  }
  return "store_losses(job, x0, x1)";
}

std::string LibraryCalls::call(const ir::Mask& mask, const Step& /*step*/) const {
  return fmt::format("dropout_mask(job, y0, {}, {}, {}, {}U, {})", mask.pixels, mask.channels, mask.layer,
                     random::dropout_threshold(mask.rate), expr::literal(1 / (1 - mask.rate), plan_.type()));
}

std::string LibraryCalls::call(const ir::Accumulate& sums, const Step& step) const {
  const auto [start, channels] = sums.weights;
  if (plan_.rows_in_lanes())
    return fmt::format("sum_lanes(job, x0, x0, false, {}, job->gradient + {}, 1)", channels, start);
  return fmt::format("channel_sums(x0, job->gradient + {}, job->rows * {}, {})", start,
                     step.in[0].width / channels, channels);
}

std::string LibraryCalls::call(const ir::Piece& piece, const Step& step) const {
  // Only the rows of a single run are ever padded.
  const auto stride = [&](ir::Runs runs, SlotUse use) {
    return use.padding > 0 ? use.pitch() : runs.stride * inner();
  };
  return fmt::format("copy_columns(x0 + {}, {}, y0 + {}, {}, {} * {}, {})", piece.from.offset * inner(),
                     stride(piece.from, step.in[0]), piece.to.offset * inner(), stride(piece.to, step.out[0]),
                     outer(), piece.runs, piece.length * inner());
}

std::string LibraryCalls::call(const ir::Transpose& shape, const Step& /*step*/) {
  return fmt::format("transpose_rows(x0, y0, job->rows, {}, {})", shape.outer, shape.length);
}

std::string LibraryCalls::call(const FusedPool& fused, const Step& step) {
  using enum ir::Pool::Role;
  const ir::Pool& pool = fused.pool;
  const std::string images =
      fmt::format("{}, job->rows, {}", window_literal(pool.geometry), pool.geometry.channels);
  switch (pool.role) {
    case pick: return fmt::format("pool_pick({}, x0, x1, y0)", images);
    case pick_transposed: return fmt::format("pool_backward({}, true, false, x0, x1, y0)", images);
    case average_transposed:
      return fmt::format("pool_backward({}, false, {}, x0, x0, y0)", images, pool.count_padding);
    case average:
    case max:
    case winners: break;
  }
  return fmt::format("pool({}, {}, {}, {}, x0, y0, y{}, {})", images, pool.role != average, fused.rectifies,
                     pool.count_padding, step.out.size() - 1, step.out.size() > 1);
}

std::string LibraryCalls::call(const ScatterOperand& operand, const Step& step) {
  return fmt::format("leave_for_scatter(job, x0, {}, {}, {})", step.in[0].width, operand.line,
                     operand.by_element);
}

auto LibraryCalls::call(const ir::Gather& gather, const Step& /*step*/, const std::string& name) const
    -> WithArrays {
  return {
      fmt::format("\nconstant int {0}_starts[] = {{{1}}};\nconstant int {0}_sources[] = {{{2}}};\n", name,
                  fmt::join(gather.starts, ", "), fmt::join(gather.sources, ", ")),
      fmt::format("gather_places(x0, y0, {0}_starts, {0}_sources, {1} * {2}, {3}, {4}, {5})", name, outer(),
                  gather.from.outer, gather.from.length, gather.length(), gather.from.inner * inner())};
}

auto LibraryCalls::call(const ir::Constant& constant, const Step& step, const std::string& name) const
    -> WithArrays {
  if (constant.values.empty()) return {"", fmt::format("fill_places(job, y0, {})", step.out[0].width)};
  std::string values;
  for (const double value : constant.values) values += expr::literal(value, plan_.type()) + ", ";
  return {fmt::format("\nconstant real {}_values[] = {{{}}};\n", name, values),
          fmt::format("fill_constant(job, {}_values, y0, {})", name, step.out[0].width)};
}

auto LibraryCalls::call(const ir::Corners& corners, const Step& step, const std::string& name) -> WithArrays {
  std::string levels;
  for (const ir::Corners::Level& level : corners.levels)
    levels +=
        fmt::format("\n    {}U, {}U, {:d},", fmt::join(level.strides, "U, "), level.entries, level.hashed);
  std::string cells;
  for (std::size_t axis = 0; axis < ir::Corners::most_axes; ++axis)
    cells += fmt::format("x{}, ", axis < step.in.size() ? axis : 0);
  return {fmt::format("\nconstant uint {}_levels[] = {{{}}};\n", name, levels),
          fmt::format("grid_corners(job, {}_levels, {}, {}, {}y0)", name, corners.levels.size(),
                      step.in.size(), cells)};
}

auto LibraryCalls::call(const ir::Lookup& lookup, const Step& /*step*/, const std::string& name)
    -> WithArrays {
  if (lookup.reads_sparse_rows())
    return {"",
            fmt::format("gather_non_zeros(job, job->weights + {}, {}, y0)", lookup.weights, lookup.features)};
  return {
      fmt::format("\nconstant int {}_starts[] = {{{}}};\n", name, part_starts(lookup)),
      fmt::format("{}(job, (Table){{job->weights + {}, {}_starts, {}, {}, {}, {}}}, x0, x1, y0)",
                  lookup.role == ir::Lookup::Role::gather ? "gather_entries" : "entry_products",
                  lookup.weights, name, lookup.parts.size(), lookup.features, lookup.bags, lookup.bag_size)};
}

std::string part_starts(const ir::Lookup& table) {
  std::string starts;
  for (const Range part : table.parts) starts += fmt::format("{}, ", part.start);
  return starts + std::to_string(table.entries());
}

}  // namespace flatnet::opencl
