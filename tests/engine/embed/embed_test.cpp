#include <dlfcn.h>

#include <cstdlib>

#include "core/basics.hpp"
#include "flatnet/opencl.hpp"
#include "support/lookups.hpp"
#include "support/sequence_kinds.hpp"

using namespace support;

namespace {

constexpr std::size_t embedded_rows = 16;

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
      .layer_norm(0.1, Axis::width)
      .name("x")
      .reduce(Reduce::min, Axis::height)
      .name("u")
      .formula("x * (1 - x) * u")
      .select({1, 0, 1}, Axis::width);
  NetworkBuilder chain = Network::input(3);
  for (const std::string& name : Activation::built_in_names()) chain.dense(5, name);
  // With more outputs than inputs, a Jacobian goes forward.
  NetworkBuilder widening = Network::input({1, 3, 3});
  widening.convolution(4, {.size = 2, .padding = Padding::same()}, "silu")
      .max_pool({2, 1})
      .transposed_convolution(2, {.size = {3, 2}, .stride = 2, .padding = {1, 0, 1, 1}}, "tanh", 2)
      .upsample({1, 2})
      .upsample({2, 1}, Interpolation::bilinear)
      .average_pool({.size = 2, .stride = 1, .padding = Padding::all(1)});
  // Its rows are too long to share a call.
  NetworkBuilder wide = perceptron({2, 4200, 1}, "tanh");
  return {make_problem(widening, Loss::mean_squared, DType::f32, embedded_rows, random),
          make_problem(wide, Loss::mean_squared, DType::f32, embedded_rows, random),
          tangled(2, 5, DType::f32, embedded_rows),
          make_problem(image, Loss::mean_squared, DType::f32, embedded_rows, random),
          make_problem(chain, Loss::mean_squared, DType::f32, embedded_rows, random),
          random_dense_problem(0, Loss::mean_squared, DType::f32, embedded_rows),
          encodings_problem(DType::f32, embedded_rows),
          random_dense_problem(2, Loss::cross_entropy, DType::f64, embedded_rows)};
}

std::string name_of(std::size_t index) { return std::string("net") + std::to_string(index); }

/// It has the operations that no built-in has. Its answers are worked out by hand.
Problem rare_problem(DType type) {
  const Activation rare(
      "sign(x) * sqrt(abs(x)) + max(floor(x), -1) + min(cos(x), 0.5) ^ 4 - log(1 + exp(x)) + (x <= 0 && x != "
      "-1 || x == 2) + asin(x / 10) * acos(x / 9.5) + atan2(x, -2) + fmod(x, 1.5)");
  Problem problem{Network::input(1).activation(rare).build({type}), {}, {-4, -1, 0.25, 2, 9}, {}};
  problem.inputs.resize(embedded_rows, 3);
  for (const double x : problem.inputs) {
    problem.targets.push_back(std::copysign(std::sqrt(std::abs(x)), x) + std::max(std::floor(x), -1.0) +
                              std::pow(std::min(std::cos(x), 0.5), 4) - std::log1p(std::exp(x)) +
                              (x == -4 || x == 2 ? 1 : 0) + std::asin(x / 10) * std::acos(x / 9.5) +
                              std::atan2(x, -2) + std::fmod(x, 1.5));
  }
  return problem;
}

/// A kernel that calls one of the four functions. It defines names that the embedded code must leave alone.
std::string calling_kernel(std::size_t index, DType type, bool several, bool jacobian) {
  return fmt::format(R"(
kernel void call{0}_{2:d}{3:d}(global const {1}* weights, global const {1}* x, global {1}* y, global {1}* slopes) {{
  enum {{ ROWS = {4}, IN = ROWS * NET{0}_INPUTS, OUT = ROWS * NET{0}_OUTPUTS, SLOPES = {3:d} ? OUT * NET{0}_INPUTS : 1 }};
  {1} vec[IN], real[OUT], INLINE[SLOPES];
  for (int i = 0; i < IN; ++i) vec[i] = x[get_global_id(0) * IN + i];
  net{0}_{5}{6}(weights, vec, real{7});
  for (int i = 0; i < OUT; ++i) y[get_global_id(0) * OUT + i] = real[i];
  for (int i = 0; {3:d} && i < SLOPES; ++i) slopes[get_global_id(0) * SLOPES + i] = INLINE[i];
}}
)",
                     index, type == DType::f32 ? "float" : "double", several, jacobian,
                     several ? fmt::format("NET{}_ROWS", index) : "1", jacobian ? "jacobian" : "run",
                     several ? "_rows" : "", jacobian ? ", INLINE" : "");
}

