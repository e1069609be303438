// Learns to tell two spirals apart, stops when the loss is low, and saves and reloads the model.
#include <cmath>
#include <filesystem>
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <vector>

using namespace flatnet;

namespace {

Dataset spirals(std::size_t rows) {
  std::vector<double> points;
  std::vector<double> classes;
  for (std::size_t row = 0; row < rows; ++row) {
    const double angle = 1 + 8 * static_cast<double>(row) / static_cast<double>(rows);
    const double side = row % 2 == 0 ? 1 : -1;
    points.insert(points.end(), {side * angle * std::cos(angle) / 4, side * angle * std::sin(angle) / 4});
    classes.insert(classes.end(), {(1 + side) / 2, (1 - side) / 2});
  }
  return {Tensor::from(points, {rows, 2}), Tensor::from(classes, {rows, 2})};
}

}  // namespace

int main(int argc, char** argv) {
  const Device device = Device::named(argc > 1 ? argv[1] : "auto");
  const Dataset data = spirals(2000);
  const Network network = Network::input(2).dense(32, "relu").dense(32, "relu").dense(2, "softmax").build();

  Trainer trainer(network, {.optimizer = Adam{.rate = 0.01}, .batch = 64}, device);
  // Training goes on for as long as the callback returns true.
  trainer.fit(data, {.epochs = 200, .on_epoch = [](const Progress& progress) {
                       print_progress(progress);
                       return progress.loss > 0.005;
                     }});

  const std::filesystem::path file = "spirals.flatnet";
  save(trainer.network(), file);
  const double mse = Evaluator(load(file)).evaluate(data).mse;
  std::cout << "saved " << file << ", with a mean squared error of " << mse << '\n';
  return mse < 0.01 ? 0 : 1;
}
