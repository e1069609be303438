// Learns a pendulum's acceleration, then calls the network from the simulation's own OpenCL kernel.
#include <boost/compute/core.hpp>
#include <cmath>
#include <flatnet/flatnet.hpp>
#include <flatnet/opencl.hpp>
#include <iostream>
#include <random>
#include <vector>

using namespace flatnet;
namespace compute = boost::compute;

constexpr const char* simulation = R"(
kernel void advance(global float2* states, global const float* weights, float dt) {
  float2 state = states[get_global_id(0)];
  float inputs[FORCE_INPUTS] = {state.x, state.y};
  float acceleration;
  force_run(weights, inputs, &acceleration);
  state.y += dt * acceleration;
  state.x += dt * state.y;
  states[get_global_id(0)] = state;
})";

float acceleration(float angle, float speed) { return -std::sin(angle) - 0.3F * speed; }

int main() try {
  constexpr std::size_t rows = 4096;
  std::mt19937 random(1);
  std::vector<float> states(2 * rows);
  std::vector<float> forces(rows);
  for (float& value : states) value = std::uniform_real_distribution<float>(-2, 2)(random);
  for (std::size_t i = 0; i < rows; ++i) forces[i] = acceleration(states[2 * i], states[2 * i + 1]);
  Trainer trainer(Network::input(2).dense(16, "tanh").dense(16, "tanh").dense(1).build(),
                  {.optimizer = Adam{.rate = 0.01}, .rate_decay = RateDecay::cosine});
  trainer.fit({Tensor::from(states, {rows, 2}), Tensor::from(forces, {rows, 1})}, {.epochs = 300});
  const Network network = trainer.network();

  // The simulation owns the context and the queue. New weights would be a copy into this tensor, not a build.
  const compute::context context(compute::system::default_device());
  compute::command_queue queue(context, context.get_device());
  const Device device = opencl::adopt(queue);
  const std::vector<float> flat(network.flat().weights.begin(), network.flat().weights.end());
  const Tensor weights = Tensor::from(flat, {1, flat.size()}, device);
  for (float& value : states) value /= 2;
  const compute::buffer pendulums(context, states.size() * sizeof(float), CL_MEM_COPY_HOST_PTR,
                                  states.data());

  constexpr float dt = 0.02F;
  compute::kernel advance(
      compute::program::build_with_source(to_opencl_c(network, "force") + simulation, context), "advance");
  advance.set_args(pendulums, opencl::buffer_of(weights), dt);
  for (int step = 0; step < 200; ++step) {
    queue.enqueue_1d_range_kernel(advance, 0, rows, 64);
    for (std::size_t i = 0; i < rows; ++i) {
      states[2 * i + 1] += dt * acceleration(states[2 * i], states[2 * i + 1]);
      states[2 * i] += dt * states[2 * i + 1];
    }
  }

  const Tensor learnt = opencl::tensor(device, pendulums, {rows, 2}).to(Device::host());
  const double error =
      ops::max(ops::map("abs(a - b)", {{"a", learnt}, {"b", Tensor::over(states, {rows, 2})}})).item();
  std::cout << "largest difference from the true pendulums after 200 steps: " << error << '\n';
  return error < 0.05 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
