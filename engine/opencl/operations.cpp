#include "opencl/operations.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/basics.hpp"
#include "opencl/commands.hpp"
#include "opencl/loop_guard.hpp"

namespace flatnet::opencl {
namespace {

/// `pattern` for each number below `count`, one after another.
std::string repeated(std::size_t count, fmt::format_string<std::size_t&> pattern) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += fmt::format(pattern, i);
  return text;
}

/// In the order of `Reduction::Kind`.
constexpr std::array<std::string_view, 8> reduction_names{"SUM", "MEAN",   "PRODUCT", "MIN",
                                                          "MAX", "ARGMIN", "ARGMAX",  "VARIANCE"};

/// The panel of `ops::gemm`, whose sizes are not known when it is built.
RegisterTile general_tile(const Tuning& tuning) { return tuning.register_tile(0, 1024); }

}  // namespace

Tuning Operations::tuning(DType type) const { return tuning_for(backend_.info(), type); }

void Operations::map(const expr::Program& program, std::span<const Matrix> inputs,
                     std::span<const double> scalars, const Matrix& out) {
  const Tuning tuned = tuning(out.type);
  Source source(out.type, tuned, Team::grid, "long");
  // A spare input after the others keeps the commas right when there are none.
  source.function("formula", program, inputs.size() + 1, scalars.size());
  source.instantiate("cells.cl",
                     {{"PARAMETERS", repeated(inputs.size(), " OPERAND_PARAMETERS(x{})") +
                                         repeated(scalars.size(), ", real s{}")},
                      {"FORMULA", fmt::format("formula({}ZERO{})", repeated(inputs.size(), "OPERAND(x{}), "),
                                              repeated(scalars.size(), ", (vec)(s{})"))}});
  const bool flat = out.contiguous() && std::ranges::all_of(inputs, [&](const Matrix& input) {
                      return input.size() == 1 || (input.extent() == out.extent() && input.contiguous());
                    });
  const Extent extent = flat ? Extent{1, out.size()} : out.extent();
  Arguments arguments;
  arguments.matrix(out).longs(extent.rows, extent.columns);
  for (const Matrix& input : inputs) {
    arguments.buffer(input).longs(input.offset, input.rows == 1 ? 0 : input.stride);
    arguments.ints((flat ? input.size() : input.columns) > 1);
  }
  for (const double scalar : scalars) arguments.real(out.type, scalar);
  runtime_.launch(*runtime_.build(source.text()), "map_cells", arguments,
                  Grid::covering(tuned, extent.rows * ceil_div(extent.columns, tuned.lanes), out.size()));
}

std::shared_ptr<Program> Operations::update_program(const Update& update) {
  const DType type = update.state.type;
  const std::scoped_lock lock(rules_mutex_);
  for (const BuiltRule& built : rules_) {
    if (built.type == type && built.rule == *update.rule) return built.program;
  }
  const std::size_t scalars = update.scalars.size();
  Source source(type, tuning(type), Team::grid, "int");
  source.function("rule", *update.rule, 4, scalars);
  source.instantiate("update.cl", {{"SCALAR_PARAMETERS", repeated(scalars, ", real s{}")},
                                   {"RULE(values, gradient)",
                                    fmt::format("rule(values, values[0], values[1], values[2], gradient{})",
                                                repeated(scalars, ", (vec)(s{})"))}});
  rules_.push_back({*update.rule, type, runtime_.build(source.text())});
  return rules_.back().program;
}

void Operations::update(const Update& update) {
  const DType type = update.state.type;
  const Tuning tuned = tuning(type);
  Arguments arguments;
  arguments.matrix(update.state).matrix(update.gradients).ints(update.gradients.rows, update.state.columns);
  for (const double scalar : update.scalars) arguments.real(type, scalar);
  const std::size_t count = update.state.columns;
  runtime_.launch(*update_program(update), "update", arguments,
                  Grid::covering(tuned, ceil_div(count, tuned.lanes), count));
}

