// The element-wise operators, the reductions and the optimiser step on an OpenCL device.
#include <fmt/format.h>

#include <algorithm>

#include "core/basics.hpp"
#include "opencl/backend.hpp"
#include "opencl/source.hpp"
#include "schedule/group_launches.hpp"

namespace flatnet::opencl {
namespace {

/// In the order of `Reduction::Kind`.
constexpr std::array<std::string_view, 8> reduction_names{"SUM", "MEAN",   "PRODUCT", "MIN",
                                                          "MAX", "ARGMIN", "ARGMAX",  "VARIANCE"};

}  // namespace

void OpenClBackend::map(const expr::Program& program, std::span<const Matrix> inputs,
                        std::span<const double> scalars, const Matrix& out) {
  for (const Matrix& input : inputs) check_readable(input);
  check_writable(out);
  const Tuning tuned = tuning(out.type);
  Source source(out.type, tuned, Team::grid, "long");
  // A spare input after the others keeps the commas right when there are none.
  source.function("formula", program, inputs.size() + 1, scalars.size());
  source.instantiate("elementwise.cl",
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
  runtime_->launch(*runtime_->build(source.text()), "map_elements", arguments,
                   Grid::covering(tuned, extent.rows * ceil_div(extent.columns, tuned.lanes), out.size()));
}

std::shared_ptr<Program> OpenClBackend::update_program(const Update& update) {
  const DType type = update.state.type;
  const std::scoped_lock lock(rules_mutex_);
  for (const BuiltRule& built : rules_) {
    if (built.type == type && built.marked == static_cast<bool>(update.marks) && built.rule == *update.rule)
      return built.program;
  }
  const std::size_t scalars = update.scalars.size();
  Source source(type, tuning(type), Team::grid, "int");
  source.rule(*update.rule, scalars);
  if (!update.marks && tuning(type).style == Style::gpu) {
    source.instantiate(
        "merge.cl",
        {{"NAME", "update_by_tree"},
         {"PARAMETERS", "global real* state, long state_stride, const real* scalars"},
         {"MERGED(sum, i, count)", "apply_rule(state + (i), state_stride, count, sum, scalars)"}});
  }
  source.instantiate(update.marks ? "update_marked.cl" : "update.cl",
                     {{"BLOCK", std::to_string(LookupSums::block)},
                      {"SCALAR_PARAMETERS", repeated(scalars, ", real s{}")},
                      {"SCALARS", repeated(scalars, "s{}, ")}});
  rules_.push_back({*update.rule, type, static_cast<bool>(update.marks), runtime_->build(source.text())});
  return rules_.back().program;
}

void OpenClBackend::update_marked(const Update& update) {
  const DType type = update.state.type;
  const std::size_t blocks = update.gradients.columns / LookupSums::block;
  Arguments arguments;
  arguments.matrix(update.state).buffer(update.gradients).buffer(update.marks).ints(blocks);
  for (const double scalar : update.scalars) arguments.real(type, scalar);
  runtime_->launch(*update_program(update), "update_marked", arguments,
                   Grid::covering(tuning(type), blocks, update.gradients.columns));
  zero(update.marks.column_range(0, ceil_div(blocks, 64)));
}

void OpenClBackend::update(const Update& update) {
  if (update.marks) return update_marked(update);
  const DType type = update.state.type;
  const Tuning tuned = tuning(type);
  const std::size_t count = update.state.columns;
  const Merge merge = merge_of(tuned, update.gradients.rows, count);
  Arguments arguments;
  arguments.matrix(update.state)
      .matrix(update.gradients)
      .ints(update.gradients.rows, count, update.clears, merge.split);
  for (const double scalar : update.scalars) arguments.real(type, scalar);
  runtime_->launch(*update_program(update), "update", arguments,
                   {tuned.style == Style::gpu ? merge.groups : tuned.cpu_groups(count), tuned.group_size});
}

void OpenClBackend::reduce(const Reduction& reduction, const Matrix& x, const Matrix& out) {
  for (const Matrix& input : {x, reduction.factor}) check_readable(input);
  const Tuning tuned = tuning(x.type);
  Source source(x.type, tuned, Team::grid, "long");
  for (std::size_t i = 0; i < reduction_names.size(); ++i)
    source.define({{fmt::format("KIND_{}", reduction_names[i]), std::to_string(i)}});
  source.instantiate(
      "reduce.cl",
      {{"KIND", fmt::format("KIND_{}", reduction_names.at(static_cast<std::size_t>(reduction.kind)))}});
  const std::shared_ptr<Program> program = runtime_->build(source.text());

  const bool whole = reduction.per == Per::all;
  const bool along_rows = whole ? x.columns >= x.rows : reduction.per == Per::row;
  std::size_t slices = along_rows ? x.rows : x.columns;
  const std::size_t length = along_rows ? x.columns : x.rows;
  // Down a column, each step reads a new cache line. A part is therefore short, so that the neighbouring
  // columns find its pages still cached.
  const std::size_t steps = along_rows && tuned.style == Style::cpu ? 512 : 64;
  std::size_t parts = ceil_div(length, steps * (along_rows ? tuned.lanes : 1));
  const std::size_t count = whole ? x.size() : length;
  const double divisor =
      reduction.kind == Reduction::Kind::sum ? 1 : static_cast<double>(count - (reduction.sample ? 1 : 0));

  const std::scoped_lock lock(scratch_mutex_);
  Matrix partials;
  std::size_t round = 0;
  const auto add_output = [&](Arguments& arguments) {
    if (whole) parts *= std::exchange(slices, 1);
    constexpr std::size_t words_in_partial = 3;
    partials = parts == 1
                   ? Matrix{}
                   : scratch_.at(round++ % 2).matrix(*this, DType::i64, slices * parts, words_in_partial);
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
      Grid::covering(tuned, parts * (along_rows ? slices : ceil_div(slices, tuned.lanes)), x.size());
  add_output(first);
  runtime_->launch(*program, along_rows ? "reduce_rows" : "reduce_columns", first, grid);
  while (parts > 1) {
    constexpr std::size_t run = 64;
    Arguments merge;
    merge.buffer(partials).longs(slices, parts).ints(run);
    parts = ceil_div(parts, run);
    add_output(merge);
    runtime_->launch(*program, "merge_parts", merge,
                     Grid::covering(tuned, slices * parts, slices * parts * run));
  }
}

}  // namespace flatnet::opencl
