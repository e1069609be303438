// The runtime, through Boost.Compute. That is slow to compile, so only this file and device_info.cpp use it.
#include "opencl/runtime.hpp"

#include <algorithm>
#include <atomic>
#include <boost/compute/buffer.hpp>
#include <boost/compute/command_queue.hpp>
#include <boost/compute/kernel.hpp>
#include <boost/compute/program.hpp>
#include <boost/compute/system.hpp>
#include <map>
#include <mutex>

#include <optional>
#include <utility>
#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/platform/signals.hpp"
#include "device/disk_cache.hpp"
#include "opencl/commands.hpp"
#include "opencl/device_info.hpp"
#include "opencl/kernel_events.hpp"
#include "opencl/loop_guard.hpp"
#include "opencl/process.hpp"

namespace flatnet::opencl {

namespace compute = boost::compute;

class Program {
 public:
  struct Kernel {
    compute::kernel object;
    std::size_t largest_group;
    std::size_t private_bytes;  ///< For each work-item.
  };

  explicit Program(compute::program program) : program_(std::move(program)) {}

  Kernel& kernel(const std::string& name, const compute::device& device) {
    auto found = kernels_.find(name);
    if (found != kernels_.end()) return found->second;
    compute::kernel object = program_.create_kernel(name);
    const auto largest = object.get_work_group_info<std::size_t>(device, CL_KERNEL_WORK_GROUP_SIZE);
    const auto private_bytes = object.get_work_group_info<cl_ulong>(device, CL_KERNEL_PRIVATE_MEM_SIZE);
    return kernels_.emplace(name, Kernel{std::move(object), largest, private_bytes}).first->second;
  }

 private:
  compute::program program_;
  std::map<std::string, Kernel> kernels_;
};

namespace {

void check(cl_int status) {
  if (status != CL_SUCCESS) throw compute::opencl_error(status);
}

class ComputeRuntime final : public Runtime, public std::enable_shared_from_this<ComputeRuntime> {
 public:
  ComputeRuntime(const compute::device& device, std::string id)
      : device_(device), info_(describe(device.id(), std::move(id))), guarded_(cuts_loops(info_)) {}

