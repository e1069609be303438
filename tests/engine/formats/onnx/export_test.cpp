#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <fstream>

#include "support/cases.hpp"
#include "support/enlargements.hpp"
#include "support/lookups.hpp"
#include "support/sequence_kinds.hpp"

using namespace support;
namespace fs = std::filesystem;

namespace {

Window random_window(Random& random) {
  const auto pair = [&](std::size_t most) { return Pair(random.between(1, most), random.between(1, most)); };
  const Padding given{random.between(0, 2), random.between(0, 2), random.between(0, 2), random.between(0, 2)};
  return {pair(3), pair(3), random.pick<Padding>({given, given, {}, Padding::same(), Padding::same_lower()}),
          pair(random.chance(0.3) ? 2 : 1), random.chance(0.4)};
}

std::vector<NetworkBuilder> image_networks() {
  std::vector<NetworkBuilder> builders;
  Random random(1);
  while (builders.size() < 80) {
    NetworkBuilder builder = Network::input({4, random.between(1, 8), random.between(3, 8)});
    const Window window = random_window(random);
    const std::size_t kind = builders.size() % 4;
    try {
      if (kind == 0)
        builder.convolution(4, window, "tanh", random.pick<std::size_t>({1, 2, 4}), Bias{random.chance(0.5)});
      if (kind == 1) builder.max_pool(window);
      if (kind >= 2) builder.average_pool(window, CountPadding{kind == 3});
      builders.push_back(builder);
    } catch (const Error&) {
      continue;  // The window does not fit.
    }
  }
  for (unsigned seed = 0; seed < 24; ++seed) builders.push_back(random_enlargement(seed));
  for (const Axis axis : {Axis::channels, Axis::height, Axis::width}) {
    builders.push_back(Network::input({2, 3, 4}).softmax(axis).multiply("input").log_softmax(axis));
    builders.push_back(Network::input(3).dense(2).softmax(axis));
    // Only `append` takes a norm along an axis of length 1.
    for (const Shape shape : {Shape{5}, Shape{2, 3, 4}})
      builders.push_back(Network::input(shape)
                             .append({.kind = LayerKind::layer_norm, .epsilon = 0.1, .norm_axis = axis})
                             .append({.kind = LayerKind::rms_norm, .epsilon = 0.1, .norm_axis = axis}));
    builders.push_back(Network::input({2, 3, 4}).select({1, 0, 1}, axis));
    for (const Reduce how : {Reduce::sum, Reduce::mean, Reduce::max, Reduce::min})
      builders.push_back(
          Network::input({2, 3, 4}).name("x").reduce(how, axis).name("u").formula("x * (1 - x) * u"));
  }
  builders.push_back(Network::input({2, 3, 4})
                         .scaling({{1, 2}, {3, -1}})
                         .layer_norm(0.1)
                         .concat("input")
                         .rotate()
                         .scale_shift()
                         .reshape({6, 8, 1})
                         .dropout(0.5)
                         .convolution(2, {}, "relu")
                         .dense(3)
                         .log_softmax());
  builders.push_back(
      Network::input({2, 3, 4}).global_average_pool().convolution(3, {}).max_pool({}).rotate().flatten());
  builders.push_back(Network::input({2, 1, 3}).max_pool(
      {.size = {1, 3}, .stride = 1, .padding = {0, 3, 0, 3}, .dilation = {1, 3}}));
  builders.push_back(
      Network::input({2, 3, 4}).name("x").global_max_pool().name("u").formula("x / (2 + sin(u))"));
  builders.push_back(Network::input(3)
                         .dense(4)
                         .scaling({{1, 2, 3, 4}, {2, 1, 3, 1}})
                         .select({3, 1})
                         .reduce(Reduce::min, Axis::height));
  for (const Shape shape : {Shape{1}, Shape{5}, Shape{2, 3, 4}})
    builders.push_back(Network::input(shape).rms_norm(0.1));
  builders.push_back(Network::input(3).activation("linear"));
  builders.push_back(Network::input(3).dense(3).name("early").dropout(0.5));
  return builders;
}

std::vector<Problem> problems_for_the_oracle(DType type) {
  std::vector<Problem> problems;
  Random random(2);
  for (const NetworkBuilder& builder : image_networks())
    problems.push_back(make_problem(builder, Loss::mean_squared, type, 3, random));
  for (unsigned seed = 0; seed < 16; ++seed)
    problems.push_back(
        random_dense_problem(seed, seed % 4 == 3 ? Loss::cross_entropy : Loss::mean_squared, type, 3));
  return problems;
}

/// Between them, every operation of the formula language.
std::vector<Problem> formula_problems(DType type) {
  std::vector<Activation> formulas{"x > 1 && x <= 3 || x == 0 ? floor(x) : (x != 1) * sign(x) - (x >= -1)",
                                   "(x < 0) + (floor(x) && x - 1) - -x",
                                   "floor(x) ? cos(x) : sin(x)",
                                   "x < 0",
                                   "min(exp(-abs(x)), 0.5) / max(sqrt(abs(x)), 0.25)",
                                   "pow(abs(x), 1.5) - log(1 + x^2) + 2^min(x, 4)",
                                   "1e6 * expm1(1e-6 * x)",
                                   "1e6 * log1p(1e-6 * abs(x)) - log1p(abs(x))",
                                   "erf(x) - (x - (1 - x))",
                                   "atan(x) + asinh(x)",
                                   "asin(x / 40) + 2 * acos(min(x, 1) / 30)",
                                   "atan2(x, 1 - x) + atan2(x - 3, -abs(x)) / 4 + atan2(x, x)",
                                   "fmod(x, 0.75) + fmod(7, x + 50)",
                                   "sinh(x / 8) - cosh(x / 16)",
                                   "elu(alpha=0.3)",
                                   {"x + sin(a * x)^2 / a", {{"a", 0.5}}}};
  for (const std::string& name : Activation::built_in_names()) formulas.emplace_back(name);
  std::vector<Problem> problems;
  for (const Activation& formula : formulas) {
    Values inputs{-30, -6.5, -3, -1, -0.5, 0, 0x1p-20, 0.25, 1, 2.5, 3, 5.25, 40};
    problems.push_back({Network::input(1).activation(formula).build({type}), {}, std::move(inputs), {}});
  }
  return problems;
}

std::vector<NetworkBuilder> sequence_networks(std::size_t steps) {
  std::vector<NetworkBuilder> all = causal_networks(steps);
  const auto start = [&] { return Network::sequence(steps, 3); };
  const Network cell = perceptron({5, 4, 3}, "sigmoid").build();
  for (Recurrence how : {Recurrence{}, {.reverse = true}, {.bidirectional = true}}) {
    const std::size_t ways = how.bidirectional ? 2 : 1;
    all.insert(all.end(),
               {start().lstm(4, how).last(), start().gru(4, how).first(), start().rnn(2, "sigmoid", how),
                start().rnn(2, "gelu", how), start().scan(cell, 2, how)});
    how.start = "start";
    const auto started = [&](std::size_t width) {
      return start().last().dense(width * ways).name("start").from("input");
    };
    all.insert(all.end(), {started(4).lstm(2, how), started(2).gru(2, how), started(2).scan(cell, 2, how)});
  }
  // Roll-outs, and cells that get the same values at every step.
  all.push_back(Network::input(3).scan(perceptron({3, 4, 3}, "tanh").build(), 3, {.steps = steps}));
  all.push_back(
      Network::input({3, 1, 2}).scan(perceptron({6, 8}).build(), 6, {.reverse = true, .steps = steps}));
  all.push_back(Network::input({2, 2, 1}).gru(3, {.steps = steps}));
  all.push_back(Network::input(3).scan(cell, 2, {.steps = steps}).last());
  // A state whose next value does not depend on it.
  all.push_back(start()
                    .append({.kind = LayerKind::state, .shape = {2}, .next = 2, .reverse = true})
                    .name("later")
                    .from("input")
                    .dense(2)
                    .concat("later"));
  // A later layer reads an LSTM's c, which is layer 8, at every step or only at the last.
  all.push_back(start().lstm(2).append({.kind = LayerKind::add, .sources = {8}}));
  FlatNetwork last_c = start().lstm(2).name("h").last().concat("h").build().flat();
  last_c.layers[10].sources = {8};
  all.push_back(Network(last_c.layer_shapes[0], last_c.layers, last_c.weights, DType::f32).up_to(11));
  all.push_back(start().frequencies(1, {2}).gru(2));
  all.push_back(start()
                    .first()
                    .name("first")
                    .from("input")
                    .dense(3, {}, Bias::no)
                    .layer_norm()
                    .add("first")
                    .rms_norm()
                    .log_softmax());
  all.push_back(start()
                    .scaling({{1, 2, 3}, {2, 1, 3}})
                    .select({2, 0})
                    .name("x")
                    .reduce(Reduce::sum, Axis::channels)
                    .name("u")
                    .formula("x * (1 - x) * u"));
  all.push_back(start().delay(steps).concat("input").softmax(Axis::width).reduce(Reduce::max));
  all.push_back(Network::input(Shape{2, 3, 3, steps})
                    .name("x")
                    .last()
                    .global_max_pool()
                    .name("u")
                    .formula("x / (2 + sin(u))")
                    .rotate());
  return all;
}

std::vector<Problem> sequence_problems(DType type) {
  std::vector<NetworkBuilder> builders = sequence_networks(5);
  builders.push_back(every_sequence_kind(4));
  // It cannot be streamed, so it has no state to expose.
  builders.push_back(Network::sequence(1, 2).gru(3, {.bidirectional = true}));
  builders.push_back(Network::sequence(4, 6).transformer(2, 5, "tanh", {.causal = true}));
  builders.push_back(
      Network::sequence(4, 3).select({0}).activation("sigmoid").name("seen").from("input").dense(4).attention(
          2, {.mask = "seen"}));
  Random random(4);
  while (builders.size() < 70) builders.push_back(random_sequence(random, random.between(2, 6), false));
  std::vector<Problem> problems;
  problems.reserve(builders.size());
  for (const NetworkBuilder& builder : builders)
    problems.push_back(make_problem(builder, Loss::mean_squared, type, 3, random));
  Problem& tokens = problems.emplace_back(
      make_problem(Network::sequence(4, 1).embedding(5, 3).lstm(2), Loss::mean_squared, type, 3, random));
  for (double& token : tokens.inputs) token = static_cast<double>(random.between(0, 4));
  // An imported file may have the steps before the rows.
  Problem& named = problems.emplace_back(
      make_problem(Network::sequence(5, 2).rnn(3, "elu"), Loss::mean_squared, type, 3, random));
  named.network.set_origin({{{"x", {5, -1, 2}, 1, 10}}, {{"y", {5, 1, -1, 3}, 1, 15}}});
  return problems;
}

/// Counts the nodes of an operator, whose name is field 4 of a node.
std::size_t nodes_in(const std::string& file, const std::string& op) {
  const std::string field = fmt::format("{:c}{:c}{}", 0x22, op.size(), op);
  std::size_t found = 0;
  for (std::size_t at = file.find(field); at != std::string::npos; at = file.find(field, at + 1)) ++found;
  return found;
}

std::string exported(const Network& network) {
  const Folder folder;
  save(network, folder / "model.onnx");
  return folder.read("model.onnx");
}

Values on_host(const Network& network, const Values& inputs) {
  return run(Evaluator(network, Device::host()), inputs);
}

}  // namespace

