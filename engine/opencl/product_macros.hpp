#pragma once

#include <string>

#include "opencl/source.hpp"
#include "plan/plan.hpp"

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
  /// `activation` names the function that a forward step applies.
  [[nodiscard]] Macros macros(const std::string& name, const std::string& activation,
                              std::size_t packed_offset) const;

 private:
  [[nodiscard]] std::size_t panels() const;
  [[nodiscard]] Macros forward_macros(const std::string& activation) const;
  [[nodiscard]] Macros backward_macros() const;
  [[nodiscard]] Macros gradient_macros() const;

  const Step& step_;
  const Geometry& geometry_;
  Tuning tuning_;
  std::size_t columns_;
  std::size_t depth_;  ///< Of one tap.
  RegisterTile tile_;
  bool whole_tiles_ = false;
};

/// An OpenCL expression of the type `Window`.
std::string window_literal(const Geometry& geometry);

}  // namespace flatnet::opencl
