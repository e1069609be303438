#include "device/compiled.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "device/tuned.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {

DeviceInfo device_to_plan_for(const Backend& backend, const Goal& goal) {
  DeviceInfo device = backend.current_info();
  if (goal.threads != 0 && has_threads(device)) device.compute_units = goal.threads;
  return device;
}

std::size_t prompt_launch_rows(const Plan& plan) {
  // A slow core does this much in a quarter of a second.
  constexpr double flops_for_unit = 4e9;
  constexpr std::size_t fewest_for_unit = 8;
  const double for_unit = flops_for_unit / plan.flops_per_row / static_cast<double>(plan.goal.members);
  return std::min(plan.launch_rows,
                  plan.device.compute_units *
                      std::bit_floor(std::max(fewest_for_unit, static_cast<std::size_t>(for_unit))));
}

Compiled::Compiled(const FlatNetwork& network, const Goal& goal, const Device& device,
                   const Schedule& schedule)
    : backend_(device.backend()) {
  until_kernels_fit(device_to_plan_for(*backend_, goal), [&](const DeviceInfo& info) {
    plan_ = tuned::plan(network, goal, info, schedule);
    pipeline_ = make_pipeline(plan_, *backend_, *Device::host().backend());
  });
}

void Compiled::run(const Job& job, Workspace& workspace) const {
  for (const Matrix* read : {&job.inputs, &job.targets}) check_readable(*read);
  for (const Matrix* written : {&job.outputs, &job.derivatives}) check_writable(*written);
  const std::size_t together =
      std::max<std::size_t>(1, plan_.launch_rows / std::max<std::size_t>(1, job.rows));
  if (job.members.count <= together) {
    run_rows(job, workspace);
    return;
  }
  for (std::size_t first = 0; first < job.members.count; first += together) {
    run_rows(job.of_members({first, std::min(together, job.members.count - first)}), workspace);
  }
}

void Compiled::run_rows(const Job& job, Workspace& workspace) const {
  if (job.rows > 0 && job.rows <= plan_.launch_rows && !is_elsewhere(job.inputs) &&
      !is_elsewhere(job.targets) && !is_elsewhere(job.outputs) && !is_elsewhere(job.derivatives))
    return pipeline_->run(job, workspace);
  const std::size_t streamed = streamed_rows(job);
  if (streamed > 0 && !workspace.stream) workspace.stream = backend_->stream();
  if (streamed > 0 && workspace.stream) return stream_rows(job, streamed, workspace);
  copy_rows(job, workspace);
}

std::size_t Compiled::streamed_rows(const Job& job) const {
  std::size_t row_bytes = 0;
  for (const Matrix* rows : {&job.inputs, &job.targets, &job.outputs, &job.derivatives}) {
    if (!is_elsewhere(*rows)) continue;
    if (!rows->backend->is_host() || rows->non_zeros != nullptr) return 0;
    row_bytes += rows->columns * size_of(rows->type);
  }
  if (job.rows * row_bytes < thresholds::least_streamed_bytes) return 0;
  // A gradient's job is not split further, because the split would change its bits.
  const std::size_t wanted =
      job.gradient ? job.rows
                   : std::max(thresholds::streamed_bytes / row_bytes, thresholds::typical_gpu_rows);
  const std::size_t rows = std::min({wanted, job.rows, plan_.launch_rows});
  if (rows * row_bytes <= thresholds::most_streamed_bytes) return rows;
  return job.gradient ? 0 : thresholds::most_streamed_bytes / row_bytes;
}

void Compiled::stream_rows(const Job& job, std::size_t launch_rows, Workspace& workspace) const {
  // After a failure the stream is dropped, so that it writes no results later.
  std::unique_ptr<CopyQueue> stream = std::move(workspace.stream);
  for (std::size_t first = 0; first < job.rows; first += launch_rows) {
    Job launch = job.of_rows({first, std::min(launch_rows, job.rows - first)});
    stream->begin(std::array{&launch.inputs, &launch.targets},
                  std::array{&launch.outputs, &launch.derivatives});
    pipeline_->run(launch, workspace);
    stream->end();
  }
  stream->drain();
  workspace.stream = std::move(stream);
}

void Compiled::copy_rows(const Job& job, Workspace& workspace) const {
  // Lending the host's memory waits for the device, but so does any job whose outputs come back. The inputs
  // and the outputs must not overlap, because two buffers may not share host memory.
  const bool lends = is_elsewhere(job.outputs) && !job.targets && !overlap(job.inputs, job.outputs);
  std::vector<std::shared_ptr<void>> loans;
  const auto stand_in = [&](const Matrix& rows, Buffer& buffer, bool written) {
    if (!is_elsewhere(rows)) return rows;
    if (rows.non_zeros != nullptr) {
      if (!workspace.sparse_inputs) workspace.sparse_inputs = std::make_unique<SparseRows>();
      return workspace.sparse_inputs->copy_of(rows, *backend_, plan_.type());
    }
    const bool can_lend = lends && rows.backend->is_host() && rows.contiguous();
    if (std::shared_ptr<void> loan = can_lend ? backend_->borrow(rows, written) : nullptr)
      return Matrix{backend_.get(), loans.emplace_back(std::move(loan)).get(),
                    rows.type,      rows.rows,
                    rows.columns,   rows.columns};
    const Matrix here = buffer.matrix(*backend_, rows.type, rows.rows, rows.columns);
    if (!written) copy(rows, here);
    return here;
  };
  for (std::size_t first = 0; first < job.rows; first += plan_.launch_rows) {
    Job launch = job.of_rows({first, std::min(plan_.launch_rows, job.rows - first)});
    const Matrix outputs = launch.outputs;
    const Matrix derivatives = launch.derivatives;
    launch.inputs = stand_in(launch.inputs, workspace.inputs, false);
    launch.targets = stand_in(launch.targets, workspace.targets, false);
    launch.outputs = stand_in(outputs, workspace.outputs, true);
    launch.derivatives = stand_in(derivatives, workspace.derivatives, true);
    pipeline_->run(launch, workspace);
    if (is_elsewhere(outputs)) copy(launch.outputs, outputs);
    if (is_elsewhere(derivatives)) copy(launch.derivatives, derivatives);
    loans.clear();
  }
}

}  // namespace flatnet
