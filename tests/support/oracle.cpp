#include "oracle.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

namespace oracle {
namespace {

using flatnet::FlatNetwork;
using flatnet::Layer;
using flatnet::LayerKind;
using flatnet::Loss;

/// A number, and its place on the tape.
struct Var {
  double value = 0;
  std::size_t id = 0;
};

/// Records each scalar operation with its slopes, so that derivatives need no second implementation.
class Tape {
 public:
  Var leaf(double value) { return record(value, {}, 0, {}, 0); }
  Var unary(Var a, double value, double slope) { return record(value, a, slope, {}, 0); }
  Var add(Var a, Var b) { return record(a.value + b.value, a, 1, b, 1); }
  Var subtract(Var a, Var b) { return record(a.value - b.value, a, 1, b, -1); }
  Var multiply(Var a, Var b) { return record(a.value * b.value, a, b.value, b, a.value); }
  Var divide(Var a, Var b) {
    return record(a.value / b.value, a, 1 / b.value, b, -a.value / b.value / b.value);
  }
  Var scale(Var a, double factor) { return unary(a, a.value * factor, factor); }
  Var log(Var a) { return unary(a, std::log(a.value), 1 / a.value); }

  [[nodiscard]] Values derivatives(Var result) const {
    Values all(entries_.size());
    all[result.id] = 1;
    for (std::size_t id = result.id; id > 0; --id) {
      for (const std::size_t side : {0, 1})
        all[entries_[id].operands[side]] += all[id] * entries_[id].slopes[side];
    }
    return all;
  }

 private:
  struct Entry {
    std::array<std::size_t, 2> operands;
    std::array<double, 2> slopes;
  };

  Var record(double value, Var a, double by_a, Var b, double by_b) {
    entries_.push_back({{a.id, b.id}, {by_a, by_b}});
    return {value, entries_.size() - 1};
  }

  std::vector<Entry> entries_{Entry{}};
};

struct Image {
  long channels = 0;
  long height = 1;
  long width = 1;
  std::vector<Var> values{};

  [[nodiscard]] long size() const { return channels * height * width; }
  [[nodiscard]] Var at(long c, long y, long x) const { return values.at((c * height + y) * width + x); }
};

Image shaped(flatnet::Shape shape, std::vector<Var> values) {
  return {static_cast<long>(shape.channels), static_cast<long>(shape.height), static_cast<long>(shape.width),
          std::move(values)};
}

Image rotate(const Image& x) {
  Image y{x.height, x.width, x.channels};
  for (long i = 0; i < x.size(); ++i)
    y.values.push_back(x.at(i % x.channels, i / x.channels / x.width, i / x.channels % x.width));
  return y;
}

struct Axis {
  long length, taps, stride, dilation, before, after;
  long outputs = 0;