  ComputeRuntime(const compute::command_queue& queue, std::string id)
      : ComputeRuntime(queue.get_device(), std::move(id)) {
    context_ = queue.get_context();
    queue_ = queue;
    adopted_ = true;
    shared_ = true;
    out_of_order_ = (queue.get_properties() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
  }

  ComputeRuntime(const ComputeRuntime&) = delete;
  ComputeRuntime& operator=(const ComputeRuntime&) = delete;
  ~ComputeRuntime() override {
    if (used_clblast_) drop_clblast_programs();
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] DeviceCounters counters() const override { return {allocations_, builds_, launches_}; }

  void finish() override {
    if (queued_ > 0 || shared_) locked("finishing", [&] { wait(); });
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    cl_mem memory = nullptr;
    locked("allocating a buffer", [&] {
      const compute::buffer buffer(context_, bytes);
      memory = buffer.get();
      check(clRetainMemObject(memory));
    });
    ++allocations_;
    return {memory, [](void* owned) {
              if (!is_inherited()) clReleaseMemObject(static_cast<cl_mem>(owned));
            }};
  }

  std::shared_ptr<void> borrow(void* memory, std::size_t bytes, bool written) override {
    // Below this size, a copy is faster than making a buffer.
    constexpr std::size_t least_bytes = std::size_t{1} << 17;
    if (bytes < least_bytes) return nullptr;
    std::shared_ptr<void> loan;
    locked("sharing the host's memory", [&] {
      const compute::buffer buffer(
          context_, bytes, CL_MEM_USE_HOST_PTR | (written ? CL_MEM_WRITE_ONLY : CL_MEM_READ_ONLY), memory);
      loan = {buffer.get(), [buffer, queue = queue_](void* /*memory*/) { clFinish(queue); }};
    });
    return loan;
  }

  void copy(const Matrix& from, const Matrix& to) override {
    locked("copying", [&] {
      keep_queue_short();
      check(enqueue_copy(queue_, from, to));
      // Only a blocking read proves that the queue has run dry.
      if (to.backend->is_host()) {
        queued_ = 0;
        check(kernels_.status());
      } else {
        note_queued();
      }
    });
  }

  void zero(const Matrix& matrix) override {
    locked("clearing a buffer", [&] {
      keep_queue_short();
      check(enqueue_zero(queue_, matrix));
      note_queued();
    });
  }

  std::shared_ptr<Program> build(const std::string& source) override {
    std::shared_ptr<Program> program;
    locked("building a program", [&] {
      if (const auto found = programs_.find(source); found != programs_.end()) {
        program = found->second;
        return;
      }
      constexpr std::size_t most_programs = 256;
      if (programs_.size() >= most_programs) {
        wait();
        std::erase_if(programs_, [](const auto& entry) { return entry.second.use_count() == 1; });
      }
      program = programs_[source] =
          std::make_shared<Program>(compile(guarded_ ? with_loop_guards(source) : source));
    });
    return program;
  }

  void launch(Program& program, const std::string& name, const Arguments& arguments, Grid grid) override {
    locked(name, [&] {
      keep_queue_short();
      Program::Kernel& kernel = program.kernel(name, device_);
      std::size_t index = 0;
      for (const auto& value : arguments.values())
        kernel.object.set_arg(index++, value.size, value.bytes.data());
      if (guarded_) kernel.object.set_arg(index, fresh_loop_guard());
      const std::array<std::size_t, 2> local{std::min(grid.group_size, kernel.largest_group), 1};
      const std::array<std::size_t, 2> global{grid.groups * local[0], grid.height};
      cl_event event = nullptr;
      check(clEnqueueNDRangeKernel(queue_, kernel.object, 2, nullptr, global.data(), local.data(), 0, nullptr,
                                   &event));
      note_launched(event);
      if (guarded_) check_loop_guard();
    });
  }

  void check_fit(Program& program, const std::string& name, std::size_t items,
                 std::size_t registers) override {
    const Program::Kernel* kernel = nullptr;
    locked(name, [&] { kernel = &program.kernel(name, device_); });
    const std::size_t allowed = kernel->largest_group;
    if (allowed < items)
      throw GroupTooLarge(
          fmt::format("{} on {} allows groups of {} work-items, not {}", name, info_.id, allowed, items),
          allowed);
    // A driver's own sine has a smaller array in private memory. The smallest register tile is this large.
    constexpr std::size_t tile_bytes = 64;
    if (info_.kind == DeviceKind::gpu && kernel->private_bytes >= tile_bytes &&
        registers > KernelSpills::fewest_registers)
      throw KernelSpills(
          fmt::format("{} on {} has {} bytes of private memory", name, info_.id, kernel->private_bytes));
  }

  ClblastParameters clblast_parameters(DType type) override {
    ClblastParameters parameters;
    locked("asking for CLBlast's parameters", [&] { check(ask_clblast(device_.id(), type, parameters)); });
    return parameters;
  }

  void clblast_gemm(const Gemm& gemm) override {
    locked("CLBlast's gemm", [&] {
      std::optional<platform::KeptSignals> while_it_builds;
      if (!std::exchange(used_clblast_, true)) while_it_builds.emplace();
      keep_queue_short();
      std::size_t bytes = 0;
      check(clblast_scratch_bytes(queue_, gemm, bytes));
      if (bytes > 0 && (clblast_scratch_.get() == nullptr || bytes > clblast_scratch_.size())) {
        clblast_scratch_ = compute::buffer(context_, bytes);
        ++allocations_;
      }
      cl_event event = nullptr;
      check(enqueue_clblast_gemm(queue_, gemm, bytes > 0 ? clblast_scratch_.get() : nullptr, event));
      note_launched(event);
    });
  }

  Handles handles() override {
    locked("making a queue", [] {});
    shared_ = true;
    runtime_of_queue(queue_.get(), [&] { return shared_from_this(); });
    return {context_.get(), queue_.get()};
  }

  void wait_for(std::span<void* const> events) override {
    if (events.empty()) return;
    locked("waiting for events", [&] {
      shared_ = true;
      check(clEnqueueBarrierWithWaitList(queue_, static_cast<cl_uint>(events.size()),
                                         reinterpret_cast<const cl_event*>(events.data()), nullptr));
    });
  }

  std::shared_ptr<void> mark() override {
    cl_event event = nullptr;
    locked("marking the queue", [&] { check(clEnqueueMarkerWithWaitList(queue_, 0, nullptr, &event)); });
    std::shared_ptr<void> owner(event, [](void* owned) {
      if (!is_inherited()) clReleaseEvent(static_cast<cl_event>(owned));
    });
    // Another queue may wait for an event only once its own has been flushed.
    locked("flushing the queue", [&] { check(clFlush(queue_)); });
    return owner;
  }

  void use(std::string_view action, const std::function<int(Handles)>& calls) override {
    locked(action, [&] { check(calls({context_.get(), queue_.get()})); });
  }

  void check_kernels() override {
    locked("a kernel", [&] { check(kernels_.status()); });
  }

 private:
  /// Runs OpenCL calls one thread at a time, and turns their failures into flatnet's errors.
  template <class Calls>
  void locked(std::string_view action, const Calls& calls) {
    if (is_inherited()) {
      fail(
          "{} cannot be used in a process that was forked after OpenCL had started; fork first, or use the "
          "device 'host'",
          info_.id);
    }
    const std::scoped_lock lock(mutex_);
    // A driver's compiler may raise floating-point exceptions, and the driver's threads inherit this thread's
    // traps. So the traps are off during every call.
    const DefaultFloats floats;
    try {
      if (queue_.get() == nullptr) {
        const platform::KeptSignals signals(true);
        context_ = compute::context(device_);
        queue_ = compute::command_queue(context_, device_);
      }
      calls();
    } catch (const compute::opencl_error& error) {
      const cl_int code = error.error_code();
      const std::string message =
          fmt::format("{} on {} failed: {} ({})", kernels_.have_failed() ? "a kernel" : action, info_.id,
                      error.error_string(), code);
      const bool exhausted = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES ||
                             code == CL_OUT_OF_HOST_MEMORY || code == CL_INVALID_BUFFER_SIZE;
      if (exhausted) throw ResourceError(message);
      throw Error(message);
    }
  }

  void wait() {
    check(clFinish(queue_));
    queued_ = 0;
    check(kernels_.status());
  }

  void note_launched(cl_event event) {
    kernels_.add(event);
    ++launches_;
    note_queued();
    // Some drivers start nothing before a flush. Its status is ignored: the kernel is queued in any case, and
    // a later wait reports a failure.
    if (info_.kind != DeviceKind::cpu) clFlush(queue_);
  }

  void note_queued() {
    if (out_of_order_) check(clEnqueueBarrierWithWaitList(queue_, 0, nullptr, nullptr));
    // A caller's queue is the caller's to finish.
    if (!adopted_) drain_at_thread_exit();
    ++queued_;
  }

  // Waits if many commands are queued, since a fast loop would otherwise queue them until memory ran out. It
  // never waits on a shared queue, which may be blocked by an event that the caller has yet to trigger. Call
  // it before queuing a command, so that a call that throws has queued nothing.
  void keep_queue_short() {
    if (queued_ >= 1024 && !shared_) wait();
  }

  const compute::buffer& fresh_loop_guard() {
    if (loop_guard_.get() == nullptr) loop_guard_ = compute::buffer(context_, sizeof loops_whole);
    queue_.enqueue_write_buffer(loop_guard_, 0, sizeof loops_whole, &loops_whole);
    return loop_guard_;
  }

  void check_loop_guard() {
    int guard = 0;
    queue_.enqueue_read_buffer(loop_guard_, 0, sizeof guard, &guard);
    if (guard != loops_whole) {
      fail<ResourceError>(
          "this work is too large for {} ({}), which ends a kernel's loops after 65535 turns; use another "
          "device",
          info_.id, info_.name);
    }
  }

  compute::program compile(const std::string& source) {
    const platform::KeptSignals signals;
    const bool exact = (device_.get_info<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) &
                        CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    const std::string options =
        exact ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
    const std::string key = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", info_.name, info_.driver, device_.version(),
                                        device_.platform().version(), options, source);
    // A simulator's options come from outside the process, and a caller's context may have other devices.
    const bool cached = info_.kind != DeviceKind::simulator && context_.get_devices().size() == 1 &&
                        !disk_cache::folder().empty();
    if (const std::optional<std::string> binary =
            cached ? disk_cache::read(disk_cache::Shelf::programs, key) : std::nullopt) {
      try {
        compute::program program = compute::program::create_with_binary(
            reinterpret_cast<const unsigned char*>(binary->data()), binary->size(), context_);
        program.build(options);
        return program;
      } catch (const compute::opencl_error&) {  // NOLINT(bugprone-empty-catch): the source is still there.
      }
    }
    ++builds_;
    compute::program program = compute::program::create_with_source(source, context_);
    if (const cl_int code = clBuildProgram(program, 0, nullptr, options.c_str(), nullptr, nullptr);
        code != CL_SUCCESS) {
      fail<BuildError>("a program did not build on {} ({}): {} ({})\n{}", info_.id, info_.name,
                       compute::opencl_error::to_string(code), code, log_of(program));
    }
    if (cached) keep(key, program);
    return program;
  }