void Operations::reduce(const Reduction& reduction, const Matrix& x, const Matrix& out) {
  const Tuning tuned = tuning(x.type);
  Source source(x.type, tuned, Team::grid, "long");
  for (std::size_t i = 0; i < reduction_names.size(); ++i)
    source.define({{fmt::format("KIND_{}", reduction_names[i]), std::to_string(i)}});
  source.instantiate(
      "reduce.cl",
      {{"KIND", fmt::format("KIND_{}", reduction_names.at(static_cast<std::size_t>(reduction.kind)))}});
  const std::shared_ptr<Program> program = runtime_.build(source.text());

  const bool whole = reduction.per == Per::all;
  const bool along_rows = whole ? x.columns >= x.rows : reduction.per == Per::row;
  std::size_t lines = along_rows ? x.rows : x.columns;
  const std::size_t length = along_rows ? x.columns : x.rows;
  // Down a column each step is a new cache line, so a part is short enough for its neighbours to reuse pages.
  const std::size_t steps = along_rows && tuned.style == Style::cpu ? 512 : 64;
  std::size_t parts = ceil_div(length, steps * (along_rows ? tuned.lanes : 1));
  const std::size_t count = whole ? x.size() : length;
  const double divisor =
      reduction.kind == Reduction::Kind::sum ? 1 : static_cast<double>(count - (reduction.sample ? 1 : 0));

  const std::scoped_lock lock(scratch_mutex_);
  Matrix partials;
  std::size_t round = 0;
  const auto add_output = [&](Arguments& arguments) {
    if (whole) parts *= std::exchange(lines, 1);
    constexpr std::size_t words_in_partial = 3;
    partials = parts == 1
                   ? Matrix{}
                   : scratch_.at(round++ % 2).matrix(backend_, DType::i64, lines * parts, words_in_partial);
    arguments.buffer(partials)
        .buffer(out)
        .longs(out.offset)
        .ints(parts == 1)
        .real(x.type, divisor)
        .ints(reduction.root);
  };
  Arguments first;
  first.matrix(x).longs(x.rows, x.columns).buffer(reduction.factor).longs(reduction.factor.offset);
  first.ints(static_cast<bool>(reduction.factor), whole).longs(parts).ints(steps);
  const Grid grid =
      Grid::covering(tuned, parts * (along_rows ? lines : ceil_div(lines, tuned.lanes)), x.size());
  add_output(first);
  runtime_.launch(*program, along_rows ? "reduce_rows" : "reduce_columns", first, grid);
  while (parts > 1) {
    constexpr std::size_t run = 64;
    Arguments merge;
    merge.buffer(partials).longs(lines, parts).ints(run);
    parts = ceil_div(parts, run);
    add_output(merge);
    runtime_.launch(*program, "merge_parts", merge,
                    Grid::covering(tuned, lines * parts, lines * parts * run));
  }
}

std::shared_ptr<Program> Operations::matrix_program(DType type) {
  const Tuning tuned = tuning(type);
  const RegisterTile tile = general_tile(tuned);
  Source source(type, tuned, Team::grid, "long");
  source.define({{"PANEL_VECTORS", std::to_string(tile.vectors)}});
  source.include("pack.cl");
  source.include("matrices.cl");
  const std::string parameters =
      "global const real* a, long a_offset, long row_step, long depth_step, global const vec* packed, global "
      "real* c, long c_offset, long c_stride, long rows, long columns, long depth, real alpha, real beta";
  source.product({{"SIGNATURE", fmt::format("INLINE void multiply_block({})", parameters)},
                  {"ROWS", "rows"},
                  {"COLUMNS", "columns"},
                  {"DEPTH", "depth"},
                  {"TILE_ROWS", std::to_string(tile.rows)},
                  {"TILE_VECTORS", "PANEL_VECTORS"},
                  {"WHOLE_TILES", "0"},
                  {"LEFT_START(row)", "(a_offset + (row) * row_step)"},
                  {"LEFT", "a"},
                  {"LEFT_STEP", "depth_step"},
                  {"RIGHT(k, v)", "(packed + packed_index(0, panel, k, panels, depth, PANEL_VECTORS))[v]"},
                  {"EPILOGUE_LOOP", tuned.style == Style::gpu ? "UNROLL" : "ROLLED"},
                  {"EPILOGUE(sum, row, column, count)",
                   "blend(sum, alpha, beta, c + c_offset + (row) * c_stride + (column), count)"}});
  source.append(
      fmt::format("\nkernel void multiply({}) {{\n  multiply_block(a, a_offset, row_step, depth_step, "
                  "packed, c, c_offset, c_stride, rows, columns, depth, alpha, beta);\n}}\n",
                  parameters));
  return runtime_.build(source.text());
}

