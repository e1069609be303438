#include "opencl/product_macros.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "opencl/step_code.hpp"

namespace flatnet::opencl {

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
      columns_(role_ == Role::transposed ? geometry_.group_channels() : geometry_.group_filters()),
      depth_(role_ == Role::transposed ? geometry_.group_filters() : geometry_.group_channels()),
      tile_(tuning_.register_tile(role_ == Role::gradient ? geometry_.fan_in() : 0, columns_)) {
  // Rows that share a tap share the work of finding it.
  const bool sliding_gradient = role_ == Role::gradient && !geometry_.is_dense();
  if (sliding_gradient && depth_ % 4 == 0 && depth_ % tile_.rows != 0) tile_.rows = 4;
  whole_tiles_ = role_ == Role::gradient ? geometry_.fan_in() % tile_.rows == 0
                                         : plan.path == Path::fused && tuning_.style == Style::cpu &&
                                               geometry_.is_dense() && plan.tile_rows % tile_.rows == 0;
  // One vector leaves registers for twice the sums, and whole tiles need no address for each row.
  const std::size_t height = role_ == Role::gradient ? geometry_.fan_in() : plan.tile_rows;
  if (whole_tiles_ && geometry_.is_dense() && tuning_.style == Style::cpu && tile_.vectors == 1 &&
      2 * tile_.rows <= tuning_.accumulators && height % (2 * tile_.rows) == 0)
    tile_.rows *= 2;
}

std::size_t ProductForm::panels() const { return ceil_div(columns_, tile_.vectors * tuning_.lanes); }

std::size_t ProductForm::tiles(std::size_t rows) const {
  const Shape result = role_ == Role::forward ? geometry_.output() : geometry_.input();
  const std::size_t height = role_ == Role::gradient ? geometry_.fan_in() : rows * result.pixels();
  return geometry_.groups * panels() * ceil_div(height, tile_.rows);
}

std::size_t ProductForm::packed_vectors() const {
  if (role_ == Role::gradient) return 0;
  return geometry_.groups * panels() * geometry_.taps() * depth_ * tile_.vectors;
}

std::string ProductForm::pack_call(std::size_t packed_offset) const {
  const bool ahead = role_ == Role::forward;
  return fmt::format("pack(weights + {}, packed + {}, {}, {}, {}, {}, {}, {}, {}, {}, {});",
                     product_.contract.weights, packed_offset, geometry_.groups, geometry_.taps(), depth_,
                     columns_, tile_.vectors, geometry_.group_filters(),
                     geometry_.group_channels() * geometry_.filters, ahead ? geometry_.filters : 1,
                     ahead ? 1 : geometry_.filters);
}

Macros ProductForm::forward_macros() const {
  return {
      {"ROWS", fmt::format("(job->rows * {})", geometry_.output().pixels())},
      {"LEFT_START(row)",
       fmt::format("({} * {} + group * DEPTH)",
                   geometry_.is_dense() ? "(row)" : "input_pixel(WINDOW, row, segment)", geometry_.channels)},
      {"START(row, column, count)",
       product_.bias == none
           ? "ZERO"
           : fmt::format("load_global(job->weights + {} + group * COLUMNS + (column), count)",
                         product_.bias)}};
}

Macros ProductForm::backward_macros() const {
  return {
      {"ROWS", fmt::format("(job->rows * {})", geometry_.input().pixels())},
      {"LEFT_START(row)",
       fmt::format("({} * {} + group * DEPTH)",
                   geometry_.is_dense() ? "(row)" : "output_pixel(WINDOW, row, segment)", geometry_.filters)},
      {"START(row, column, count)", "ZERO"}};
}

// The sum runs over the job's rows: as the depth of a dense layer, or as a segment for each output pixel.
Macros ProductForm::gradient_macros() const {
  const bool dense = geometry_.is_dense();
  const std::string pixels = fmt::format("(job->rows * {})", geometry_.output().pixels());
  const std::string in_pass = fmt::format("min({} - DONE, 1024)", pixels);
  const std::string tap = fmt::format("({} / {})", depth_ % tile_.rows == 0 ? "first_row" : "(row)", depth_);
  const std::string sliding =
      fmt::format("(input_pixel(WINDOW, DONE + segment, {0}) * {1} + (group - {0}) * {2} + (row))", tap,
                  geometry_.channels, depth_);
  const std::string cell = fmt::format("job->gradient + {} + (row) * {} + group * COLUMNS + (column)",
                                       product_.contract.weights, geometry_.filters);
  return {{"ROWS", std::to_string(geometry_.fan_in())},
          {"PASSES", fmt::format("CEIL_DIV({}, 1024)", pixels)},
          {"DONE", "(pass * 1024)"},
          {"SEGMENTS", dense ? "1" : in_pass},
          {"DEPTH", dense ? in_pass : "1"},
          {"LEFT_START(row)", dense ? "(DONE * LEFT_STEP + (row))" : sliding},
          {"LEFT_STEP", std::to_string(geometry_.channels)},
          {"RIGHT(k, v)", fmt::format("LOAD(x1 + (DONE + segment) * {0} + group * COLUMNS + min(first_column "
                                      "+ (v) * LANES, {1}) + (k) * {0})",
                                      geometry_.filters, (columns_ - 1) / tuning_.lanes * tuning_.lanes)},
          {"START(row, column, count)", "ZERO"},
          {"EPILOGUE(sum, row, column, count)",
           fmt::format("store_global(load_global({0}, count) + (sum), {0}, count)", cell)}};
}

Macros ProductForm::macros(Source& source, const std::string& name, std::size_t packed_offset) const {
  // Unrolling a long activation, or many partial stores, only slows the build.
  const bool unrolled =
      tuning_.style == Style::gpu ||
      (is_light(product_.epilogue) && (columns_ % tuning_.lanes == 0 || tile_.vectors == 1));
  Macros all{{"SIGNATURE", signature(plan_, step_, name)},
             {"GROUPS", std::to_string(geometry_.groups)},
             {"COLUMNS", std::to_string(columns_)},
             {"TILE_ROWS", std::to_string(tile_.rows)},
             {"TILE_VECTORS", std::to_string(tile_.vectors)},
             {"WHOLE_TILES", whole_tiles_ ? "1" : "0"},
             {"LEFT", "x0"},
             {"PADDED", geometry_.is_dense() ? "0" : "1"},
             {"EPILOGUE_LOOP", unrolled ? "UNROLL" : "ROLLED"}};
  const auto extend = [&](const Macros& more) { all.insert(all.end(), more.begin(), more.end()); };
  if (!geometry_.is_dense()) extend({{"WINDOW", window_literal(geometry_)}});
  if (role_ == Role::gradient) {
    extend(gradient_macros());
    return all;
  }
  extend({{"PASSES", "1"},
          {"SEGMENTS", std::to_string(geometry_.taps())},
          {"DEPTH", std::to_string(depth_)},
          {"LEFT_STEP", "1"},
          {"RIGHT(k, v)", fmt::format("(job->packed + {} + packed_index(group, panel, segment * DEPTH + (k), "
                                      "panels, SEGMENTS * DEPTH, TILE_VECTORS))[v]",
                                      packed_offset)}});
  extend(role_ == Role::forward ? forward_macros() : backward_macros());
  const std::string cells =
      fmt::format("{{0}} + (row) * {} + group * COLUMNS + (column), lanes_at(column, COLUMNS))",
                  geometry_.groups * columns_);
  extend(epilogue_macros(source, step_, name, "load_tile(" + cells, "store_tile({1}, " + cells));
  return all;
}

}  // namespace flatnet::opencl
