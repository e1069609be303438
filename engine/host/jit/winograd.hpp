// A 3x3 convolution of stride 1, or its transpose, by Winograd's minimal filtering algorithm F(2x2, 3x3).
//
// The results are cut into blocks of 2x2 pixels, each of which reads 4x4 pixels of the input. With d for
// those inputs and g for a 3x3 filter, a block is A' [(G g G') * (B' d B)] A, where * is element-wise and '
// is a transpose. That takes 16 multiplications for each channel and filter, in place of 36.
//
// `pack_weights` computes G g G'. A kernel then takes one row of blocks through three phases: it transforms
// the inputs, sums over the channels in 16 matrix products, and transforms the sums back.
#pragma once

#include <vector>

#include "host/jit/module.hpp"
#include "host/memory.hpp"
#include "host/threads.hpp"
#include "schedule/step.hpp"

namespace flatnet::host::jit {

/// Each result depends only on the pixels in its own window, as with the direct method.
template <class T>
class Winograd {
 public:
  /// Whether the method applies to this product, and saves more multiplications than its transforms cost.
  static bool suits(const FusedProduct& product);

  Winograd(Module& module, const FusedProduct& product);

  void pack_weights(const T* weights, Share share);
  /// Computes a share of one image, with its epilogue. Returns false if a sum is not finite. The caller must
  /// then use the direct method, since the transforms subtract infinities and so make NaNs of their own.
  [[nodiscard]] bool run(const T* image, std::span<T* const> results, const T* weights, Share share) const;

 private:
  const Module& module_;
  const ir::Contract& contract_;
  Geometry geometry_;                 ///< A transpose is described as a forward convolution.
  std::vector<std::size_t> entries_;  ///< The entry point of the kernel for each row of blocks.
  std::size_t scratch_elements_ = 0;
  Scratch memory_;
  T* packed_ = nullptr;
};

}  // namespace flatnet::host::jit
