// The operators that change an image's size without weights: Resize, Upsample, DepthToSpace and SpaceToDepth.
// A resize becomes an `upsample` layer where that computes the same, and otherwise selections and sums.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "formats/onnx/call.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

/// An axis that a node resizes. The scale is the file's own, and need not be the ratio of the lengths.
struct ResizedAxis {
  std::size_t axis;
  std::size_t input;
  std::size_t output;
  double scale;
};

class ResizeNode {
 public:
  explicit ResizeNode(Call& call)
      : call_(call),
        builder_(call.builder),
        is_old_(call.node.op == "Upsample" || call.node.opset == 10),
        mode_(call.text("mode", "nearest")),
        coordinates_(is_old_ ? "asymmetric" : call.text("coordinate_transformation_mode", "half_pixel")),
        rounding_(call.text("nearest_mode", "round_prefer_floor")),
        antialias_(call.integer("antialias", 0) != 0) {}

  Value run() {
    if (!is_among(mode_, {"nearest", "linear", "cubic"})) fail("its mode {} is unknown", quote(mode_));
    if (!is_among(coordinates_, {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                 "asymmetric", "tf_half_pixel_for_nn"}))
      fail("flatnet lacks its coordinate_transformation_mode {}", quote(coordinates_));
    if (!is_among(rounding_, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))
      fail("its nearest_mode {} is unknown", quote(rounding_));
    if (antialias_ && mode_ == "nearest") fail("antialias needs the mode linear or cubic");
    const Type type = call_.type_of_input(0).type;
    if (mode_ != "nearest" && type != Type::f32 && type != Type::f64) fail("it interpolates whole numbers");
    Rows x = call_.rows(0);
    const std::vector<ResizedAxis> axes = resized_axes(x);
    if (axes.empty()) return x;
    if (const std::optional<Rows> layer = as_upsampling(x, axes)) return *layer;
    for (const ResizedAxis& each : axes) x = mode_ == "nearest" ? take_nearest(x, each) : blend(x, each);
    return x;
  }

 private:
  /// Returns the node's scales or sizes, and whether they are sizes.
  [[nodiscard]] std::pair<const Constant*, bool> wanted() const {
    if (const Constant* const scales = call_.attribute("scales")) return {scales, false};
    const auto is_given = [&](std::size_t input) {
      return call_.has(input) && !call_.constant(input).values.empty();
    };
    if (is_old_) return {&call_.weights(1), false};
    if (is_given(2) == is_given(3)) fail("it needs either scales or sizes");
    return is_given(2) ? std::pair(&call_.weights(2), false) : std::pair(&call_.constant(3), true);
  }

  /// Returns one of the sizes, for one row.
  [[nodiscard]] double size_for_one_row(const Constant& sizes, std::size_t index, std::size_t axis) const {
    const std::size_t batch = call_.context.batch;
    if (sizes.counts_rows(index) != (axis == 0 && batch == 0) || sizes.numbers_rows(index)) mixes_rows();
    return static_cast<double>(sizes.integer(index)) /
           static_cast<double>(axis == 0 && batch > 0 ? batch : 1);
  }

