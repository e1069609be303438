#include "opencl/step_code.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace flatnet::opencl {
namespace {

/// A longer sum is compensated, so that its rounding error does not grow with its length.
constexpr std::size_t plain_sum_terms = 64;

/// A fused map as the loops of `map.cl`.
class MapForm {
 public:
  MapForm(const Plan& plan, const Step& step)
      : map_(std::get<FusedMap>(step.operation)),
        lanes_(plan.tuning.lanes),
        tile_lanes_(plan.rows_in_lanes ? plan.tile_rows : 1),
        rows_(plan.rows_in_lanes ? "1" : "job->rows"),
        lines_(map_.lines) {
    // Without lines of its own it goes pixel by pixel, so that a vector's weights lie side by side.
    std::size_t channels = 1;
    for (const Range weights : map_.parameters) channels = std::max(channels, weights.count);
    if (lines_.length == 1 && channels > 1) lines_ = {lines_.size() / channels, channels};
    lines_.inner *= tile_lanes_;
  }

  [[nodiscard]] Macros loops() const {
    const bool flat = lines_.length == 1;
    const auto each_row = [&](std::size_t count) { return fmt::format("({} * {})", rows_, count); };
    return {{"ACROSS", across() ? "1" : "0"},
            {"REDUCES",
             std::ranges::any_of(map_.reductions, [](auto kind) { return kind.has_value(); }) ? "1" : "0"},
            {"LENGTH", std::to_string(lines_.length)},
            {"RUNS", flat ? "1" : each_row(lines_.size() / run())},
            {"RUN", flat ? each_row(lines_.size()) : std::to_string(run())}};
  }

  [[nodiscard]] std::vector<std::string> arguments() const {
    std::vector<std::string> all;
    for (const bool broadcast : map_.broadcast) {
      const char* const load = !broadcast ? "load_tile(x{} + cell, count)"
                               : across() ? "load_tile(x{} + own, count)"
                                          : "(vec)(x{}[own])";
      all.push_back(fmt::format(fmt::runtime(load), all.size()));
    }
    for (const Range weights : map_.parameters) all.push_back(parameter(weights));
    all.insert(all.end(), {"(vec)(job->loss_scale)", "(vec)(job->report_scale)"});
    return all;
  }

  /// `cells` works out the array `values`.
  [[nodiscard]] Macros results(std::string cells) const {
    std::string start;
    std::string store;
    const bool compensated = (across() ? lines_.length : lines_.length / lanes_) > plain_sum_terms;
    for (std::size_t k = 0; k < map_.reductions.size(); ++k) {
      if (!map_.reductions[k]) {
        cells += fmt::format(" \\\n  store_tile(values[{0}], y{0} + cell, count);", k);
        continue;
      }
      const auto reduce = [&](const char* neutral, const char* fold, const char* of_lanes) {
        const std::string term = fmt::format(
            fmt::runtime(across() ? "values[{}]" : "first_lanes(values[{}], count, {})"), k, neutral);
        start += fmt::format("Sum total{} = {{{}, ZERO}}; ", k, neutral);
        cells += " \\\n  " + fmt::format(fmt::runtime(fold), k, term);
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
    return {{"START_TOTALS", start}, {"CELLS", cells}, {"STORE_TOTALS", store}};
  }

 private:
  [[nodiscard]] bool across() const { return lines_.length > 1 && lines_.inner > 1; }
  [[nodiscard]] std::size_t run() const { return across() ? lines_.inner : lines_.length; }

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

  const FusedMap& map_;
  std::size_t lanes_;
  std::size_t tile_lanes_;
  std::string_view rows_;
  ir::Lines lines_;
};

}  // namespace

bool takes_spare_room(const Plan& plan, const Step& step) {
  return plan.rows_in_lanes && step.product() != nullptr && step.adds_to_gradient();
}

std::string slot_parameters(const Plan& plan, const Step& step) {
  std::string parameters;
  for (std::size_t k = 0; k < step.in.size(); ++k) parameters += fmt::format(", TILE const real* x{}", k);
  for (std::size_t k = 0; k < step.out.size(); ++k) parameters += fmt::format(", TILE real* y{}", k);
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

Macros epilogue_macros(Source& source, const Step& step, const std::string& name, const std::string& load,
                       const std::string& store) {
  const expr::Program& program = step.product()->epilogue;
  source.function(name + "_formula", program, step.in.size());
  std::vector<std::string> arguments{"x"};
  while (arguments.size() < step.in.size())
    arguments.push_back(fmt::format(fmt::runtime(load), fmt::format("x{}", arguments.size())));
  std::string stores;
  for (std::size_t k = 0; k < step.out.size(); ++k)
    stores += "; " + fmt::format(fmt::runtime(store), fmt::format("y{}", k), fmt::format("values[{}]", k));
  std::string call = call_into_values(name + "_formula", program, arguments);
  call.pop_back();
  return {{"ACTIVATION(x)", call}, {"EPILOGUE(sum, row, column, count)", "ACTIVATION(sum)" + stores}};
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
