#include <cmath>

#include "schedule/plan.hpp"
#include "support/sequences.hpp"

using namespace support;

namespace {

/// A state from the data, a bidirectional cell and a roll-out, so that every kind of loop takes part.
NetworkBuilder encoder_and_decoder(std::size_t steps) {
  NetworkBuilder builder =
      Network::sequence(steps, 3).causal_convolution(5, 2, "tanh", 2).lstm(6, {.bidirectional = true});
  return builder.last().dense(4, "tanh").scan(perceptron({4, 9, 6}, "tanh").build(), 4, {.steps = 3});
}

std::array<NetworkBuilder, 2> without_recurrences() {
  NetworkBuilder filters = Network::sequence(11, 6).causal_convolution(6, 3, "tanh").name("skip");
  filters.causal_convolution(6, 2, "silu", 3).add("skip").layer_norm().dense(4);
  NetworkBuilder images = Network::input({.channels = 2, .height = 1, .width = 3, .steps = 9});
  images.scale_shift().softmax().dense(5, "tanh").delay(1).last();
  return {filters, images};
}

/// The equations in PyTorch's manual, for one row, on the weights of each gate.
Values cell_by_hand(const Network& network, bool is_lstm, const Values& inputs, std::size_t units) {
  std::vector<std::size_t> gates;
  for (std::size_t layer = 0; layer < network.flat().layers.size(); ++layer) {
    if (network.flat().layers[layer].kind == LayerKind::dense) gates.push_back(layer);
  }
  const auto sums = [&](std::size_t gate, const Values& x) {
    const double* const weights = &network.flat().weights[network.flat().weight_index[gates[gate]]];
    Values all(weights + x.size() * units, weights + (x.size() + 1) * units);
    for (std::size_t i = 0; i < x.size() * units; ++i) all[i % units] += x[i / units] * weights[i];
    return all;
  };
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  Values h(units);
  Values c(units);
  Values outputs;
  for (std::size_t at = 0; at < inputs.size(); at += 2) {
    const Values x{inputs[at], inputs[at + 1]};
    Values both = x;
    both.insert(both.end(), h.begin(), h.end());
    const std::array all{sums(0, both), sums(1, both), sums(2, is_lstm ? both : x),
                         sums(3, is_lstm ? both : h)};
    for (std::size_t k = 0; k < units; ++k) {
      const double first = sigmoid(all[0][k]);
      const double second = sigmoid(all[1][k]);
      c[k] = second * c[k] + first * std::tanh(all[2][k]);
      h[k] = is_lstm ? sigmoid(all[3][k]) * std::tanh(c[k])
                     : (1 - second) * std::tanh(all[2][k] + first * all[3][k]) + second * h[k];
    }
    outputs.insert(outputs.end(), h.begin(), h.end());
  }
  return outputs;
}

}  // namespace

TEST_CASE("random networks of sequences match the oracle on the host") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    Random random(seed);
    const NetworkBuilder builder = random_sequence(random, random.between(1, 7), false);
    check_sequence(sequence_problem(builder, seed % 2 == 0 ? DType::f32 : DType::f64,
                                    random.pick<std::size_t>({1, 3, 21, 70}), seed),
                   host_ways());
  }
}

TEST_CASE("an encoder with a roll-out matches the oracle on the host in every instruction set") {
  for_each_instruction_set(
      [] { check_sequence(sequence_problem(encoder_and_decoder(4), DType::f32, 19), host_ways()); });
}

TEST_CASE("a few windows without a recurrence need no loop, and keep a long batch's bits") {
  for (const NetworkBuilder& ended : without_recurrences()) {
    const Problem few = sequence_problem(ended, DType::f32, 3);
    check_sequence(few, host_ways());
    const auto loops = [&](std::size_t batch) {
      return make_plan(few.network.flat(), {.batch = batch}, Device::host().info(), {}).has_loops();
    };
    CHECK_FALSE(loops(3));
    CHECK(loops(64));
    const Problem many = sequence_problem(ended, DType::f32, 40);
    const Evaluator evaluator(many.network, Device::host());
    Values together = run(evaluator, many.inputs);
    together.resize(2 * many.network.outputs());
    Values two_rows = many.inputs;
    two_rows.resize(2 * many.network.inputs());
    CHECK(run(evaluator, two_rows) == together);
  }
}

TEST_CASE("whole sequences match the oracle in both styles of OpenCL" * doctest::test_suite("long")) {
  for (const NetworkBuilder& builder : without_recurrences())
    check_sequence(sequence_problem(builder, DType::f32, 3),
                   {{opencl_devices()[0], {}, "CPU style"}, {posing_gpu(), {}, "GPU style"}}, false);
}

TEST_CASE("a recurrent network matches the oracle on OpenCL") {
  const Problem problem = sequence_problem(Network::sequence(4, 3).gru(5).dense(2), DType::f32, 19);
  check_sequence(problem, {{opencl_devices()[0], {}, "CPU style"}, {posing_gpu(), {}, "GPU style"}}, false);
}

TEST_CASE("an encoder with a roll-out matches the oracle in every schedule" * doctest::test_suite("long")) {
  std::vector<Way> ways = generated_ways();
  // A GPU's local memory cannot hold a sequence.
  std::erase_if(ways, [](const Way& way) {
    return way.schedule.path == Path::fused && way.schedule.style != Style::cpu;
  });
  check_sequence(sequence_problem(encoder_and_decoder(4), DType::f32, 19), ways);
}

