#include "faulty_driver.hpp"

#include <CL/cl.h>
#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <sstream>

namespace {

FaultPlan& plan() {
  static FaultPlan& made = *[] {
    auto* from_environment = new FaultPlan;
    if (const char* text = std::getenv("FAULTY_DRIVER")) {
      std::istringstream(text) >> from_environment->action >> from_environment->call;
      from_environment->lasting = true;
      from_environment->hides_float64 = from_environment->action == "float32";
    }
    return from_environment;
  }();
  return made;
}

/// Whether the plan strikes this call with that action.
bool strikes(const char* call, std::string_view action) {
  FaultPlan& now = plan();
  if (now.action != action || (!now.call.empty() && now.call != call) ||
      (!now.struck.empty() && !now.lasting))
    return false;
  if (now.spared > 0) {
    --now.spared;
    return false;
  }
  if (now.struck.empty()) now.struck = call;
  return true;
}

bool fails(const char* call) {
  if (strikes(call, "crash")) {
    std::signal(SIGSEGV, SIG_DFL);
    std::raise(SIGSEGV);
  }
  while (strikes(call, "hang")) pause();
  return strikes(call, "fail");
}

std::nullptr_t refuse(cl_int* status, cl_int code) {
  if (status != nullptr) *status = code;
  return nullptr;
}

cl_int answer(const std::string& text, std::size_t room, void* value, std::size_t* size) {
  if (size != nullptr) *size = text.size() + 1;
  if (value != nullptr) std::memcpy(value, text.c_str(), std::min(room, text.size() + 1));
  return CL_SUCCESS;
}

std::size_t group_limit() {
  return plan().kernel_group_size != 0 ? plan().kernel_group_size : plan().group_size;
}

void cap(void* value, std::size_t limit) {
  if (value != nullptr && limit != 0) *static_cast<std::size_t*>(value) = limit;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming,
// bugprone-macro-parentheses)
#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))
#define WITH_STATUS(name, parameters, arguments) \
  cl_int name parameters { return fails(#name) ? CL_OUT_OF_RESOURCES : REAL(name) arguments; }
#define WITH_OBJECT(type, name, parameters, arguments) \
  type name parameters { return fails(#name) ? refuse(status, CL_OUT_OF_HOST_MEMORY) : REAL(name) arguments; }
#define EVENTS cl_uint count, const cl_event *events, cl_event *event
#define RECTANGLE \
  const size_t *from, const size_t *to, const size_t *region, size_t p, size_t q, size_t r, size_t s

extern "C" {

FaultPlan* faulty_driver_plan() { return &plan(); }

// clang-format off
WITH_STATUS(clGetPlatformIDs, (cl_uint room, cl_platform_id* ids, cl_uint* count), (room, ids, count))
WITH_STATUS(clGetDeviceIDs,
            (cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id* ids, cl_uint* count),
            (platform, type, room, ids, count))
WITH_OBJECT(cl_context, clCreateContext,
            (const cl_context_properties* properties, cl_uint count, const cl_device_id* ids,
             void (*notify)(const char*, const void*, size_t, void*), void* data, cl_int* status),
            (properties, count, ids, notify, data, status))
WITH_OBJECT(cl_command_queue, clCreateCommandQueue,
            (cl_context context, cl_device_id id, cl_command_queue_properties properties, cl_int* status),
            (context, id, properties, status))
WITH_OBJECT(cl_program, clCreateProgramWithSource,
            (cl_context context, cl_uint count, const char** texts, const size_t* sizes, cl_int* status),
            (context, count, texts, sizes, status))
WITH_OBJECT(cl_program, clCreateProgramWithBinary,
            (cl_context context, cl_uint count, const cl_device_id* ids, const size_t* sizes,
             const unsigned char** binaries, cl_int* each, cl_int* status),
            (context, count, ids, sizes, binaries, each, status))
WITH_STATUS(clBuildProgram,
            (cl_program program, cl_uint count, const cl_device_id* ids, const char* options,
             void (*notify)(cl_program, void*), void* data),
            (program, count, ids, options, notify, data))
WITH_STATUS(clGetProgramInfo, (cl_program program, cl_program_info what, size_t room, void* value, size_t* size),
            (program, what, room, value, size))
WITH_OBJECT(cl_kernel, clCreateKernel, (cl_program program, const char* name, cl_int* status),
            (program, name, status))
WITH_STATUS(clEnqueueWriteBuffer,
            (cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t at, size_t size, const void* host, EVENTS),
            (queue, memory, blocks, at, size, host, count, events, event))
WITH_STATUS(clEnqueueCopyBuffer,
            (cl_command_queue queue, cl_mem source, cl_mem target, size_t from, size_t to, size_t size, EVENTS),
            (queue, source, target, from, to, size, count, events, event))
WITH_STATUS(clEnqueueFillBuffer,
            (cl_command_queue queue, cl_mem memory, const void* pattern, size_t each, size_t at, size_t size, EVENTS),
            (queue, memory, pattern, each, at, size, count, events, event))
WITH_STATUS(clEnqueueReadBufferRect,
            (cl_command_queue queue, cl_mem memory, cl_bool blocks, RECTANGLE, void* host, EVENTS),
            (queue, memory, blocks, from, to, region, p, q, r, s, host, count, events, event))
WITH_STATUS(clEnqueueWriteBufferRect,
            (cl_command_queue queue, cl_mem memory, cl_bool blocks, RECTANGLE, const void* host, EVENTS),
            (queue, memory, blocks, from, to, region, p, q, r, s, host, count, events, event))
WITH_STATUS(clEnqueueCopyBufferRect, (cl_command_queue queue, cl_mem source, cl_mem target, RECTANGLE, EVENTS),
            (queue, source, target, from, to, region, p, q, r, s, count, events, event))
WITH_STATUS(clEnqueueMarkerWithWaitList, (cl_command_queue queue, EVENTS), (queue, count, events, event))
WITH_STATUS(clEnqueueBarrierWithWaitList, (cl_command_queue queue, EVENTS), (queue, count, events, event))
WITH_STATUS(clFlush, (cl_command_queue queue), (queue))
WITH_STATUS(clFinish, (cl_command_queue queue), (queue))
// clang-format on

cl_int clGetDeviceInfo(cl_device_id id, cl_device_info what, size_t room, void* value, size_t* size) {
  if (fails("clGetDeviceInfo")) return CL_OUT_OF_HOST_MEMORY;
  if (what == CL_DEVICE_EXTENSIONS && plan().hides_float64) return answer("cl_khr_icd", room, value, size);
  if (what == CL_DRIVER_VERSION && !plan().driver_version.empty())
    return answer(plan().driver_version, room, value, size);
  if (what == CL_DEVICE_PROFILE && plan().hides_longs) return answer("EMBEDDED_PROFILE", room, value, size);
  const cl_int status = REAL(clGetDeviceInfo)(id, what, room, value, size);
  if (what == CL_DEVICE_TYPE && plan().poses_as_gpu) cap(value, CL_DEVICE_TYPE_GPU);
  if (what == CL_DEVICE_MAX_COMPUTE_UNITS && plan().poses_as_gpu) *static_cast<cl_uint*>(value) = 1000;
  if (what == CL_DEVICE_MAX_WORK_GROUP_SIZE) cap(value, plan().group_size);
  if (what == CL_DEVICE_LOCAL_MEM_SIZE) cap(value, plan().local_bytes);
  if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE) cap(value, plan().buffer_bytes);
  return status;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id, cl_kernel_work_group_info what,
                                size_t room, void* value, size_t* size) {
  if (fails("clGetKernelWorkGroupInfo")) return CL_OUT_OF_HOST_MEMORY;
  const cl_int status = REAL(clGetKernelWorkGroupInfo)(kernel, id, what, room, value, size);
  if (what == CL_KERNEL_WORK_GROUP_SIZE) cap(value, group_limit());
  if (what == CL_KERNEL_PRIVATE_MEM_SIZE && value != nullptr && plan().private_bytes != 0)
    *static_cast<cl_ulong*>(value) = plan().private_bytes;
  return status;
}

cl_int clGetEventInfo(cl_event event, cl_event_info what, size_t room, void* value, size_t* size) {
  const cl_int status = REAL(clGetEventInfo)(event, what, room, value, size);
  if (what == CL_EVENT_COMMAND_EXECUTION_STATUS && strikes("clGetEventInfo", "abort"))
    *static_cast<cl_int*>(value) = CL_OUT_OF_RESOURCES;
  return status;
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host, cl_int* status) {
  if (fails("clCreateBuffer")) return refuse(status, CL_MEM_OBJECT_ALLOCATION_FAILURE);
  if (plan().buffer_bytes != 0 && size > plan().buffer_bytes) return refuse(status, CL_INVALID_BUFFER_SIZE);
  return REAL(clCreateBuffer)(context, flags, size, host, status);
}

// A kernel has dozens of arguments, and its second stands for them all.
cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  if (index == 1 && fails("clSetKernelArg")) return CL_OUT_OF_RESOURCES;
  return REAL(clSetKernelArg)(kernel, index, size, value);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t* offset,
                              const size_t* global, const size_t* local, EVENTS) {
  if (fails("clEnqueueNDRangeKernel")) return CL_OUT_OF_RESOURCES;
  std::size_t items = 1;
  for (cl_uint axis = 0; axis < axes && local != nullptr; ++axis) items *= local[axis];
  if (group_limit() != 0 && items > group_limit()) return CL_INVALID_WORK_GROUP_SIZE;
  cl_ulong local_bytes = 0;
  REAL(clGetKernelWorkGroupInfo)(kernel, nullptr, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes, &local_bytes,
                                 nullptr);
  if (plan().local_bytes != 0 && local_bytes > plan().local_bytes) return CL_OUT_OF_RESOURCES;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, count, events, event);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t at, size_t size,
                           void* host, EVENTS) {
  if (fails("clEnqueueReadBuffer")) return CL_OUT_OF_RESOURCES;
  const cl_int status =
      REAL(clEnqueueReadBuffer)(queue, memory, blocks, at, size, host, count, events, event);
  if (strikes("clEnqueueReadBuffer", "corrupt")) *static_cast<float*>(host) += 0.01F;
  if (strikes("clEnqueueReadBuffer", "poison"))
    *static_cast<float*>(host) = std::numeric_limits<float>::quiet_NaN();
  return status;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming,
// bugprone-macro-parentheses)
