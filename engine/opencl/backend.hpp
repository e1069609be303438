// `Backend` for one OpenCL device. operations.cpp defines its maps, reductions and optimiser steps, and
// matrix_operations.cpp its products. pipelines.cpp, scatter.cpp and pinned_stream.cpp define the rest.
#pragma once

#include <mutex>

#include "opencl/runtime.hpp"

namespace flatnet::opencl {

class OpenClBackend final : public Backend {
 public:
  OpenClBackend(std::shared_ptr<Runtime> runtime, DeviceInfo info)
      : Backend(std::move(info)), runtime_(std::move(runtime)) {}

  [[nodiscard]] Runtime& runtime() const { return *runtime_; }

  [[nodiscard]] std::shared_ptr<Backend> with_info(DeviceInfo info) const override {
    return std::make_shared<OpenClBackend>(runtime_, std::move(info));
  }
  [[nodiscard]] DeviceCounters counters() const override { return runtime_->counters(); }
  void finish() override { runtime_->finish(); }
  std::shared_ptr<void> borrow(const Matrix& on_host, bool written) override {
    if (!info().shared_memory) return nullptr;
    const std::size_t element = size_of(on_host.type);
    return runtime_->borrow(static_cast<std::byte*>(on_host.memory) + on_host.offset * element,
                            on_host.size() * element, written);
  }
  std::unique_ptr<CopyQueue> stream() override;
  void copy(const Matrix& from, const Matrix& to) override { runtime_->copy(from, to); }
  void zero(const Matrix& matrix) override { runtime_->zero(matrix); }

  void map(const expr::Program& program, std::span<const Matrix> inputs, std::span<const double> scalars,
           const Matrix& out) override;
  void reduce(const Reduction& reduction, const Matrix& x, const Matrix& out) override;
  void gemm(const Gemm& gemm) override;
  void transpose(const Matrix& from, const Matrix& to, bool lower_only) override;
  void update(const Update& update) override;

  std::unique_ptr<Pipeline> compile(const Plan& plan) override;
  std::unique_ptr<StepRunner> compile_steps(const Plan& plan) override;
  std::unique_ptr<ScatterRunner> compile_scatter(const Plan& plan, const Scatter& scatter) override;
  [[nodiscard]] std::string source(const Plan& plan) const override;

 private:
  std::shared_ptr<void> allocate_checked(std::size_t bytes) override { return runtime_->allocate(bytes); }
  /// Throws if the device lacks the type.
  [[nodiscard]] Tuning tuning(DType type) const { return tuning_for(info(), type); }
  std::shared_ptr<Program> matrix_program(DType type);
  std::shared_ptr<Program> update_program(const Update& update);
  void update_marked(const Update& update);
  /// Runs a product that is short enough for one launch, through CLBlast or one of the next two.
  void gemm_piece(const Gemm& gemm);
  void cpu_gemm(const Gemm& gemm);
  void gpu_gemm(const Gemm& gemm, const DeviceInfo& device);

  std::shared_ptr<Runtime> runtime_;
  std::mutex scratch_mutex_;  ///< Locked only while queuing, since the queue runs its commands in order.
  std::array<Buffer, 2> scratch_;
  /// An update's program is kept, since printing it again would take longer than a small network's whole
  /// step.
  struct BuiltRule {
    expr::Program rule;
    DType type;
    bool marked;
    std::shared_ptr<Program> program;
  };
  std::mutex rules_mutex_;
  std::vector<BuiltRule> rules_;
};

}  // namespace flatnet::opencl