TEST_CASE("the cells follow their equations for 1,000 steps, and their gradients follow differences") {
  for (const bool is_lstm : {true, false}) {
    NetworkBuilder builder = Network::sequence(1000, 2);
    Random random(1);
    const Problem problem =
        make_problem(is_lstm ? builder.lstm(5) : builder.gru(5), Loss::mean_squared, DType::f64, 1, random);
    check_close(run(Evaluator(problem.network), problem.inputs),
                cell_by_hand(problem.network, is_lstm, problem.inputs, 5), tolerance(DType::f64));
    const Values gradient = Trainer(problem.network, problem.options()).gradient(problem.dataset()).weights;
    for (std::size_t place = 0; place < gradient.size(); place += 17) {
      const auto loss = [&](double change) {
        Network moved = problem.network;
        Values weights = moved.flat().weights;
        weights[place] += change;
        moved.set_weights(weights);
        const Values outputs = cell_by_hand(moved, is_lstm, problem.inputs, 5);
        double sum = 0;
        for (std::size_t i = 0; i < outputs.size(); ++i) sum += std::pow(outputs[i] - problem.targets[i], 2);
        return sum / static_cast<double>(outputs.size());
      };
      check_each({gradient[place]}, {(loss(1e-5) - loss(-1e-5)) / 2e-5}, 1e-6, 1e-9);
    }
  }
}

TEST_CASE("a plan has as many steps for a long sequence as for a short one") {
  const auto steps_for = [](std::size_t steps) {
    return make_plan(encoder_and_decoder(steps).build().flat(), {task::Training{}}, Device::host().info(), {})
        .steps.size();
  };
  CHECK(steps_for(10) == steps_for(10000));
}

TEST_CASE("states start at a named layer, and a plain layer joins every step") {
  NetworkBuilder builder =
      Network::input(12).dense(8, "tanh").name("start").from("input").reshape({.channels = 3, .steps = 4});
  builder.lstm(2, {.bidirectional = true, .start = "start"})
      .concat("start")
      .first()
      .gru(3, {.steps = 5})
      .dense(1);
  check_sequence(sequence_problem(builder, DType::f64, 9), host_ways());
}

TEST_CASE("each step may hold numbers to embed, or an image") {
  Problem tokens =
      sequence_problem(Network::sequence(5, 2).embedding(7, 3, {1}).rnn(4).last().dense(2), DType::f64, 21);
  for (std::size_t at = 1; at < tokens.inputs.size(); at += 2)
    tokens.inputs[at] = static_cast<double>(at % 7);
  check_sequence(tokens, host_ways(), false);
  NetworkBuilder frames =
      Network::input(Shape{2, 4, 4, 3}).convolution(3, {3}, "tanh").max_pool({2, 1}).gru(4).dense(2);
  check_sequence(sequence_problem(frames, DType::f64, 5), host_ways());
}

TEST_CASE("every kind of optimiser learns to remember") {
  // The target is the input of three steps before the last.
  Random random(3);
  const Values inputs = random.reals(std::size_t{128} * 6);
  Values targets;
  for (std::size_t at = 2; at < inputs.size(); at += 6) targets.push_back(inputs[at]);
  const Dataset data{tensor(inputs, {128, 6}), tensor(targets, {128, 1})};
  const Network start = Network::sequence(6, 1).rnn(8).last().dense(1).build();
  for (const Optimizer& optimizer : {Optimizer(Adam{.rate = 0.02}), Optimizer(Rprop{}), Optimizer(Lbfgs{}),
                                     Optimizer(LevenbergMarquardt{})}) {
    Trainer trainer(start, {.optimizer = optimizer}, Device::host());
    CHECK(trainer.fit(data, {.epochs = std::holds_alternative<LevenbergMarquardt>(optimizer) ? 30U : 300U})
              .loss < 0.003);
  }
}

TEST_CASE("a model file keeps a network of sequences") {
  const Folder folder;
  const Network network = encoder_and_decoder(4).build();
  save(network, folder / "model.flatnet");
  const Network loaded = load(folder / "model.flatnet");
  CHECK(loaded.flat().layers == network.flat().layers);
  CHECK(loaded.flat().layer_shapes == network.flat().layer_shapes);
  CHECK(loaded.flat().weights == network.flat().weights);
}

TEST_CASE("an impossible sequence is refused with its cause") {
  check_error([] { Network::input(4).lstm(3); }, {"lstm", "needs a sequence"});
  const Dataset one_target{tensor({0, 1, 2, 3}, {1, 4}), tensor({1}, {1, 1})};
  check_error([&] { Trainer(Network::sequence(4, 1).gru(3).dense(1).build()).fit(one_target); },
              {"one target for each row", "4 steps of 1"});
  check_error([] { Network::input(4).last(); }, {"last_step", "needs a sequence"});
  check_error([] { Network::sequence(4, 2).gru(3, {.start = "input"}); },
              {"gru", "starts at 3 values", "'input'"});
  check_error([] { Network::sequence(4, 2).scan(perceptron({6, 4}).build(), 3); },
              {"6 inputs", "2 values", "state 3"});
  check_error([] { Network::sequence(4, 2).name("a").reshape({.channels = 4, .steps = 2}).add("a"); },
              {"sequences of 2 and 4 steps"});
  check_error([] { std::ignore = Network::sequence(4, 2).gru(3).dense(1).build().up_to(3); },
              {"within a recurrence"});
}
