// Other programs' models and results, from the folder in FLATNET_SHARED. `tests/shared_cases` runs these.
#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/cases.hpp"
#include "support/networks.hpp"

using namespace support;
namespace fs = std::filesystem;

namespace {

fs::path shared() {
  const char* folder = std::getenv("FLATNET_SHARED");
  REQUIRE(folder != nullptr);
  return folder;
}

std::vector<Device> host_and_opencl() { return {Device::host(), opencl_devices().front()}; }

void check_cases(const char* format, const char* file) {
  const auto folders = folders_in(shared() / "cases" / format, format);
  double worst = 0;
  for (const fs::path& folder : folders) {
    const Network network = load(folder / file);
    for (const Device& device : host_and_opencl()) {
      INFO(folder.filename().string(), " on ", device.info().id, "\n", network.summary());
      const double error = case_error(network, folder, device);
      CHECK(error <= 1e-4);
      worst = std::max(worst, error);
    }
  }
  fmt::print("{}: {} cases, largest error {:.1e}\n", format, folders.size(), worst);
}

/// Encog's weights run output layer first, with a row for each unit.
Values in_encog_order(const FlatNetwork& network, const Values& weights) {
  Values result;
  for (std::size_t layer = network.layers.size(); layer-- > 0;) {
    const std::size_t units = network.layers[layer].units;
    const std::size_t first = network.weight_index[layer];
    for (std::size_t unit = 0; unit < units; ++unit) {
      for (std::size_t i = first + unit; i < network.weight_index[layer + 1]; i += units)
        result.push_back(weights[i]);
    }
  }
  return result;
}

/// `to_sum` turns the gradient of the mean squared error into that of half its sum, which Encog descends.
Optimizer optimizer_of(const nlohmann::json& settings, double to_sum) {
  const auto number = [&](const char* key) { return settings.at(key).get<double>(); };
  const auto rule = settings.at("algorithm").get<std::string>();
  if (rule == "backprop") return Sgd{number("learning_rate") * to_sum, number("momentum")};
  if (rule == "manhattan") return Manhattan{number("learning_rate")};
  if (rule == "rprop+") return Rprop{number("initial_update"), number("min_step"), number("max_step")};
  REQUIRE(rule == "irprop+");
  return IRprop{number("initial_update"), number("min_step"), number("max_step")};
}

double training_error(const fs::path& folder, const Device& device) {
  const Network start = load(folder / "start.eg");
  const auto settings = nlohmann::json::parse(std::ifstream(folder / "case.json"));
  const auto rows = settings.at("rows").get<std::size_t>();
  const Tensor table =
      tensor(read_numbers(folder / "train.csv"), {rows, start.inputs() + start.outputs()}, DType::f64);
  const Dataset data{table.view({}, {0, start.inputs()}).clone(), table.view({}, {start.inputs()}).clone()};
  const double to_sum = static_cast<double>(rows * start.outputs()) / 2;
  Trainer trainer(start, {.optimizer = optimizer_of(settings, to_sum), .batch = full_batch}, device);

  Values downhill = in_encog_order(start.flat(), trainer.gradient(data).weights);
  for (double& slope : downhill) slope *= -to_sum;
  Values errors;
  trainer.fit(data, {.epochs = settings.at("iterations").get<std::size_t>(),
                     .on_epoch = [&](const Progress& progress) { errors.push_back(progress.loss); }});
  const Values weights = in_encog_order(start.flat(), trainer.network().flat().weights);
  return std::max({worst_error(downhill, read_numbers(folder / "gradient.csv")),
                   worst_error(errors, read_numbers(folder / "errors.csv")),
                   worst_error(weights, read_numbers(folder / "end_weights.csv"))});
}

}  // namespace

