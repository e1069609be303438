// Convolution and pooling of tensors. A row is one image, channel by channel (NCHW). `gradient` is the
// derivative of a loss by the operation's output, with a row for each image. `ops.hpp`'s rules hold too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "flatnet/export.h"
#include "flatnet/tensor.hpp"
#include "flatnet/window.hpp"

namespace flatnet::ops {

/// A cross-correlation with zero padding. The filters are a tensor with a row for each, laid out
/// [channel of the group][window row][window column].
struct FLATNET_API Convolution {
  Shape input;
  std::size_t filters = 1;
  Window window{};
  std::size_t groups = 1;  ///< It divides both the channels and the filters.

  /// Returns the shape of one output image. Throws if the window does not fit.
  [[nodiscard]] Shape output() const;
};

/// `bias` is a vector with a value for each filter, or no tensor.
FLATNET_API Tensor convolve(const Convolution& convolution, const Tensor& images, const Tensor& filters,
                            const Tensor& bias = {}, const Tensor& out = {});
/// The gradient of the images.
FLATNET_API Tensor convolve_backward_data(const Convolution& convolution, const Tensor& gradient,
                                          const Tensor& filters, const Tensor& out = {});
/// The gradient of the filters, in their layout, summed over the images.
FLATNET_API Tensor convolve_backward_filter(const Convolution& convolution, const Tensor& images,
                                            const Tensor& gradient, const Tensor& out = {});

/// Adds one value to each channel of images of this shape.
FLATNET_API Tensor bias_add(Shape shape, const Tensor& images, const Tensor& bias, const Tensor& out = {});
/// The gradient of such a bias, and so of a convolution's, as one row.
FLATNET_API Tensor bias_backward(Shape shape, const Tensor& gradient, const Tensor& out = {});

/// Pools each channel by itself. In a max pool padding never wins, and NaN does.
struct FLATNET_API Pooling {
  enum class Kind : std::uint8_t { max, average };
  Shape input;
  Kind kind = Kind::max;
  Window window{};
  CountPadding count_padding = CountPadding::no;

  /// Returns the pooling of a whole image into one value for each channel.
  static Pooling global(Shape input, Kind kind) {
    return {input, kind, {.size = {input.height, input.width}}};
  }
  [[nodiscard]] Shape output() const;
};

FLATNET_API Tensor pool(const Pooling& pooling, const Tensor& images, const Tensor& out = {});
/// Returns the gradient of the images. Of equal maxima in a window, the first gets the gradient.
FLATNET_API Tensor pool_backward(const Pooling& pooling, const Tensor& images, const Tensor& gradient,
                                 const Tensor& out = {});

}  // namespace flatnet::ops
