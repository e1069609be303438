#include "opencl/step_code.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include "schedule/blocks.hpp"

namespace flatnet::opencl {
namespace {

/// A longer sum is compensated, so that its rounding error does not grow with its length.
constexpr std::size_t plain_sum_terms = 64;

/// A fused map as the loops of `map.cl`.
class MapForm {
 public:
  MapForm(const Plan& plan, const Step& step)
      : step_(step),
        map_(std::get<FusedMap>(step.operation)),
        ways_(reduction_split(plan, step)),
        lanes_(plan.tuning.lanes),
        tile_lanes_(plan.rows_in_lanes() ? plan.tile_rows() : 1),
        rows_(plan.rows_in_lanes() ? "1" : "job->rows"),
        axis_(map_.axis) {
    // Without lines of its own it goes pixel by pixel, so that a vector's weights lie side by side.
    std::size_t channels = 1;
    for (const Range weights : map_.parameters) channels = std::max(channels, weights.count);
    if (axis_.length == 1 && channels > 1) axis_ = {axis_.size() / channels, channels};
    const bool padded = std::ranges::any_of(step.slots(), [](SlotUse use) { return use.padding > 0; });
    flat_ = axis_.length == 1 && !padded;
    if (padded) axis_ = {1, axis_.size()};
    axis_.inner *= tile_lanes_;
  }

  [[nodiscard]] Macros loops() const {
    const auto each_row = [&](std::size_t count) { return fmt::format("({} * {})", rows_, count); };
    return {{"ACROSS", across() ? "1" : "0"},
            {"REDUCES", flag(map_.reduces())},
            {"WAYS", std::to_string(ways_)},
            {"LENGTH", std::to_string(axis_.length)},
            {"RUNS", flat_ ? "1" : each_row(axis_.size() / run())},
            {"RUN", flat_ ? each_row(axis_.size()) : std::to_string(run())}};
  }

  [[nodiscard]] std::vector<std::string> arguments() const {
    std::vector<std::string> all;
    for (const bool broadcast : map_.broadcast) {
      const std::size_t k = all.size();
      if (broadcast) {
        all.push_back(
            fmt::format(fmt::runtime(across() ? "load_tile(x{} + own, count)" : "(vec)(x{}[own])"), k));
      } else {
        all.push_back(fmt::format("load_row(x{} + {}, count)", k, cell_of(step_.in[k])));
      }
    }
    for (const Range weights : map_.parameters) all.push_back(parameter(weights));
    all.insert(all.end(), {"(vec)(job->loss_scale)", "(vec)(job->report_scale)"});
    return all;
  }

  /// `cells` works out the array `values`.
  [[nodiscard]] Macros results(std::string cells) const {
    std::string start;
    std::string combine;
    std::string store;
    const bool compensated = (across() ? axis_.length : axis_.length / lanes_) > plain_sum_terms * ways_;
    for (std::size_t k = 0; k < map_.reductions.size(); ++k) {
      if (!map_.reductions[k]) {
        cells += fmt::format(" \\\n  store_row(values[{0}], y{0} + {1}, count);", k, cell_of(step_.out[k]));
        continue;
      }
      const auto reduce = [&](const char* neutral, const char* fold, const char* of_lanes) {
        const std::string term = fmt::format(
            fmt::runtime(across() ? "values[{}]" : "first_lanes(values[{}], count, {})"), k, neutral);
        start += fmt::format("Sum total{} = {{{}, ZERO}}; ", k, neutral);
        cells += " \\\n  " + fmt::format(fmt::runtime(fold), k, term);
        combine += fmt::format("total{0}.sum = combine(total{0}.sum, way, WAYS, 1, {1}, job->room); ", k,
                               map_.reductions[k] == ir::Reduction::Kind::max);
        store += fmt::format(fmt::runtime(across() ? "store_tile(total{0}.sum, y{0} + own, count); "
                                                   : "y{0}[own] = {1}(total{0}.sum); "),
                             k, of_lanes);
      };
      switch (map_.reductions[k].value_or(ir::Reduction::Kind::sum)) {
        case ir::Reduction::Kind::sum:
          reduce("ZERO", compensated ? "add_to(&total{}, {});" : "total{}.sum += {};", "sum_of_lanes");
          break;
        case ir::Reduction::Kind::max:
          reduce("(vec)(-INFINITY)", "total{0}.sum = larger(total{0}.sum, {1});", "largest_lane");
          break;
      }
    }
    return {{"START_TOTALS", start}, {"CELLS", cells}, {"COMBINE_TOTALS", combine}, {"STORE_TOTALS", store}};
  }

 private:
  [[nodiscard]] bool across() const { return axis_.length > 1 && axis_.inner > 1; }
  [[nodiscard]] std::size_t run() const { return across() ? axis_.inner : axis_.length; }

