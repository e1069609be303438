// Implements flatnet/opencl.hpp, which lets flatnet work on a caller's own OpenCL queue, buffers and events.
#include "core/basics.hpp"
#include "core/fail.hpp"
#include "flatnet/opencl.hpp"
#include "opencl/opencl.hpp"
#include "opencl/process.hpp"
#include "opencl/runtime.hpp"

namespace flatnet::opencl {
namespace {

Runtime& runtime_of(const Device& device) { return runtime_behind(*device.backend()); }

template <class T>
T buffer_info(cl_mem buffer, cl_mem_info name) {
  T value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
  const cl_int status = clGetMemObjectInfo(buffer, name, sizeof(T), static_cast<void*>(&value), nullptr);
  if (status != CL_SUCCESS) fail("opencl::tensor: the buffer is not valid ({})", status);
  return value;
}

CallersBuffer describe_buffer(cl_mem buffer) {
  const auto flags = buffer_info<cl_mem_flags>(buffer, CL_MEM_FLAGS);
  const auto parent = buffer_info<cl_mem>(buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
  cl_mem whole = parent != nullptr ? parent : buffer;
  CallersBuffer described{whole, buffer_info<std::size_t>(buffer, CL_MEM_OFFSET),
                          (flags & CL_MEM_WRITE_ONLY) == 0, (flags & CL_MEM_READ_ONLY) == 0};
  if ((buffer_info<cl_mem_flags>(whole, CL_MEM_FLAGS) & CL_MEM_USE_HOST_PTR) != 0) {
    described.whole = nullptr;
    described.start += reinterpret_cast<std::uintptr_t>(buffer_info<void*>(whole, CL_MEM_HOST_PTR));
  }
  return described;
}

}  // namespace

void Event::wait() const {
  cl_event event = get();
  if (const cl_int status = clWaitForEvents(1, &event); status != CL_SUCCESS)
    fail("the work behind an event failed ({})", status);
}

Device adopt(Handle<cl_command_queue> queue) { return Device(backend_for(queue.raw)); }

Tensor tensor(const Device& device, Handle<cl_mem> buffer, Extent extent, const Placement& placement) {
  if (buffer_info<cl_context>(buffer.raw, CL_MEM_CONTEXT) != context_of(device)) {
    fail("opencl::tensor: the buffer belongs to another context than {}'s", device.info().id);
  }
  if (buffer_info<cl_mem_object_type>(buffer.raw, CL_MEM_TYPE) != CL_MEM_OBJECT_BUFFER)
    fail("opencl::tensor: it needs a buffer, not an image");
  const std::size_t stride = placement.stride != 0 ? placement.stride : extent.columns;
  if (stride < extent.columns) fail("opencl::tensor: rows of {} cannot lie {} apart", extent.columns, stride);
  const std::size_t capacity = buffer_info<std::size_t>(buffer.raw, CL_MEM_SIZE) / size_of(placement.type);
  const std::size_t last_row = saturating_product({std::max<std::size_t>(extent.rows, 1) - 1, stride});
  if (std::max({placement.offset, last_row, extent.columns}) > capacity ||
      placement.offset + last_row + extent.columns > capacity) {
    fail("opencl::tensor: a {} {} tensor from element {} does not fit a buffer of {} elements",
         to_string(extent), to_string(placement.type), placement.offset, capacity);
  }
  const auto described = std::make_shared<const CallersBuffer>(describe_buffer(buffer.raw));
  clRetainMemObject(buffer.raw);
  std::shared_ptr<void> memory(buffer.raw, [described](void* held) {
    if (!is_inherited()) clReleaseMemObject(static_cast<cl_mem>(held));
  });
  return {Device(device.backend()),
          std::move(memory),
          {.type = placement.type,
           .rows = extent.rows,
           .columns = extent.columns,
           .stride = stride,
           .offset = placement.offset,
           .callers = described.get()}};
}

cl_context context_of(const Device& device) {
  return static_cast<cl_context>(runtime_of(device).handles().context);
}

cl_command_queue queue_of(const Device& device) {
  return static_cast<cl_command_queue>(runtime_of(device).handles().queue);
}

cl_mem buffer_of(const Tensor& tensor) {
  const Matrix matrix = tensor.matrix();
  if (matrix.backend->is_host()) fail("opencl::buffer_of: the tensor is on the host");
  return static_cast<cl_mem>(matrix.memory);
}

Placement placement_of(const Tensor& tensor) {
  return {tensor.type(), tensor.matrix().offset, tensor.stride()};
}

void wait_for(const Device& device, const Events& events) {
  std::vector<void*> raw;
  raw.reserve(events.size());
  for (const Handle<cl_event>& event : events) raw.push_back(event.raw);
  runtime_of(device).wait_for(raw);
}

Event mark(const Device& device) { return Event(runtime_of(device).mark()); }

Event run(const Evaluator& evaluator, const Tensor& inputs, const Tensor& outputs, const Events& events) {
  // A tensor on another device or of another type would pass through the host. That would block on events
  // which the caller may not have triggered yet.
  const Device device = evaluator.device(inputs);
  for (const Tensor& part : {inputs, outputs}) {
    if (!part.matrix().backend->shares_memory_with(*device.backend()) ||
        part.type() != evaluator.outline().precision()) {
      fail("opencl::run: a tensor is {} on {}, but the evaluator is {} on {}", to_string(part.type()),
           part.device().info().id, to_string(evaluator.outline().precision()), device.info().id);
    }
  }
  // If the evaluator is new to this device, uploading its weights blocks. An empty run does that before the
  // queue starts to wait for the events.
  evaluator.run(inputs.view({0, 0}), outputs.view({0, 0}));
  wait_for(device, events);
  evaluator.run(inputs, outputs);
  return mark(device);
}

}  // namespace flatnet::opencl