std::shared_ptr<_cl_program> built(const std::string& source, const Device& device) {
  const char* text = source.c_str();
  std::shared_ptr<_cl_program> program(
      clCreateProgramWithSource(opencl::context_of(device), 1, &text, nullptr, nullptr), clReleaseProgram);
  REQUIRE(clBuildProgram(program.get(), 0, nullptr, "-cl-std=CL1.2", nullptr, nullptr) == CL_SUCCESS);
  return program;
}

void launch(cl_program program, const std::string& name, const std::vector<Tensor>& arguments,
            std::size_t items, const Device& device) {
  const std::shared_ptr<_cl_kernel> kernel(clCreateKernel(program, name.c_str(), nullptr), clReleaseKernel);
  for (cl_uint index = 0; const Tensor& argument : arguments) {
    cl_mem buffer = opencl::buffer_of(argument);
    clSetKernelArg(kernel.get(), index++, sizeof(cl_mem), static_cast<const void*>(&buffer));
  }
  const std::size_t group = 1;
  REQUIRE(clEnqueueNDRangeKernel(opencl::queue_of(device), kernel.get(), 1, nullptr, &items, &group, 0,
                                 nullptr, nullptr) == CL_SUCCESS);
}

/// Compiles a folder's C files into a library. It also checks that `all.c` is C++.
std::shared_ptr<void> compiled(const Folder& folder) {
  REQUIRE(std::system(fmt::format("cd '{0}' && cc -std=c99 {1} -O1 -shared -fPIC *.c -o all.so -lm && c++ "
                                  "{1} -x c++ -fsyntax-only all.c",
                                  folder.path().string(),
                                  "-Wall -Wextra -Wpedantic -Wshadow -Wdouble-promotion -Werror")
                          .c_str()) == 0);
  return {dlopen((folder / "all.so").c_str(), RTLD_NOW), dlclose};
}

/// The last problem is the rare one.
void check_in_kernels(bool several, bool jacobian) {
  std::vector<Problem> problems = problems_to_embed();
  const Device device = opencl_devices()[0];
  if (!device.info().float64) problems.pop_back();
  if (!jacobian) problems.push_back(rare_problem(DType::f32));
  std::string source;
  for (std::size_t i = 0; i < problems.size(); ++i)
    source += to_opencl_c(problems[i].network, name_of(i)) +
              calling_kernel(i, problems[i].network.precision(), several, jacobian);
  const auto program = built(source, device);
  for (std::size_t i = 0; i < problems.size(); ++i) {
    CAPTURE(i);
    const Network& network = problems[i].network;
    FlatNetwork flat = network.flat();
    const Tensor x = tensor(problems[i].inputs, {embedded_rows, network.inputs()}, flat.precision, device);
    const Tensor y = Tensor::zeros({embedded_rows, network.outputs()}, flat.precision, device);
    const Tensor slopes =
        Tensor::zeros({embedded_rows, network.outputs() * network.inputs()}, flat.precision, device);
    for (int turn = 0; turn < 2; ++turn) {
      const Tensor weights =
          flat.weights.empty() ? x : tensor(flat.weights, {1, flat.weights.size()}, flat.precision, device);
      launch(program.get(), fmt::format("call{}_{:d}{:d}", i, several, jacobian), {weights, x, y, slopes},
             several ? 1 : embedded_rows, device);
      check_close(values(y),
                  flat.weights.empty() ? problems[i].targets : oracle::outputs(flat, problems[i].inputs),
                  tolerance(flat.precision));
      if (jacobian)
        check_close(values(slopes), oracle::jacobian(flat, problems[i].inputs), tolerance(flat.precision));
      for (double& weight : flat.weights) weight /= 2;
    }
  }
}

}  // namespace

TEST_CASE("emitted OpenCL functions share a program and match the oracle, with weights that can change") {
  check_in_kernels(false, false);
}

TEST_CASE("emitted OpenCL functions of several rows match the oracle") { check_in_kernels(true, false); }

TEST_CASE("emitted OpenCL Jacobians match the oracle") {
  check_in_kernels(false, true);
  check_in_kernels(true, true);
}

TEST_CASE("what cannot be a function for a kernel is refused, or left out with a word") {
  check_error([] { to_opencl_c(line_network(), "x); evil("); }, {"not a C identifier"});
  check_error([] { to_opencl_c(Network::input(20000).dense(1).build(), "wide"); }, {"private memory"});
  const std::string text = to_opencl_c(perceptron({2, 7000, 7, 7000, 1}, "tanh").build(), "deep");
  CHECK(text.find("A Jacobian is left out") != std::string::npos);
  CHECK(text.find("deep_jacobian") == std::string::npos);
}