TEST_CASE("an exported network is imported again with the same outputs") {
  const Folder folder;
  const auto check = [&](const Problem& problem, const Values& expected) {
    INFO(problem.network.summary());
    save(problem.network, folder / "model.onnx");
    const Network again = load(folder / "model.onnx");
    CHECK(again.precision() == problem.network.precision());
    CHECK(worst_error(on_host(again, problem.inputs), expected) <= tolerance(again.precision()));
  };
  for (const DType type : {DType::f32, DType::f64}) {
    for (const Problem& problem : problems_for_the_oracle(type))
      check(problem, oracle::outputs(problem.network.flat(), problem.inputs));
    for (const Problem& problem : formula_problems(type))
      check(problem, on_host(problem.network, problem.inputs));
  }
}

TEST_CASE("a usual network comes back from ONNX with its layers, weights and labels") {
  const Folder folder;
  for (const DType type : {DType::f32, DType::f64}) {
    NetworkBuilder builder = Network::input({2, 6, 6}).scaling({{1e5, 0.3}, {0.7, 3}});
    builder.convolution(3, {.size = 3, .padding = Padding::same()}, "relu").average_pool({.size = 2});
    for (const std::string& name : Activation::built_in_names()) builder.dense(4, name);
    builder.layer_norm().dense(4, "x * sigmoid(1.7 * x)").dense(2, "softmax");
    Random random(3);
    Network network = make_problem(builder, Loss::cross_entropy, type, 1, random).network;
    network.set_labels({.targets = {"kind"}, .classes = {"chat", "\"café\""}});
    save(network, folder / "model.ONNX");
    fs::rename(folder / "model.ONNX", folder / "model");
    const Network again = load(folder / "model");
    CHECK(outline(again) == outline(network));
    CHECK(again.flat().weights == network.flat().weights);
    CHECK(again.labels() == network.labels());
  }
}

