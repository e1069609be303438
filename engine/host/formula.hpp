#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/primitives.hpp"

namespace flatnet::host {

/// A program as passes over blocks of cells. Its registers are the inputs, the outputs, and then scratch.
struct Formula {
  using Register = std::uint32_t;
  using Reductions = std::vector<std::optional<ir::Reduction::Kind>>;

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
    std::size_t output;
  };

  Formula() = default;
  /// `kinds` is empty, or says for each output whether it is reduced along the lines.
  explicit Formula(const expr::Program& program, const Reductions& kinds = {});

  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t registers = 0;
  std::vector<Uniform> uniforms;
  std::vector<Instruction> instructions;
  std::vector<Reduced> reductions;
  std::vector<Instruction> late_copies;  ///< Of results that had to wait, since they may overwrite inputs.
};

}  // namespace flatnet::host