  /// Makes all the scales the least or the greatest of them, if the node keeps the aspect ratio.
  void keep_aspect_ratio(std::vector<double>& scales) const {
    const std::string policy = call_.text("keep_aspect_ratio_policy", "stretch");
    if (policy == "stretch") return;
    if (policy != "not_larger" && policy != "not_smaller")
      fail("its keep_aspect_ratio_policy {} is unknown", quote(policy));
    std::ranges::fill(scales, policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  }

  [[nodiscard]] std::vector<ResizedAxis> resized_axes(const Rows& x) const {
    const auto [given, are_sizes] = wanted();
    Dims axes = axes_in(call_.integers("axes"), x.rank());
    if (axes.empty()) axes = in_order(x.rank());
    if (given->values.size() != axes.size() || axes.empty())
      fail("it has {} {} for {} axes", given->values.size(), are_sizes ? "sizes" : "scales", axes.size());
    std::vector<double> scales = given->values;
    for (std::size_t i = 0; are_sizes && i < axes.size(); ++i)
      scales[i] = size_for_one_row(*given, i, axes[i]) / static_cast<double>(x.dims[axes[i]]);
    if (are_sizes) keep_aspect_ratio(scales);
    std::vector<ResizedAxis> resized;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      if (scales[i] == 1) continue;
      call_.keep_rows_apart(x, axes[i]);
      const double exact = scales[i] * static_cast<double>(x.dims[axes[i]]);
      // Runtimes multiply in float32, in which 0.7 times 10 is 7.
      const double length = are_sizes ? std::round(exact) : std::floor(static_cast<float>(exact));
      if (!(length >= 1) || length > static_cast<double>(limits::layer_values))
        fail("it resizes axis {} to a length of {}", axes[i], length);
      if (coordinates_ == "align_corners" && std::abs(length - exact) > 1e-6 * length)
        fail("runtimes disagree on align_corners with a scale that gives no whole length; give it sizes");
      resized.push_back(
          {axes[i], x.dims[axes[i]], call_.budget.spend(static_cast<std::size_t>(length)), scales[i]});
    }
    return resized;
  }

  /// Returns where an output lies along the input.
  template <class Real>
  [[nodiscard]] Real coordinate(const ResizedAxis& along, std::size_t output) const {
    const auto at = static_cast<Real>(output);
    const auto scale = static_cast<Real>(along.scale);
    const auto inputs = static_cast<Real>(along.input);
    const auto outputs = static_cast<Real>(along.output);
    const Real half = 0.5;
    if (coordinates_ == "asymmetric") return at / scale;
    if (coordinates_ == "tf_half_pixel_for_nn") return (at + half) / scale;
    if (coordinates_ == "align_corners") return along.output == 1 ? 0 : at * (inputs - 1) / (outputs - 1);
    if (coordinates_ == "pytorch_half_pixel" && along.output == 1) return 0;
    const Real offset =
        coordinates_ == "half_pixel_symmetric" ? inputs / 2 * (1 - outputs / (scale * inputs)) : 0;
    return offset + (at + half) / scale - half;
  }

  static double inside(const ResizedAxis& along, double place) {
    return std::clamp(place, 0.0, static_cast<double>(along.input - 1));
  }

  /// Runtimes find the coordinate in float32, whose rounding decides which pixel is the nearest.
  [[nodiscard]] double nearest(const ResizedAxis& along, std::size_t output) const {
    const double at = coordinate<float>(along, output);
    if (is_old_) return inside(along, along.scale < 1 ? std::ceil(at) : std::floor(at));
    if (rounding_ == "floor") return inside(along, std::floor(at));
    if (rounding_ == "ceil") return inside(along, std::ceil(at));
    return inside(along, rounding_ == "round_prefer_floor" ? std::ceil(at - 0.5) : std::floor(at + 0.5));
  }

  [[nodiscard]] bool is_upsampled_by(Interpolation how, const ResizedAxis& along) const {
    if (along.output % along.input != 0 || mode_ != (how == Interpolation::nearest ? "nearest" : "linear"))
      return false;
    return std::ranges::all_of(in_order(along.output), [&](std::size_t output) {
      const double place =
          mode_ == "nearest" ? nearest(along, output) : inside(along, coordinate<double>(along, output));
      return std::abs(place - upsampled_place(how, along.input, along.output / along.input, output)) < 1e-9;
    });
  }

