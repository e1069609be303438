#include <numeric>
#include <thread>

#include "core/basics.hpp"
#include "flatnet/opencl.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

template <class Object>
using Owned = std::shared_ptr<std::remove_pointer_t<Object>>;

/// A program's own OpenCL, on flatnet's first device but in another context.
struct Caller {
  cl_device_id id = nullptr;
  Owned<cl_context> context;
  Owned<cl_command_queue> queue;

  explicit Caller(cl_command_queue_properties properties = 0) {
    clGetCommandQueueInfo(opencl::queue_of(opencl_devices()[0]), CL_QUEUE_DEVICE, sizeof(cl_device_id),
                          static_cast<void*>(&id), nullptr);
    context = {clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr), clReleaseContext};
    queue = {clCreateCommandQueue(context.get(), id, properties, nullptr), clReleaseCommandQueue};
    REQUIRE(queue != nullptr);
  }

  [[nodiscard]] Owned<cl_mem> buffer(std::vector<float> content, cl_mem_flags access = 0) const {
    return {clCreateBuffer(context.get(), access | CL_MEM_COPY_HOST_PTR, content.size() * sizeof(float),
                           content.data(), nullptr),
            clReleaseMemObject};
  }

  [[nodiscard]] cl_uint context_references() const {
    cl_uint count = 0;
    clGetContextInfo(context.get(), CL_CONTEXT_REFERENCE_COUNT, sizeof(count), &count, nullptr);
    return count;
  }
};

}  // namespace

TEST_CASE("an adopted queue runs after the caller's event, in the caller's buffers") {
  for (const cl_command_queue_properties properties : {0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE}) {
    const Caller caller(properties);
    const Device device = opencl::adopt(caller.queue);
    CHECK(opencl::adopt(caller.queue).info().id == device.info().id);
    const Owned<cl_mem> buffer = caller.buffer(std::vector<float>(7, -1));
    const Tensor inputs = opencl::tensor(device, buffer, {3, 1}, {.offset = 1, .stride = 2});
    const Tensor outputs = opencl::tensor(device, buffer, {3, 1}, {.offset = 2, .stride = 2});
    const Evaluator evaluator(line_network(), device, {.path = Path::layered});

    // The inputs arrive on another queue, and only after flatnet's call has returned.
    const Owned<cl_command_queue> other(clCreateCommandQueue(caller.context.get(), caller.id, 0, nullptr),
                                        clReleaseCommandQueue);
    const Owned<cl_event> start(clCreateUserEvent(caller.context.get(), nullptr), clReleaseEvent);
    const std::vector<float> content{9, 1, 9, 2, 9, 3, 9};
    cl_event before = start.get();
    cl_event written = nullptr;
    REQUIRE(clEnqueueWriteBuffer(other.get(), buffer.get(), CL_FALSE, 0, 28, content.data(), 1, &before,
                                 &written) == CL_SUCCESS);
    clFlush(other.get());
    const opencl::Event done = opencl::run(evaluator, inputs, outputs, {written});
    clSetUserEventStatus(start.get(), CL_COMPLETE);
    clReleaseEvent(written);
    std::vector<float> result(7);
    cl_event after = done.get();
    REQUIRE(clEnqueueReadBuffer(other.get(), buffer.get(), CL_TRUE, 0, 28, result.data(), 1, &after,
                                nullptr) == CL_SUCCESS);
    CHECK(result == std::vector<float>{9, 1, 3, 2, 5, 3, 7});
    done.wait();
  }
}