// Blocks bound the packed copy of b, and the time of one launch.
void Operations::generated_gemm(const Gemm& gemm) {
  const DType type = gemm.c.type;
  const Tuning tuned = tuning(type);
  const RegisterTile tile = general_tile(tuned);
  const std::shared_ptr<Program> program = matrix_program(type);
  const std::size_t panel = tile.vectors * tuned.lanes;
  const std::size_t room = std::max<std::size_t>(1, backend_.info().buffer_bytes / size_of(type) / panel);
  const std::size_t block_depth = std::min({gemm.depth(), std::size_t{1024}, room});
  const std::size_t block_columns = panel * std::min(4096 / panel, room / block_depth);
  constexpr std::size_t block_rows = 2048;

  const std::scoped_lock lock(scratch_mutex_);
  for (std::size_t j = 0; j < gemm.c.columns; j += block_columns) {
    const std::size_t columns = std::min(block_columns, gemm.c.columns - j);
    for (std::size_t k = 0; k < gemm.depth(); k += block_depth) {
      const std::size_t depth = std::min(block_depth, gemm.depth() - k);
      const Matrix packed = scratch_[0].matrix(backend_, type, depth, round_up(columns, panel));
      const std::size_t b_depth_step = gemm.transpose_b ? 1 : gemm.b.stride;
      const std::size_t b_column_step = gemm.transpose_b ? gemm.b.stride : 1;
      Arguments packing;
      packing.buffer(gemm.b).longs(gemm.b.offset + k * b_depth_step + j * b_column_step).buffer(packed);
      packing.longs(depth, columns, b_depth_step, b_column_step);
      runtime_.launch(*program, "pack_right", packing,
                      Grid::covering(tuned, packed.size() / panel, packed.size()));
      for (std::size_t i = 0; i < gemm.c.rows; i += block_rows) {
        const std::size_t rows = std::min(block_rows, gemm.c.rows - i);
        const std::size_t a_row_step = gemm.transpose_a ? 1 : gemm.a.stride;
        const std::size_t a_depth_step = gemm.transpose_a ? gemm.a.stride : 1;
        Arguments product;
        product.buffer(gemm.a)
            .longs(gemm.a.offset + i * a_row_step + k * a_depth_step, a_row_step, a_depth_step)
            .buffer(packed);
        product.matrix(gemm.c.row_range(i, rows).column_range(j, columns)).longs(rows, columns, depth);
        product.real(type, gemm.alpha).real(type, k == 0 ? gemm.beta : 1);
        runtime_.launch(*program, "multiply", product,
                        Grid::covering(tuned, ceil_div(rows, tile.rows) * ceil_div(columns, panel),
                                       rows * packed.size() / 8));
      }
    }
  }
}

void Operations::gemm(const Gemm& gemm) {
  // CLBlast's kernels would not tell that their loops were cut short.
  if (!cuts_loops(backend_.info()) && fits_clblast(gemm) &&
      uses_clblast(backend_.info(), gemm.products, std::min(gemm.c.rows, gemm.c.columns)) &&
      runtime_.clblast_parameters(gemm.c.type).suit(gemm)) {
    runtime_.clblast_gemm(gemm);
  } else {
    generated_gemm(gemm);
  }
}

void Operations::transpose(const Matrix& from, const Matrix& to, bool lower_only) {
  const Tuning tuned = tuning(from.type);
  runtime_.launch(*matrix_program(from.type), "transpose",
                  Arguments().matrix(from).matrix(to).longs(from.rows, from.columns).ints(lower_only),
                  Grid::covering(tuned, ceil_div(from.rows, tuned.lanes) * from.columns, from.size()));
}

}  // namespace flatnet::opencl
