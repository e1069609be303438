#include "host/host.hpp"

#include <hwy/targets.h>

#include <atomic>
#include <cstring>

#include "core/basics.hpp"
#include "core/float_environment.hpp"
#include "core/platform/memory.hpp"
#include "core/platform/process.hpp"
#include "host/cores.hpp"
#include "host/kernels.hpp"
#include "host/memory.hpp"
#include "host/operations.hpp"

namespace flatnet::host {
namespace {

std::atomic<std::uint64_t> allocations{0};

#ifdef __x86_64__
/// An operating system or a hypervisor may turn off XSAVE, and AVX is then an illegal instruction although
/// the processor lists it. Highway 1.0 overlooks that. Its `DisableTargets` would not last, since the next
/// call of `SupportedTargets` from anywhere in the process dispatches to all the targets again.
[[gnu::constructor]] void avoid_unusable_avx() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx")) return;
  // The better targets have the lower bits.
  constexpr std::int64_t avx2_and_better = 2 * HWY_AVX2 - 1;
  if (const std::int64_t claimed = hwy::SupportedTargets(); (claimed & avx2_and_better) != 0)
    hwy::SetSupportedTargetsForTest(claimed & ~avx2_and_better);
}
#endif

class HostBackend : public Backend {
 public:
  using Backend::Backend;

  [[nodiscard]] std::shared_ptr<Backend> with_info(DeviceInfo info) const override {
    return std::make_shared<HostBackend>(std::move(info));
  }
  [[nodiscard]] DeviceCounters counters() const override { return {.allocations = allocations}; }
  void finish() override {}

  void copy(const Matrix& from, const Matrix& to) override {
    const std::size_t element = size_of(from.type);
    const bool whole = from.contiguous() && to.contiguous();
    for (std::size_t row = 0; row < (whole ? 1 : from.rows); ++row) {
      std::memcpy(address(to, row), address(from, row), (whole ? from.size() : from.columns) * element);
    }
  }
  void zero(const Matrix& matrix) override {
    std::memset(address(matrix, 0), 0, matrix.size() * size_of(matrix.type));
  }

  void map(const expr::Program& program, std::span<const Matrix> inputs, std::span<const double> scalars,
           const Matrix& out) override {
    host::map(program, inputs, scalars, out);
  }
  void reduce(const Reduction& reduction, const Matrix& x, const Matrix& out) override {
    host::reduce(reduction, x, out);
  }
  void gemm(const Gemm& gemm) override { host::gemm(gemm); }
  void transpose(const Matrix& from, const Matrix& to, bool lower_only) override {
    host::transpose(from, to, lower_only);
  }
  void update(const Update& update) override { host::update(update); }

  std::unique_ptr<Pipeline> compile(const Plan& plan) override { return fused_pipeline(plan, *this); }
  std::unique_ptr<StepRunner> compile_steps(const Plan& plan) override { return layered_steps(plan); }
  std::unique_ptr<ScatterRunner> compile_scatter(const Plan& /*plan*/, const Scatter& scatter) override {
    return scatter_runner(scatter);
  }
  [[nodiscard]] std::string source(const Plan& /*plan*/) const override { return {}; }

 private:
  static std::byte* address(const Matrix& matrix, std::size_t row) {
    return static_cast<std::byte*>(matrix.memory) +
           (matrix.offset + row * matrix.stride) * size_of(matrix.type);
  }

  std::shared_ptr<void> allocate_checked(std::size_t bytes) override {
    ++allocations;
    return allocate_aligned(bytes);
  }
};

DeviceInfo machine_info() {
  const DefaultFloats floats;
  const std::size_t memory = platform::physical_memory();
  const VectorSizes sizes = vector_sizes(DType::f32);
  return {.id = "host",
          .name = "host processor",
          .driver = fmt::format("Highway {}", sizes.instruction_set),
          .memory_bytes = memory,
          .buffer_bytes = memory,
          .vector_bytes = sizes.lanes * sizeof(float)};
}

/// The host as a whole, whose share of the machine may change while the process runs.
class WholeHost final : public HostBackend {
 public:
  WholeHost() : HostBackend(machine_info()) {}

  // Callers keep the reference, so no description is ever changed or freed.
  [[nodiscard]] const DeviceInfo& current_info() const override {
    const std::size_t threads = cores_now().threads;
    const std::size_t memory = std::min(info().memory_bytes, platform::process_limits().memory_bytes);
    for (const Description* known = latest_; known != nullptr; known = known->earlier) {
      if (known->info.compute_units == threads && known->info.memory_bytes == memory) return known->info;
    }
    auto* const added = new Description{info(), latest_};
    added->info.compute_units = threads;
    added->info.memory_bytes = added->info.buffer_bytes = memory;
    while (!latest_.compare_exchange_weak(added->earlier, added)) continue;
    return added->info;
  }

 private:
  struct Description {
    DeviceInfo info;
    const Description* earlier;
  };

  /// The head of a list. The list has no lock, so it is safe across a fork.
  mutable std::atomic<const Description*> latest_ = nullptr;
};

}  // namespace

const std::shared_ptr<Backend>& backend() {
  // Never destroyed, so that users' static objects may outlive it safely.
  static const auto& instance = *new std::shared_ptr<Backend>(std::make_shared<WholeHost>());
  return instance;
}

}  // namespace flatnet::host
