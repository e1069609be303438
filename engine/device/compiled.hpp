// A network that is planned and compiled for one goal on one device. It splits a job into launches, and
// brings rows that are elsewhere to the device.
#pragma once

#include <memory>

#include "device/backend.hpp"

namespace flatnet {

/// Whether the device's compute units are threads, whose number may differ from run to run.
inline bool has_threads(const DeviceInfo& device) {
  return device.kind == DeviceKind::host || device.kind == DeviceKind::cpu;
}

/// Returns the device's present properties, with the goal's number of threads if it names one.
DeviceInfo device_to_plan_for(const Backend& backend, const Goal& goal);

/// Returns the most rows that a launch may have if an interrupt is to be seen promptly. The limit follows
/// from the work and not from a clock, because the split into launches decides how a gradient's sums round.
std::size_t prompt_launch_rows(const Plan& plan);

class Compiled {
 public:
  Compiled(const FlatNetwork& network, const Goal& goal, const Device& device, const Schedule& schedule);
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] Device device() const { return Device(backend_); }
  void load_weights(const Matrix& weights) const { pipeline_->load_weights(weights); }

  /// Runs a job of any size, as launches that fit the plan. The job's inputs, targets and outputs may be on
  /// any device, unless the job has an order or several members.
  void run(const Job& job, Workspace& workspace) const;

 private:
  [[nodiscard]] bool is_elsewhere(const Matrix& matrix) const {
    return matrix && !matrix.backend->shares_memory_with(*backend_);
  }
  void run_rows(const Job& job, Workspace& workspace) const;
  /// Returns the rows for each launch of a streamed job, or 0 if the job is not worth streaming.
  [[nodiscard]] std::size_t streamed_rows(const Job& job) const;
  void stream_rows(const Job& job, std::size_t launch_rows, Workspace& workspace) const;
  void copy_rows(const Job& job, Workspace& workspace) const;

  std::shared_ptr<Backend> backend_;
  Plan plan_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace flatnet
