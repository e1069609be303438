#pragma once

#include <string>

#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// The steps that are one call of a function in `cl/`, for the plan's layout.
class LibraryCalls {
 public:
  explicit LibraryCalls(const Plan& plan) : plan_(plan) {}

  [[nodiscard]] std::string call(const ir::Load& load, const Step& step) const;
  [[nodiscard]] std::string call(const ir::Store& store, const Step& step) const;
  [[nodiscard]] std::string call(const ir::Mask& mask, const Step& step) const;
  [[nodiscard]] std::string call(const ir::Accumulate& sums, const Step& step) const;
  [[nodiscard]] std::string call(const ir::Piece& piece, const Step& step) const;
  [[nodiscard]] static std::string call(const ir::Transpose& shape, const Step& step);
  [[nodiscard]] static std::string call(const FusedPool& fused, const Step& step);
  /// Its tables are the arrays `name`_starts and `name`_sources.
  [[nodiscard]] std::string call(const ir::Gather& gather, const std::string& name) const;

 private:
  /// In either layout a slot is [outer()][width][inner()].
  [[nodiscard]] std::string_view outer() const { return plan_.rows_in_lanes ? "1" : "job->rows"; }
  [[nodiscard]] std::size_t inner() const { return plan_.rows_in_lanes ? plan_.tile_rows : 1; }

  const Plan& plan_;
};

}  // namespace flatnet::opencl
