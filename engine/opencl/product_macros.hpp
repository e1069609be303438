// Prints a CPU's dense layers and convolutions, by choosing the macros of cl/product.cl.
#pragma once

#include <string>

#include "opencl/call_list.hpp"
#include "opencl/source.hpp"
#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// One product step, for slots that are [row][unit].
class ProductForm {
 public:
  ProductForm(const Step& step, const Plan& plan);

  /// Returns the size of the step's packed weights. A gradient reads no weights, and has 0.
  [[nodiscard]] std::size_t weight_vectors() const;
  /// Returns that size with the zeros that follow the weights, which a convolution reads for its padding.
  [[nodiscard]] std::size_t packed_vectors() const;
  [[nodiscard]] Call pack_call(std::size_t first_weight, std::size_t packed_offset) const;
  /// Prints the step's epilogue and its function.
  void append(Source& source, const std::string& name) const;

 private:
  using Role = ir::Contract::Role;

  [[nodiscard]] std::size_t panels() const;
  /// Returns the geometry of a forward convolution, if the step is best computed an image row at a time.
  [[nodiscard]] std::optional<Geometry> by_image_rows() const;
  void append_by_image_rows(Source& source, const std::string& name, const Geometry& g,
                            const Macros& shared) const;
  [[nodiscard]] bool sums_along_image_rows() const;
  [[nodiscard]] Macros image_row_gradient_macros() const;
  [[nodiscard]] Macros pixel_macros() const;
  [[nodiscard]] Macros gradient_macros() const;

  const Plan& plan_;
  const Step& step_;
  const FusedProduct& product_;
  Role role_;
  const Geometry& geometry_;
  const Tuning& tuning_;
  std::size_t groups_;  ///< A depthwise convolution counts as one, with its channels in the lanes.
  std::size_t columns_;
  std::size_t depth_;  ///< Of one tap.
  RegisterTile tile_;
  bool whole_tiles_ = false;
};

/// Prints a product step for a tile that has a row in each lane. It is defined in rows_in_lanes.cpp.
void append_lane_product(Source& source, const Plan& plan, const Step& step, const std::string& name);

/// Whether a formula is short enough to be worth unrolling over a register tile.
bool is_light(const expr::Program& program);

/// Returns an OpenCL C expression of the type `Window` in cl/windows.cl.
std::string window_literal(const Geometry& geometry);

}  // namespace flatnet::opencl