TEST_CASE("emitted C compiles as C99 and as C++ without a warning, and matches the oracle") {
  std::vector<Problem> problems = problems_to_embed();
  problems.push_back(rare_problem(DType::f64));
  const Folder folder;
  std::string headers;
  for (std::size_t i = 0; i < problems.size(); ++i) {
    for (const char* extension : {".h", ".c"}) save(problems[i].network, folder / (name_of(i) + extension));
    headers +=
        fmt::format("#include \"net{0}.h\"\nvoid call{0}(const {1}* x, {1}* y) {{ net{0}_run(x, y); }}\n", i,
                    problems[i].network.precision() == DType::f32 ? "float" : "double");
  }
  folder.write("all.c", headers);
  const auto library = compiled(folder);
  for (std::size_t i = 0; i < problems.size(); ++i) {
    CAPTURE(i);
    const Network& network = problems[i].network;
    const bool is_rare = network.flat().weights.empty();
    const Values expected =
        is_rare ? problems[i].targets : oracle::outputs(network.flat(), problems[i].inputs);
    with_real(network.precision(), [&]<class T>(T) {
      const std::vector<T> x(problems[i].inputs.begin(), problems[i].inputs.end());
      const std::size_t width = network.outputs() * network.inputs();
      std::vector<T> slopes(embedded_rows * width);
      for (const std::string& name :
           {fmt::format("call{}", i), name_of(i) + "_run", name_of(i) + "_jacobian"}) {
        std::vector<T> y(expected.size());
        void* const function = dlsym(library.get(), name.c_str());
        for (std::size_t row = 0; row < embedded_rows; ++row) {
          const T* const from = &x[row * network.inputs()];
          T* const to = &y[row * network.outputs()];
          name.ends_with("jacobian")
              ? reinterpret_cast<void (*)(const T*, T*, T*)>(function)(from, to, &slopes[row * width])
              : reinterpret_cast<void (*)(const T*, T*)>(function)(from, to);
        }
        check_close({y.begin(), y.end()}, expected, tolerance(network.precision()));
      }
      if (!is_rare)
        check_close({slopes.begin(), slopes.end()}, oracle::jacobian(network.flat(), problems[i].inputs),
                    tolerance(network.precision()));
    });
  }
}

TEST_CASE("emitted C loops over a sequence in both directions, and matches the oracle") {
  Random random(1);
  const NetworkBuilder builder = Network::sequence(5, 2)
                                     .causal_convolution(3, 2, "tanh", 2)
                                     .gru(3, {.bidirectional = true})
                                     .attention(2, {.causal = true})
                                     .dense(1);
  const Problem problem = make_problem(builder, Loss::mean_squared, DType::f64, 1, random);
  const Folder folder;
  save(problem.network, folder / "net.c");
  REQUIRE(std::system(
              fmt::format(
                  "cd '{}' && cc -std=c99 -Wall -Wextra -Wshadow -Werror -shared -fPIC net.c -o net.so -lm",
                  folder.path().string())
                  .c_str()) == 0);
  const std::shared_ptr<void> library(dlopen((folder / "net.so").c_str(), RTLD_NOW), dlclose);
  Values outputs(5);
  Values slopes(50);
  reinterpret_cast<void (*)(const double*, double*, double*)>(dlsym(library.get(), "net_jacobian"))(
      problem.inputs.data(), outputs.data(), slopes.data());
  const FlatNetwork plain = unrolled_network(problem.network).flat();
  check_close(outputs, oracle::outputs(plain, problem.inputs), tolerance(DType::f64));
  check_close(slopes, oracle::jacobian(plain, problem.inputs), tolerance(DType::f64));
}

