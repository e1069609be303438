#pragma once

#include <string>

#include "opencl/source.hpp"
#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// A step of a dense layer or a convolution, as the matrix product in `product.cl`.
class ProductForm {
 public:
  ProductForm(const Step& step, const Plan& plan);

  /// The register tiles in a job of so many rows.
  [[nodiscard]] std::size_t tiles(std::size_t rows) const;
  /// The size of its packed weights; 0 for a gradient, which has none.
  [[nodiscard]] std::size_t packed_vectors() const;
  [[nodiscard]] std::string pack_call(std::size_t packed_offset) const;
  /// Prints its epilogue, and returns the macros of its function.
  [[nodiscard]] Macros macros(Source& source, const std::string& name, std::size_t packed_offset) const;

 private:
  using Role = ir::Contract::Role;

  [[nodiscard]] std::size_t panels() const;
  [[nodiscard]] Macros forward_macros() const;
  [[nodiscard]] Macros backward_macros() const;
  [[nodiscard]] Macros gradient_macros() const;

  const Plan& plan_;
  const Step& step_;
  const FusedProduct& product_;
  Role role_;
  const Geometry& geometry_;
  Tuning tuning_;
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
