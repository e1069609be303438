// What the examples that fit a picture share.
#pragma once

#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <memory>
#include <utility>
#include <vector>

inline float julia(float x, float y, int channel) {
  std::complex<float> z(1.5F * x, 1.5F * y);
  float glow = 0;
  for (int turn = 0; turn < 12 && std::norm(z) < 1e4F; ++turn, z = z * z + std::complex(-0.8F, 0.156F))
    glow += std::exp(-std::abs(z));
  return 0.5F + 0.5F * std::cos(2.6F + 0.9F * glow + 0.7F * static_cast<float>(channel));
}

/// Trains a network from a pixel's place in [-1, 1] to its colour, and writes the picture beside the
/// network's version. The arguments are DEVICE OUT.png [EPOCHS [PICTURE]]. Without a picture it draws a Julia
/// set, and fails below so many decibels.
inline int fit_picture(int argc, char** argv, const flatnet::Network& start,
                       const flatnet::TrainOptions& options, double least_decibels) {
  using namespace flatnet;
  int width = 320;
  int height = 200;
  const std::unique_ptr<stbi_uc, void (*)(void*)> given(
      argc > 4 ? stbi_load(argv[4], &width, &height, nullptr, 3) : nullptr, stbi_image_free);
  if (argc < 3 || (argc > 4 && !given)) {
    std::cerr << "usage: " << argv[0]
              << " DEVICE OUT.png [EPOCHS [PICTURE]], with a picture that can be read\n";
    return 2;
  }
  std::vector<float> places;
  std::vector<float> colours;
  const auto side = static_cast<float>(std::max(width, height));
  for (int pixel = 0; pixel < width * height; ++pixel) {
    const int row = pixel / width;
    const float x = static_cast<float>(2 * (pixel % width) - width) / side;
    const float y = static_cast<float>(2 * row - height) / side;
    places.insert(places.end(), {x, y});
    for (int channel = 0; channel < 3; ++channel)
      colours.push_back(given ? static_cast<float>(given.get()[3 * pixel + channel]) / 255
                              : julia(x, y, channel));
  }
  const std::size_t pixels = places.size() / 2;
  const Dataset data{Tensor::over(places, {pixels, 2}), Tensor::over(colours, {pixels, 3})};

  Trainer trainer(start, options, Device::named(argv[1]));
  const Progress last = trainer.fit(data, {.epochs = argc > 3 ? std::stoul(argv[3]) : 200});
  const Evaluation fitted = Evaluator(trainer.network()).evaluate(data);

  const std::vector<float> learnt = fitted.outputs.to_vector<float>();
  std::vector<stbi_uc> both;
  for (std::size_t first = 0, line = 3 * static_cast<std::size_t>(width); first < colours.size();
       first += line) {
    for (const std::vector<float>* half : {&std::as_const(colours), &learnt}) {
      for (const float value : std::span(*half).subspan(first, line))
        both.push_back(static_cast<stbi_uc>(std::lround(255 * value)));
    }
  }
  const double decibels = -10 * std::log10(fitted.mse);
  std::cout << start.flat().weights.size() << " weights reach " << decibels << " dB in " << last.seconds
            << " s\n";
  return stbi_write_png(argv[2], 2 * width, height, 3, both.data(), 0) != 0 &&
                 (given || decibels > least_decibels)
             ? 0
             : 1;
}