  /// Returns the result of an `upsample` layer, if that computes the node. The channels are first or last.
  std::optional<Rows> as_upsampling(const Rows& x, const std::vector<ResizedAxis>& axes) {
    const std::size_t last = x.rank() - 1;
    if ((last != 2 && last != 3) || x.dims[0] != 1) return {};
    Dims factors(x.rank(), 1);
    for (const ResizedAxis& each : axes) factors[each.axis] = each.output / each.input;
    const bool channels_last = factors[last] == 1 && (factors[1] != 1 || x.order[1] == last);
    Dims to_planar = in_order(x.rank());
    Dims back = to_planar;
    if (channels_last) {
      std::rotate(to_planar.begin() + 1, to_planar.end() - 1, to_planar.end());
      std::rotate(back.begin() + 1, back.begin() + 2, back.end());
    }
    factors = permuted(factors, to_planar);
    constexpr std::array all{Interpolation::nearest, Interpolation::bilinear,
                             Interpolation::aligned_bilinear};
    const auto how = std::ranges::find_if(all, [&](Interpolation each) {
      return std::ranges::all_of(axes,
                                 [&](const ResizedAxis& along) { return is_upsampled_by(each, along); });
    });
    if (how == all.end() || factors[0] != 1 || factors[1] != 1) return {};
    const Rows planar = transpose(x, to_planar);
    Dims dims = planar.dims;
    const std::size_t source = builder_.layer_of(planar, {dims[1], last == 3 ? dims[2] : 1, dims[last]});
    std::ranges::transform(dims, factors, dims.begin(), std::multiplies());
    const Layer layer{.kind = LayerKind::upsample,
                      .sources = {source},
                      .factor = {last == 3 ? factors[2] : 1, factors[last]},
                      .interpolation = *how};
    return transpose(stored_in_order(builder_.append({layer}), dims), back);
  }

  Rows take_nearest(const Rows& x, const ResizedAxis& along) {
    Dims places = in_order(along.output);
    for (std::size_t& place : places) place = static_cast<std::size_t>(nearest(along, place));
    return builder_.take(x, along.axis, places);
  }

  /// Returns the weight of an input at this distance from an output. The cubic is Keys' kernel.
  [[nodiscard]] double kernel(double distance) const {
    const double d = std::abs(distance);
    if (mode_ == "linear") return std::max(0.0, 1 - d);
    const double a = call_.real("cubic_coeff_a", -0.75);
    return d <= 1 ? ((a + 2) * d - a - 3) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
  }

  /// Selects the taps of every output, as [tap][output], and adds them up with their weights.
  Rows blend(const Rows& x, const ResizedAxis& along) {
    // Antialiasing widens the kernel by as much as the axis shrinks.
    const double narrowing = antialias_ ? std::min(along.scale, 1.0) : 1;
    const double radius = std::ceil((mode_ == "linear" ? 1 : 2) / narrowing);
    const std::size_t taps = 2 * static_cast<std::size_t>(radius);
    const bool excludes_outside = call_.integer("exclude_outside", 0) != 0;
    Dims places(call_.budget.spend(taps * along.output));
    std::vector<double> weights(places.size());
    for (std::size_t output = 0; output < along.output; ++output) {
      const auto centre = coordinate<double>(along, output);
      double total = 0;
      for (std::size_t tap = 0; tap < taps; ++tap) {
        const double place = std::floor(centre) - radius + 1 + static_cast<double>(tap);
        const bool counts = !excludes_outside || place == inside(along, place);
        const double weight = counts ? kernel((place - centre) * narrowing) : 0;
        // A tap without weight reads a pixel that counts anyway, so that no NaN spreads through it.
        places[tap * along.output + output] =
            static_cast<std::size_t>(inside(along, weight == 0 ? std::round(centre) : place));
        total += weights[tap * along.output + output] = weight;
      }
      if (!(total > 0)) fail("an output has no input to interpolate");
      for (std::size_t tap = 0; tap < taps; ++tap) weights[tap * along.output + output] /= total;
    }
    const std::size_t outer = count(std::span(x.dims).first(along.axis));
    const std::size_t inner = count(x.dims) / outer / along.input;
    const Rows taken =
        builder_.reshape(builder_.take(x, along.axis, places), {outer, taps, along.output, inner});
    const Rows terms =
        builder_.combine("a * b", {taken, builder_.constant_rows({1, taps, along.output, 1}, weights)});
    Dims dims = x.dims;
    dims[along.axis] = along.output;
    return builder_.reshape(builder_.reduce(terms, {1}, Reduce::sum), dims);
  }

