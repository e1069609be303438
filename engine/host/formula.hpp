// Compiles a formula for the portable kernels, which apply one operation at a time to a block of elements.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "schedule/step.hpp"

namespace flatnet::host {

/// A program for a register machine whose registers are blocks of elements. The first registers are the
/// inputs, the next are the outputs, and the rest are scratch.
struct Formula {
  using Register = std::uint32_t;

  struct Instruction {
    expr::Op op;  ///< `Op::input` copies.
    std::array<Register, 3> operands;
    Register result;
  };
  /// A constant or a scalar, which is set once for all blocks.
  struct Uniform {
    expr::Node node;
    Register place;
  };
  struct Reduced {
    ir::Reduction::Kind kind;
    Register from;
    std::optional<Register> factor;  ///< If set, it sums from * factor, which saves a pass.
    std::size_t output;
  };

  Formula() = default;
  explicit Formula(const FusedMap& map);
  explicit Formula(const expr::Program& program) : Formula(FusedMap{program, {}}) {}

  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t registers = 0;
  bool is_one_pass = false;  ///< A single operation needs no scratch, so it need not work in blocks.
  std::vector<Uniform> uniforms;
  std::vector<Instruction> instructions;
  std::vector<Reduced> reductions;
  std::vector<Instruction> late_copies;  ///< Copy results to outputs that may overlap the inputs.
};

}  // namespace flatnet::host
