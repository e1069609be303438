#pragma once

#include <string>

#include "opencl/call_list.hpp"
#include "opencl/source.hpp"
#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// A step of a dense layer or a convolution on a CPU, as the matrix product in `product.cl`.
class ProductForm {
 public:
  ProductForm(const Step& step, const Plan& plan);

  /// The size of its packed weights; 0 for a gradient, which has none.
  [[nodiscard]] std::size_t packed_vectors() const;
  [[nodiscard]] Call pack_call(std::size_t first_weight, std::size_t packed_offset) const;
  /// Prints its epilogue and its function.
  void append(Source& source, const std::string& name) const;

 private:
  using Role = ir::Contract::Role;

  [[nodiscard]] std::size_t panels() const;
  [[nodiscard]] bool goes_by_lines() const;
  void append_by_lines(Source& source, const std::string& name, const Macros& shared) const;
  [[nodiscard]] Macros pixel_macros() const;
  [[nodiscard]] Macros gradient_macros() const;

  const Plan& plan_;
  const Step& step_;
  const FusedProduct& product_;
  Role role_;
  const Geometry& geometry_;
  Tuning tuning_;
  std::size_t groups_;  ///< A depthwise convolution counts as one, with its channels in the lanes.
  std::size_t columns_;
  std::size_t depth_;  ///< Of one tap.
  RegisterTile tile_;
  bool whole_tiles_ = false;
};

/// Whether a formula is short enough to be worth unrolling over a register tile.
bool is_light(const expr::Program& program);

/// An OpenCL expression of the type `Window`.
std::string window_literal(const Geometry& geometry);

}  // namespace flatnet::opencl
