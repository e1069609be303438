#include "support/sequences.hpp"

using namespace support;

namespace {

/// Runs [stream][step][value] in blocks of random lengths.
Values in_random_blocks(Stream& stream, const Values& inputs, Random& random) {
  const std::size_t steps = inputs.size() / stream.count() / stream.inputs();
  Values outputs(stream.count() * steps * stream.outputs());
  for (std::size_t done = 0, length = 0; done < steps; done += length) {
    length = random.between(0, std::min<std::size_t>(4, steps - done));
    Values from;
    for (std::size_t k = 0; k < stream.count(); ++k)
      std::ranges::copy(
          std::span(inputs).subspan((k * steps + done) * stream.inputs(), length * stream.inputs()),
          std::back_inserter(from));
    Values to(stream.count() * length * stream.outputs());
    stream.run(from, to);
    for (std::size_t k = 0, size = length * stream.outputs(); k < stream.count(); ++k)
      std::ranges::copy(std::span(to).subspan(k * size, size),
                        &outputs[(k * steps + done) * stream.outputs()]);
  }
  return outputs;
}

void check_stream(unsigned seed, std::size_t count, const Device& device) {
  Random random(seed);
  const DType type = seed % 2 == 0 ? DType::f32 : DType::f64;
  const Problem problem =
      make_problem(random_sequence(random, 13, true), Loss::mean_squared, type, count, random);
  INFO(problem.network.summary());
  Stream stream(problem.network, {count, device});
  const Values all = in_random_blocks(stream, problem.inputs, random);
  // A network that ends in its last step gives that step's outputs alone.
  Values found;
  for (std::size_t k = 1; k <= count; ++k)
    std::ranges::copy(std::span(all).first(k * all.size() / count).last(problem.network.outputs()),
                      std::back_inserter(found));
  check_close(found, oracle::outputs(unrolled_network(problem.network).flat(), problem.inputs),
              tolerance(type));
}

Network echo(std::uint64_t seed = 1) {
  return Network::sequence(8, 1).causal_convolution(3, 2, "tanh", 3).lstm(4).dense(1).build({.seed = seed});
}

Values outputs_of(Stream& stream, const Values& inputs) {
  Values outputs(inputs.size());
  stream.run(inputs, outputs);
  return outputs;
}

}  // namespace

TEST_CASE("streams in random blocks give the oracle's windows on the host") {
  for (unsigned seed = 0; seed < 40; ++seed) check_stream(seed, seed % 3 == 0 ? 5 : 1, Device::host());
}

TEST_CASE("streams run side by side on OpenCL") { check_stream(2, 7, opencl_devices()[0]); }

TEST_CASE("a stream's state can be read, set, reset and taken over") {
  Random random(1);
  const Values first = random.reals(5);
  const Values second = random.reals(7);
  Stream stream(echo());
  const Values start = outputs_of(stream, first);
  // The delay's three steps come first, and are the last three inputs.
  const Values state = stream.state();
  REQUIRE(state.size() == 3 + 4 + 4);
  check_equal({state[0], state[1], state[2]}, {first[2], first[3], first[4]});
  Stream given(echo());
  given.set_state(state);
  Stream taker(echo());
  taker.take_state(stream);
  const Values expected = outputs_of(stream, second);
  check_equal(outputs_of(given, second), expected);
  check_equal(outputs_of(taker, second), expected);
  stream.reset();
  check_equal(outputs_of(stream, first), start);

  Stream two(echo(), {.count = 2});
  outputs_of(two, random.reals(10));
  Values kept = two.state();
  two.reset(1);
  std::fill(kept.begin() + 11, kept.end(), 0);
  check_equal(two.state(), kept);
  check_error([&] { two.take_state(stream); }, {"differ"});
}

TEST_CASE("a convolution's stream gives its long window, in blocks of any length") {
  constexpr std::size_t steps = 700;
  for (const DType type : {DType::f32, DType::f64}) {
    Random random(3);
    NetworkBuilder builder = Network::sequence(steps, 2);
    builder.causal_convolution(5, 3, "tanh", 2).name("skip").causal_convolution(5, 2, "tanh", 70).add("skip");
    const Problem problem = make_problem(builder.delay(3).dense(2), Loss::mean_squared, type, 1, random);
    const Values expected = run(Evaluator(problem.network, Device::host()), problem.inputs);
    Stream stream(problem.network);
    Stream other(problem.network);
    Stream batch(problem.network, {.count = 1, .device = opencl_devices()[0]});
    Values found(expected.size());
    for (std::size_t done = 0, length = 0; done < steps; done += length) {
      length =
          std::min(random.between(0, 1) == 0 ? random.between(1, 9) : random.between(10, 150), steps - done);
      stream.run(std::span(problem.inputs).subspan(2 * done, 2 * length),
                 std::span(found).subspan(2 * done, 2 * length));
      // Each engine keeps the past in its own way, so the state must survive a trip through another.
      batch.take_state(stream);
      other.set_state(batch.state());
      std::swap(stream, other);
    }
    check_close(found, expected, tolerance(type));
  }
}

TEST_CASE("a stream flushes denormals only when asked") {
  const Network halving = Network::sequence(1, 1).activation("x / 4").build();
  std::array outputs{1.0F};
  const std::array inputs{std::numeric_limits<float>::min()};
  Stream(halving).run(inputs, outputs);
  CHECK(outputs[0] == inputs[0] / 4);
  Stream(halving, {.flush_denormals = true}).run(inputs, outputs);
  CHECK(outputs[0] == 0);
}

TEST_CASE("a layer that cannot stream is named") {
  check_error([] { Stream(Network::sequence(4, 2).dense(3).gru(3, {.reverse = true}).build()); },
              {"layer 2 (state)", "backwards"});
  check_error([] { Stream(Network::sequence(4, 2).flatten().dense(1).build()); },
              {"layer 1 (join_steps)", "whole sequence"});
  check_error([] { Stream(Network::sequence(4, 2).last().add("input").build()); },
              {"layer 2 (add)", "earlier steps"});
  check_error([] { Stream(Network::sequence(4, 2).first().build()); }, {"layer 1 (last_step)", "first step"});
  check_error(
      [] {
        Stream(Network::sequence(4, 2).last().name("h").from("input").rnn(2, "tanh", {.start = "h"}).build());
      },
      {"(state)", "starts at layer 1"});
}

TEST_CASE("a stream refuses a state that its precision cannot hold") {
  const NetworkBuilder delay = Network::sequence(2, 1).delay();
  Stream narrow(delay.build());
  Stream wide(delay.build({DType::f64}));
  const std::array huge{1e300};
  narrow.set_state(std::array{2.0});
  wide.set_state(huge);
  check_error([&] { narrow.set_state(huge); }, {"too large for float32"});
  check_error([&] { narrow.take_state(wide); }, {"too large for float32"});
  CHECK(narrow.state() == Values{2});
}

TEST_CASE("the names of a step's values give a name to each value of a window") {
  Network network = Network::sequence(2, 2).dense(1).build();
  network.set_labels({.inputs = {"a", "b"}, .targets = {"y"}});
  using Names = std::vector<std::string>;
  CHECK(network.input_names() == Names{"a_step_1", "b_step_1", "a_step_2", "b_step_2"});
  CHECK(network.output_names() == Names{"y_step_1", "y_step_2"});
  check_error([&] { network.set_labels({.inputs = {"a", "b", "c"}}); }, {"2 input names", "or 4"});
  check_error([&] { network.set_labels({.inputs = {"a", "a"}}); }, {"must differ"});
}
