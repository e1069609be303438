#include <dlfcn.h>

#include <cstdlib>
#include <numeric>
#include <thread>

#include "core/basics.hpp"
#include "flatnet/opencl.hpp"
#include "support/lookups.hpp"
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

/// Between them, every kind of layer and every function that a formula can call.
std::vector<Problem> problems_to_embed() {
  Random random(31);
  NetworkBuilder image = Network::input({2, 7, 6});
  image.scaling({{1, 2}, {0.5, 3}})
      .convolution(4, {.size = {3, 2}, .stride = {2, 1}, .padding = Padding::same(), .dilation = {1, 2}},
                   "relu", 2);
  image.max_pool({.size = 2, .stride = 1, .padding = Padding::all(1)})
      .name("pooled")
      .softmax(Axis::height)
      .multiply("pooled");
  image.average_pool({.size = 3, .stride = 2, .padding = Padding::all(1), .ceil = true}, CountPadding::yes);
  image.average_pool({.size = 2, .stride = 1, .padding = Padding::all(1)}).rotate().log_softmax(Axis::width);
  image.rms_norm()
      .name("x")
      .reduce(Reduce::min, Axis::height)
      .name("u")
      .formula("x * (1 - x) * u")
      .select({1, 0, 1}, Axis::width);
  NetworkBuilder chain = Network::input(3);
  for (const std::string& name : Activation::built_in_names()) chain.dense(5, name);
  return {make_problem(image, Loss::mean_squared, DType::f32, 6, random),
          make_problem(chain, Loss::mean_squared, DType::f32, 6, random),
          random_dense_problem(0, Loss::mean_squared, DType::f32, 6), encodings_problem(DType::f32, 6),
          random_dense_problem(2, Loss::cross_entropy, DType::f64, 6)};
}

std::string name_of(std::size_t index) { return std::string("net") + std::to_string(index); }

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

TEST_CASE("emitted OpenCL functions share a program and match the oracle, with weights that can change") {
  std::vector<Problem> problems = problems_to_embed();
  const Device device = opencl_devices()[0];
  if (!device.info().float64) problems.pop_back();
  std::string source;
  for (std::size_t i = 0; i < problems.size(); ++i) {
    source += to_opencl_c(problems[i].network, name_of(i)) +
              fmt::format(R"(
kernel void call{0}(global const {1}* weights, global const {1}* x, global {1}* y) {{
  {1} inputs[NET{0}_INPUTS], outputs[NET{0}_OUTPUTS];
  for (int i = 0; i < NET{0}_INPUTS; ++i) inputs[i] = x[get_global_id(0) * NET{0}_INPUTS + i];
  net{0}_run(weights, inputs, outputs);
  for (int i = 0; i < NET{0}_OUTPUTS; ++i) y[get_global_id(0) * NET{0}_OUTPUTS + i] = outputs[i];
}}
)",
                          i, problems[i].network.precision() == DType::f32 ? "float" : "double");
  }
  const char* text = source.c_str();
  const Owned<cl_program> program(
      clCreateProgramWithSource(opencl::context_of(device), 1, &text, nullptr, nullptr), clReleaseProgram);
  REQUIRE(clBuildProgram(program.get(), 0, nullptr, "-cl-std=CL1.2", nullptr, nullptr) == CL_SUCCESS);
  for (std::size_t i = 0; i < problems.size(); ++i) {
    FlatNetwork flat = problems[i].network.flat();
    const Dataset data = problems[i].dataset(device);
    const Owned<cl_kernel> kernel(clCreateKernel(program.get(), fmt::format("call{}", i).c_str(), nullptr),
                                  clReleaseKernel);
    for (int turn = 0; turn < 2; ++turn) {
      const Tensor weights = tensor(flat.weights, {1, flat.weights.size()}, flat.precision, device);
      cl_uint index = 0;
      for (const Tensor& argument : {weights, data.inputs, data.targets}) {
        cl_mem buffer = opencl::buffer_of(argument);
        clSetKernelArg(kernel.get(), index++, sizeof(cl_mem), static_cast<const void*>(&buffer));
      }
      const std::array<std::size_t, 2> sizes{6, 1};
      REQUIRE(clEnqueueNDRangeKernel(opencl::queue_of(device), kernel.get(), 1, nullptr, sizes.data(),
                                     &sizes[1], 0, nullptr, nullptr) == CL_SUCCESS);
      check_close(values(data.targets), oracle::outputs(flat, problems[i].inputs), tolerance(flat.precision));
      for (double& weight : flat.weights) weight /= 2;
    }
  }
  check_error([] { to_opencl_c(line_network(), "x); evil("); }, {"not a C identifier"});
  check_error([] { to_opencl_c(Network::input(20000).dense(1).build(), "wide"); }, {"private memory"});
}

