// Linked into the wheel's engine, so that it stands between the engine and OpenCL.
#include "process.hpp"

#include <CL/cl.h>
#include <omp.h>
#include <unistd.h>

#include <atomic>

#include "flatnet/device.hpp"

namespace flatnet::python {
namespace {

std::atomic<pid_t> opencl_owner = 0;

}  // namespace

void stop_workers() { omp_pause_resource_all(omp_pause_soft); }

int exchange_threads(int count) {
  // The host counts its threads once, and must not take a passing limit for the machine's.
  Device::host();
  const int before = omp_get_max_threads();
  omp_set_num_threads(count);
  return before;
}

bool opencl_is_inherited() { return opencl_owner != 0 && opencl_owner != getpid(); }

}  // namespace flatnet::python

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names of the linker's --wrap.
extern "C" cl_int __real_clGetPlatformIDs(cl_uint room, cl_platform_id* platforms, cl_uint* count);

extern "C" cl_int __wrap_clGetPlatformIDs(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  pid_t nobody = 0;
  flatnet::python::opencl_owner.compare_exchange_strong(nobody, getpid());
  return __real_clGetPlatformIDs(room, platforms, count);
}

extern "C" cl_int __real_clFinish(cl_command_queue queue);

// The engine drains its queues at exit, but nothing in a forked child runs the work that its parent queued.
extern "C" cl_int __wrap_clFinish(cl_command_queue queue) {
  return flatnet::python::opencl_is_inherited() ? CL_SUCCESS : __real_clFinish(queue);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