  Call& call_;
  LayerBuilder& builder_;
  bool is_old_;  ///< Upsample and the first Resize have their scales as input 2, and fixed coordinates.
  std::string mode_;
  std::string coordinates_;
  std::string rounding_;
  bool antialias_;
};

/// Views an axis as [outer][length][inner], and reorders it to [length][outer][inner].
Rows swap_within(LayerBuilder& builder, const Rows& x, std::size_t axis, std::size_t outer,
                 std::size_t inner) {
  const std::size_t length = x.dims[axis] / outer / inner;
  Dims places = in_order(x.dims[axis]);
  for (std::size_t& place : places)
    place = (place / inner % outer * length + place / inner / outer) * inner + place % inner;
  return builder.take(x, axis, places);
}

/// Returns the side of the blocks of DepthToSpace or SpaceToDepth, and whether a channel's blocks lie
/// together.
std::pair<std::size_t, bool> blocks_of(const Call& call) {
  const std::int64_t side = call.integer("blocksize", 0);
  const std::string mode = call.text("mode", "DCR");
  if (call.dims(0).size() != 4) fail("its input {} is not of four axes", dims_text(call.dims(0)));
  if (side < 1 || std::cmp_greater(side, limits::layer_values)) fail("its blocksize is {}", side);
  if (mode != "DCR" && mode != "CRD") fail("its mode {} is unknown", quote(mode));
  call.budget.spend(count(call.dims(0)) / call.dims(0)[2]);
  return {static_cast<std::size_t>(side), mode == "CRD"};
}

// These two are each other's inverse. Between their steps, the last axis holds an image row of whole blocks.

Value depth_to_space(Call& call) {
  const auto [side, by_channel] = blocks_of(call);
  LayerBuilder& builder = call.builder;
  Rows x = call.rows(0);
  const Dims dims = x.dims;
  const std::size_t area = side * side;
  if (dims[1] % area != 0) fail("its {} channels do not fill blocks of {} by {}", dims[1], side, side);
  const std::size_t channels = dims[1] / area;
  if (by_channel) x = swap_within(builder, x, 1, channels, 1);
  x = transpose(builder.reshape(x, {dims[0], area, channels * dims[2], dims[3]}), {0, 2, 3, 1});
  x = swap_within(builder, builder.reshape(x, {dims[0], channels * dims[2], dims[3] * area}), 2, dims[3],
                  side);
  return builder.reshape(x, {dims[0], channels, dims[2] * side, dims[3] * side});
}

Value space_to_depth(Call& call) {
  const auto [side, by_channel] = blocks_of(call);
  LayerBuilder& builder = call.builder;
  const Dims dims = call.dims(0);
  if (dims[2] % side != 0 || dims[3] % side != 0)
    fail("blocks of {} by {} do not tile its input {}", side, side, dims_text(dims));
  const std::size_t area = side * side;
  const std::size_t lines = dims[1] * dims[2] / side;
  Rows x =
      swap_within(builder, builder.reshape(call.rows(0), {dims[0], lines, side * dims[3]}), 2, side, side);
  x = transpose(builder.reshape(x, {dims[0], lines, dims[3] / side, area}), {0, 3, 1, 2});
  x = builder.reshape(x, {dims[0], area * dims[1], dims[2] / side, dims[3] / side});
  return by_channel ? swap_within(builder, x, 1, area, 1) : x;
}

}  // namespace

void add_resize_operators(Operators& operators) {
  operators.insert({{"DepthToSpace", depth_to_space}, {"SpaceToDepth", space_to_depth}});
  for (const char* op : {"Resize", "Upsample"})
    operators[op] = [](Call& call) { return ResizeNode(call).run(); };
}

}  // namespace flatnet::onnx
