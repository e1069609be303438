// Operations on tensors: BLAS, element-wise operators and reductions.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "flatnet/export.h"
#include "flatnet/schedule.hpp"
#include "flatnet/tensor.hpp"

/// Operations run on the device that holds their tensors, which share that device and an element type. Each
/// writes into `out` if one is given, even one that overlaps an input, and returns the tensor that it wrote.
/// A mismatch throws. On OpenCL a call only queues its work. Threads may call at once, if none writes values
/// that another uses.
namespace flatnet::ops {

// BLAS. A vector is a tensor of one row or one column.

/// result = alpha * (the operation) + beta * result. With beta = 0 the old result is not read; any other
/// beta needs an `out`. The options of `gemm` and `gemv` mean the same.
struct Blend {
  double alpha = 1;
  double beta = 0;
};

struct GemmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  double beta = 0;
  Products products = Products::automatic;
};

struct GemvOptions {
  bool transpose = false;
  double alpha = 1;
  double beta = 0;
};

/// The matrix product.
FLATNET_API Tensor gemm(const Tensor& a, const Tensor& b, const GemmOptions& options = {},
                        const Tensor& out = {});
/// A matrix times a vector. A new result is a column if x is one, and otherwise a row.
FLATNET_API Tensor gemv(const Tensor& a, const Tensor& x, const GemvOptions& options = {},
                        const Tensor& out = {});
/// The outer product, with a row for each value of x and a column for each value of y.
FLATNET_API Tensor outer(const Tensor& x, const Tensor& y, Blend blend = {}, const Tensor& out = {});
FLATNET_API Tensor dot(const Tensor& x, const Tensor& y, const Tensor& out = {});
/// y += alpha * x.
FLATNET_API Tensor axpy(double alpha, const Tensor& x, const Tensor& y);
/// x *= alpha.
FLATNET_API Tensor scale(double alpha, const Tensor& x);
FLATNET_API Tensor transpose(const Tensor& a, const Tensor& out = {});
/// Every row (or column) of `matrix` becomes alpha * vector + beta * itself.
FLATNET_API Tensor add_to_rows(const Tensor& vector, const Tensor& matrix, Blend blend = {.beta = 1});
FLATNET_API Tensor add_to_columns(const Tensor& vector, const Tensor& matrix, Blend blend = {.beta = 1});
/// Adds the rows together into one row, or the columns into one column.
FLATNET_API Tensor sum_rows(const Tensor& matrix, Blend blend = {}, const Tensor& out = {});
FLATNET_API Tensor sum_columns(const Tensor& matrix, Blend blend = {}, const Tensor& out = {});
/// A matrix of `count` rows (or columns), each equal to the vector.
FLATNET_API Tensor repeat_rows(const Tensor& vector, std::size_t count, const Tensor& out = {});
FLATNET_API Tensor repeat_columns(const Tensor& vector, std::size_t count, const Tensor& out = {});
/// Copies the upper triangle of a square matrix into its lower one, in place.
FLATNET_API Tensor mirror_upper(const Tensor& matrix);

// Element-wise operators. An operand of one row or one column is repeated to fit the others. Comparisons and
// logic give 0 or 1. `minimum` and `maximum` keep NaN.

/// A tensor or a number.
struct Operand {
  Tensor tensor;
  double number = 0;
  bool is_number = false;

  Operand(Tensor value) : tensor(std::move(value)) {}
  Operand(double value) : number(value), is_number(true) {}
};

FLATNET_API Tensor add(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor subtract(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor multiply(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor divide(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor power(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor less(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor less_equal(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor greater(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor greater_equal(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor equal(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor not_equal(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor minimum(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor maximum(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor logical_and(const Operand& a, const Operand& b, const Tensor& out = {});
FLATNET_API Tensor logical_or(const Operand& a, const Operand& b, const Tensor& out = {});

/// What `compare_and_set` writes when a is within `tolerance` of b, below it and above it.
struct Outcomes {
  double tolerance = 0;
  double equal = 0;
  double below = -1;
  double above = 1;
};

FLATNET_API Tensor compare_and_set(const Operand& a, const Operand& b, const Outcomes& outcomes,
                                   const Tensor& out = {});

struct Named {
  std::string name;
  Operand value;
};

/// Runs a formula in one pass: `map("(x - mean) / spread", {{"x", x}, {"mean", m}, {"spread", 2.0}})`. It
/// takes up to 16 operands. On OpenCL, each new formula builds a program, but a new value of a number operand
/// does not.
FLATNET_API Tensor map(const std::string& formula, const std::vector<Named>& operands,
                       const Tensor& out = {});

// Reductions. The result is 1 x 1, rows x 1 or 1 x columns. A NaN among the values makes it NaN.

/// Whether a variance divides by n - 1 or by n.
enum class Form : bool { sample, population };

FLATNET_API Tensor sum(const Tensor& x, Per per = Per::all, const Tensor& out = {});
FLATNET_API Tensor product(const Tensor& x, Per per = Per::all, const Tensor& out = {});
FLATNET_API Tensor min(const Tensor& x, Per per = Per::all, const Tensor& out = {});
FLATNET_API Tensor max(const Tensor& x, Per per = Per::all, const Tensor& out = {});
FLATNET_API Tensor mean(const Tensor& x, Per per = Per::all, const Tensor& out = {});
FLATNET_API Tensor variance(const Tensor& x, Per per = Per::all, Form form = Form::sample,
                            const Tensor& out = {});
FLATNET_API Tensor standard_deviation(const Tensor& x, Per per = Per::all, Form form = Form::sample,
                                      const Tensor& out = {});
/// The position, as `DType::i64`, of the first extreme or the first NaN. `Per::all` counts row by row.
/// Of no values, it is -1.
FLATNET_API Tensor argmin(const Tensor& x, Per per = Per::all, const Tensor& out = {});
FLATNET_API Tensor argmax(const Tensor& x, Per per = Per::all, const Tensor& out = {});

}  // namespace flatnet::ops
