#pragma once

#include <optional>
#include <vector>

#include "host/jit/module.hpp"
#include "host/threads.hpp"
#include "schedule/step.hpp"

namespace flatnet::host::jit {

/// A convolution's forward pass with its epilogue. It reads an image where that lies, since its code leaves
/// out the taps on the padding.
class Convolution {
 public:
  /// `packed` has a matrix for each group, unless the convolution is depthwise. It gives
  /// nothing for a window whose code would be too long.
  static std::optional<Convolution> add_to(Module& module, const FusedProduct& product, const void* packed);

  /// A share of the lines of one image.
  template <class T>
  void run(const T* image, std::span<T* const> results, const T* weights, Share share) const;

 private:
  /// Neighbouring lines of the result whose windows have the same taps on the image.
  struct Band {
    Range lines;
    std::size_t place;
  };

  const Module* module_ = nullptr;
  const Geometry* geometry_ = nullptr;
  std::vector<Band> bands_;
};

/// Cuts `count` things into runs of neighbours with an equal key.
template <class Key>
std::vector<Range> runs_of(std::size_t count, const Key& key) {
  std::vector<Range> runs;
  for (std::size_t index = 0; index < count; ++index) {
    if (runs.empty() || key(index) != key(index - 1)) runs.push_back({index, 0});
    ++runs.back().count;
  }
  return runs;
}

}  // namespace flatnet::host::jit
