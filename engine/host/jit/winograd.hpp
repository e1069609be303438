#pragma once

#include <memory>
#include <vector>

#include "host/jit/module.hpp"
#include "host/memory.hpp"
#include "host/threads.hpp"
#include "schedule/step.hpp"

namespace flatnet::host::jit {

/// A 3x3 convolution of stride 1, or its transpose, by Winograd's F(2x2, 3x3). A block of 2x2 results takes
/// 16 products for each channel and filter, in place of 36. Each result still depends only on its own window.
template <class T>
class Winograd {
 public:
  /// Whether the products that it spares repay its transforms.
  static bool suits(const FusedProduct& product);

  Winograd(Module& module, const FusedProduct& product);

  void pack_weights(const T* weights, Share share);
  /// A share of one image, with its epilogue. It gives false if a sum is not finite. Differences of
  /// infinities may then have made a NaN that the plain sums do not have.
  [[nodiscard]] bool run(const T* image, std::span<T* const> results, const T* weights, Share share) const;

 private:
  const Module& module_;
  const ir::Contract& contract_;
  Geometry geometry_;                ///< Of the transpose too, as a convolution of its own.
  std::vector<std::size_t> places_;  ///< The kernel for each line of blocks.
  std::size_t scratch_elements_ = 0;
  Scratch memory_;
  T* packed_ = nullptr;
};

}  // namespace flatnet::host::jit
