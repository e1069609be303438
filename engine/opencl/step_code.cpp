#include "opencl/step_code.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace flatnet::opencl {
namespace {

/// A longer sum is compensated, so that its rounding error does not grow with its length.
constexpr std::size_t plain_sum_length = 64;

/// Chooses the macros of `map.cl` for a fused map.
class MapForm {
 public:
  MapForm(const Plan& plan, const Step& step)
      : step_(step),
        map_(std::get<FusedMap>(step.operation)),
        splits_(reduction_split(plan, step)),
        lanes_(plan.tuning.lanes),
        tile_lanes_(plan.rows_in_lanes() ? plan.tile_rows() : 1),
        rows_(plan.rows_in_lanes() ? "1" : "job->rows"),
        axis_(map_.axis) {
    // A map that neither broadcasts nor reduces goes pixel by pixel, so that a vector's per-channel weights
    // lie side by side.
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
    return {{"STRIDED", flag(strided())},
            {"REDUCES", flag(map_.reduces())},
            {"SPLITS", std::to_string(splits_)},
            {"SLICE_LENGTH", std::to_string(axis_.length)},
            {"RUNS", flat_ ? "1" : each_row(axis_.size() / run())},
            {"RUN_LENGTH", flat_ ? each_row(axis_.size()) : std::to_string(run())}};
  }

  [[nodiscard]] std::vector<std::string> arguments() const {
    std::vector<std::string> all;
    for (const bool broadcast : map_.broadcast) {
      const std::size_t k = all.size();
      if (broadcast) {
        all.push_back(
            fmt::format(fmt::runtime(strided() ? "load_tile(x{} + slice, count)" : "(vec)(x{}[slice])"), k));
      } else {
        all.push_back(fmt::format("load_row(x{} + {}, count)", k, element_of(step_.in[k])));
      }
    }
    for (const Range weights : map_.parameters) all.push_back(parameter(weights));
    all.insert(all.end(), {"(vec)(job->loss_scale)", "(vec)(job->report_scale)"});
    return all;
  }

  /// Returns the macros that store or reduce each result. `compute` is the code that fills the array
  /// `values`.
  [[nodiscard]] Macros results(std::string compute) const {
    std::string start;
    std::string combine;
    std::string store;
    const bool compensated = (strided() ? axis_.length : axis_.length / lanes_) > plain_sum_length * splits_;
    for (std::size_t k = 0; k < map_.reductions.size(); ++k) {
      if (!map_.reductions[k]) {
        compute +=
            fmt::format(" \\\n  store_row(values[{0}], y{0} + {1}, count);", k, element_of(step_.out[k]));
        continue;
      }
      const auto reduce = [&](const char* neutral, const char* fold, const char* of_lanes) {
        const std::string value = fmt::format(
            fmt::runtime(strided() ? "values[{}]" : "first_lanes(values[{}], count, {})"), k, neutral);
        start += fmt::format("Sum total{} = {{{}, ZERO}}; ", k, neutral);
        compute += " \\\n  " + fmt::format(fmt::runtime(fold), k, value);
        combine += fmt::format("total{0}.sum = combine(total{0}.sum, split, SPLITS, 1, {1}, job->staging); ",
                               k, map_.reductions[k] == ir::Reduction::Kind::max);
        store += fmt::format(fmt::runtime(strided() ? "store_tile(total{0}.sum, y{0} + slice, count); "
                                                    : "y{0}[slice] = {1}(total{0}.sum); "),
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
    return {
        {"START_TOTALS", start}, {"COMPUTE", compute}, {"COMBINE_TOTALS", combine}, {"STORE_TOTALS", store}};
  }

 private:
  [[nodiscard]] bool strided() const { return axis_.length > 1 && axis_.inner > 1; }
  [[nodiscard]] std::size_t run() const { return strided() ? axis_.inner : axis_.length; }

  /// Returns the end of an address and the `pitch` for `load_row` or `store_row`: the current vector's offset
  /// in a slot, and a number that divides the start of every run.
  [[nodiscard]] std::string element_of(SlotUse use) const {
    if (use.padding > 0) return fmt::format("slice * {0} + i, {0}", use.pitch());
    return fmt::format("element, {}", flat_ ? use.width : run());
  }

  [[nodiscard]] std::string parameter(Range weights) const {
    const auto [start, channels] = weights;
    if (channels == 1) return fmt::format("(vec)(job->weights[{}])", start);
    if (tile_lanes_ > 1)
      return fmt::format("(vec)(job->weights[{} + (uint)element / TILE_LANES % {}])", start, channels);
    if (run() == channels) return fmt::format("load_global(job->weights + {} + i, count)", start);
    if (run() % lanes_ == 0 && channels % lanes_ == 0)
      return fmt::format("LOAD(job->weights + {} + element % {})", start, channels);
    return fmt::format("cycle_channels(job->weights + {}, {}, element)", start, channels);
  }

  const Step& step_;
  const FusedMap& map_;
  std::size_t splits_;
  std::size_t lanes_;
  std::size_t tile_lanes_;
  std::string_view rows_;
  ir::AxisView axis_;
  bool flat_ = false;  ///< All the rows are one run.
};

}  // namespace

std::string loop_head(const Loop& loop, std::string_view time) {
  return loop.backward ? fmt::format("ROLLED for ({0} = {1}; {0} >= 0; --{0})", time, loop.steps - 1)
                       : fmt::format("ROLLED for ({0} = 0; {0} < {1}; ++{0})", time, loop.steps);
}

bool takes_spare_slot(const Plan& plan, const Step& step) {
  return plan.rows_in_lanes() && step.product() != nullptr && step.adds_to_gradient();
}

std::string slot_parameters(const Plan& plan, const Step& step) {
  std::string parameters;
  for (std::size_t k = 0; k < step.in.size(); ++k) parameters += fmt::format(", TILE const real* x{}", k);
  for (std::size_t k = 0; k < step.out.size(); ++k) parameters += fmt::format(", TILE real* y{}", k);
  if (step.place.kept.first != none)
    return parameters + (step.place.kept.in_registers ? ", vec* kept_sums" : ", global vec* kept_sums");
  return takes_spare_slot(plan, step) ? parameters + ", TILE real* spare" : parameters;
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

Macros epilogue_macros(Source& source, const Step& step, const std::string& name,
                       const ElementAccess& access) {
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
  const std::string address =
      fmt::format("{{0}} + (row) * {} + group * COLUMNS + (column), {}, lanes_at(column, COLUMNS))", pitch,
                  size.groups > 1 ? "COLUMNS" : pitch);
  Macros macros = epilogue_macros(source, step, name, {"load_row(" + address, "store_row({2}, " + address});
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
  extend(macros, form.results(call_into_values(name + "_formula", program, arguments)));
  macros.emplace_back("SIGNATURE", signature(plan, step, name));
  source.instantiate("map.cl", macros);
}

}  // namespace flatnet::opencl
