// Finds edges with the free operators, then trains a small convolutional network to tell bars apart.
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <random>
#include <vector>

using namespace flatnet;

namespace {

constexpr Shape image{1, 8, 8};

/// Noisy images with one bar: across for class 0, down for class 1.
Dataset bars(std::size_t rows, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> noise(0, 0.3F);
  std::vector<float> pixels;
  std::vector<float> classes(2 * rows);
  for (std::size_t row = 0; row < rows; ++row) {
    const std::size_t place = random() % image.width;
    for (std::size_t i = 0; i < image.size(); ++i) {
      const bool lit = (row % 2 == 0 ? i / image.width : i % image.width) == place;
      pixels.push_back(noise(random) + (lit ? 1.0F : 0.0F));
    }
    classes[2 * row + row % 2] = 1;
  }
  return {Tensor::from(pixels, {rows, image.size()}), Tensor::from(classes, {rows, 2})};
}

}  // namespace

int main(int argc, char** argv) {
  const Device device = Device::named(argc > 1 ? argv[1] : "auto");
  const Dataset test = bars(200, 2).to(device);

  // One 1 x 2 filter that responds to a change along a row.
  const ops::Convolution edges{.input = image, .filters = 1, .window = {.size = {1, 2}}};
  const Tensor filter = Tensor::from(std::vector<float>{-1, 1}, {1, 2}, device);
  const Tensor response = ops::convolve(edges, test.inputs.view({0, 2}), filter);
  const std::vector<float> spread = ops::standard_deviation(response, Per::row).to_vector<float>();
  std::cout << "edge response: " << spread[0] << " for a bar across, " << spread[1] << " for one down\n";

  const Network network = Network::input(image)
                              .convolution(8, {.size = 3, .padding = Padding::same()}, "relu")
                              .max_pool({.size = 2})
                              .dropout(0.1)
                              .dense(2, "softmax")
                              .build();
  Trainer trainer(network, {.optimizer = Adam{.rate = 0.01}, .batch = 32}, device);
  std::cout << trainer.plan();
  trainer.fit(bars(1000, 1), {.epochs = 5, .on_epoch = print_progress});

  const Tensor outputs = Evaluator(trainer.network(), device).run(test.inputs);
  const double accuracy = ops::mean(ops::equal(ops::greater(outputs, 0.5), test.targets)).item();
  std::cout << "accuracy on new images: " << accuracy << '\n';
  return spread[1] > spread[0] && accuracy > 0.98 ? 0 : 1;
}
