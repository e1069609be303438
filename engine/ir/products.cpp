// `Graph::matmul`, which brings any product of two values into the one form that the back ends have code for.
#include "ir/graph.hpp"

namespace flatnet::ir {
namespace {

/// Returns the same product with its rows and its columns exchanged: yᵀ = bᵀ aᵀ.
MatMul mirrored(const MatMul& p) {
  return {p.batches, p.columns, p.rows, p.depth, p.right.swapped(), p.left.swapped(), p.result.swapped()};
}

bool has_columns_apart(const MatMul& product, MatMul::Strides strides) {
  return product.columns > 1 && strides.column > 1;
}

/// Estimates the vector instructions for a product whose columns lie in the lanes.
double cost_of(const MatMul& p) {
  constexpr std::size_t lanes = 16;
  constexpr std::size_t to_transpose_a_vector = 6;
  const std::size_t moved =
      (has_columns_apart(p, p.right) ? p.depth : 0) + (has_columns_apart(p, p.result) ? p.rows : 0);
  return static_cast<double>(ceil_div(p.columns, lanes)) *
         static_cast<double>(p.rows * p.depth + to_transpose_a_vector * moved);
}

/// Returns the strides after the `Transpose` that puts the columns of an array of this size side by side.
MatMul::Strides with_columns_together(MatMul::Strides old, std::size_t size) {
  const auto moved = [&](std::size_t stride) {
    return stride >= old.column ? stride / old.column : stride * (size / old.column);
  };
  return {moved(old.batch), moved(old.row), 1};
}

}  // namespace

Value Graph::matmul(Value a, Value b, MatMul product) {
  if (cost_of(mirrored(product)) < cost_of(product)) return matmul(b, a, mirrored(product));
  if (has_columns_apart(product, product.right)) {
    b = transpose(b, width(b) / product.right.column, product.right.column);
    product.right = with_columns_together(product.right, width(b));
  }
  const std::size_t size = product.batches * product.rows * product.columns;
  const std::size_t apart = has_columns_apart(product, product.result) ? product.result.column : 1;
  if (apart > 1) product.result = with_columns_together(product.result, size);
  return transpose(add(product, {a, b}, size), apart, size / apart);
}

}  // namespace flatnet::ir