TEST_CASE("an export keeps the unknowns, and which layers are frozen") {
  const Folder folder;
  Network network = Network::input(2).dense(3, "tanh").layer_norm().dense(3, "tanh").dense(1).build();
  network.set_unknowns({{"k", 0.1}, {"D", -1e-9 / 3}});
  network.set_frozen({1, 2});
  for (int round = 0; round < 2; ++round) {
    save(round == 0 ? network : load(folder / "model.onnx"), folder / "model.onnx");
    const Network again = load(folder / "model.onnx");
    CHECK(again.unknowns() == network.unknowns());
    REQUIRE(outline(again) == outline(network));
    for (std::size_t layer = 1; layer < 5; ++layer) CHECK(again.flat().layers[layer].frozen == (layer < 3));
    CHECK(again.origin().notes.empty());
  }
}

TEST_CASE("an exported function that calls another imports their domain") {
  const Folder folder;
  // This is the encoding of the domain flatnet in version 1, as field 9 of a function.
  const std::string import = "\x4A\x0B\x0A\007flatnet\x10\x01";
  for (const char* formula : {"sinh(x)", "atan(x)"}) {
    save(Network::input(1).activation(formula).build({DType::f64}), folder / "model.onnx");
    CHECK(folder.read("model.onnx").find(import) != std::string::npos);
  }
}

