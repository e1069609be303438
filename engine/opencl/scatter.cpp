// Builds and launches cl/scatter.cl, which adds a launch's rows to the gradient of the lookup weights.

#include <bit>

#include "core/limits.hpp"
#include "opencl/backend.hpp"
#include "opencl/pipelines.hpp"
#include "opencl/step_printer.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet::opencl {
namespace {

std::string scatter_source(const Plan& plan, const Scatter& scatter) {
  const ir::Lookup& lookup = scatter.lookup;
  Source source(plan.type(), plan.tuning, Team::grid, "int");
  source.include("sparse_rows.cl");
  source.instantiate("scatter.cl", {{"FEATURES", std::to_string(lookup.features)},
                                    {"BAGS", std::to_string(lookup.bags)},
                                    {"BAG_SIZE", std::to_string(lookup.bag_size)},
                                    {"PARTS", std::to_string(lookup.parts.size())},
                                    {"STARTS", part_starts(lookup)},
                                    {"INDEXES_AT", std::to_string(scatter.indexes.first_row)},
                                    {"FACTORS_AT", std::to_string(scatter.factors.first_row)},
                                    {"DELTAS_AT", std::to_string(scatter.deltas.first_row)},
                                    {"DELTAS_BY_ELEMENT", flag(scatter.deltas.by_element)},
                                    {"BLOCK", std::to_string(LookupSums::block)}});
  return source.text();
}

class DeviceScatter final : public ScatterRunner {
 public:
  DeviceScatter(const Plan& plan, const Scatter& scatter, Backend& backend, Runtime& runtime)
      : plan_(plan),
        lookup_(scatter.lookup),
        backend_(backend),
        runtime_(runtime),
        program_(runtime.build(scatter_source(plan, scatter))) {}

  void run(const Job& job, Workspace& workspace) override {
    const std::size_t row_indexes =
        lookup_.bags * (lookup_.reads_sparse_rows() ? job.inputs.non_zeros->longest_row : lookup_.bag_size);
    if (row_indexes == 0) return;
    if (plan_.is_gpu_style()) return in_fixed_point(job, row_indexes, workspace);
    // Several owners of one part would each read all its rows, so only whole parts are shared out.
    const std::size_t threads = plan_.tuning.cpu_groups(4 * job.rows * row_indexes * lookup_.features);
    const std::size_t groups = threads > 1 ? lookup_.parts.size() : 1;
    runtime_.launch(*program_, "scatter_by_part", arguments(job, {0, job.rows}), {groups});
  }

 private:
  [[nodiscard]] Arguments arguments(const Job& job, Range rows) const {
    Arguments all;
    all.buffer(job.lookups->gradient)
        .ints(job.lookups->first_weight + lookup_.weights)
        .buffer(job.lookups->marks);
    all.buffer(job.scatter_operands)
        .ints(job.scatter_operands.stride)
        .buffer(job.order)
        .longs(job.order ? job.order.offset : none);
    return add_sparse_rows(all, job.inputs).ints(rows.start, rows.count);
  }

  /// A GPU's scatter. It takes as many rows at a time as there is scratch for their tallies.
  void in_fixed_point(const Job& job, std::size_t row_indexes, Workspace& workspace) const {
    const std::size_t tally_words = plan_.type() == DType::f64 ? 3 : 2;
    const std::size_t most_tallies = std::min(thresholds::gpu_scratch_bytes / 2, plan_.device.buffer_bytes) /
                                     sizeof(std::int64_t) / tally_words;
    const std::size_t weights = lookup_.entries() * lookup_.features;
    const std::size_t row_tallies = 2 * row_indexes * lookup_.features;
    const std::size_t most_rows = std::max<std::size_t>(
        1, (weights <= most_tallies ? limits::launch_values : most_tallies) / row_tallies);
    for (std::size_t first = 0; first < job.rows; first += most_rows) {
      const Range rows{first, std::min(most_rows, job.rows - first)};
      const std::size_t capacity = std::min(weights, rows.count * row_tallies);
      const Matrix tallies = workspace.scatter_sums.matrix(backend_, DType::i64, capacity, tally_words);
      backend_.zero(tallies);
      Arguments all = arguments(job, rows);
      all.buffer(tallies).ints(capacity, capacity < weights,
                               62 - std::bit_width(rows.count * row_indexes / lookup_.parts.size()));
      const std::size_t tasks =
          rows.count * lookup_.features * (lookup_.reads_sparse_rows() ? 1 : row_indexes);
      for (const char* const kernel : {"find_scales", "fill_tallies"})
        runtime_.launch(*program_, kernel, all, Grid::covering(plan_.tuning, tasks, tasks));
      runtime_.launch(*program_, "add_tallies", all, Grid::covering(plan_.tuning, capacity, capacity));
    }
  }

  const Plan& plan_;
  const ir::Lookup& lookup_;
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

std::unique_ptr<ScatterRunner> OpenClBackend::compile_scatter(const Plan& plan, const Scatter& scatter) {
  return std::make_unique<DeviceScatter>(plan, scatter, *this, *runtime_);
}

}  // namespace flatnet::opencl
