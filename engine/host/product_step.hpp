// Runs a dense layer or a convolution with units in the lanes: forward, transposed, or for the gradient.
#pragma once

#include <cstdint>
#include <vector>

#include "host/jit/convolution.hpp"
#include "host/jit/winograd.hpp"
#include "host/jit/winograd_gradient.hpp"
#include "host/kernels.hpp"
#include "host/memory.hpp"
#include "host/threads.hpp"

namespace flatnet::host {

/// Owns the step's packed weights, and chooses its kernel. A convolution without generated code copies each
/// image into a border of zeros, and `multiply` then reads the windows in place, through lists of offsets.
template <class T>
class ProductStep {
 public:
  /// A convolution adds its generated code to `module`, unless that is null.
  ProductStep(const FusedProduct& product, Epilogue epilogue, jit::Module* module);

  void drop_generated_code() {
    convolution_.reset();
    winograd_.reset();
    winograd_gradient_.reset();
  }
  /// Repacks a share of the weights.
  void pack_weights(const T* weights, Share share);
  /// Lets a single row leave out the weights of its zero inputs, if the weights allow that.
  void allow_skipping(const T* weights);
  /// Returns true if it has applied the epilogue. Otherwise the sums, with their bias, are in the step's last
  /// slot. `share` picks part of the weights: columns of a dense layer's forward or backward pass, or rows of
  /// a gradient.
  [[nodiscard]] bool run(const StepRows<T>& rows, Share share) const;
  /// A dense layer's columns are shared in multiples of this.
  [[nodiscard]] std::size_t panel() const { return sizes_.panel; }
  [[nodiscard]] const T* packed() const { return packed_; }

 private:
  void run_generated(const StepRows<T>& rows) const;
  void run_generated_gradient(const StepRows<T>& rows) const;
  void run_padded(const StepRows<T>& rows, Share share) const;
  void dense(const StepRows<T>& rows, Share share) const;
  void forward(const StepRows<T>& rows, const T* padded, T* y) const;
  void backward(const StepRows<T>& rows, const T* dy, T* padded) const;
  void gradient(const StepRows<T>& rows, const T* padded, const T* dy, Share share) const;
  [[nodiscard]] const T* bias(const StepRows<T>& rows) const;

  const ir::Contract& contract_;
  std::size_t bias_;
  const Geometry& geometry_;
  VectorSizes sizes_;
  bool depthwise_;
  bool applies_epilogue_;  ///< Whether the portable kernels apply the epilogue themselves.
  Epilogue epilogue_;
  bool skips_zeros_ = false;
  std::size_t padded_row_;      ///< The values in one image row of the padded image.
  std::size_t segment_length_;  ///< A segment is a run of a filter's weights whose inputs are adjacent.
  std::vector<std::uint32_t> segments_;     ///< Where each segment starts, from its window's start.
  std::vector<std::uint32_t> windows_;      ///< Where each output pixel's window starts.
  std::vector<std::uint32_t> window_rows_;  ///< Where each image row's first window starts.
  std::vector<std::uint32_t> fan_in_;       ///< Where each weight's input lies, from its window's start.
  std::size_t packed_matrix_ = 0;           ///< Values in each packed matrix.
  Scratch memory_;
  T* packed_ = nullptr;
  std::optional<jit::Convolution> convolution_;
  std::optional<jit::Winograd<T>> winograd_;
  std::optional<jit::WinogradGradient> winograd_gradient_;
};

}  // namespace flatnet::host
