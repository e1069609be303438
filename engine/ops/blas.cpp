// The BLAS-like operations of flatnet/ops.hpp. Most of them are a formula or a reduction underneath.
#include "ops/checks.hpp"

namespace flatnet::ops {
namespace {

Tensor as_column(const Tensor& row) { return row.reshape({row.size(), 1}); }

/// out = alpha * term + beta * out, where `term` is a formula of the operands.
Tensor blend_into(const std::string& term, std::vector<Named> operands, Blend blend, const Tensor& out) {
  operands.push_back({"alpha", blend.alpha});
  if (blend.beta == 0) return fill("alpha * " + term, operands, out);
  operands.push_back({"beta", blend.beta});
  operands.push_back({"old", out});
  return fill("alpha * " + term + " + beta * old", operands, out);
}

/// Sums along rows or columns, and blends the sums into `out`. With a `factor`, the sums are weighted by it.
Tensor blended_sum(const Call& call, const Tensor& matrix, Per per, const Tensor& factor, Blend blend,
                   const Tensor& out) {
  call.check_beta(blend.beta, out);
  const Reduction reduction{.per = per, .factor = factor.defined() ? factor.matrix() : Matrix{}};
  if (blend.alpha == 1 && blend.beta == 0) return reduce(call, reduction, matrix, out);
  const Tensor sums = reduce(call, reduction, matrix, {});
  const Tensor result = out.defined() ? call.result(out, sums.extent(), call.type(), true) : sums;
  return blend_into("sums", {{"sums", sums.reshape(result.extent())}}, blend, result);
}

}  // namespace

Tensor gemm(const Tensor& a, const Tensor& b, const GemmOptions& options, const Tensor& out) {
  const Call call("gemm", {a, b});
  const Extent left = options.transpose_a ? Extent{a.columns(), a.rows()} : a.extent();
  const Extent right = options.transpose_b ? Extent{b.columns(), b.rows()} : b.extent();
  if (left.columns != right.rows) {
    call.reject("cannot multiply {}{} by {}{}", to_string(a.extent()),
                options.transpose_a ? " transposed" : "", to_string(b.extent()),
                options.transpose_b ? " transposed" : "");
  }
  call.check_beta(options.beta, out);
  Tensor result = call.result(out, {left.rows, right.columns});
  if (left.columns == 0) return blend_into("0", {}, {0, options.beta}, result);
  call.write_apart(result, [&](const Matrix& c) {
    call.backend().gemm({a.matrix(), b.matrix(), c, options.transpose_a, options.transpose_b, options.alpha,
                         options.beta, options.products});
  });
  return result;
}

// Memory bandwidth limits `gemv` and `dot`. As reductions they are as fast as a matrix product would be, and
// more accurate on long vectors.

Tensor gemv(const Tensor& a, const Tensor& x, const GemvOptions& options, const Tensor& out) {
  const Call call("gemv", {a, x});
  const Tensor factor = call.row(x, options.transpose ? a.rows() : a.columns(), a);
  const Tensor result = blended_sum(call, a, options.transpose ? Per::column : Per::row, factor,
                                    {options.alpha, options.beta}, out);
  if (out.defined()) return out;
  return x.columns() == 1 ? as_column(result) : result.reshape({1, result.size()});
}

Tensor dot(const Tensor& x, const Tensor& y, const Tensor& out) {
  const Call call("dot", {x, y});
  return blended_sum(call, call.row(x), Per::row, call.row(y, x.size(), x), {}, out);
}

Tensor outer(const Tensor& x, const Tensor& y, Blend blend, const Tensor& out) {
  const Call call("outer", {x, y});
  call.check_beta(blend.beta, out);
  const std::vector<Named> operands{{"x", as_column(call.row(x))}, {"y", call.row(y)}};
  return blend_into("x * y", operands, blend, call.result(out, {x.size(), y.size()}));
}

Tensor axpy(double alpha, const Tensor& x, const Tensor& y) {
  const Call call("axpy", {x, y});
  const bool transposed = x.extent() != y.extent() && (y.rows() == 1 || y.columns() == 1);
  if (x.extent() != y.extent() && !transposed)
    call.reject("the shapes {} and {} do not match", to_string(x.extent()), to_string(y.extent()));
  return fill(
      "alpha * x + y",
      {{"alpha", alpha}, {"x", transposed ? call.row(x, y.size(), y).reshape(y.extent()) : x}, {"y", y}}, y);
}

Tensor scale(double alpha, const Tensor& x) {
  const Call call("scale", {x});
  return fill("alpha * x", {{"alpha", alpha}, {"x", x}}, x);
}

Tensor transpose(const Tensor& a, const Tensor& out) {
  const Call call("transpose", {a});
  Tensor result = call.result(out, {a.columns(), a.rows()});
  call.write_apart(result, [&](const Matrix& to) { call.backend().transpose(a.matrix(), to, false); });
  return result;
}

Tensor mirror_upper(const Tensor& matrix) {
  const Call call("mirror_upper", {matrix});
  if (matrix.rows() != matrix.columns())
    call.reject("the matrix is {}, not square", to_string(matrix.extent()));
  if (matrix.size() > 0) call.backend().transpose(matrix.matrix(), matrix.matrix(), true);
  return matrix;
}

Tensor add_to_rows(const Tensor& vector, const Tensor& matrix, Blend blend) {
  const Call call("add_to_rows", {vector, matrix});
  return blend_into("v", {{"v", call.row(vector, matrix.columns(), matrix)}}, blend, matrix);
}

Tensor add_to_columns(const Tensor& vector, const Tensor& matrix, Blend blend) {
  const Call call("add_to_columns", {vector, matrix});
  return blend_into("v", {{"v", as_column(call.row(vector, matrix.rows(), matrix))}}, blend, matrix);
}

Tensor sum_rows(const Tensor& matrix, Blend blend, const Tensor& out) {
  return blended_sum(Call("sum_rows", {matrix}), matrix, Per::column, {}, blend, out);
}

Tensor sum_columns(const Tensor& matrix, Blend blend, const Tensor& out) {
  return blended_sum(Call("sum_columns", {matrix}), matrix, Per::row, {}, blend, out);
}

Tensor repeat_rows(const Tensor& vector, std::size_t count, const Tensor& out) {
  const Call call("repeat_rows", {vector});
  return fill("v", {{"v", call.row(vector)}}, call.result(out, {count, vector.size()}));
}

Tensor repeat_columns(const Tensor& vector, std::size_t count, const Tensor& out) {
  const Call call("repeat_columns", {vector});
  return fill("v", {{"v", as_column(call.row(vector))}}, call.result(out, {vector.size(), count}));
}

}  // namespace flatnet::ops
