// What the generators do only for some sizes: spills, edges, Winograd's transforms and shared functions.
#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cmath>
#include <fstream>
#include <numeric>

#include "host/jit/row_code.hpp"
#include "support/children.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

/// Values that end where a page begins that can be neither read nor written.
class Fenced {
 public:
  explicit Fenced(const Values& start)
      : size_(round_up(start.size() * sizeof(float), page) + page),
        memory_(static_cast<char*>(
            mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        floats_(reinterpret_cast<float*>(memory_ + size_ - page) - start.size(), start.size()) {
    REQUIRE(mprotect(memory_ + size_ - page, page, PROT_NONE) == 0);
    std::ranges::copy(start, floats_.begin());
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(memory_, size_); }

  void make_read_only() const { REQUIRE(mprotect(memory_, size_ - page, PROT_READ) == 0); }
  [[nodiscard]] std::span<float> floats() const { return floats_; }
  [[nodiscard]] Values read() const { return {floats_.begin(), floats_.end()}; }

 private:
  static constexpr std::size_t page = 65536;
  std::size_t size_;
  char* memory_;
  std::span<float> floats_;
};

/// 3x3 convolutions that are wide enough for Winograd's transforms, forward and backward.
Problem wide_convolution(unsigned seed, DType type) {
  Random random(seed);
  const auto padding = [&] { return random.between(0, 2); };
  NetworkBuilder builder = Network::input({random.pick<std::size_t>({16, 19, 33}), random.between(6, 7),
                                           random.between(10, seed == 0 ? 40 : 13)});
  builder.scale_shift().convolution(random.pick<std::size_t>({16, 21, 70}),
                                    {.size = 3, .padding = {padding(), padding(), padding(), padding()}},
                                    std::array{"tanh", "gelu", "linear"}[seed % 3], 1,
                                    seed % 4 == 0 ? Bias::no : Bias::yes);
  return make_problem(builder, Loss::mean_squared, type, 1 + seed % 2, random);
}

NetworkBuilder equal_layers(std::size_t count) {
  NetworkBuilder builder = Network::input(5).dense(12);
  for (std::size_t layer = 0; layer < count; ++layer) builder.dense(12, "tanh").scale_shift();
  return builder.dense(2);
}

/// Makes `mmap` and `mprotect` refuse PROT_EXEC, for good, on this thread and on the threads that it starts.
bool forbid_executable_memory() {
  auto filter = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
      // Both calls take the protection as their third argument.
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  });
  const sock_fprog program{filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

bool refuses_executable_memory() {
  void* const page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return page != MAP_FAILED && mprotect(page, 1, PROT_READ | PROT_EXEC) != 0 &&
         mmap(nullptr, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}

/// Returns the lines of /proc/self/maps that describe executable memory.
std::string executable_mappings() {
  std::ifstream maps("/proc/self/maps");
  std::string found;
  for (std::string line; std::getline(maps, line);) {
    if (line.at(line.find(' ') + 3) == 'x') found += line;
  }
  return found;
}

}  // namespace

TEST_CASE("every step of the common networks is one that the host can generate") {
  NetworkBuilder builder =
      Network::input(20).dense(64, "gelu").name("skip").layer_norm().dense(64, "x + sin(x)^2").add("skip");
  builder.dense(20, "elu").rms_norm().dense(20, "silu").dense(5, "softmax");
  for (const Purpose purpose : {Purpose::outputs, Purpose::training, Purpose::jacobian}) {
    const Plan plan = make_plan(builder.build().flat(), {.task = task_for(purpose), .batch = 32},
                                Device::host().info(), {});
    CHECK(plan.rows_in_lanes());
    for (const Step& step : plan.steps)
      CHECK(
          (step.as<ir::Load>() || step.as<ir::Store>() || host::jit::can_write_step(step, plan.tile_rows())));
    CHECK((host::jit::row_scratch_elements(plan) > 0) == (purpose != Purpose::training));
  }
}

TEST_CASE("a formula with more values and operands than there are registers is right on the host") {
  constexpr std::size_t terms = 15;
  constexpr std::size_t width = 19;
  // Each sine is needed again only after all the others, and some angles are for the C library.
  NetworkBuilder builder = Network::input(terms * width);
  std::string sum = "0";
  std::string product = "1";
  for (std::size_t k = 0; k < terms; ++k) {
    std::vector<std::size_t> places(width);
    std::iota(places.begin(), places.end(), k * width);
    builder.from("input").select(places).name(fmt::format("v{}", k));
    sum += fmt::format(" + sin(v{})", k);
    product += fmt::format(" * (1 + sin(v{}) / 4)", terms - 1 - k);
  }
  builder.formula(fmt::format("({}) * ({})", sum, product));
  for (const std::size_t rows : {1, 3, 70}) {
    Values inputs = Random(1).reals(rows * terms * width, -3, 3);
    for (std::size_t i = 0; i < inputs.size(); i += 37) inputs[i] *= 0x1p30;
    Values expected(rows * width);
    for (std::size_t cell = 0; cell < expected.size(); ++cell) {
      double factor = 1;
      for (std::size_t k = 0; k < terms; ++k) {
        const double sine = std::sin(inputs[(cell / width * terms + k) * width + cell % width]);
        expected[cell] += sine;
        factor *= 1 + sine / 4;
      }
      expected[cell] *= factor;
    }
    for_each_instruction_set([&] {
      for (const Way& way : host_ways()) {
        INFO(way.name, ", ", rows, " rows");
        for (const DType type : {DType::f32, DType::f64})
          check_close(run(Evaluator(builder.build({type}), way.device, way.schedule), inputs), expected,
                      tolerance(type));
      }
    });
  }
}

TEST_CASE("gradients of any width and any count of rows match the oracle on the host") {
  for_each_instruction_set([] {
    Random random(2);
    for (std::size_t units = 1; units <= 37; ++units) {
      const NetworkBuilder builder =
          Network::input(random.between(1, 21)).dense(units, "silu").dense(1 + units % 5);
      const DType type = units % 3 == 0 ? DType::f64 : DType::f32;
      check_gradient(make_problem(builder, Loss::mean_squared, type, random.between(1, 100), random),
                     {host_ways()[0]});
    }
  });
}

TEST_CASE("one row of any width touches nothing past its ends on the host") {
  for_each_instruction_set([] {
    Random random(3);
    for (std::size_t width = 1; width <= 18; ++width) {
      NetworkBuilder builder = Network::input(width);
      if (width % 2 == 0) builder.activation("tanh");
      builder.dense(9 * width, "gelu").dense(19 - width, "elu");
      const Problem problem = make_problem(builder, Loss::mean_squared, DType::f32, 1, random);
      const Fenced inputs(problem.inputs);
      const Fenced outputs(problem.targets);
      const Fenced jacobian{Values(width * (19 - width))};
      const RowEvaluator evaluator(problem.network);
      RowEvaluator::Workspace workspace = evaluator.workspace();
      for (const bool with_jacobian : {false, true}) {
        evaluator.run(inputs.floats(), outputs.floats(), workspace,
                      with_jacobian ? jacobian.floats() : std::span<float>());
        check_close(outputs.read(), oracle::outputs(problem.network.flat(), problem.inputs),
                    tolerance(DType::f32));
      }
      check_close(jacobian.read(), oracle::jacobian(problem.network.flat(), problem.inputs),
                  tolerance(DType::f32));
    }
  });
}

TEST_CASE("a row's outputs may take the place of its inputs, with its Jacobian too") {
  Random random(4);
  const Problem problem =
      make_problem(Network::input(6).activation("sine").dense(6, "tanh").multiply("input"),
                   Loss::mean_squared, DType::f64, 1, random);
  const RowEvaluator evaluator(problem.network);
  RowEvaluator::Workspace workspace = evaluator.workspace();
  Values row = problem.inputs;
  Values jacobian(36);
  evaluator.run(row, row, workspace, jacobian);
  check_close(row, oracle::outputs(problem.network.flat(), problem.inputs), tolerance(DType::f64));
  check_close(jacobian, oracle::jacobian(problem.network.flat(), problem.inputs), tolerance(DType::f64));
}

TEST_CASE("a row of dense layers has the same bits in a batch of any size on the host") {
  Random random(5);
  const Problem problem = make_problem(Network::input(7).dense(40, "gelu").dense(21, "sine").dense(3, "elu"),
                                       Loss::mean_squared, DType::f32, 150, random);
  for_each_instruction_set([&] {
    const Evaluator evaluator(problem.network, Device::host());
    const Values all = run(evaluator, problem.inputs);
    for (const std::ptrdiff_t rows : {1, 2, 9, 17, 33})
      check_equal(run(evaluator, {problem.inputs.begin(), problem.inputs.begin() + 7 * rows}),
                  {all.begin(), all.begin() + 3 * rows});
  });
}

TEST_CASE("wide 3x3 convolutions match the oracle on the host in every instruction set") {
  const ChosenThreads threads(3);
  for (unsigned seed = 0; seed < 6; ++seed) {
    INFO("seed ", seed);
    const Problem problem = wide_convolution(seed, seed % 3 == 1 ? DType::f64 : DType::f32);
    for_each_instruction_set([&] { check_against_oracle(problem, {host_ways()[seed % 2 == 0 ? 1 : 3]}); });
  }
}

TEST_CASE("a heavy convolution of one signal matches the oracle when the host's threads share its pixels") {
  const ChosenThreads threads(3);
  for (unsigned seed = 0; seed < 6; ++seed) {
    INFO("seed ", seed);
    Random random(seed);
    const std::size_t stride = 1 + seed % 2;
    NetworkBuilder builder = Network::input({48, 1, stride * random.between(80, 130)});
    builder.convolution(56,
                        {.size = {1, 7},
                         .stride = {1, stride},
                         .padding = {0, random.between(0, 30), 0, random.between(0, 30)},
                         .dilation = {1, 1 + seed % 3}},
                        "tanh");
    const Problem problem = make_problem(builder, Loss::mean_squared, DType::f32, 1, random);
    for_each_instruction_set([&] {
      check_close(run(Evaluator(problem.network, Device::host()), problem.inputs),
                  oracle::outputs(problem.network.flat(), problem.inputs), tolerance(DType::f32));
    });
  }
}

TEST_CASE("an infinite pixel gives a wide 3x3 convolution the infinities of the plain sums on the host") {
  Problem problem = wide_convolution(5, DType::f32);
  const Values finite = run(Evaluator(problem.network, Device::host()), problem.inputs);
  problem.inputs[45] = infinity;
  const Values expected = oracle::outputs(problem.network.flat(), problem.inputs);
  REQUIRE(std::ranges::count(expected, infinity) > 0);
  const Values found = run(Evaluator(problem.network, Device::host()), problem.inputs);
  check_close(found, expected, tolerance(DType::f32));
  // The other image keeps its bits.
  CHECK(
      std::equal(found.begin() + std::ssize(found) / 2, found.end(), finite.begin() + std::ssize(found) / 2));
}

TEST_CASE(
    "a wide 3x3 convolution's gradient is summed in bands, and keeps the infinities of the plain sums") {
  Random random(7);
  // The first has a lower last band, and the second a band for each row of blocks.
  for (const Shape shape : {Shape{17, 23, 9}, Shape{16, 5, 66}}) {
    const NetworkBuilder builder =
        Network::input(shape).convolution(18, {.size = 3, .padding = Padding::same()});
    Problem problem = make_problem(builder, Loss::huber, DType::f32, 1, random);
    for_each_instruction_set([&] { check_gradient(problem, {host_ways()[0]}); });
    problem.inputs[shape.width + 3] = infinity;
    const auto gradient = [&](Path path) {
      return Trainer(problem.network, problem.options({.path = path}), Device::host())
          .gradient(problem.dataset())
          .weights;
    };
    const Values plain = gradient(Path::layered);
    REQUIRE(std::ranges::count(plain, infinity) > 0);
    check_close(gradient(Path::fused), plain, tolerance(DType::f32));
  }
}

TEST_CASE("the host computes in a process that may not generate code") {
  Random random(6);
  const Problem dense = make_problem(Network::input(4).dense(20, "gelu").layer_norm().dense(3),
                                     Loss::mean_squared, DType::f32, 40, random);
  const Problem image = wide_convolution(1, DType::f32);
  // Whether the outputs are right, and the run has added executable memory if and only if it `generates`.
  const auto is_right = [](const Problem& problem, std::ptrdiff_t rows, bool generates) {
    const Values inputs(
        problem.inputs.begin(),
        problem.inputs.begin() + rows * static_cast<std::ptrdiff_t>(problem.network.inputs()));
    const std::string before = executable_mappings();
    const Evaluator evaluator(problem.network, Device::host());
    return std::ranges::equal(run(evaluator, inputs), oracle::outputs(problem.network.flat(), inputs),
                              [](double a, double b) { return std::abs(a - b) < 1e-4; }) &&
           (executable_mappings() != before) == generates;
  };
  const auto all_are_right = [&](bool generates) {
    return is_right(dense, 1, generates) && is_right(dense, 3, generates) && is_right(dense, 40, generates) &&
           is_right(image, 1, generates);
  };
  // Left alone, each of these runs generates code, so each has a fallback to take.
  const bool has_generator = host::jit::host_target(DType::f32).has_value();
  CHECK(status_of_child(forked([&] { return all_are_right(has_generator); })) == 0);
  if (!has_generator) return;
  REQUIRE(status_of_child(forked([] { return forbid_executable_memory() && refuses_executable_memory(); })) ==
          0);
  CHECK(status_of_child(forked([&] { return forbid_executable_memory() && all_are_right(false); })) == 0);
}

TEST_CASE("equal layers share their functions and match the oracle on OpenCL" * doctest::test_suite("long")) {
  const Device device = opencl_devices()[0];
  for (const Path path : {Path::fused, Path::layered}) {
    const auto functions = [&](std::size_t layers) {
      const std::string source =
          Trainer(equal_layers(layers).build(), {.schedule = {.path = path}}, device).source();
      std::size_t count = 0;
      for (std::size_t at = 0; (at = source.find(" void ", at + 1)) != std::string::npos;) ++count;
      return count;
    };
    CHECK(functions(40) == functions(6));
  }
  Random random(7);
  const std::vector<Way> ways = generated_ways();
  check_gradient(make_problem(equal_layers(6), Loss::mean_squared, DType::f32, 21, random),
                 {ways[0], ways[1], ways[2], ways[5]});
}

TEST_CASE("OpenCL takes large rows from the caller's memory as it is") {
  Random random(8);
  const Problem problem =
      make_problem(Network::input(7).dense(7, "tanh"), Loss::mean_squared, DType::f32, 9001, random);
  const Values expected = oracle::outputs(problem.network.flat(), problem.inputs);
  const Evaluator evaluator(problem.network, opencl_devices()[0], {.launch_rows = 6000});
  const Fenced inputs(problem.inputs);
  const Fenced outputs(problem.targets);
  inputs.make_read_only();
  evaluator.run(inputs.floats(), outputs.floats());
  check_close(outputs.read(), expected, tolerance(DType::f32));
  const Tensor in_place = tensor(problem.inputs, {9001, 7});
  evaluator.run(in_place, in_place);
  check_close(values(in_place), expected, tolerance(DType::f32));
}
