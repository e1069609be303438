#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "schedule/step.hpp"

namespace flatnet::host {

/// A program as passes over blocks of cells. Its registers are the inputs, the outputs, and then scratch.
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
    std::optional<Register> factor;  ///< A sum of products takes no pass to multiply.
    std::size_t output;
  };

  Formula() = default;
  explicit Formula(const FusedMap& map);
  explicit Formula(const expr::Program& program) : Formula(FusedMap{program, {}}) {}

  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t registers = 0;
  bool is_one_pass = false;  ///< It then needs no scratch, and takes any number of cells at once.
  std::vector<Uniform> uniforms;
  std::vector<Instruction> instructions;
  std::vector<Reduced> reductions;
  std::vector<Instruction> late_copies;  ///< Of results that had to wait, since they may overwrite inputs.
};

}  // namespace flatnet::host