TEST_SUITE("shared" * doctest::skip()) {
  TEST_CASE("exported models give ONNX Runtime's outputs") { check_cases("onnx", "model.onnx"); }

  TEST_CASE("Encog's networks give Encog's outputs") { check_cases("encog", "model.eg"); }

  TEST_CASE("models that flatnet cannot run are declined by name") {
    const std::map<std::string, std::vector<std::string>> causes{
        {"refuse_competitive", {"ActivationCompetitive"}}};
    for (const auto& [format, file] : {std::pair{"onnx", "model.onnx"}, std::pair{"encog", "model.eg"}}) {
      for (const fs::path& folder : folders_in(shared() / "cases" / format, "refuse_")) {
        // Networks with context neurons load, and are among the fixtures.
        if (fs::exists(fs::path(FLATNET_FIXTURES) / format / folder.filename().string().substr(7))) continue;
        const fs::path path = folder / file;
        // These import too, and tests/onnx_recurrent.py and tests/onnx_attention.py check such models.
        if (folder.filename() == "refuse_lstm" || folder.filename() == "refuse_attention") continue;
        check_error([&] { load(path); }, causes.at(folder.filename()));
      }
    }
  }

  TEST_CASE("policies, pipelines and surrogates give ONNX Runtime's outputs") {
    for (const fs::path& folder : folders_in(shared() / "cases/onnx-wild")) {
      LoadOptions options;
      if (folder.filename() == "unity_policy") options.outputs = {"deterministic"};
      for (const Device& device : host_and_opencl()) {
        INFO(folder.filename().string(), " on ", device.info().id);
        double error = infinity;
        CHECK_NOTHROW(error = case_error(load(folder / "model.onnx", options), folder, device));
        CHECK(error <= 1e-5);
      }
    }
  }

  TEST_CASE("Jacobians of imported models are PyTorch's") {
    std::size_t cases = 0;
    for (const fs::path& folder : folders_in(shared() / "cases/onnx")) {
      if (!fs::exists(folder / "jacobian.csv")) continue;
      ++cases;
      const Network network = load(folder / "model.onnx");
      const Values inputs = read_numbers(folder / "input.csv");
      const Tensor rows =
          tensor(inputs, {inputs.size() / network.inputs(), network.inputs()}, network.precision());
      for (const Device& device : host_and_opencl()) {
        INFO(folder.filename().string(), " on ", device.info().id);
        CHECK(worst_error(values(Evaluator(network, device).jacobian(rows)),
                          read_numbers(folder / "jacobian.csv")) <= 1e-4);
      }
    }
    CHECK(cases >= 5);
  }

  TEST_CASE("ONNX's own test cases are all right") {
    const auto folders = folders_in(shared() / "cases/onnx-suite");
    std::size_t right = 0;
    for (const fs::path& folder : folders) {
      INFO(folder.filename().string());
      double error = infinity;
      CHECK_NOTHROW(error = case_error(load(folder / "model.onnx"), folder, Device::host()));
      CHECK(error <= 1e-4);
      right += error <= 1e-4 ? 1 : 0;
    }
    fmt::print("onnx-suite: {} of {} right\n", right, folders.size());
  }

  TEST_CASE("training follows Encog's gradient, errors and weights") {
    double worst = 0;
    for (const fs::path& folder : folders_in(shared() / "cases/encog", "train_")) {
      for (const Device& device : host_and_opencl()) {
        INFO(folder.filename().string(), " on ", device.info().id);
        const double error = training_error(folder, device);
        CHECK(error <= 1e-9);
        worst = std::max(worst, error);
      }
    }
    fmt::print("encog training: largest error {:.1e}\n", worst);
  }

  TEST_CASE("files from other Encog versions load, unless damaged") {
    CHECK(outline(load(shared() / "public/c-port-test.eg")) == "dense:sigmoid dense:sigmoid");
    check_error([] { load(shared() / "public/c-port-xor-corrupt.eg"); }, {"damaged"});
    const Network encoder = load(shared() / "public/encodernet.eg");
    CHECK(outline(encoder) == "dense:tanh dense:tanh");
    // The file holds the last row that Encog evaluated, and what came of it.
    check_each(run(Evaluator(encoder, Device::host()), {0, 0, 0, 1}),
               {-0.17396776912301476, 0.4716368944097234, -0.06546016263584258, 0.6788836534207789}, 1e-9);
  }
}
