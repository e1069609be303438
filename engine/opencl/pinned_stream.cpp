// Streams the host's rows through a GPU, so that copies overlap with kernels. A GPU's copy engines read only
// pinned memory, and run beside its kernels only from queues of their own.
#include <CL/cl.h>

#include <array>

#include "opencl/backend.hpp"
#include "opencl/process.hpp"

namespace flatnet::opencl {
namespace {

template <class Handle, cl_int (*release)(Handle)>
struct Releaser {
  void operator()(Handle handle) const {
    if (!is_inherited()) release(handle);
  }
};
using Queue = std::unique_ptr<std::remove_pointer_t<cl_command_queue>,
                              Releaser<cl_command_queue, clReleaseCommandQueue>>;
using Memory = std::unique_ptr<std::remove_pointer_t<cl_mem>, Releaser<cl_mem, clReleaseMemObject>>;
using Event = std::unique_ptr<std::remove_pointer_t<cl_event>, Releaser<cl_event, clReleaseEvent>>;

class PinnedStream final : public CopyQueue {
 public:
  PinnedStream(Backend& backend, Runtime& runtime) : backend_(backend), runtime_(runtime) {
    for (Queue* queue : {&uploads_, &downloads_}) {
      runtime_.use("making a queue", [&](Runtime::Handles own) {
        cl_device_id device = nullptr;
        cl_int status = clGetCommandQueueInfo(static_cast<cl_command_queue>(own.queue), CL_QUEUE_DEVICE,
                                              sizeof(cl_device_id), static_cast<void*>(&device), nullptr);
        if (status == CL_SUCCESS)
          queue->reset(clCreateCommandQueue(static_cast<cl_context>(own.context), device, 0, &status));
        return status;
      });
    }
  }

  PinnedStream(const PinnedStream&) = delete;
  PinnedStream& operator=(const PinnedStream&) = delete;
  ~PinnedStream() override {
    if (is_inherited()) return;
    clFinish(downloads_.get());
    for (BufferSet& buffers : sets_) {
      for (Port& port : buffers.ports) unpin(port);
    }
    clFinish(uploads_.get());
  }

  void begin(std::span<Matrix* const> read, std::span<Matrix* const> written) override {
    now_ = (now_ + 1) % sets_.size();
    BufferSet& buffers = sets_[now_];
    deliver(buffers);
    buffers.ports.resize(read.size() + written.size());
    for (std::size_t k = 0; k < buffers.ports.size(); ++k) {
      Matrix& rows = k < read.size() ? *read[k] : *written[k - read.size()];
      if (!rows || !rows.backend->is_host()) continue;
      Port& port = buffers.ports[k];
      pin(port, rows);
      if (k < read.size()) {
        copy(rows, port.on_host);
        upload(port);
      } else {
        port.destination = rows;
      }
      rows = port.on_device;
    }
  }

  void end() override {
    BufferSet& buffers = sets_[now_];
    buffers.done = queued("marking the queue", nullptr, [](cl_command_queue queue, cl_event* event) {
      return clEnqueueMarkerWithWaitList(queue, 0, nullptr, event);
    });
    for (const Port& port : buffers.ports) {
      if (!port.destination) continue;
      buffers.done =
          queued("reading results", downloads_.get(),
                 [&, after = buffers.done.get()](cl_command_queue queue, cl_event* event) {
                   return clEnqueueReadBuffer(queue, static_cast<cl_mem>(port.on_device.memory), CL_FALSE, 0,
                                              bytes_of(port.on_host), port.mapped, 1, &after, event);
                 });
    }
  }

  void drain() override {
    for (BufferSet& buffers : sets_) {
      if (std::ranges::any_of(buffers.ports,
                              [](const Port& port) { return static_cast<bool>(port.destination); }))
        deliver(buffers);
    }
  }

