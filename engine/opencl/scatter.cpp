#include "opencl/scatter.hpp"

#include <fmt/format.h>

#include <bit>

#include "core/limits.hpp"
#include "opencl/library_calls.hpp"
#include "opencl/source.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet::opencl {
namespace {

std::string scatter_source(const Plan& plan, const Scatter& scatter) {
  const ir::Lookup& table = scatter.lookup;
  Source source(plan.type(), plan.tuning, Team::grid, "int");
  source.include("sparse_rows.cl");
  source.instantiate("scatter.cl", {{"FEATURES", std::to_string(table.features)},
                                    {"BAGS", std::to_string(table.bags)},
                                    {"TERMS", std::to_string(table.bag_size)},
                                    {"PARTS", std::to_string(table.parts.size())},
                                    {"STARTS", part_starts(table)},
                                    {"INDEX_LINE", std::to_string(scatter.indexes.line)},
                                    {"FACTOR_LINE", std::to_string(scatter.factors.line)},
                                    {"DELTA_LINE", std::to_string(scatter.deltas.line)},
                                    {"BY_CELL", flag(scatter.deltas.by_element)},
                                    {"BLOCK", std::to_string(LookupSums::block)}});
  return source.text();
}

class DeviceScatter final : public ScatterRunner {
 public:
  DeviceScatter(const Plan& plan, const Scatter& scatter, Backend& backend, Runtime& runtime)
      : plan_(plan),
        table_(scatter.lookup),
        backend_(backend),
        runtime_(runtime),
        program_(runtime.build(scatter_source(plan, scatter))) {}

  void run(const Job& job, Workspace& workspace) override {
    const std::size_t terms =
        table_.bags * (table_.reads_sparse_rows() ? job.inputs.non_zeros->longest_row : table_.bag_size);
    if (terms == 0) return;
    if (plan_.is_gpu_style()) return in_fixed_point(job, terms, workspace);
    const std::size_t groups =
        std::min(plan_.tuning.units, plan_.tuning.cpu_groups(4 * job.rows * terms * table_.features));
    const std::size_t slices = ceil_div(groups, table_.parts.size());
    runtime_.launch(*program_, "scatter_by_owner", arguments(job, {0, job.rows}).ints(slices), {groups});
  }

 private:
  [[nodiscard]] Arguments arguments(const Job& job, Range rows) const {
    Arguments all;
    all.buffer(job.lookups->gradient)
        .ints(job.lookups->first_weight + table_.weights)
        .buffer(job.lookups->marks);
    all.buffer(job.scatter_operands)
        .ints(job.scatter_operands.stride)
        .buffer(job.order)
        .longs(job.order ? job.order.offset : none);
    return add_sparse_rows(all, job.inputs).ints(rows.start, rows.count);
  }

  void in_fixed_point(const Job& job, std::size_t row_terms, Workspace& workspace) const {
    const std::size_t tally_words = plan_.type() == DType::f64 ? 3 : 2;
    const std::size_t most_tallies = std::min(thresholds::gpu_scratch_bytes / 2, plan_.device.buffer_bytes) /
                                     sizeof(std::int64_t) / tally_words;
    const std::size_t weights = table_.entries() * table_.features;
    const std::size_t row_tallies = 2 * row_terms * table_.features;
    const std::size_t most_rows = std::max<std::size_t>(
        1, (weights <= most_tallies ? limits::launch_values : most_tallies) / row_tallies);
    for (std::size_t first = 0; first < job.rows; first += most_rows) {
      const Range rows{first, std::min(most_rows, job.rows - first)};
      const std::size_t capacity = std::min(weights, rows.count * row_tallies);
      const Matrix tallies = workspace.scatter_sums.matrix(backend_, DType::i64, capacity, tally_words);
      backend_.zero(tallies);
      Arguments all = arguments(job, rows);
      all.buffer(tallies).ints(capacity, capacity < weights,
                               62 - std::bit_width(rows.count * row_terms / table_.parts.size()));
      const std::size_t items = rows.count * table_.features * (table_.reads_sparse_rows() ? 1 : row_terms);
      for (const char* const kernel : {"find_scales", "add_terms"})
        runtime_.launch(*program_, kernel, all, Grid::covering(plan_.tuning, items, items));
      runtime_.launch(*program_, "add_tallies", all, Grid::covering(plan_.tuning, capacity, capacity));
    }
  }

  const Plan& plan_;
  const ir::Lookup& table_;
  Backend& backend_;
  Runtime& runtime_;
  std::shared_ptr<Program> program_;
};

}  // namespace

Arguments& add_sparse_rows(Arguments& arguments, const Matrix& rows) {
  const NonZeros non_zeros = rows.non_zeros != nullptr ? *rows.non_zeros : NonZeros{};
  const Matrix spans = rows.non_zeros != nullptr ? rows : Matrix{};
  return arguments.buffer(spans).longs(spans.offset).buffer(non_zeros.columns).buffer(non_zeros.values);
}

std::unique_ptr<ScatterRunner> scatter_runner(const Plan& plan, const Scatter& scatter, Backend& backend,
                                              Runtime& runtime) {
  return std::make_unique<DeviceScatter>(plan, scatter, backend, runtime);
}

}  // namespace flatnet::opencl
