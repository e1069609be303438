#include "device/compiled.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "device/tuned.hpp"

namespace flatnet {

Compiled::Compiled(const FlatNetwork& network, const Goal& goal, const Device& device,
                   const Schedule& schedule)
    : backend_(device.backend()),
      plan_(tuned::plan(network, goal, backend_->info(), schedule)),
      pipeline_(make_pipeline(plan_, *backend_, *Device::host().backend())) {}

void Compiled::run(const Job& job, Workspace& workspace) const {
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
  const auto is_elsewhere = [&](const Matrix& matrix) {
    return matrix && !matrix.backend->shares_memory_with(*backend_);
  };
  const auto stand_in = [&](const Matrix& rows, Buffer& buffer) {
    return is_elsewhere(rows) ? buffer.matrix(*backend_, rows.type, rows.rows, rows.columns) : rows;
  };
  const auto fetched = [&](const Matrix& rows, Buffer& buffer) {
    const Matrix here = stand_in(rows, buffer);
    if (is_elsewhere(rows)) copy(rows, here);
    return here;
  };
  for (std::size_t first = 0; first < job.rows; first += plan_.launch_rows) {
    Job launch = job;
    launch.rows = std::min(plan_.launch_rows, job.rows - first);
    launch.position = job.position + first;
    launch.losses = job.losses.column_range(first, launch.rows);
    launch.order = job.order.column_range(first, launch.rows);
    launch.places = job.places.column_range(first, launch.rows);
    if (!job.order) {
      launch.inputs = fetched(job.inputs.row_range(first, launch.rows), workspace.inputs);
      launch.targets = fetched(job.targets.row_range(first, launch.rows), workspace.targets);
    }
    const Matrix outputs = job.outputs.row_range(first, launch.rows);
    launch.outputs = stand_in(outputs, workspace.outputs);
    const Matrix derivatives = job.derivatives.row_range(first, launch.rows);
    launch.derivatives = stand_in(derivatives, workspace.derivatives);
    pipeline_->run(launch, workspace);
    if (is_elsewhere(outputs)) copy(launch.outputs, outputs);
    if (is_elsewhere(derivatives)) copy(launch.derivatives, derivatives);
  }
}

void upload(std::span<const double> values, const Matrix& to) {
  with_real(to.type, [&]<class T>(T) {
    std::vector<T> converted(values.begin(), values.end());
    copy(host_matrix(converted.data(), to.type, to.extent()), to);
  });
}

std::vector<double> download(const Matrix& from) {
  return with_real(from.type, [&]<class T>(T) {
    std::vector<T> values(from.size());
    copy(from, host_matrix(values.data(), from.type, from.extent()));
    return std::vector<double>(values.begin(), values.end());
  });
}

}  // namespace flatnet
