// The reductions of flatnet/ops.hpp, such as sums, means and argmax.
#include <cmath>

#include "ops/checks.hpp"

namespace flatnet::ops {
namespace {

using Kind = Reduction::Kind;

/// Fills `out` with the result for no elements: the identity if there is one, -1 for a position, or NaN.
void fill_empty(Kind kind, const Tensor& out) {
  if (out.type() == DType::i64) {
    const std::vector<std::int64_t> nowhere(out.size(), -1);
    copy(host_matrix(nowhere.data(), DType::i64, out.extent()), out.matrix());
    return;
  }
  double value = std::nan("");
  if (kind == Kind::sum || kind == Kind::product) value = kind == Kind::sum ? 0 : 1;
  if (kind == Kind::min || kind == Kind::max) value = kind == Kind::min ? HUGE_VAL : -HUGE_VAL;
  fill("value", {{"value", value}}, out);
}

Tensor run(std::string_view name, const Reduction& reduction, const Tensor& x, const Tensor& out) {
  return reduce(Call(name, {x}), reduction, x, out);
}

}  // namespace

Tensor reduce(const Call& call, Reduction reduction, const Tensor& x, const Tensor& out) {
  const Extent extent{reduction.per == Per::row ? x.rows() : 1,
                      reduction.per == Per::column ? x.columns() : 1};
  Tensor result = call.result(out, extent, reduction.gives_position() ? DType::i64 : x.type(), true);
  if (!result.contiguous()) {
    result.copy_from(reduce(call, reduction, x, {}).reshape(result.extent()));
  } else if (x.size() == 0) {
    fill_empty(reduction.kind, result);
  } else {
    Matrix values = x.matrix();
    // One long row suits the kernels best.
    if (extent.size() == 1 && values.contiguous()) {
      values = values.reshaped(1, values.size());
      reduction.per = Per::row;
    }
    call.write_apart(result, [&](const Matrix& target) { call.backend().reduce(reduction, values, target); });
  }
  return result;
}

Tensor sum(const Tensor& x, Per per, const Tensor& out) { return run("sum", {Kind::sum, per}, x, out); }
Tensor product(const Tensor& x, Per per, const Tensor& out) {
  return run("product", {Kind::product, per}, x, out);
}
Tensor min(const Tensor& x, Per per, const Tensor& out) { return run("min", {Kind::min, per}, x, out); }
Tensor max(const Tensor& x, Per per, const Tensor& out) { return run("max", {Kind::max, per}, x, out); }
Tensor mean(const Tensor& x, Per per, const Tensor& out) { return run("mean", {Kind::mean, per}, x, out); }
Tensor argmin(const Tensor& x, Per per, const Tensor& out) {
  return run("argmin", {Kind::argmin, per}, x, out);
}
Tensor argmax(const Tensor& x, Per per, const Tensor& out) {
  return run("argmax", {Kind::argmax, per}, x, out);
}

Tensor variance(const Tensor& x, Per per, Form form, const Tensor& out) {
  return run("variance", {Kind::variance, per, form == Form::sample}, x, out);
}

Tensor standard_deviation(const Tensor& x, Per per, Form form, const Tensor& out) {
  return run("standard_deviation", {Kind::variance, per, form == Form::sample, true}, x, out);
}

}  // namespace flatnet::ops
