#pragma once

#include <memory>

#include "device/backend.hpp"

namespace flatnet {

/// Whether its compute units are threads, whose number may differ from run to run.
inline bool has_threads(const DeviceInfo& device) {
  return device.kind == DeviceKind::host || device.kind == DeviceKind::cpu;
}

DeviceInfo device_to_plan_for(const Backend& backend, const Goal& goal);

/// A network planned and compiled for one goal on one device.
class Compiled {
 public:
  Compiled(const FlatNetwork& network, const Goal& goal, const Device& device, const Schedule& schedule);
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] Device device() const { return Device(backend_); }
  void load_weights(const Matrix& weights) const { pipeline_->load_weights(weights); }

  /// Runs a job of any size as launches that fit. Its inputs, targets and outputs may be on any device,
  /// unless it has an order or several members.
  void run(const Job& job, Workspace& workspace) const;

 private:
  [[nodiscard]] bool is_elsewhere(const Matrix& matrix) const {
    return matrix && !matrix.backend->shares_memory_with(*backend_);
  }
  void run_rows(const Job& job, Workspace& workspace) const;
  /// The rows in each launch of a job that is worth streaming, or 0.
  [[nodiscard]] std::size_t streamed_rows(const Job& job) const;
  void stream_rows(const Job& job, std::size_t launch_rows, Workspace& workspace) const;
  void copy_rows(const Job& job, Workspace& workspace) const;

  std::shared_ptr<Backend> backend_;
  Plan plan_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace flatnet
