// For LD_PRELOAD under Oclgrind 21.10. Its record of a buffer's initialised bytes shrinks to each partial
// write by a command, and passes from a released buffer to the next one. So this keeps every buffer, and
// follows each such write with one of the whole. Buffers that only kernels write, and local and private
// memory, are still checked byte by byte.
#include <CL/cl.h>
#include <dlfcn.h>

#include <vector>

namespace {

cl_int rewrite_whole(cl_int status, cl_command_queue queue, cl_mem memory) {
  static auto* const write =
      reinterpret_cast<decltype(&clEnqueueWriteBuffer)>(dlsym(RTLD_NEXT, "clEnqueueWriteBuffer"));
  std::size_t size = 0;
  clGetMemObjectInfo(memory, CL_MEM_SIZE, sizeof size, &size, nullptr);
  std::vector<char> bytes(size);
  clEnqueueReadBuffer(queue, memory, CL_TRUE, 0, size, bytes.data(), 0, nullptr, nullptr);
  write(queue, memory, CL_TRUE, 0, size, bytes.data(), 0, nullptr, nullptr);
  return status;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming,
// bugprone-macro-parentheses)
#define WRITES(name, parameters, arguments)                                                           \
  cl_int name parameters {                                                                            \
    return rewrite_whole(reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name)) arguments, queue, \
                         target);                                                                     \
  }
#define EVENTS cl_uint count, const cl_event *events, cl_event *event
#define RECTANGLE \
  const size_t *from, const size_t *to, const size_t *region, size_t p, size_t q, size_t r, size_t s

extern "C" {

cl_int clReleaseMemObject(cl_mem /*memory*/) { return CL_SUCCESS; }

// clang-format off
WRITES(clEnqueueWriteBuffer,
       (cl_command_queue queue, cl_mem target, cl_bool blocks, size_t at, size_t size, const void* host, EVENTS),
       (queue, target, blocks, at, size, host, count, events, event))
WRITES(clEnqueueWriteBufferRect,
       (cl_command_queue queue, cl_mem target, cl_bool blocks, RECTANGLE, const void* host, EVENTS),
       (queue, target, blocks, from, to, region, p, q, r, s, host, count, events, event))
WRITES(clEnqueueFillBuffer,
       (cl_command_queue queue, cl_mem target, const void* pattern, size_t each, size_t at, size_t size, EVENTS),
       (queue, target, pattern, each, at, size, count, events, event))
WRITES(clEnqueueCopyBuffer,
       (cl_command_queue queue, cl_mem source, cl_mem target, size_t from, size_t to, size_t size, EVENTS),
       (queue, source, target, from, to, size, count, events, event))
WRITES(clEnqueueCopyBufferRect, (cl_command_queue queue, cl_mem source, cl_mem target, RECTANGLE, EVENTS),
       (queue, source, target, from, to, region, p, q, r, s, count, events, event))
// clang-format on
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming,
// bugprone-macro-parentheses)
