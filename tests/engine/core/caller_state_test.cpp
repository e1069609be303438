// A program's signal handlers and floating-point state are as it left them, and do not change the numbers.
#include <cfenv>
#include <cmath>
#include <csignal>
#include <map>

#include "support/children.hpp"
#include "support/faults.hpp"

using namespace support;

namespace {

using Handler = void (*)(int);

std::map<int, Handler> installed_handlers() {
  std::map<int, Handler> handlers;
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) == 0) handlers[signal] = action.sa_handler;
  }
  return handlers;
}

volatile std::sig_atomic_t signals_handled = 0;

constexpr int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;

/// Runs `work` with traps on and another rounding, and checks that it leaves both, and no flag.
template <class Work>
auto as_strict_caller(const Work& work) {
  struct Strict {
    Strict() {
      std::feclearexcept(FE_ALL_EXCEPT);
      std::fesetround(FE_UPWARD);
      feenableexcept(traps);
    }
    ~Strict() {
      const std::array state{fegetexcept(), std::fegetround(), std::fetestexcept(FE_ALL_EXCEPT)};
      std::fesetenv(FE_DFL_ENV);
      CHECK(state[0] == traps);
      CHECK(state[1] == FE_UPWARD);
      CHECK(state[2] == 0);
    }
  } const strict;
  return work();
}

}  // namespace

TEST_CASE("the program's signal handlers survive every device") {
  const Handler earlier = std::signal(SIGUSR1, [](int) { signals_handled = signals_handled + 1; });
  const std::map<int, Handler> before = installed_handlers();
  // So much work makes `auto` look for a GPU.
  run(Evaluator(Network::input(64).dense(512).build()), Values(64 * 4096));
  REQUIRE(installed_handlers() == before);
  std::vector<Way> ways = default_ways();
  ways.push_back({opencl_devices()[0], {.style = Style::gpu, .products = Products::clblast}, "CLBlast"});
  for (const Way& way : ways) {
    INFO(way.name);
    check_equal(run(Evaluator(line_network(), way.device, way.schedule), {1}), {3});
    REQUIRE(installed_handlers() == before);
  }
  std::raise(SIGUSR1);
  CHECK(signals_handled == 1);
  std::signal(SIGUSR1, earlier);
}

TEST_CASE("finite results do not trap, and the caller's floating-point state stays") {
  struct Case {
    const char* formula;
    float x;
    double value;
    double slope;
  };
  const ChosenThreads threads(2);
  for (const Case& each : {Case{"softplus", 17, 17.00000004, 1}, Case{"elu", 89, 89, 1},
                           Case{"sigmoid", -89, 0, 0}, Case{"gelu", 1000, 1000, 1},
                           Case{"log(x)", 4, std::log(4), 0.25}, Case{"x > 0 ? x : 1 / 0", 3, 3, 1}}) {
    INFO(std::string(each.formula));
    const Network network =
        as_strict_caller([&] { return Network::input(1).activation(each.formula).build(); });
    std::array<float, 2> row{};
    as_strict_caller([&] {
      const RowEvaluator evaluator(network);
      RowEvaluator::Workspace workspace = evaluator.workspace();
      evaluator.run({&each.x, 1}, {row.data(), 1}, workspace, {&row[1], 1});
    });
    check_each({row[0], row[1]}, {each.value, each.slope}, 1e-6, 1e-37);
    // An odd count leaves lanes of padding, and a large one goes to the workers too.
    for (const std::size_t rows : {1, 200001}) {
      const Tensor x = tensor(Values(rows, each.x), {rows, 1});
      const Derivatives both =
          as_strict_caller([&] { return Evaluator(network, Device::host()).run_with_jacobian(x); });
      check_each(values(both.outputs), Values(rows, each.value), 1e-6, 1e-37);
      check_each(values(both.derivatives), Values(rows, each.slope), 1e-6, 1e-37);
    }
  }
}

TEST_CASE("every kind of call gives a strict caller the usual bits") {
  const Folder folder;
  const std::filesystem::path file = folder / "file";
  const Tensor x = tensor({-89, 0.3, 17, 1000, 89}, {5, 1});
  const auto work = [&] {
    const Network network = Network::input(1).dense(7, "elu").layer_norm().dense(1, "softplus").build();
    std::vector<Tensor> results;
    for (const Device& device : Device::all()) {
      Trainer trainer(network,
                      {.schedule = {device.info().kind == DeviceKind::host ? Path::automatic : Path::table}},
                      device);
      trainer.fit({x, x}, {.epochs = 2});
      save_loss_curve(trainer.history(), file);
      save_checkpoint(trainer, file);
      results.push_back(Evaluator(load(file), Device::host()).evaluate({x, x}).row_errors);
      results.push_back(ops::map("sigmoid(x) / x", {{"x", x.to(device)}}).to(Device::host()));
    }
    results.push_back(Population({network, network}, Device::host()).predict(x).spread);
    results.push_back(ops::standard_deviation(x.to(DType::f64)).to(DType::f32));
    return results;
  };
  const std::vector<Tensor> strict = as_strict_caller(work);
  const std::vector<Tensor> usual = work();
  for (std::size_t i = 0; i < usual.size(); ++i) check_equal(values(strict.at(i)), values(usual[i]));
}

TEST_CASE("a callback runs in its caller's floating-point state") {
  const Dataset row{tensor({1}, {1, 1}), tensor({0}, {1, 1})};
  std::vector<int> seen;
  const FitOptions fit{.epochs = 2, .on_epoch = [&](const Progress&) { seen.push_back(fegetexcept()); }};
  const Network line = line_network();
  as_strict_caller([&] { Trainer(line, {}, Device::host()).fit(row, fit); });
  as_strict_caller([&] { Population({line}, Device::host()).fit(row, {}, fit); });
  CHECK(seen == std::vector(4, traps));
}

TEST_CASE("an embedded network does not trap on the side of a choice that it leaves") {
  const Folder folder;
  std::string includes;
  std::string calls;
  int index = 0;
  for (const auto& [formula, x, y] :
       std::vector<std::array<std::string, 3>>{{"elu", "89", "89"},
                                               {"sigmoid", "-200", "0"},
                                               {"softplus", "200", "200"},
                                               {"x > 0 ? log(x) : x", "-1", "-1"}}) {
    const std::string name = "net" + std::to_string(index++);
    includes += to_c_header(Network::input(1).activation(formula).build(), name);
    calls.append("x = ")
        .append(x)
        .append("; ")
        .append(name)
        .append("_run(&x, &y); if (y != ")
        .append(y)
        .append(") return 1;\n");
  }
  folder.write(
      "main.c",
      "#define _GNU_SOURCE\n#include <fenv.h>\n" + includes +
          "int main(void) {\nfloat x, y;\nfeenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);\n" +
          calls + "return 0;\n}\n");
  CHECK(std::system(("cd '" + folder.path().string() + "' && cc -O0 main.c -lm && ./a.out").c_str()) == 0);
}
