#pragma once

#include <mutex>

#include "opencl/runtime.hpp"
#include "opencl/source.hpp"

namespace flatnet::opencl {

/// The tensor operations and the optimiser step of one back end, with their scratch.
class Operations {
 public:
  Operations(Backend& backend, Runtime& runtime) : backend_(backend), runtime_(runtime) {}

  void map(const expr::Program& program, std::span<const Matrix> inputs, std::span<const double> scalars,
           const Matrix& out);
  void update(const Update& update);
  void reduce(const Reduction& reduction, const Matrix& x, const Matrix& out);
  void gemm(const Gemm& gemm);
  void transpose(const Matrix& from, const Matrix& to, bool lower_only);

 private:
  /// Throws if the device lacks the type.
  [[nodiscard]] Tuning tuning(DType type) const;
  std::shared_ptr<Program> matrix_program(DType type);
  std::shared_ptr<Program> update_program(const Update& update);
  void update_marked(const Update& update);
  /// Of a product that one launch has time for, and then flatnet's own for a CPU and for a GPU.
  void gemm_in_time(const Gemm& gemm);
  void packed_gemm(const Gemm& gemm);
  void staged_gemm(const Gemm& gemm, const DeviceInfo& device);

  Backend& backend_;
  Runtime& runtime_;
  std::mutex scratch_mutex_;  ///< Held while queuing. The queue's order does the rest.
  std::array<Buffer, 2> scratch_;
  /// Printing a rule again would take longer than a small network's whole step.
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