TEST_CASE("a cell is exported as ONNX's operator for it, and any other recurrence as a Scan") {
  const NetworkBuilder builder =
      Network::sequence(6, 2).lstm(3, {.bidirectional = true}).gru(3).rnn(3, "relu").rnn(3, "silu");
  const auto counts = [](const Network& network) {
    const std::string file = exported(network);
    return std::vector{nodes_in(file, "LSTM"), nodes_in(file, "GRU"), nodes_in(file, "RNN"),
                       nodes_in(file, "Scan")};
  };
  CHECK(counts(builder.build()) == std::vector<std::size_t>{2, 1, 1, 1});
  CHECK(counts(builder.build({DType::f64})) == std::vector<std::size_t>{0, 0, 0, 5});
  Network partly_frozen = builder.build();
  partly_frozen.set_frozen({4});
  CHECK(counts(partly_frozen) == std::vector<std::size_t>{1, 1, 1, 2});
}

TEST_CASE("an export does not grow with the steps") {
  const std::vector<NetworkBuilder> shorter = sequence_networks(200);
  const std::vector<NetworkBuilder> longer = sequence_networks(2000);
  for (std::size_t i = 0; i < shorter.size(); ++i)
    CHECK(exported(shorter[i].build()).size() == exported(longer[i].build()).size());
}

