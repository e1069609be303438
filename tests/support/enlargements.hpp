// Random transposed convolutions and upsampling layers.
#pragma once

#include "networks.hpp"

namespace support {

/// A network of one such layer. Every fourth upsamples.
inline NetworkBuilder random_enlargement(unsigned seed) {
  Random random(seed);
  const auto pair = [&](std::size_t least, std::size_t most) {
    return Pair{random.between(least, most), random.between(least, most)};
  };
  while (true) {
    const auto groups = random.pick<std::size_t>({1, 1, 2, 3});
    const auto channels = [&] { return groups * random.pick<std::size_t>({1, 1, 2, 3, 17}); };
    NetworkBuilder builder = Network::input({channels(), random.between(1, 3), random.between(1, 4)});
    if (seed % 4 == 3) return builder.upsample(pair(1, 3), static_cast<Interpolation>(seed / 4 % 3));
    const Pair before = pair(0, 2);
    const Padding given{before.height, before.width, random.between(0, 2), random.between(0, 2)};
    Window window{pair(1, 4), pair(1, 3),
                  random.pick<Padding>({{}, given, Padding::same(), Padding::same_lower()}),
                  pair(1, random.between(1, 2))};
    if (random.chance(0.2)) window = {window.size, window.size};
    const Layer layer{
        .units = channels(), .bias = random.chance(0.7), .output_padding = pair(0, random.between(0, 2))};
    try {
      return builder.transposed_convolution(layer.units, window, "tanh", groups, Bias{layer.bias},
                                            layer.output_padding);
    } catch (const Error&) {
      continue;  // The padding or the output padding is too large.
    }
  }
}

}  // namespace support
