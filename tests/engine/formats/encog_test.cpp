#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numbers>

#include "support/cases.hpp"
#include "support/networks.hpp"

using namespace support;
namespace fs = std::filesystem;

namespace {

/// Two inputs and a bias neuron, feeding two outputs.
std::string small_file(const std::string& activation, const std::string& weights = "1,0,0,0,1,0",
                       double bias = 1) {
  return fmt::format(
      "encog,BasicNetwork,java,3.4.1,1,0\n[BASIC]\n[BASIC:PARAMS]\n[BASIC:NETWORK]\nbeginTraining=0\n"
      "connectionLimit=0\ncontextTargetOffset=0,0\ncontextTargetSize=0,0\nendTraining=1\nhasContext=f\n"
      "inputCount=2\nlayerCounts=2,3\nlayerFeedCounts=2,2\nlayerContextCount=0,0\nlayerIndex=0,2\n"
      "output=0,0,0,0,{}\noutputCount=2\nweightIndex=0,6\nweights={}\nbiasActivation=0,1\n"
      "[BASIC:ACTIVATION]\n{}\n\"ActivationTANH\"\n",
      bias, weights, activation);
}

const std::string linear = "\"ActivationLinear\"";

std::string replaced(std::string text, const std::string& old, const std::string& with) {
  REQUIRE(text.find(old) != std::string::npos);
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
    text.replace(at, old.size(), with);
  return text;
}

Network from_text(const std::string& text) {
  const Folder folder;
  folder.write("network", text);
  return load(folder / "network");
}

Values outputs(const std::string& text, const Values& inputs) {
  return run(Evaluator(from_text(text), Device::host()), inputs);
}

Values streamed(const Network& network, const Values& inputs) {
  Values results(inputs.size() / network.inputs() * network.outputs());
  Stream(network).run(inputs, results);
  return results;
}

/// A network of tanh layers in Encog's own arrays, with biases, contexts and copies placed at random.
struct RandomWiring {
  using Counts = std::vector<std::size_t>;
  Counts feeds, contexts, totals, offsets, sizes;
  Counts starts{0};
  Counts weight_starts{0};
  Values neurons, weights;

  explicit RandomWiring(Random& random) {
    const std::size_t layers = random.between(2, 5);
    for (std::size_t layer = 0; layer < layers; ++layer) {
      feeds.push_back(random.between(1, 4));
      contexts.push_back(random.between(0, 4));
      totals.push_back(feeds.back() + random.between(0, 1) + contexts.back());
      starts.push_back(starts.back() + totals.back());
      if (layer > 0) weight_starts.push_back(weight_starts.back() + feeds[layer - 1] * totals[layer]);
    }
    neurons = random.reals(starts.back());
    weights = random.reals(weight_starts.back());
    starts.pop_back();
    for (std::size_t layer = 0; layer < layers; ++layer) {
      if (random.chance(0.5))
        std::fill_n(neurons.data() + starts[layer] + feeds[layer], totals[layer] - feeds[layer], 1);
      const std::size_t target = random.between(0, layers - 1);
      const std::size_t size = random.between(0, contexts[target]);
      const std::size_t from = starts[layer == 0 ? 0 : layer - 1];
      const std::size_t to = starts[target] + totals[target] - random.between(size, contexts[target]);
      offsets.push_back(to);
      sizes.push_back(from + size <= to || (to + size <= from && from + size <= neurons.size()) ? size : 0);
    }
  }

  [[nodiscard]] std::string file() const {
    const auto list = [](const auto& all) { return fmt::format("{}", fmt::join(all, ",")); };
    return fmt::format(
        "encog,BasicNetwork,java,3.4.1,1,0\n[BASIC:NETWORK]\nbeginTraining=0\nconnectionLimit=0\n"
        "contextTargetOffset={}\ncontextTargetSize={}\nendTraining=9\nhasContext=t\ninputCount={}"
        "\nlayerCounts={}\n"
        "layerFeedCounts={}\nlayerContextCount={}\nlayerIndex={}\noutput={}\noutputCount={}\nweightIndex={}\n"
        "weights={}\n[BASIC:ACTIVATION]\n{}\n",
        list(offsets), list(sizes), feeds.back(), list(totals), list(feeds), list(contexts), list(starts),
        list(neurons), feeds[0], list(weight_starts), list(weights),
        fmt::join(std::vector<std::string>(feeds.size(), "\"ActivationTANH\""), "\n"));
  }