  Axis resolved(const flatnet::Window& window) {
    const long span = (taps - 1) * dilation + 1;
    if (window.padding.mode != flatnet::Padding::Mode::given) {
      const long total = std::max(0L, ((length + stride - 1) / stride - 1) * stride + span - length);
      after = window.padding.mode == flatnet::Padding::Mode::same_upper ? (total + 1) / 2 : total / 2;
      before = total - after;
    }
    const double windows =
        static_cast<double>(length + before + after - span) / static_cast<double>(stride) + 1;
    outputs = std::lround(window.ceil ? std::ceil(windows) : std::floor(windows));
    if (static_cast<double>(outputs) > windows && (outputs - 1) * stride >= length + before) --outputs;
    return *this;
  }
  [[nodiscard]] long place(long output, long tap) const { return output * stride - before + tap * dilation; }
  [[nodiscard]] bool inside(long place) const { return place >= 0 && place < length; }
};

std::pair<Axis, Axis> axes(const Image& x, const flatnet::Window& w, bool pool) {
  const auto axis = [&](long length, std::size_t taps, std::size_t stride, std::size_t dilation,
                        std::size_t before, std::size_t after) {
    if (stride == 0) stride = pool ? taps : 1;
    return Axis{length,
                static_cast<long>(taps),
                static_cast<long>(stride),
                static_cast<long>(dilation),
                static_cast<long>(before),
                static_cast<long>(after)}
        .resolved(w);
  };
  return {axis(x.height, w.size.height, w.stride.height, w.dilation.height, w.padding.top, w.padding.bottom),
          axis(x.width, w.size.width, w.stride.width, w.dilation.width, w.padding.left, w.padding.right)};
}

/// The axis of the convolution that this one is the transpose of, so its `length` is that of the result.
Axis transposed_axis(long inputs, const flatnet::Window& w, bool across, std::size_t output_padding) {
  const auto own = [&](flatnet::Pair pair) { return static_cast<long>(across ? pair.width : pair.height); };
  Axis axis{0,
            own(w.size),
            std::max(1L, own(w.stride)),
            own(w.dilation),
            own({w.padding.top, w.padding.left}),
            own({w.padding.bottom, w.padding.right})};
  const long whole =
      (inputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1 + static_cast<long>(output_padding);
  axis.length = whole - axis.before - axis.after;
  if (w.padding.mode == flatnet::Padding::Mode::given) return axis;
  axis.length = inputs * axis.stride;
  axis.before =
      (std::max(0L, whole - axis.length) + (w.padding.mode == flatnet::Padding::Mode::same_lower ? 1 : 0)) /
      2;
  return axis;
}

/// What one of `inputs` pixels along an axis gives to one of `outputs`.
double share_of(long input, long inputs, long output, long outputs, flatnet::Interpolation how) {
  if (how == flatnet::Interpolation::nearest || inputs == 1)
    return output * inputs / outputs == input ? 1 : 0;
  const auto real = [](long count) { return static_cast<double>(count); };
  const double place = how == flatnet::Interpolation::aligned_bilinear
                           ? real(output * (inputs - 1)) / real(outputs - 1)
                           : real((2 * output + 1) * inputs - outputs) / real(2 * outputs);
  return std::max(0.0, 1 - std::abs(std::clamp(place, 0.0, real(inputs - 1)) - real(input)));
}

std::uint64_t split_mix(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t z = key + 0x9e3779b97f4a7c15U * (counter + 1);
  z ^= z >> 30;
  z *= 0xbf58476d1ce4e5b9U;
  z ^= z >> 27;
  z *= 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

std::uint32_t murmur(std::uint32_t key, std::size_t counter) {
  std::uint32_t h = key ^ static_cast<std::uint32_t>(counter * 0x9e3779b9U);
  h ^= h >> 16;
  h *= 0x85ebca6bU;
  h ^= h >> 13;
  h *= 0xc2b2ae35U;
  return h ^ (h >> 16);
}

/// One row's way through a network.
class Pass {
 public:
  Pass(const FlatNetwork& network, const Values& inputs, std::size_t row,
       std::optional<Objective> training = {})
      : row_(row), training_(training) {
    for (const double weight : network.weights) weights.push_back(tape.leaf(weight));
    const flatnet::Shape shape = network.layer_shapes[0];
    layers.push_back(shaped(shape, {}));
    for (std::size_t i = 0; i < shape.size(); ++i)
      layers[0].values.push_back(tape.leaf(inputs.at(row * shape.size() + i)));
    for (std::size_t index = 1; index < network.layers.size(); ++index)
      layers.push_back(run(network.layers[index]));
  }

  Tape tape;
  std::vector<Var> weights;
  std::vector<Image> layers;

 private:
  Image run(const Layer& layer) {
    const Image x = layers[layer.sources[0]];
    switch (layer.kind) {
      case LayerKind::dense: return activate(convolve({x.size(), 1, 1, x.values}, layer), layer);
      case LayerKind::convolution: return activate(convolve(x, layer), layer);
      case LayerKind::transposed_convolution: return activate(convolve_transposed(x, layer), layer);
      case LayerKind::upsample: return upsample(x, layer);
      case LayerKind::activation: return activate(x, layer);
      case LayerKind::add:
      case LayerKind::multiply:
      case LayerKind::concat: return join(x, layer);
      case LayerKind::softmax: return softmax(x, layer.axis, false);
      case LayerKind::log_softmax: return softmax(x, layer.axis, true);
      case LayerKind::rotate: return rotate(x);
      case LayerKind::reshape: return shaped(layer.shape, x.values);
      case LayerKind::scaling: return per_channel(x, true);
      case LayerKind::scale_shift: return per_channel(x, false);
      case LayerKind::layer_norm:
      case LayerKind::rms_norm: return normalize(x, layer);
      case LayerKind::dropout: return drop(x, layer.rate);
      case LayerKind::flatten: return {x.size(), 1, 1, x.values};
      case LayerKind::max_pool:
      case LayerKind::average_pool: return pool(x, layer);
      case LayerKind::formula: return apply_formula(layer);
      case LayerKind::select:
      case LayerKind::reduce: return along_axis(x, layer);
      case LayerKind::hash_grid:
      case LayerKind::embedding:
      case LayerKind::frequencies:
      case LayerKind::fourier: return encode(x, layer);
      case LayerKind::matmul: return multiply_matrices(x, layers[layer.sources[1]], layer.shape);
      // sequences.cpp unrolls these first.
      case LayerKind::state:
      case LayerKind::delay:
      case LayerKind::last_step:
      case LayerKind::join_steps:
      case LayerKind::split_steps:
      case LayerKind::attention:
      case LayerKind::input: break;
    }
    return layers[0];
  }

  Image multiply_matrices(const Image& a, const Image& b, flatnet::Shape shape) {
    Image y = shaped(shape, {});
    const long depth = a.size() / (y.channels * y.height);
    for (long at = 0; at < y.size(); ++at) {
      const long row = at / y.width;
      Var sum = tape.leaf(0);
      for (long k = 0; k < depth; ++k)
        sum =
            tape.add(sum, tape.multiply(a.values.at(row * depth + k),
                                        b.values.at((row / y.height * depth + k) * y.width + at % y.width)));
      y.values.push_back(sum);
    }
    return y;
  }

  Image encode(const Image& x, const Layer& layer) {
    std::vector<Var> taken = layer.places.empty() ? x.values : std::vector<Var>();
    for (const std::size_t place : layer.places) taken.push_back(x.values.at(place));
    std::vector<Var> y = layer.kind == LayerKind::hash_grid   ? hash_grid(taken, layer.grid)
                         : layer.kind == LayerKind::embedding ? embedding(taken, layer)
                                                              : waves(taken, layer);
    for (std::size_t place = 0; !layer.places.empty() && place < x.values.size(); ++place) {
      if (std::ranges::count(layer.places, place) == 0) y.push_back(x.values[place]);
    }
    return {std::ssize(y), 1, 1, y};
  }

  std::vector<Var> hash_grid(const std::vector<Var>& x, const flatnet::HashGrid& grid) {
    constexpr std::array<std::uint32_t, 4> primes{1, 2654435761U, 805459861U, 3674653429U};
    std::vector<Var> y;
    for (std::size_t level = 0; level < grid.levels; ++level) {
      const double scale = grid.base * std::pow(grid.growth, level) - 1;
      const double resolution = std::ceil(scale) + 1;
      const double points = std::pow(resolution, x.size());
      const auto entries =
          static_cast<std::size_t>(std::min(std::ceil(points / 8) * 8, static_cast<double>(grid.table)));
      const std::vector<Var> table = take_weights(static_cast<long>(entries * grid.features));
      std::vector<Var> sums(grid.features);
      for (std::size_t corner = 0; corner < (1U << x.size()); ++corner) {
        Var share = tape.leaf(1);
        std::uint32_t index = 0;
        for (std::size_t axis = 0; axis < x.size(); ++axis) {
          const double cell = std::floor(scale * x[axis].value + 0.5);
          const double t = scale * x[axis].value + 0.5 - cell;
          const Var far = grid.smooth ? tape.unary(x[axis], t * t * (3 - 2 * t), 6 * t * (1 - t) * scale)
                                      : tape.unary(x[axis], t, scale);
          const bool is_far = (corner >> axis & 1) != 0;
          share = tape.multiply(share, is_far ? far : tape.unary(far, 1 - far.value, -1));
          const auto place = static_cast<std::uint32_t>(
              std::isfinite(cell) ? static_cast<long>(cell) + (is_far ? 1 : 0) : 0);
          index = points <= static_cast<double>(entries)
                      ? index + place * static_cast<std::uint32_t>(std::pow(resolution, axis))
                      : index ^ (place * primes.at(axis));
        }
        for (std::size_t f = 0; f < grid.features; ++f)
          sums[f] = tape.add(sums[f], tape.multiply(share, table[index % entries * grid.features + f]));
      }
      y.insert(y.end(), sums.begin(), sums.end());
    }
    return y;
  }

  std::vector<Var> embedding(const std::vector<Var>& x, const Layer& layer) {
    const std::vector<Var> table = take_weights(static_cast<long>(layer.entries * layer.features));
    std::vector<Var> y;
    for (const Var number : x) {
      const bool known = number.value >= 0 && number.value < static_cast<double>(layer.entries) &&
                         std::fmod(number.value, 1) == 0;
      for (std::size_t f = 0; f < layer.features; ++f)
        y.push_back(known ? table[static_cast<std::size_t>(number.value) * layer.features + f]
                          : tape.leaf(std::nan("")));
    }
    return y;
  }

  std::vector<Var> waves(const std::vector<Var>& x, const Layer& layer) {
    const bool random = layer.kind == LayerKind::fourier;
    const std::vector<Var> matrix = take_weights(random ? static_cast<long>(x.size() * layer.features) : 0);
    std::vector<Var> angles(random ? layer.features : 0);
    for (std::size_t i = 0; i < x.size() * layer.features; ++i) {
      const Var input = x[i / layer.features];
      const std::size_t k = i % layer.features;
      if (random) angles[k] = tape.add(angles[k], tape.scale(input, 2 * std::numbers::pi * matrix[i].value));
      if (!random) angles.push_back(tape.scale(input, std::pow(2, k) * std::numbers::pi));
    }
    std::vector<Var> y(2 * angles.size());
    for (std::size_t k = 0; k < angles.size(); ++k) {
      const double angle = angles[k].value;
      y[random ? k : 2 * k] = tape.unary(angles[k], std::sin(angle), std::cos(angle));
      y[random ? angles.size() + k : 2 * k + 1] = tape.unary(angles[k], std::cos(angle), -std::sin(angle));
    }
    return y;
  }

  Image apply_formula(const Layer& layer) {
    Image y{1};
    for (const std::size_t source : layer.sources) {
      const Image& x = layers[source];
      y = {std::max(y.channels, x.channels), std::max(y.height, x.height), std::max(y.width, x.width)};
    }
    for (long i = 0; i < y.size(); ++i) {
      std::map<std::string, Var> cells;
      Arguments at(layer.formula.parameters.begin(), layer.formula.parameters.end());
      for (std::size_t k = 0; k < layer.sources.size(); ++k) {
        const Image& x = layers[layer.sources[k]];
        cells[layer.names[k]] = x.at(i / y.width / y.height % x.channels, i / y.width % y.height % x.height,
                                     i % y.width % x.width);
        at[layer.names[k]] = cells[layer.names[k]].value;
      }
      const auto [value, slopes] = formula(layer.formula.text, at);
      Var result = tape.leaf(value);
      for (const auto& [name, slope] : slopes)
        result = tape.add(result, tape.unary(cells.at(name), 0, slope));
      y.values.push_back(result);
    }
    return y;
  }

  Var reduced(const std::vector<Var>& line, flatnet::Reduce how) {
    if (how == flatnet::Reduce::sum) return total(line);
    std::vector<Var> counted = line;
    const auto [least, most] = std::ranges::minmax(line, {}, &Var::value);
    const double extreme = (how == flatnet::Reduce::max ? most : least).value;
    if (how != flatnet::Reduce::mean) std::erase_if(counted, [&](Var v) { return v.value != extreme; });
    const Var mean = tape.scale(total(counted), 1 / static_cast<double>(counted.size()));
    return how == flatnet::Reduce::mean ? mean : tape.unary(mean, extreme, 1);
  }

  Image along_axis(const Image& x, const Layer& layer) {
    const auto axis = static_cast<std::size_t>(layer.axis);
    const bool selects = layer.kind == LayerKind::select;
    std::array sides{x.channels, x.height, x.width};
    const long length = std::exchange(sides.at(axis), selects ? std::ssize(layer.places) : 1);
    Image y{sides[0], sides[1], sides[2]};
    for (long i = 0; i < y.size(); ++i) {
      std::array at{i / y.width / y.height, i / y.width % y.height, i % y.width};
      const long place = at.at(axis);
      std::vector<Var> line;
      for (at.at(axis) = 0; at.at(axis) < length; ++at.at(axis)) line.push_back(x.at(at[0], at[1], at[2]));
      y.values.push_back(selects ? line.at(layer.places.at(place)) : reduced(line, layer.reduce));
    }
    return y;
  }

  std::vector<Var> take_weights(long count) {
    used_ += count;
    return {weights.begin() + used_ - count, weights.begin() + used_};
  }

  Image activate(Image x, const Layer& layer) {
    const Function& function = activations().at(layer.activation.text);
    for (Var& v : x.values) v = tape.unary(v, function.value(v.value), function.slope(v.value));
    return x;
  }

  Image convolve(const Image& x, const Layer& layer) {
    const auto [down, across] = axes(x, layer.window, false);
    const auto filters = static_cast<long>(layer.units);
    const long channels = x.channels / static_cast<long>(layer.groups);
    const std::vector<Var> matrix = take_weights(down.taps * across.taps * channels * filters);
    const std::vector<Var> biases = take_weights(layer.bias ? filters : 0);
    Image y{filters, down.outputs, across.outputs};
    for (long index = 0; index < y.size(); ++index) {
      const long filter = index / (y.height * y.width);
      const long first_channel = filter / (filters / static_cast<long>(layer.groups)) * channels;
      Var sum = layer.bias ? biases[filter] : Var{};
      for (long term = 0; term < down.taps * across.taps * channels; ++term) {
        const long row = down.place(index / y.width % y.height, term / channels / across.taps);
        const long column = across.place(index % y.width, term / channels % across.taps);
        if (!down.inside(row) || !across.inside(column)) continue;
        sum = tape.add(sum, tape.multiply(x.at(first_channel + term % channels, row, column),
                                          matrix[term * filters + filter]));
      }
      y.values.push_back(sum);
    }
    return y;
  }

  /// Each input adds its window to the result.
  Image convolve_transposed(const Image& x, const Layer& layer) {
    const flatnet::Window& w = layer.window;
    const Axis down = transposed_axis(x.height, w, false, layer.output_padding.height);
    const Axis across = transposed_axis(x.width, w, true, layer.output_padding.width);
    const auto filters = static_cast<long>(layer.units);
    const long channels = x.channels / static_cast<long>(layer.groups);
    const long group_filters = filters / static_cast<long>(layer.groups);
    const long taps = down.taps * across.taps;
    const std::vector<Var> matrix = take_weights(channels * taps * filters);
    const std::vector<Var> biases = take_weights(layer.bias ? filters : 0);
    Image y{filters, down.length, across.length};
    for (long index = 0; index < y.size(); ++index)
      y.values.push_back(layer.bias ? biases[index / (y.height * y.width)] : Var{});
    for (long index = 0; index < x.size(); ++index) {
      const long channel = index / (x.height * x.width);
      for (long term = 0; term < taps * group_filters; ++term) {
        const long tap = term / group_filters;
        const long filter = channel / channels * group_filters + term % group_filters;
        const long row = down.place(index / x.width % x.height, tap / across.taps);
        const long column = across.place(index % x.width, tap % across.taps);
        if (!down.inside(row) || !across.inside(column)) continue;
        Var& sum = y.values[(filter * y.height + row) * y.width + column];
        sum = tape.add(sum, tape.multiply(x.values[index],
                                          matrix[(channel % channels * taps + tap) * filters + filter]));
      }
    }
    return y;
  }

  Image upsample(const Image& x, const Layer& layer) {
    Image y{x.channels, x.height * static_cast<long>(layer.factor.height),
            x.width * static_cast<long>(layer.factor.width)};
    for (long index = 0; index < y.size(); ++index) {
      Var sum;
      for (long pixel = 0; pixel < x.height * x.width; ++pixel) {
        const double share =
            share_of(pixel / x.width, x.height, index / y.width % y.height, y.height, layer.interpolation) *
            share_of(pixel % x.width, x.width, index % y.width, y.width, layer.interpolation);
        if (share > 0)
          sum = tape.add(
              sum, tape.scale(x.at(index / (y.height * y.width), pixel / x.width, pixel % x.width), share));
      }
      y.values.push_back(sum);
    }
    return y;
  }

  Image pool(const Image& x, const Layer& layer) {
    const auto [down, across] = axes(x, layer.window, true);
    Image y{x.channels, down.outputs, across.outputs};
    for (long index = 0; index < y.size(); ++index) {
      std::vector<Var> seen;
      double padded = 0;
      for (long tap = 0; tap < down.taps * across.taps; ++tap) {
        const long row = down.place(index / y.width % y.height, tap / across.taps);
        const long column = across.place(index % y.width, tap % across.taps);
        if (row < x.height + down.after && column < x.width + across.after) ++padded;
        if (down.inside(row) && across.inside(column))
          seen.push_back(x.at(index / (y.height * y.width), row, column));
      }
      const double divisor = layer.count_padding ? padded : static_cast<double>(seen.size());
      y.values.push_back(layer.kind == LayerKind::max_pool ? *std::ranges::max_element(seen, {}, &Var::value)
                                                           : tape.scale(total(seen), 1 / divisor));
    }
    return y;
  }

  Image join(Image y, const Layer& layer) {
    for (std::size_t which = 1; which < layer.sources.size(); ++which) {
      const Image& other = layers[layer.sources[which]];
      if (layer.kind == LayerKind::concat) {
        y.channels += other.channels;
        y.values.insert(y.values.end(), other.values.begin(), other.values.end());
      } else {
        for (std::size_t i = 0; i < y.values.size(); ++i)
          y.values[i] = layer.kind == LayerKind::add ? tape.add(y.values[i], other.values[i])
                                                     : tape.multiply(y.values[i], other.values[i]);
      }
    }
    return y;
  }

  Image softmax(Image x, flatnet::Axis axis, bool logarithm) {
    const long length = std::array{x.channels, x.height, x.width}[static_cast<std::size_t>(axis)];
    const long step = std::array{x.height * x.width, x.width, 1L}[static_cast<std::size_t>(axis)];
    for (long start = 0; start < x.size(); ++start) {
      if (start / step % length != 0) continue;
      const auto cell = [&](long i) -> Var& { return x.values[start + i * step]; };
      double peak = cell(0).value;
      for (long i = 0; i < length; ++i) peak = std::max(peak, cell(i).value);
      const auto power = [&](Var v) {
        return tape.unary(v, std::exp(v.value - peak), std::exp(v.value - peak));
      };
      Var sum;
      for (long i = 0; i < length; ++i) sum = tape.add(sum, power(cell(i)));
      for (long i = 0; i < length; ++i) {
        cell(i) = logarithm ? tape.subtract(tape.unary(cell(i), cell(i).value - peak, 1), tape.log(sum))
                            : tape.divide(power(cell(i)), sum);
      }
    }
    return x;
  }

  Image per_channel(Image x, bool frozen) {
    const std::vector<Var> first = take_weights(x.channels);
    const std::vector<Var> second = take_weights(x.channels);
    for (long i = 0; i < x.size(); ++i) {
      const long c = i / (x.height * x.width);
      Var& v = x.values[i];
      v = frozen ? tape.unary(v, (v.value - first[c].value) * second[c].value, second[c].value)
                 : tape.add(tape.multiply(v, first[c]), second[c]);
    }
    return x;
  }

  Image normalize(Image x, const Layer& layer) {
    const bool centres = layer.kind == LayerKind::layer_norm;
    const auto axis = static_cast<std::size_t>(layer.norm_axis.value_or(flatnet::Axis::channels));
    const long length = std::array{x.channels, x.height, x.width}[axis];
    const long step = std::array{x.height * x.width, x.width, 1L}[axis];
    const std::vector<Var> factors = take_weights(length);
    const std::vector<Var> shifts = take_weights(centres ? length : 0);
    // The elements that are normalised together, by the first of them.
    std::map<long, std::vector<long>> groups;
    for (long i = 0; i < x.size(); ++i)
      groups[layer.norm_axis ? i - i / step % length * step : 0].push_back(i);
    for (const auto& [first, members] : groups) {
      const auto count = static_cast<double>(members.size());
      Var sum;
      for (const long i : members) sum = tape.add(sum, x.values[i]);
      Var squares;
      for (const long i : members) {
        Var& v = x.values[i];
        if (centres) v = tape.subtract(v, tape.scale(sum, 1 / count));
        squares = tape.add(squares, tape.multiply(v, v));
      }
      const double root = std::sqrt(squares.value / count + layer.epsilon);
      const Var spread = tape.unary(squares, root, 0.5 / root / count);
      for (const long i : members) {
        Var& v = x.values[i];
        v = tape.multiply(tape.divide(v, spread), factors[i / step % length]);
        if (centres) v = tape.add(v, shifts[i / step % length]);
      }
    }
    return x;
  }

  Image drop(Image x, double rate) {
    if (!training_) return x;
    const auto step_key =
        static_cast<std::uint32_t>(split_mix(split_mix(training_->seed, 2), training_->step));
    const std::uint32_t row_key = murmur(murmur(step_key, layers.size()), row_);
    for (std::size_t unit = 0; unit < x.values.size(); ++unit) {
      const bool dropped = murmur(row_key, unit) < std::floor(std::ldexp(rate, 32));
      x.values[unit] = tape.scale(x.values[unit], dropped ? 0 : 1 / (1 - rate));
    }
    return x;
  }

  Var total(const std::vector<Var>& values) {
    Var sum;
    for (const Var v : values) sum = tape.add(sum, v);
    return sum;
  }

  std::size_t row_;
  std::optional<Objective> training_;
  long used_ = 0;
};

std::size_t rows_in(const FlatNetwork& network, const Values& inputs) {
  return inputs.size() / network.layer_shapes[0].size();
}

Var penalty(Tape& tape, const Objective& objective, Var y, double target) {
  const double error = y.value - target;
  const double delta = objective.huber_delta;
  if (objective.loss == Loss::mean_squared) return tape.unary(y, error * error, 2 * error);
  if (objective.loss == Loss::huber && std::abs(error) <= delta)
    return tape.unary(y, error * error / 2, error);
  if (objective.loss == Loss::huber)
    return tape.unary(y, delta * (std::abs(error) - delta / 2), std::copysign(delta, error));
  const Var hit = tape.scale(tape.log(y), -target);
  if (objective.loss == Loss::cross_entropy) return hit;
  return tape.add(hit, tape.scale(tape.log(tape.unary(y, 1 - y.value, -1)), target - 1));
}

void append(Values& to, const std::vector<Var>& variables, const Values& derivatives) {
  for (const Var v : variables) to.push_back(derivatives[v.id]);
}

void add_weight_derivatives(Values& sums, const Pass& pass, const Values& derivatives) {
  sums.resize(pass.weights.size());
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += derivatives[pass.weights[i].id];
}

Values values_from(const FlatNetwork& network, const Values& inputs, std::size_t first_layer) {
  Values all;
  for (std::size_t row = 0; row < rows_in(network, inputs); ++row) {
    const Pass pass(network, inputs, row);
    for (std::size_t layer = first_layer; layer < pass.layers.size(); ++layer) {
      for (const Var v : pass.layers[layer].values) all.push_back(v.value);
    }
  }
  return all;
}

}  // namespace

Values outputs(const FlatNetwork& network, const Values& inputs) {
  return values_from(network, inputs, network.layers.size() - 1);
}

Values layer_values(const FlatNetwork& network, const Values& inputs) {
  return values_from(network, inputs, 0);
}

Values jacobian(const FlatNetwork& network, const Values& inputs) {
  Values all;
  for (std::size_t row = 0; row < rows_in(network, inputs); ++row) {
    const Pass pass(network, inputs, row);
    for (const Var output : pass.layers.back().values)
      append(all, pass.layers[0].values, pass.tape.derivatives(output));
  }
  return all;
}

Pullback pull_back(const FlatNetwork& network, const Values& inputs, const Values& deltas) {
  Pullback result;
  for (std::size_t row = 0, at = 0; row < rows_in(network, inputs); ++row) {
    Pass pass(network, inputs, row);
    Var sum;
    for (const Var y : pass.layers.back().values)
      sum = pass.tape.add(sum, pass.tape.scale(y, deltas.at(at++)));
    const Values derivatives = pass.tape.derivatives(sum);
    append(result.inputs, pass.layers[0].values, derivatives);
    add_weight_derivatives(result.weights, pass, derivatives);
  }
  return result;
}

Gradient gradient(const FlatNetwork& network, const Objective& objective, const Values& inputs,
                  const Values& targets) {
  const std::size_t rows = rows_in(network, inputs);
  const auto terms = static_cast<double>(objective.loss == Loss::cross_entropy ? rows : targets.size());
  const bool scaled = network.layers.back().kind == LayerKind::scaling;
  const bool logarithms =
      objective.loss == Loss::cross_entropy && network.layers.back().kind == LayerKind::log_softmax;
  Gradient result;
  for (std::size_t row = 0, at = 0; row < rows; ++row) {
    Pass pass(network, inputs, row, objective);
    const Image& shown = pass.layers.back();
    const Image& trained = pass.layers[pass.layers.size() - (scaled ? 2 : 1)];
    Var sum;
    for (long i = 0; i < shown.size(); ++i) {
      double target = targets.at(at++);
      result.reported_loss += (logarithms ? -target * shown.values[i].value
                                          : penalty(pass.tape, objective, shown.values[i], target).value) /
                              terms;
      Objective inner = objective;
      if (scaled) {
        const auto multiply = network.weights.end() - shown.channels + i / (shown.height * shown.width);
        target = target / *multiply + *(multiply - shown.channels);
        inner.huber_delta /= std::abs(*multiply);
      }
      const Var y = trained.values[i];
      sum =
          pass.tape.add(sum, logarithms ? pass.tape.scale(y, -target) : penalty(pass.tape, inner, y, target));
    }
    sum = pass.tape.scale(sum, 1 / terms);
    result.loss += sum.value;
    add_weight_derivatives(result.weights, pass, pass.tape.derivatives(sum));
  }
  return result;
}

}  // namespace oracle
