#include "opencl/library_calls.hpp"

#include "core/random.hpp"
#include "expr/literal.hpp"
#include "opencl/product_macros.hpp"

namespace flatnet::opencl {

std::string LibraryCalls::call(const ir::Load& load, const Step& step) const {
  const SlotUse y = step.out[0];
  const auto rows_of = [&](const char* data) {
    if (plan_.rows_in_lanes)
      return fmt::format("load_lanes(job, job->{0}s, job->{0}_stride, y0, {1})", data, y.width);
    return fmt::format("load_rows(job, job->{0}s, job->{0}_stride, y0, {1}, {2})", data, y.pitch(), y.width);
  };
  switch (load.port) {
    case ir::Load::Port::inputs: return rows_of("input");
    case ir::Load::Port::targets: return rows_of("target");
    case ir::Load::Port::direction: break;
  }
  return fmt::format("{}(job, y0, {})", plan_.rows_in_lanes ? "direction_lanes" : "load_direction",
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
      return plan_.rows_in_lanes ? from_lanes("output")
                                 : fmt::format("store_rows(job, x0, {}, {})", pitch, width);
    case ir::Store::Port::derivatives:
      if (plan_.rows_in_lanes) return from_lanes("derivative");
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
  if (plan_.rows_in_lanes)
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

std::string LibraryCalls::call(const ir::Gather& gather, const std::string& name) const {
  return fmt::format("gather_places(x0, y0, {0}_starts, {0}_sources, {1} * {2}, {3}, {4}, {5})", name,
                     outer(), gather.from.outer, gather.from.length, gather.length(),
                     gather.from.inner * inner());
}

}  // namespace flatnet::opencl
