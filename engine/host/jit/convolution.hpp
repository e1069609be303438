// Generated code for a convolution's forward pass and its epilogue, by the direct method. The code leaves out
// the taps that land on the padding, so it reads an image in place and needs no padded copy.
#pragma once

#include <optional>
#include <vector>

#include "host/jit/module.hpp"
#include "host/threads.hpp"
#include "schedule/step.hpp"

namespace flatnet::host::jit {

class Convolution {
 public:
  /// Adds the convolution's kernels to the module. Returns nothing if the portable kernels must run it, as
  /// when its code would be too long. `packed` has a matrix for each group, unless the convolution is
  /// depthwise.
  static std::optional<Convolution> add_to(Module& module, const FusedProduct& product, const void* packed);

  /// Computes a share of one image's results.
  template <class T>
  void run(const T* image, std::span<T* const> results, const T* weights, Share share) const;

 private:
  /// Consecutive image rows of the result whose windows have the same taps on the image. They share a kernel.
  /// An image of a single row has a band for each span of its pixels instead.
  struct Band {
    Range image_rows;
    std::size_t entry;
  };

  const Module* module_ = nullptr;
  const Geometry* geometry_ = nullptr;
  std::size_t spans_ = 1;
  std::vector<Band> bands_;
};

/// Cuts the indexes below `count` into runs of neighbours that have the same `key(index)`.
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
