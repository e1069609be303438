#include "device/compiled.hpp"

#include <algorithm>

#include "device/tuned.hpp"

namespace flatnet {

DeviceInfo device_to_plan_for(const Backend& backend, const Goal& goal) {
  DeviceInfo device = backend.current_info();
  if (goal.threads != 0 && has_threads(device)) device.compute_units = goal.threads;
  return device;
}

Compiled::Compiled(const FlatNetwork& network, const Goal& goal, const Device& device,
                   const Schedule& schedule)
    : backend_(device.backend()),
      plan_(tuned::plan(network, goal, device_to_plan_for(*backend_, goal), schedule)),
      pipeline_(make_pipeline(plan_, *backend_, *Device::host().backend())) {}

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
    Job launch = job.of_rows({first, std::min(plan_.launch_rows, job.rows - first)});
    const Matrix outputs = launch.outputs;
    const Matrix derivatives = launch.derivatives;
    launch.inputs = fetched(launch.inputs, workspace.inputs);
    launch.targets = fetched(launch.targets, workspace.targets);
    launch.outputs = stand_in(outputs, workspace.outputs);
    launch.derivatives = stand_in(derivatives, workspace.derivatives);
    pipeline_->run(launch, workspace);
    if (is_elsewhere(outputs)) copy(launch.outputs, outputs);
    if (is_elsewhere(derivatives)) copy(launch.derivatives, derivatives);
  }
}

}  // namespace flatnet