TEST_CASE("an adopted device trains like the oracle, and lets go of the context") {
  const Caller caller(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  const cl_uint references = caller.context_references();
  {
    const Device device = opencl::adopt(caller.queue);
    check_gradient(random_dense_problem(0, Loss::mean_squared, DType::f32, 101),
                   {{device, generated_ways()[2].schedule, "adopted"}});
    device.finish();
    CHECK(caller.context_references() > references);
  }
  // A driver may free finished commands a moment later.
  for (int turn = 0; turn < 5000 && caller.context_references() > references; ++turn)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  CHECK(caller.context_references() == references);
}

TEST_CASE("foreign and short buffers get an error that names the cause") {
  const Caller caller;
  const Device device = opencl::adopt(caller.queue);
  const Owned<cl_mem> buffer = caller.buffer({1, 2, 3, 4});
  check_error([&] { opencl::tensor(opencl_devices()[0], buffer, {2, 2}); }, {"another context"});
  check_error([&] { opencl::tensor(device, buffer, {2, 2}, {.offset = 1}); }, {"does not fit", "4 elements"});
  check_error([&] { opencl::tensor(device, buffer, {2, 2}, {.stride = 1}); }, {"apart"});
  check_error([&] { opencl::tensor(Device::host(), buffer, {2, 2}); }, {"not an OpenCL device"});
  check_error([] { opencl::adopt(cl_command_queue{}); }, {"null"});
  const Tensor rows = opencl::tensor(device, buffer, {4, 1});
  check_error([&] { opencl::run(Evaluator(line_network()), rows, Tensor::zeros({4, 1})); }, {"on host"});
}

TEST_CASE("no kernel reads a write-only buffer or writes a read-only one") {
  const Caller caller;
  const Device device = opencl::adopt(caller.queue.get());
  const auto filled = [&](cl_mem_flags access) {
    const Tensor own = opencl::tensor(device, caller.buffer({1, 2}, access).get(), {2, 1});
    return own.view({0, 2}).reshape({2, 1});
  };
  const Tensor read_only = filled(CL_MEM_READ_ONLY);
  const Tensor write_only = filled(CL_MEM_WRITE_ONLY);
  const Evaluator line(line_network(), device);
  check_error([&] { line.run(filled(0), read_only); }, {"CL_MEM_READ_ONLY"});
  check_error([&] { opencl::run(line, write_only, filled(0)); }, {"CL_MEM_WRITE_ONLY"});
  check_error([&] { ops::scale(2, read_only); }, {"CL_MEM_READ_ONLY"});
  check_error([&] { ops::sum(filled(0), Per::row, read_only); }, {"CL_MEM_READ_ONLY"});
  check_error([&] { ops::sum(write_only); }, {"CL_MEM_WRITE_ONLY"});
  check_error([&] { ops::gemm(write_only, read_only, {.transpose_b = true}); }, {"CL_MEM_WRITE_ONLY"});
  check_error([&] { Trainer(line_network(), {}, device).fit({read_only, write_only}); },
              {"CL_MEM_WRITE_ONLY"});
  check_equal(values(read_only), {1, 2});

  opencl::run(line, read_only, write_only).wait();
  check_equal(values(write_only), {3, 5});
  ops::gemm(read_only, read_only.view({1, 1}), {.beta = 1}, write_only);
  check_equal(values(write_only), {5, 9});
}

TEST_CASE("sub-buffers that overlap are known to") {
  const Caller caller;
  const Device device = opencl::adopt(caller.queue.get());
  constexpr std::size_t shift = 1024;
  constexpr std::size_t rows = 8 * shift;
  std::vector<float> counted(rows + shift);
  std::iota(counted.begin(), counted.end(), 0.0F);
  Values expected(counted.begin(), counted.begin() + rows);
  for (double& value : expected) value = 2 * value + 1;
  for (const bool inputs_in_parent : {false, true}) {
    const Owned<cl_mem> whole = caller.buffer(counted);
    const auto part = [&](std::size_t first) {
      const cl_buffer_region region{first * sizeof(float), rows * sizeof(float)};
      const Owned<cl_mem> own(
          clCreateSubBuffer(whole.get(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr),
          clReleaseMemObject);
      return opencl::tensor(device, own.get(), {rows, 1});
    };
    const Tensor outputs = part(shift);
    Evaluator(line_network(), device)
        .run(inputs_in_parent ? opencl::tensor(device, whole.get(), {rows, 1}) : part(0), outputs);
    check_equal(values(outputs), expected);
  }
}