 private:
  /// The buffers that one matrix passes through: a pinned one that stays mapped, and one on the device.
  struct Port {
    Memory pinned;
    void* mapped = nullptr;
    std::size_t bytes = 0;
    Buffer device_memory;
    Matrix on_host;
    Matrix on_device;
    Matrix destination;  ///< Where a result goes that has not been delivered yet.
  };

  /// The buffers of one launch. They are in use until the event `done`.
  struct BufferSet {
    std::vector<Port> ports;
    Event done;
  };

  static std::size_t bytes_of(const Matrix& matrix) { return matrix.size() * size_of(matrix.type); }

  /// Queues a command and returns its event. A null `given` means the kernels' queue. It flushes, since
  /// another queue will wait for the event.
  template <class Command>
  Event queued(std::string_view action, cl_command_queue given, const Command& command) {
    Event owner;
    runtime_.use(action, [&](Runtime::Handles own) {
      cl_command_queue queue = given != nullptr ? given : static_cast<cl_command_queue>(own.queue);
      cl_event event = nullptr;
      const cl_int status = command(queue, &event);
      owner.reset(event);
      return status != CL_SUCCESS ? status : clFlush(queue);
    });
    return owner;
  }

  void unpin(Port& port) {
    if (port.mapped != nullptr)
      clEnqueueUnmapMemObject(uploads_.get(), port.pinned.get(), std::exchange(port.mapped, nullptr), 0,
                              nullptr, nullptr);
  }

  void pin(Port& port, const Matrix& like) {
    if (bytes_of(like) > port.bytes) {
      port.bytes = bytes_of(like);
      runtime_.use("pinning memory", [&](Runtime::Handles own) {
        unpin(port);
        cl_int status = CL_SUCCESS;
        port.pinned.reset(clCreateBuffer(static_cast<cl_context>(own.context), CL_MEM_ALLOC_HOST_PTR,
                                         port.bytes, nullptr, &status));
        if (status != CL_SUCCESS) return status;
        port.mapped =
            clEnqueueMapBuffer(uploads_.get(), port.pinned.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                               port.bytes, 0, nullptr, nullptr, &status);
        return status;
      });
    }
    port.on_host = host_matrix(port.mapped, like.type, like.extent());
    port.on_device = port.device_memory.matrix(backend_, like.type, like.rows, like.columns);
  }

  void upload(const Port& port) {
    const Event arrived =
        queued("writing rows", uploads_.get(), [&](cl_command_queue queue, cl_event* event) {
          return clEnqueueWriteBuffer(queue, static_cast<cl_mem>(port.on_device.memory), CL_FALSE, 0,
                                      bytes_of(port.on_host), port.mapped, 0, nullptr, event);
        });
    runtime_.use("waiting for rows", [event = arrived.get()](Runtime::Handles own) {
      return clEnqueueBarrierWithWaitList(static_cast<cl_command_queue>(own.queue), 1, &event, nullptr);
    });
  }

  /// Waits for the launch that uses these buffers, and copies its results to their destinations.
  void deliver(BufferSet& buffers) {
    if (!buffers.done) return;
    // It waits outside the runtime's lock, so that other threads can use the device meanwhile.
    cl_event event = buffers.done.get();
    const cl_int status = clWaitForEvents(1, &event);
    runtime_.check_kernels();
    runtime_.use("waiting for results", [&](Runtime::Handles) { return status; });
    buffers.done.reset();
    for (Port& port : buffers.ports) {
      if (port.destination) copy(port.on_host, std::exchange(port.destination, {}));
    }
  }

  Backend& backend_;
  Runtime& runtime_;
  Queue uploads_;
  Queue downloads_;
  /// The host fills one set while the device computes on another, and the third's results are read back.
  std::array<BufferSet, 3> sets_;
  std::size_t now_ = 0;
};

}  // namespace

std::unique_ptr<CopyQueue> OpenClBackend::stream() {
  return info().shared_memory ? nullptr : std::make_unique<PinnedStream>(*this, *runtime_);
}

}  // namespace flatnet::opencl