TEST_CASE("emitted C headers compile as C99 and as C++ without a warning, and match the oracle") {
  std::vector<Problem> problems = problems_to_embed();
  const Activation rare(
      "sign(x) * sqrt(abs(x)) + max(floor(x), -1) + min(cos(x), 0.5) ^ 4 - log(1 + exp(x)) + (x <= 0 && x != "
      "-1 || x == 2)");
  problems.push_back({Network::input(1).activation(rare).build({DType::f64}), {}, {-4, -1, 0.25, 2, 9}, {}});
  const Folder folder;
  std::string source;
  for (std::size_t i = 0; i < problems.size(); ++i) {
    save(problems[i].network, folder / (name_of(i) + ".h"));
    source +=
        fmt::format("#include \"net{0}.h\"\nvoid call{0}(const {1}* x, {1}* y) {{ net{0}_run(x, y); }}\n", i,
                    problems[i].network.precision() == DType::f32 ? "float" : "double");
  }
  folder.write("all.c", source);
  REQUIRE(std::system(fmt::format("cd '{0}' && cc -std=c99 {1} -O1 -shared -fPIC all.c -o all.so -lm && c++ "
                                  "{1} -x c++ -fsyntax-only all.c",
                                  folder.path().string(),
                                  "-Wall -Wextra -Wpedantic -Wshadow -Wdouble-promotion -Werror")
                          .c_str()) == 0);
  const std::shared_ptr<void> library(dlopen((folder / "all.so").c_str(), RTLD_NOW), dlclose);
  for (std::size_t i = 0; i < problems.size(); ++i) {
    const Network& network = problems[i].network;
    const Values got = with_real(network.precision(), [&]<class T>(T) {
      const std::vector<T> x(problems[i].inputs.begin(), problems[i].inputs.end());
      std::vector<T> y(problems[i].rows() * network.outputs());
      const auto call =
          reinterpret_cast<void (*)(const T*, T*)>(dlsym(library.get(), fmt::format("call{}", i).c_str()));
      for (std::size_t row = 0; row < problems[i].rows(); ++row)
        call(&x[row * network.inputs()], &y[row * network.outputs()]);
      return Values(y.begin(), y.end());
    });
    Values expected =
        i + 1 < problems.size() ? oracle::outputs(network.flat(), problems[i].inputs) : Values();
    for (const double x : expected.empty() ? problems[i].inputs : Values()) {
      expected.push_back(std::copysign(std::sqrt(std::abs(x)), x) + std::max(std::floor(x), -1.0) +
                         std::pow(std::min(std::cos(x), 0.5), 4) - std::log1p(std::exp(x)) +
                         (x == -4 || x == 2 ? 1 : 0));
    }
    check_close(got, expected, tolerance(network.precision()));
  }
}

TEST_CASE("a file's name becomes the function's, and raw weights go beside it") {
  const Folder folder;
  save(line_network(), folder / "2 lines*.cl");
  CHECK(folder.read("2 lines*.cl").find("void net_2_lines__run(global const float* weights") !=
        std::string::npos);
  save(line_network(), folder / "line.h");
  CHECK(folder.read("line.h").find("#include") == std::string::npos);
  save(line_network(), folder / "line.weights");
  CHECK(folder.read("line.weights") == std::string("\0\0\0\x40\0\0\x80\x3f", 8));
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