  /// Computes the rows in turn on one array of neurons, as Encog does.
  Values compute(const Values& inputs) {
    Values results;
    double* const v = neurons.data();
    for (std::size_t at = 0; at < inputs.size(); at += feeds.back()) {
      std::copy_n(&inputs[at], feeds.back(), v + starts.back());
      for (std::size_t layer = feeds.size() - 1; layer-- > 0;) {
        const double* weight = &weights[weight_starts[layer]];
        for (std::size_t unit = 0; unit < feeds[layer]; ++unit) {
          double sum = 0;
          for (std::size_t i = 0; i < totals[layer + 1]; ++i) sum += *weight++ * v[starts[layer + 1] + i];
          v[starts[layer] + unit] = std::tanh(sum);
        }
        std::copy_n(v + starts[layer], sizes[layer + 1], v + offsets[layer + 1]);
      }
      std::copy_n(v, sizes[0], v + offsets[0]);
      results.insert(results.end(), v, v + feeds[0]);
    }
    return results;
  }
};

}  // namespace

TEST_CASE("files that Encog wrote give its outputs") {
  for (const fs::path& folder : folders_in(fs::path(FLATNET_FIXTURES) / "encog")) {
    INFO(folder.filename().string());
    const Network network = load(folder / "model.eg");
    CHECK(worst_error(streamed(network, read_numbers(folder / "input.csv")),
                      read_numbers(folder / "expected.csv")) <= 1e-12);
    if (network.flat().layer_shapes[0].steps == 0)
      CHECK(case_error(network, folder, Device::host()) <= 1e-12);
  }
}

TEST_CASE("Encog's context neurons may be wired in any way, and start at their saved values") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    Random random(seed);
    RandomWiring wiring(random);
    INFO(wiring.file());
    const Network network = from_text(wiring.file());
    const Values inputs = random.reals(6 * network.inputs());
    check_close(streamed(network, inputs), wiring.compute(inputs), tolerance(DType::f64));
  }
}

TEST_CASE("Encog's activations keep their quirks") {
  check_equal(outputs(small_file("\"ActivationReLU\",0.5,-7"), {0.25, 2}), {0.5, 2});
  check_equal(outputs(small_file("\"ActivationRamp\",2,-2,5,-3"), {1, 3, -2, -2.5}), {0.5, 5, -1, -3});
  check_equal(outputs(small_file("\"ActivationStep\",1,-4,6"), {1, 0.5}), {6, -4});
  check_equal(outputs(small_file("\"ActivationBiPolar\""), {0, 0.5}), {-1, 1});
  check_close(outputs(small_file("\"ActivationSIN\""), {1, 0}), {std::sin(2), 0}, 1e-15);
  const double share = 1 / (1 + std::numbers::e);
  check_close(outputs(small_file("\"ActivationSoftMax\""), {0, 1, 50, 60, -40, -50, -29, -28}),
              {share, 1 - share, 0.5, 0.5, 0.5, 0.5, share, 1 - share}, 1e-14);
  const Evaluator log(from_text(small_file("\"ActivationLOG\"")), Device::host());
  check_close(values(log.jacobian(tensor({0, -3}, {1, 2}, DType::f64))), {1, 0, 0, 0.25}, 1e-15);
}

TEST_CASE("a bias neuron of another value than 1 keeps its own weights in training") {
  const Network network = from_text(small_file(linear, "1,2,3,4,5,6", 0.5));
  check_equal(network.flat().weights, {1, 4, 2, 5, 3, 6});
  check_equal(run(Evaluator(network, Device::host()), {1, 1}), {4.5, 12});
  Trainer trainer(network, {.optimizer = Manhattan{0.25}}, Device::host());
  const Dataset data{tensor({1, -1}, {1, 2}, DType::f64), tensor({0, 0}, {1, 2}, DType::f64)};
  check_equal(trainer.gradient(data).weights, {0.5, 2, -0.5, -2, 0.25, 1});
  trainer.fit(data, {.epochs = 1});
  check_equal(trainer.network().flat().weights, {0.75, 3.75, 2.25, 5.25, 2.75, 5.75});
  CHECK(outline(from_text(small_file("\"ActivationReLU\",0,0"))) == "dense:relu");
}

