#include "opencl/product_macros.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "ir/as_forward.hpp"
#include "opencl/step_code.hpp"

namespace flatnet::opencl {
namespace {

/// A gradient is summed over this many rows or pixels at a time, which keeps its rounding error small.
constexpr std::size_t pixels_in_pass = 1024;

}  // namespace

std::string window_literal(const Geometry& geometry) {
  const auto slide = [](const Slide& s) {
    return fmt::format("{{{}, {}, {}, {}, {}, {}, {}}}", s.input, s.output, s.taps, s.stride, s.dilation,
                       s.before, s.after);
  };
  return fmt::format("((Window){{{}, {}}})", slide(geometry.down), slide(geometry.across));
}

bool is_light(const expr::Program& program) {
  return std::ranges::all_of(program.nodes, [](const expr::Node& node) {
    using enum expr::Op;
    return arity(node.op) == 0 || node.op == relu || node.op == gate || node.op == add ||
           node.op == subtract || node.op == multiply;
  });
}

ProductForm::ProductForm(const Step& step, const Plan& plan)
    : plan_(plan),
      step_(step),
      product_(*step.product()),
      role_(product_.contract.role),
      geometry_(product_.contract.geometry),
      tuning_(plan.tuning),
      groups_(geometry_.is_depthwise() ? 1 : geometry_.groups),
      columns_((role_ == Role::transposed ? geometry_.channels : geometry_.filters) / groups_),
      depth_(role_ == Role::transposed ? geometry_.group_filters() : geometry_.group_channels()),
      tile_(tuning_.register_tile(role_ == Role::gradient ? geometry_.fan_in() : 0,
                                  geometry_.is_depthwise() ? 1 : columns_)) {
  if (sums_along_image_rows()) {
    // A register tile has channels of only one tap. Too few sums would wait for one another.
    constexpr std::size_t in_flight = 8;
    const auto cost = [&](std::size_t rows) {
      return ceil_div(depth_, rows) * std::max(in_flight, rows * tile_.vectors + 1);
    };
    tile_.rows = 1;
    for (std::size_t rows = 2; rows <= std::min(in_flight, tuning_.accumulators / tile_.vectors); ++rows) {
      if (cost(rows) < cost(tile_.rows)) tile_.rows = rows;
    }
  }
  whole_tiles_ = role_ == Role::gradient ? geometry_.fan_in() % tile_.rows == 0
                                         : plan.path() == Path::fused && geometry_.is_dense() &&
                                               plan.tile_rows() % tile_.rows == 0;
  // A tile that is one vector wide has registers for twice the rows, if it needs no address for each row.
  const std::size_t height = role_ == Role::gradient ? geometry_.fan_in() : plan.tile_rows();
  if (whole_tiles_ && geometry_.is_dense() && tile_.vectors == 1 && 2 * tile_.rows <= tuning_.accumulators &&
      height % (2 * tile_.rows) == 0)
    tile_.rows *= 2;
}

std::size_t ProductForm::panels() const { return ceil_div(columns_, tile_.vectors * tuning_.lanes); }

std::size_t ProductForm::weight_vectors() const {
  if (role_ == Role::gradient) return 0;
  return groups_ * panels() * geometry_.taps() * depth_ * tile_.vectors;
}

std::size_t ProductForm::packed_vectors() const {
  const bool reads_zeros = !geometry_.is_dense() && !sums_along_image_rows();
  const std::size_t zeros = role_ == Role::gradient ? 1 : ceil_div(depth_, tuning_.lanes);
  return weight_vectors() + (reads_zeros ? zeros : 0);
}

Call ProductForm::pack_call(std::size_t first_weight, std::size_t packed_offset) const {
  const bool ahead = role_ == Role::forward || geometry_.is_depthwise();
  return {fmt::format("pack(sharers, weights + {{}}, packed + {{}}, {}, {}, {}, {}, {}, {}, {}, {}, {});",
                      groups_, geometry_.taps(), depth_, columns_, tile_.vectors, geometry_.group_filters(),
                      geometry_.group_channels() * geometry_.filters, ahead ? geometry_.filters : 1,
                      ahead ? 1 : geometry_.filters),
          {first_weight + product_.contract.weights, packed_offset}};
}

Macros ProductForm::pixel_macros() const {
  const bool ahead = role_ == Role::forward;
  std::size_t rows = (ahead ? geometry_.output() : geometry_.input()).pixels();
  std::string pixel = geometry_.is_dense()
                          ? "(row)"
                          : fmt::format("{}_pixel(WINDOW, row, segment)", ahead ? "input" : "output");
  Macros macros;
  const Slide& down = geometry_.down;
  const Slide& across = geometry_.across;
  if (!ahead && down.stride * across.stride > 1 && down.stride <= down.input &&
      across.stride <= across.input) {
    const std::size_t size =
        round_up(ceil_div(down.input, down.stride) * ceil_div(across.input, across.stride), tile_.rows);
    rows = down.stride * across.stride * size;
    pixel = "output_pixel(WINDOW, max(RESULT_ROW(row), 0), segment)";
    macros = {{"RESULT_ROW(row)", fmt::format("pixel_by_phase(WINDOW, {}, row)", size)},
              {"HAS_SEGMENT", fmt::format("reaches_row(WINDOW, {}, first_row, segment)", size)}};
  }
  extend(macros, {{"ROWS", fmt::format("(job->rows * {})", rows)},
                  {"SEGMENTS", std::to_string(geometry_.taps())},
                  {"LEFT_START(row)", fmt::format("({} * {} + group * DEPTH)", pixel,
                                                  ahead ? geometry_.channels : geometry_.filters)},
                  {"PACKED_K(k)", "(segment * DEPTH + (k))"}});
  return macros;
}

bool ProductForm::sums_along_image_rows() const {
  return role_ == Role::gradient && geometry_.across.output >= 4 && geometry_.across.output <= pixels_in_pass;
}

// All of a register tile's rows belong to one tap. So a segment can be the part of an image row where that
// tap lands on the input, and the innermost loop needs no test for the padding.
Macros ProductForm::image_row_gradient_macros() const {
  const std::size_t width = geometry_.across.output;
  const std::size_t in_pass = pixels_in_pass / width;
  const std::string image_rows = fmt::format("(job->rows * {})", geometry_.down.output);
  const std::size_t tap_rows = round_up(depth_, tile_.rows);
  const std::string tap = fmt::format("(first_row / {})", tap_rows);
  const std::string channel = fmt::format("((row) - {} * {})", tap, tap_rows);
  const std::string across = fmt::format("WINDOW.across, {} % {}", tap, geometry_.across.taps);
  return {{"ROWS", std::to_string(geometry_.taps() * tap_rows)},
          {"RESULT_ROW(row)", fmt::format("({0} < {1} ? {2} * {1} + {0} : -1)", channel, depth_, tap)},
          {"PASSES", fmt::format("CEIL_DIV({}, {})", image_rows, in_pass)},
          {"SEGMENTS", fmt::format("min({0} - pass * {1}, {1})", image_rows, in_pass)},
          {"SEGMENT_START", fmt::format("((pass * {} + segment) * {} + min(first_output({}), {}))", in_pass,
                                        width, across, width - 1)},
          {"FIRST_INPUT", fmt::format("input_pixel(WINDOW, SEGMENT_START, {})", tap)},
          {"DEPTH", fmt::format("(FIRST_INPUT < 0 ? 0 : end_output({0}) - first_output({0}))", across)},
          {"LEFT_START(row)",
           fmt::format("(FIRST_INPUT * {} + group * {} + {})", geometry_.channels, depth_,
                       tap_rows == depth_ ? channel : fmt::format("min({}, {})", channel, depth_ - 1))},
          {"LEFT_STEP", std::to_string(geometry_.across.stride * geometry_.channels)}};
}

// A gradient's K dimension is the job's rows. A dense layer takes them as DEPTH, and a convolution as one
// segment for each image row or each pixel of its output.
Macros ProductForm::gradient_macros() const {
  const std::string address = fmt::format("job->gradient + {} + (row) * {} + group * COLUMNS + (column)",
                                          product_.contract.weights, geometry_.filters);
  Macros macros{
      {"RIGHT(k, v)", fmt::format("LOAD(x1 + SEGMENT_START * {0} + group * COLUMNS + min(first_column "
                                  "+ (v) * LANES, {1}) + (k) * {0})",
                                  geometry_.filters, (columns_ - 1) / tuning_.lanes * tuning_.lanes)},
      {"EPILOGUE(sum, row, column, count)",
       fmt::format("store_global(load_global({0}, count) + (sum), {0}, count)", address)}};
  if (sums_along_image_rows()) {
    extend(macros, image_row_gradient_macros());
    return macros;
  }
  const bool dense = geometry_.is_dense();
  const std::string pixels = fmt::format("(job->rows * {})", geometry_.output().pixels());
  const std::string in_pass = fmt::format("min({} - PASS_START, {})", pixels, pixels_in_pass);
  const std::string tap = fmt::format("({} / {})", depth_ % tile_.rows == 0 ? "first_row" : "(row)", depth_);
  const std::string sliding =
      fmt::format("(input_pixel(WINDOW, SEGMENT_START, {0}) * {1} + (group - {0}) * {2} + (row))", tap,
                  geometry_.channels, depth_);
  extend(macros, {{"ROWS", std::to_string(geometry_.fan_in())},
                  {"PASSES", fmt::format("CEIL_DIV({}, {})", pixels, pixels_in_pass)},
                  {"PASS_START", fmt::format("(pass * {})", pixels_in_pass)},
                  {"SEGMENT_START", "(PASS_START + segment)"},
                  {"SEGMENTS", dense ? "1" : in_pass},
                  {"DEPTH", dense ? in_pass : "1"},
                  {"LEFT_START(row)", dense ? "(PASS_START * LEFT_STEP + (row))" : sliding},
                  {"LEFT_STEP", std::to_string(geometry_.channels)}});
  return macros;
}

// Each register tile at an image's edge gets its own code for every tap across, so the window must be narrow.
std::optional<Geometry> ProductForm::by_image_rows() const {
  const std::optional<Geometry> g = ir::as_forward(product_.contract);
  const bool suits = g && !geometry_.is_dense() && plan_.path() == Path::fused && g->across.output >= 4 &&
                     std::max({g->across.taps, g->across.before, g->across.after}) <= 8;
  return suits ? g : std::nullopt;
}

void ProductForm::append_by_image_rows(Source& source, const std::string& name, const Geometry& g,
                                       const Macros& shared) const {
  const std::string tap = fmt::format("({}((top + segment) * TAPS + tap))",
                                      role_ == Role::transposed ? fmt::format("{} - ", g.taps() - 1) : "");
  const std::size_t input_pitch = g.across.input * g.channels;
  std::string calls;
  for (const TileRun run : tile_runs(g.across.output, tuning_.accumulators, tile_.vectors, &g.across)) {
    const std::string function = fmt::format("{}_from{}", name, run.first_row);
    Macros macros = shared;
    extend(macros,
           {{"SIGNATURE", fmt::format("INLINE void {}(const Job* job, int top, int tap_rows{})", function,
                                      slot_parameters(plan_, step_))},
            {"ROWS", std::to_string(run.tiles * run.rows)},
            {"TILE_ROWS", std::to_string(run.rows)},
            {"WHOLE_TILES", "1"},
            {"SEGMENTS", "tap_rows"},
            {"TAPS", std::to_string(g.across.taps)},
            {"TAP_STEP", std::to_string(g.across.dilation * g.channels)},
            {"ON_INPUT(i, tap)",
             run.inside ? "1" : fmt::format("(input_at(WINDOW.across, {} + (i), tap) >= 0)", run.first_row)},
            {"LEFT_START(row)",
             fmt::format("(segment * {} + place_of(WINDOW.across, {} + (row), 0) * {} + group * DEPTH)",
                         g.down.dilation * input_pitch, run.first_row, g.channels)},
            {"PACKED_K(k)", fmt::format("({} * DEPTH + (k))", tap)}});
    source.product(macros);
    calls += fmt::format("{}(job, top, tap_rows, x", function);
    for (std::size_t k = 0; k < step_.out.size(); ++k)
      calls += fmt::format(", y{} + result + {}", k, run.first_row * g.filters);
    calls += "); ";
  }
  source.instantiate("image_rows.cl", {{"SIGNATURE", signature(plan_, step_, name)},
                                       {"WINDOW", window_literal(g)},
                                       {"INPUT_PITCH", std::to_string(input_pitch)},
                                       {"RESULT_PITCH", std::to_string(g.across.output * g.filters)},
                                       {"TILES", calls}});
}

void ProductForm::append(Source& source, const std::string& name) const {
  // Unrolling a long activation, or many partial stores, only slows the build.
  const bool unrolled = is_light(product_.epilogue) && (columns_ % tuning_.lanes == 0 || tile_.vectors == 1);
  Macros all{{"GROUPS", std::to_string(groups_)},
             {"COLUMNS", std::to_string(columns_)},
             {"TILE_VECTORS", std::to_string(tile_.vectors)},
             {"DEPTHWISE", flag(geometry_.is_depthwise())},
             {"LEFT", "x0"},
             {"EPILOGUE_LOOP", unrolled ? "UNROLL" : "ROLLED"}};
  const std::optional<Geometry> forward = by_image_rows();
  if (!geometry_.is_dense()) extend(all, {{"WINDOW", window_literal(forward.value_or(geometry_))}});
  if (role_ != Role::gradient) {
    extend(
        all,
        {{"DEPTH", std::to_string(depth_)},
         {"LEFT_STEP", "1"},
         {"RIGHT(k, v)",
          fmt::format("(job->packed + packed_index(group, panel, PACKED_K(k), panels, {}, TILE_VECTORS))[v]",
                      geometry_.taps() * depth_)}});
    extend(all, pixel_epilogue_macros(source, step_, name, product_size(step_, 1)));
  }
  if (forward) return append_by_image_rows(source, name, *forward, all);
  extend(all, {{"SIGNATURE", signature(plan_, step_, name)},
               {"TILE_ROWS", std::to_string(tile_.rows)},
               {"WHOLE_TILES", flag(whole_tiles_ || sums_along_image_rows())},
               {"ZEROS", fmt::format("(global const real*)(job->packed + {})", weight_vectors())},
               {"PADDED", flag(!geometry_.is_dense() && !sums_along_image_rows())}});
  extend(all, role_ == Role::gradient ? gradient_macros() : pixel_macros());
  source.product(all);
}

}  // namespace flatnet::opencl
