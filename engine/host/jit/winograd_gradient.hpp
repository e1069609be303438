// The gradient of a 3x3 convolution's weights, by the transpose of Winograd's method in winograd.hpp.
//
// With e for the deltas of a block's 2x2 results, the gradient is G' [the sum over the blocks of
// (A e A') * (B' d B)] G. A band of several rows of blocks is transformed at a time. Its blocks are then the
// K dimension of 16 matrix products, whose sums are transformed back once for each image.
#pragma once

#include <vector>

#include "host/jit/module.hpp"
#include "ir/primitives.hpp"

namespace flatnet::host::jit {

class WinogradGradient {
 public:
  static bool suits(const ir::Contract& contract);

  WinogradGradient(Module& module, const Geometry& geometry);

  /// Adds one image's part to the gradient. If a sum is not finite, it adds nothing and returns false. The
  /// caller must then use the direct method.
  template <class T>
  [[nodiscard]] bool run(const T* image, const T* deltas, T* gradient) const;

 private:
  const Module& module_;
  const Geometry& geometry_;
  // The entry points of the kernels.
  std::vector<std::size_t> transforms_;  ///< One for each row of blocks.
  std::vector<std::size_t> products_;    ///< One for each band.
  std::size_t check_ = 0;
  std::size_t finish_ = 0;
};

}  // namespace flatnet::host::jit