TEST_CASE("an Encog file reads alike however it was saved") {
  const std::string plain = small_file(linear, "1,2,3,4,0.5,-6");
  const Values weights = from_text(plain).flat().weights;
  check_equal(weights, {1, 4, 2, 0.5, 3, -6});
  for (const std::string& text :
       {replaced(plain, "\n", "\r\n"), replaced(plain, "\n", " \n\n  // a note\n "), "\xEF\xBB\xBF" + plain,
        replaced(plain, "\"Act", "\"org.encog.engine.network.activation.Act"),
        small_file(linear, "1, 2, 3, 4, 5E-1, -0.6e+1"),
        small_file(linear, "##0\n##double#6\n   1,2,3,4\n   0.5,-6\n##end"),
        plain.substr(0, plain.size() - 1)}) {
    check_equal(from_text(text).flat().weights, weights);
  }
}

TEST_CASE("an Encog file that flatnet cannot run is declined with its cause") {
  const std::string plain = small_file(linear);
  const auto check = [](const std::string& text, const std::vector<std::string>& parts) {
    check_error([&] { from_text(text); }, parts);
  };
  check(replaced(plain, "TargetSize=0,0", "TargetSize=0,1"), {"cannot load", "damaged", "contextTargetSize"});
  check(replaced(plain, "TargetSize=0,0", "TargetSize=2,0"), {"damaged", "entry 0"});
  check(replaced(plain, "ContextCount=0,0", "ContextCount=0,2"), {"damaged", "layerContextCount"});
  check(small_file("\"ActivationCompetitive\",1"), {"ActivationCompetitive"});
  check(small_file("\"com.example.ActivationOwn\""), {"ActivationOwn"});
  check(replaced(small_file("\"ActivationSIN\""), "3.4.1", "3.1.0"), {"ActivationSIN", "3.1.0"});
  check(replaced(plain, "BasicNetwork", "SVM"), {"SVM"});
  check("<Document><Header><platform>Java</platform><encogVersion>2.5.0</encogVersion>", {"Encog 2"});
  check(replaced(plain, "layerCounts=2,3", "layerCounts=2,23"), {"damaged", "layerCounts"});
  check(replaced(plain, "weightIndex=0,6", "weightIndex=0,60"), {"damaged", "weightIndex"});
  check(small_file(linear, "1,2,3,4,5"), {"weights has 5 entries"});
  check(small_file(linear, "1,2,3,4,5,six"), {"'six'"});
  check(small_file(linear, "1,2,3,4,5,?"), {"NaN"});
  check(small_file(linear, "##0\n##double#999999999999\n1,2,3"), {"cut short"});
  for (std::size_t size = 0; size + 1 < plain.size(); ++size) {
    // The input layer's activation is never used, so a cut inside its name loses nothing.
    if (size <= plain.rfind("\"ActivationTANH")) check(plain.substr(0, size), {"cannot load"});
  }
  const Folder folder;
  check_error([&] { save(line_network(), folder / "line.eg"); }, {"line.eg", ".onnx"});
  CHECK(!fs::exists(folder / "line.eg"));
}

TEST_CASE("what an Encog file keeps out of training is frozen, with a note") {
  const std::string file = small_file(linear);
  CHECK(!from_text(file).flat().layers[1].frozen);
  for (const std::string& text : {replaced(file, "beginTraining=0", "beginTraining=1"),
                                  replaced(file, "connectionLimit=0", "connectionLimit=1.0E-10")}) {
    const Network network = from_text(text);
    CHECK(network.flat().layers[1].frozen);
    CHECK(network.origin().notes.size() == 1);
  }
}
