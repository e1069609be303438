// Runs flatnet inside the caller's own OpenCL: on one queue and the same buffers, with no copy through the
// host. A program that includes this links OpenCL itself. flatnet retains every object that it is given for
// as long as it needs it.
#pragma once

#include <CL/cl.h>

#include <concepts>
#include <memory>
#include <vector>

#include "flatnet/evaluator.hpp"
#include "flatnet/export.h"

namespace flatnet::opencl {

/// An OpenCL object, or a wrapper whose `get()` gives one, as Boost.Compute's and the Khronos C++ bindings'
/// do.
template <class Raw>
struct Handle {
  Raw raw;

  Handle(Raw object) : raw(object) {}
  template <class Wrapper>
    requires requires(const Wrapper& wrapper) {
      { wrapper.get() } -> std::convertible_to<Raw>;
    }
  Handle(const Wrapper& wrapper) : raw(wrapper.get()) {}
};

using Events = std::vector<Handle<cl_event>>;

/// Holds a reference to an event. Retain `get()` to keep the event longer.
class FLATNET_API Event {
 public:
  explicit Event(std::shared_ptr<void> event) : event_(std::move(event)) {}

  [[nodiscard]] cl_event get() const { return static_cast<cl_event>(event_.get()); }
  /// Blocks until the event completes. Throws if its work failed.
  void wait() const;

 private:
  std::shared_ptr<void> event_;
};

/// The device whose work goes to this queue, in its context. On an out-of-order queue flatnet orders its own
/// commands, and events order them with the caller's. The caller must finish the queue before it exits.
FLATNET_API Device adopt(Handle<cl_command_queue> queue);

/// Where a matrix lies in a buffer, in elements. A stride of 0 is the number of columns.
struct Placement {
  DType type = DType::f32;
  std::size_t offset = 0;
  std::size_t stride = 0;
};

/// A tensor over a buffer of the device's context, with no copy. Throws if it does not fit the buffer.
FLATNET_API Tensor tensor(const Device& device, Handle<cl_mem> buffer, Extent extent,
                          const Placement& placement = {});

/// These return the OpenCL objects behind a device or a tensor. They are not retained for the caller, and
/// stay valid while the device or the tensor lives. The first three throw for the host.
FLATNET_API cl_context context_of(const Device& device);
FLATNET_API cl_command_queue queue_of(const Device& device);
FLATNET_API cl_mem buffer_of(const Tensor& tensor);
FLATNET_API Placement placement_of(const Tensor& tensor);

/// Makes all work that is queued on the device from now on wait for these events. The host does not wait.
FLATNET_API void wait_for(const Device& device, const Events& events);
/// An event that completes with all the work queued on the device so far.
FLATNET_API Event mark(const Device& device);

/// Queues an evaluation after `events`, and gives the event of its end. It throws unless the tensors are on
/// the evaluator's device and in its network's precision.
FLATNET_API Event run(const Evaluator& evaluator, const Tensor& inputs, const Tensor& outputs,
                      const Events& events = {});

}  // namespace flatnet::opencl