  [[nodiscard]] std::string log_of(const compute::program& program) const {
    try {
      return program.get_build_info<std::string>(CL_PROGRAM_BUILD_LOG, device_);
    } catch (const compute::opencl_error&) {
      return "the driver has no log";
    }
  }

  static void keep(const std::string& key, const compute::program& program) {
    try {
      const std::vector<unsigned char> binary = program.binary();
      disk_cache::write(disk_cache::Shelf::programs, key,
                        {reinterpret_cast<const char*>(binary.data()), binary.size()});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without a cache, the next process only
                                       // starts later.
    }
  }

  compute::device device_;
  DeviceInfo info_;
  bool guarded_;
  std::mutex mutex_;
  compute::context context_;
  compute::command_queue queue_;
  KernelEvents kernels_;
  compute::buffer clblast_scratch_;
  compute::buffer loop_guard_;
  std::map<std::string, std::shared_ptr<Program>> programs_;
  bool adopted_ = false;
  bool out_of_order_ = false;
  bool used_clblast_ = false;
  std::atomic<bool> shared_{false};  ///< The caller may put commands of its own in the queue.
  std::atomic<std::size_t> queued_{0};
  std::atomic<std::uint64_t> allocations_{0};
  std::atomic<std::uint64_t> builds_{0};
  std::atomic<std::uint64_t> launches_{0};
};

std::vector<std::shared_ptr<Runtime>> discover() {
  note_started();
  const DefaultFloats floats;
  const platform::KeptSignals signals(true);
  const DriverThreads threads;
  std::vector<std::shared_ptr<Runtime>> runtimes;
  for (const compute::platform& platform : compute::system::platforms()) {
    try {
      for (const compute::device& device : platform.devices()) {
        if (is_usable(device.id()))
          runtimes.push_back(
              std::make_shared<ComputeRuntime>(device, fmt::format("opencl:{}", runtimes.size())));
      }
    } catch (const compute::opencl_error&) {  // NOLINT(bugprone-empty-catch): a broken driver must not hide
                                              // the others.
    }
  }
  for (const auto& runtime : runtimes) {
    const DeviceInfo& info = runtime->info();
    if (info.kind == DeviceKind::cpu && info.driver.starts_with("Portable Computing Language"))
      threads.spread(info.compute_units);
  }
  return runtimes;
}

}  // namespace

const std::vector<std::shared_ptr<Runtime>>& Runtime::all() {
  static const auto& runtimes = *new std::vector<std::shared_ptr<Runtime>>(discover());
  return runtimes;
}

std::shared_ptr<Runtime> Runtime::on_queue(void* queue) {
  if (queue == nullptr) fail("opencl::adopt: the queue is null");
  note_started();
  return runtime_of_queue(queue, [&] {
    static std::size_t adopted = 0;
    try {
      const compute::command_queue given(static_cast<cl_command_queue>(queue));
      // A loop guard waits for each launch, which a caller's events could hold up for ever.
      if (!is_usable(given.get_device().id()) || cuts_loops({.name = given.get_device().name()}))
        fail(
            "opencl::adopt: {} is below OpenCL 1.2, has no 64-bit integers, or is known to give wrong "
            "numbers",
            quote(given.get_device().name()));
      return std::shared_ptr<ComputeRuntime>(new ComputeRuntime(given, fmt::format("adopted:{}", adopted++)),
                                             [](const ComputeRuntime* runtime) {
                                               if (!is_inherited()) delete runtime;
                                             });
    } catch (const compute::opencl_error& error) {
      fail("opencl::adopt: {} ({})", error.error_string(), error.error_code());
    }
  });
}

}  // namespace flatnet::opencl
