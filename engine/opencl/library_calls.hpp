#pragma once

#include <string>

#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// The first entry of each of a table's parts, and then the end.
std::string part_starts(const ir::Lookup& table);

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
  [[nodiscard]] static std::string call(const ScatterOperand& operand, const Step& step);

  /// A call that reads constant arrays, whose names start with the step's.
  struct WithArrays {
    std::string arrays;
    std::string call;
  };
  [[nodiscard]] WithArrays call(const ir::Gather& gather, const Step& step, const std::string& name) const;
  [[nodiscard]] WithArrays call(const ir::Constant& constant, const Step& step,
                                const std::string& name) const;
  [[nodiscard]] static WithArrays call(const ir::Corners& corners, const Step& step, const std::string& name);
  [[nodiscard]] static WithArrays call(const ir::Lookup& lookup, const Step& step, const std::string& name);

 private:
  /// In either layout a slot is [outer()][width][inner()].
  [[nodiscard]] std::string_view outer() const { return plan_.rows_in_lanes() ? "1" : "job->rows"; }
  [[nodiscard]] std::size_t inner() const { return plan_.rows_in_lanes() ? plan_.tile_rows() : 1; }

  const Plan& plan_;
};

}  // namespace flatnet::opencl