  /// Where a slot has the cells at hand, and a number that divides the start of every run.
  [[nodiscard]] std::string cell_of(SlotUse use) const {
    if (use.padding > 0) return fmt::format("own * {0} + i, {0}", use.pitch());
    return fmt::format("cell, {}", flat_ ? use.width : run());
  }

  [[nodiscard]] std::string parameter(Range weights) const {
    const auto [start, channels] = weights;
    if (channels == 1) return fmt::format("(vec)(job->weights[{}])", start);
    if (tile_lanes_ > 1)
      return fmt::format("(vec)(job->weights[{} + (uint)cell / TILE_LANES % {}])", start, channels);
    if (run() == channels) return fmt::format("load_global(job->weights + {} + i, count)", start);
    if (run() % lanes_ == 0 && channels % lanes_ == 0)
      return fmt::format("LOAD(job->weights + {} + cell % {})", start, channels);
    return fmt::format("cycle_channels(job->weights + {}, {}, cell)", start, channels);
  }

  const Step& step_;
  const FusedMap& map_;
  std::size_t ways_;
  std::size_t lanes_;
  std::size_t tile_lanes_;
  std::string_view rows_;
  ir::AxisView axis_;
  bool flat_ = false;  ///< All the rows are one run.
};

}  // namespace

bool takes_spare_room(const Plan& plan, const Step& step) {
  return plan.rows_in_lanes() && step.product() != nullptr && step.adds_to_gradient();
}

std::string slot_parameters(const Plan& plan, const Step& step) {
  std::string parameters;
  for (std::size_t k = 0; k < step.in.size(); ++k) parameters += fmt::format(", TILE const real* x{}", k);
  for (std::size_t k = 0; k < step.out.size(); ++k) parameters += fmt::format(", TILE real* y{}", k);
  if (step.place.first_register != none) return parameters + ", vec* held";
  return takes_spare_room(plan, step) ? parameters + ", TILE real* spare" : parameters;
}

std::string signature(const Plan& plan, const Step& step, const std::string& name) {
  return fmt::format("INLINE void {}(const Job* job{})", name, slot_parameters(plan, step));
}

std::string call_into_values(const std::string& function, const expr::Program& program,
                             const std::vector<std::string>& arguments) {
  const std::size_t results = program.outputs.size();
  if (results == 1)
    return fmt::format("const vec values[1] = {{{}({})}};", function, fmt::join(arguments, ", "));
  return fmt::format("vec values[{}]; {}(values, {});", results, function, fmt::join(arguments, ", "));
}

Macros epilogue_macros(Source& source, const Step& step, const std::string& name, const CellAccess& access) {
  const expr::Program& program = step.product()->epilogue;
  source.function(name + "_formula", program, step.in.size());
  std::vector<std::string> arguments{"x"};
  for (std::size_t k = 1; k < step.in.size(); ++k)
    arguments.push_back(fmt::format(fmt::runtime(access.load), fmt::format("x{}", k), step.in[k].padding));
  std::string stores;
  for (std::size_t k = 0; k < step.out.size(); ++k) {
    stores += "; " + fmt::format(fmt::runtime(access.store), fmt::format("y{}", k), step.out[k].padding,
                                 fmt::format("values[{}]", k));
  }
  std::string call = call_into_values(name + "_formula", program, arguments);
  call.pop_back();
  return {{"ACTIVATION(x)", call}, {"EPILOGUE(sum, row, column, count)", "ACTIVATION(sum)" + stores}};
}

Macros pixel_epilogue_macros(Source& source, const Step& step, const std::string& name, ProductSize size) {
  const std::string pitch = fmt::format("({} + {{1}})", size.groups * size.columns);
  // A group's first column must be aligned too.
  const std::string cells =
      fmt::format("{{0}} + (row) * {} + group * COLUMNS + (column), {}, lanes_at(column, COLUMNS))", pitch,
                  size.groups > 1 ? "COLUMNS" : pitch);
  Macros macros = epilogue_macros(source, step, name, {"load_row(" + cells, "store_row({2}, " + cells});
  const std::size_t bias = step.product()->bias;
  macros.emplace_back(
      "START(row, column, count)",
      bias == none ? "ZERO"
                   : fmt::format("load_global(job->weights + {} + group * COLUMNS + (column), count)", bias));
  return macros;
}

void append_map(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  const expr::Program& program = std::get<FusedMap>(step.operation).program;
  const MapForm form(plan, step);
  const std::vector<std::string> arguments = form.arguments();
  source.function(name + "_formula", program, arguments.size() - 2, 2);
  Macros macros = form.loops();
  std::ranges::copy(form.results(call_into_values(name + "_formula", program, arguments)),
                    std::back_inserter(macros));
  macros.emplace_back("SIGNATURE", signature(plan, step, name));
  source.instantiate("map.cl", macros);
}

}  // namespace flatnet::opencl