TEST_CASE("emitted C runs two streams side by side, past the window, and matches the oracle") {
  constexpr std::size_t steps = 11;
  const auto builders = [](std::size_t window) {
    std::vector<NetworkBuilder> all = causal_networks(window);
    all.push_back(Network::sequence(window, 2).dense(3, "tanh"));
    return all;
  };
  Random random(2);
  const Folder folder;
  std::vector<Problem> problems;
  std::string headers;
  for (std::size_t i = 0; i < builders(1).size(); ++i) {
    const DType type = i < 2 ? DType::f32 : DType::f64;
    problems.push_back(make_problem(builders(steps)[i], Loss::mean_squared, type, 2, random));
    // Two of them have no window. The second has a long delay in its recurrence, which only a stream can run.
    const std::size_t window = i == 1 || i == 2 ? 1 : 3;
    const Network network = with_weights_of(problems[i].network, builders(window)[i]);
    for (const char* extension : {".h", ".c"}) save(network, folder / (name_of(i) + extension));
    CHECK((folder.read(name_of(i) + ".h").find("_run(") != std::string::npos) == (window > 1));
    // The second round finds used states, with their rings partly turned.
    headers += fmt::format(R"(#include "net{0}.h"
void call{0}(const {1}* x, {1}* y) {{
  net{0}_state states[2];
  for (int turn = 0; turn < 2; ++turn) {{
    for (int s = 0; s < 2; ++s) net{0}_reset(&states[s]);
    for (int at = 0; at < 2 * {2}; ++at) {{
      const int place = at % 2 * {2} + at / 2;
      net{0}_step(&states[at % 2], x + place * NET{0}_STEP_INPUTS, y + place * NET{0}_STEP_OUTPUTS);
    }}
  }}
}}
)",
                           i, type == DType::f32 ? "float" : "double", steps);
  }
  folder.write("all.c", headers);
  const auto library = compiled(folder);
  for (std::size_t i = 0; i < problems.size(); ++i) {
    CAPTURE(i);
    const Network& network = problems[i].network;
    const Values expected = unrolled_outputs(problems[i]);
    const auto function = [&](const std::string& name) { return dlsym(library.get(), name.c_str()); };
    with_real(network.precision(), [&]<class T>(T) {
      const std::vector<T> x(problems[i].inputs.begin(), problems[i].inputs.end());
      std::vector<T> y(expected.size());
      reinterpret_cast<void (*)(const T*, T*)>(function(fmt::format("call{}", i)))(x.data(), y.data());
      check_close({y.begin(), y.end()}, expected, tolerance(network.precision()));
      // A caller of the source file knows only the state's size.
      std::vector<char> state(
          static_cast<std::size_t>(reinterpret_cast<long (*)()>(function(name_of(i) + "_state_bytes"))()));
      std::fill_n(y.begin(), network.outputs(), T{0});
      for (std::size_t step = 0; step < steps; ++step)
        reinterpret_cast<void (*)(void*, const T*, T*)>(function(name_of(i) + "_step"))(
            state.data(), &x[step * network.inputs() / steps], &y[step * network.outputs() / steps]);
      check_close({y.begin(), y.end()}, expected, tolerance(network.precision()));
    });
  }
}

TEST_CASE("emitted OpenCL streams keep their states between launches, and match the oracle") {
  constexpr std::size_t steps = 8;
  const Device device = opencl_devices()[0];
  Random random(3);
  const Problem problem = make_problem(causal_networks(steps)[0], Loss::mean_squared, DType::f32, 2, random);
  // This window would not fit into private memory, but a step does.
  const std::string source = to_opencl_c(with_weights_of(problem.network, causal_networks(20000)[0]), "net");
  CHECK(source.find("a whole window is left out") != std::string::npos);
  const auto program = built(source + R"(
typedef char has_that_size[sizeof(net_state) == NET_STATE_BYTES ? 1 : -1];
kernel void start(global net_state* states) { net_reset(states + get_global_id(0)); }
kernel void take(global const float* weights, global net_state* states, global const float* x, global float* y) {
  const size_t own = get_global_id(0);
  float inputs[NET_STEP_INPUTS], outputs[NET_STEP_OUTPUTS];
  for (int i = 0; i < NET_STEP_INPUTS; ++i) inputs[i] = x[own * NET_STEP_INPUTS + i];
  net_step(weights, states + own, inputs, outputs);
  for (int i = 0; i < NET_STEP_OUTPUTS; ++i) y[own * NET_STEP_OUTPUTS + i] = outputs[i];
})",
                             device);
  const auto at_step = [](const Values& all, std::size_t step) {
    const std::size_t width = all.size() / (2 * steps);
    Values both;
    for (const std::size_t place : {step, steps + step})
      std::copy_n(&all[place * width], width, std::back_inserter(both));
    return both;
  };
  const Values& all_weights = problem.network.flat().weights;
  const Tensor weights = tensor(all_weights, {1, all_weights.size()}, DType::f32, device);
  const Tensor states = tensor(Values(200, 7), {2, 100}, DType::f32, device);
  const Tensor y = Tensor::zeros({2, 5}, DType::f32, device);
  const Values expected = unrolled_outputs(problem);
  launch(program.get(), "start", {states}, 2, device);
  for (std::size_t step = 0; step < steps; ++step) {
    const Tensor x = tensor(at_step(problem.inputs, step), {2, 2}, DType::f32, device);
    launch(program.get(), "take", {weights, states, x, y}, 2, device);
    check_close(values(y), at_step(expected, step), tolerance(DType::f32));
  }
}

TEST_CASE("emitted code says why a network has no step function") {
  const Network network = Network::sequence(4, 2).gru(3, {.reverse = true}).build();
  for (const std::string& text : {to_c_header(network, "net"), to_opencl_c(network, "net")}) {
    CHECK(text.find("no step function, since layer 1 (state) cannot be streamed") != std::string::npos);
    CHECK(text.find("net_step") == std::string::npos);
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