TEST_CASE("an export has inputs and outputs for a state only if there is no window") {
  for (const std::size_t steps : {1U, 2U}) {
    const std::string file = exported(Network::sequence(steps, 2).lstm(3).delay(4).build());
    for (const char* name : {"state_in_0", "state_out_0", "state_in_2", "state_out_2"})
      CHECK((file.find(name) != std::string::npos) == (steps == 1));
  }
}

TEST_CASE("an export that fails leaves the old file") {
  const Folder folder;
  folder.write("model.onnx", "old");
  check_error([&] { save(line_network(support::nan), folder / "model.onnx"); }, {"cannot write", "NaN"});
  Network network = line_network();
  network.set_labels({.inputs = {"\xFF"}});
  check_error([&] { save(network, folder / "model.onnx"); }, {"cannot write", "UTF-8"});
  CHECK(folder.read("model.onnx") == "old");
}

// `tests/onnx_runtime` runs this, and then checks the files.
TEST_CASE("exports are written for ONNX Runtime" * doctest::skip()) {
  const char* folder = std::getenv("FLATNET_EXPORTS");
  REQUIRE(folder != nullptr);
  std::size_t files = 0;
  const auto write = [&](const Network& network, const Values& inputs, const Values& expected) {
    const fs::path stem = fs::path(folder) / std::to_string(files++);
    save(network, stem.string() + ".onnx");
    std::ofstream(stem.string() + ".txt")
        << fmt::format("{}\n{}\n{}", fmt::join(inputs, " "), fmt::join(expected, " "), network.summary());
  };
  for (const DType type : {DType::f32, DType::f64}) {
    std::vector<Problem> lookups{
        encodings_problem(type, 20),
        grid_problem(4, {.levels = 3, .table = 100, .base = 2, .growth = 2}, type, 20)};
    lookups[0].inputs[0] = 5;
    // These are exported with the ports of their own files.
    for (const fs::path& source : folders_in(fs::path(FLATNET_FIXTURES) / "onnx")) {
      Problem& problem = lookups.emplace_back(lookups[0]);
      problem.network = load(source / "model.onnx");
      problem.network.set_precision(type);
      problem.inputs = read_numbers(source / "input.csv");
    }
    for (const auto& problems : {problems_for_the_oracle(type), formula_problems(type), lookups}) {
      for (const Problem& problem : problems)
        write(problem.network, problem.inputs, on_host(problem.network, problem.inputs));
    }
    for (const Problem& problem : sequence_problems(type))
      write(problem.network, problem.inputs, unrolled_outputs(problem));
    // A file with states is called once for each step of two streams, and must give two windows' outputs.
    for (const char* name : {"elman_saved_state", "jordan"}) {
      const fs::path source = fs::path(FLATNET_FIXTURES) / "encog" / name;
      Network network = load(source / "model.eg");
      network.set_precision(type);
      const auto twice = [&](const char* file) {
        const Values once = read_numbers(source / file);
        Values both = once;
        both.insert(both.end(), once.begin(), once.end());
        return both;
      };
      write(network, twice("input.csv"), twice("expected.csv"));
    }
    Random random(5);
    for (std::size_t i = 0; i < causal_networks(1).size(); ++i) {
      const Problem window = make_problem(causal_networks(9)[i], Loss::mean_squared, type, 2, random);
      Network network = with_weights_of(window.network, causal_networks(1)[i]);
      write(network, window.inputs, unrolled_outputs(window));
      const auto port = [](const char* name, std::size_t size) {
        return Port{name, {-1, static_cast<std::int64_t>(size)}, 1, size};
      };
      network.set_origin({{port("state_in_1", network.inputs())}, {port("y", network.outputs())}});
      write(network, window.inputs, unrolled_outputs(window));
    }
  }
}
