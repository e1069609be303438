// Makes a model, and writes the numbers that the programs in C and in Fortran must match: a batch's outputs,
// its Jacobians, the same for its first row alone, the outputs after some training, and the outputs of
// streams.
#include <flatnet/flatnet.hpp>
#include <fstream>
#include <vector>

int main() {
  using namespace flatnet;
  constexpr std::size_t rows = 37;
  const Network network = Network::input(3).dense(20, "gelu").dense(2).build();
  save(network, "net.flatnet");
  save(network, "embedded.c");
  std::vector<float> x(3 * rows);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i % 17) / 8 - 1;
  const Tensor inputs = Tensor::from(x, {rows, 3});

  std::ofstream file("numbers", std::ios::binary);
  const auto write = [&](const std::vector<float>& values) {
    file.write(reinterpret_cast<const char*>(values.data()),
               static_cast<std::streamsize>(values.size() * sizeof(float)));
  };
  const Derivatives batch = Evaluator(network).run_with_jacobian(inputs);
  write(Evaluator(network).run(inputs).to_vector<float>());
  write(batch.derivatives.to_vector<float>());
  std::vector<float> y(2);
  std::vector<float> slopes(6);
  RowEvaluator(network).run(std::span(x).first(3), y, slopes);
  write(y);
  write(slopes);
  Trainer trainer(network, {.optimizer = Adam{.rate = 0.01}, .batch = 8});
  trainer.fit({inputs, inputs.view({}, {0, 2})}, {.epochs = 3});
  write(Evaluator(trainer.network(), Device::named("opencl")).run(inputs).to_vector<float>());

  const Network causal =
      Network::sequence(5, 3).causal_convolution(4, 2, "tanh", 3).lstm(6).dense(2).last().build();
  save(causal, "causal.flatnet");
  std::vector<float> played(2 * rows);
  Stream(causal).run(x, played);
  write(played);
  // Three streams of 12 steps.
  played.resize(2 * (rows - 1));
  Stream(causal, {.count = 3}).run(std::span(x).first(3 * (rows - 1)), played);
  write(played);
}
