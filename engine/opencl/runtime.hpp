// A thin layer over the OpenCL driver: buffers, programs, launches and events, with flatnet's errors.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include <functional>
#include "device/backend.hpp"
#include "opencl/launch.hpp"

namespace flatnet::opencl {

/// A built program with its kernel objects.
class Program;

/// The two facts that flatnet needs from CLBlast's tuning parameters for a device and a type.
struct ClblastParameters {
  std::size_t large_side = 0;  ///< CLBlast takes its large kernel from a product of this size cubed.
  bool large_kernel_is_wrong = false;

  /// Whether CLBlast would compute this product correctly.
  [[nodiscard]] bool suit(const Gemm& gemm) const {
    return !large_kernel_is_wrong || saturating_product({gemm.c.rows, gemm.c.columns, gemm.depth()}) <
                                         saturating_product({large_side, large_side, large_side});
  }
};

/// One OpenCL device with its context, its queue and its programs. Any thread may call it.
class Runtime {
 public:
  /// Returns every usable device, in the loader's order. These runtimes are never destroyed: releasing a
  /// context while the process exits crashes several drivers.
  static const std::vector<std::shared_ptr<Runtime>>& all();
  /// Returns the runtime of this `cl_command_queue`, and makes one if there is none.
  static std::shared_ptr<Runtime> on_queue(void* queue);
  virtual ~Runtime() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  [[nodiscard]] virtual DeviceCounters counters() const = 0;
  virtual void finish() = 0;

  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// As `Backend::borrow`.
  virtual std::shared_ptr<void> borrow(void* memory, std::size_t bytes, bool written) = 0;
  virtual void copy(const Matrix& from, const Matrix& to) = 0;
  virtual void zero(const Matrix& matrix) = 0;

  /// Builds each distinct source once.
  virtual std::shared_ptr<Program> build(const std::string& source) = 0;
  virtual void launch(Program& program, const std::string& kernel, const Arguments& arguments, Grid grid) = 0;
  /// Throws `GroupTooLarge` unless the kernel allows groups of `items` work-items. Throws `KernelSpills` if
  /// it spills on a GPU, and could be planned for fewer than these `registers`.
  virtual void check_fit(Program& program, const std::string& kernel, std::size_t items,
                         std::size_t registers) = 0;
  virtual ClblastParameters clblast_parameters(DType type) = 0;
  virtual void clblast_gemm(const Gemm& gemm) = 0;

  struct Handles {
    void* context;
    void* queue;
  };
  /// Gives the context and the queue to the caller, who may from then on queue commands too.
  virtual Handles handles() = 0;
  /// Makes later commands wait for these `cl_event`s.
  virtual void wait_for(std::span<void* const> events) = 0;
  /// Returns a `cl_event` that completes when everything queued so far has.
  virtual std::shared_ptr<void> mark() = 0;
  /// Runs `calls` under the runtime's lock, and throws if the OpenCL status that it returns is an error.
  /// Unlike `handles`, this does not count as sharing the queue.
  virtual void use(std::string_view action, const std::function<int(Handles)>& calls) = 0;
  /// Throws if a kernel has failed. A result that the host has waited for can be trusted only after this.
  virtual void check_kernels() = 0;
};

}  // namespace flatnet::opencl
