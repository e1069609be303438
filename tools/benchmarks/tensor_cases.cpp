// The cases that time tensor operations, and the one that measures the memory's read bandwidth.
#include <cstring>

#include "cases.hpp"
#include "device/matrix.hpp"
#include "host/threads.hpp"

namespace flatnet::timer {
namespace {

constexpr std::size_t side = 4096;
constexpr std::size_t gemm_side = 1024;

void add_elementwise(Cases& cases, const Tensor& a, const Tensor& b, const Tensor& c) {
  const Tensor out = a.clone();
  const Tensor row = b.view({0, 1}).clone();
  const Tensor column = b.view({}, {0, 1}).clone();
  const std::map<std::string, Tensor (*)(const ops::Operand&, const ops::Operand&, const Tensor&)> operators{
      {"add", ops::add},
      {"subtract", ops::subtract},
      {"multiply", ops::multiply},
      {"divide", ops::divide},
      {"power", ops::power},
      {"less", ops::less},
      {"less_equal", ops::less_equal},
      {"greater", ops::greater},
      {"greater_equal", ops::greater_equal},
      {"equal", ops::equal},
      {"not_equal", ops::not_equal},
      {"minimum", ops::minimum},
      {"maximum", ops::maximum},
      {"logical_and", ops::logical_and},
      {"logical_or", ops::logical_or}};
  const std::map<std::string, ops::Operand> rights{
      {"matrix", b}, {"row", row}, {"column", column}, {"scalar", 1.01}};
  for (const auto& op : operators) {
    for (const auto& right : rights)
      cases[op.first + "/" + right.first] = [=] { return op.second(a, right.second, out); };
    cases[op.first + "/outer"] = [=] { return op.second(column, row, out); };
  }
  cases["compare_and_set"] = [=] { return ops::compare_and_set(a, b, {.tolerance = 0.01}, out); };
  cases["map/two_matrices"] = [=] { return ops::map("(a - b) * b + a", {{"a", a}, {"b", b}}, out); };
  cases["map/three_matrices"] = [=] {
    return ops::map("(a - b) * c + a", {{"a", a}, {"b", b}, {"c", c}}, out);
  };
}

void add_reductions(Cases& cases, const Tensor& a) {
  using Reduce = Tensor (*)(const Tensor&, Per, const Tensor&);
  const std::map<std::string, Reduce> reductions{
      {"sum", ops::sum},
      {"product", ops::product},
      {"min", ops::min},
      {"max", ops::max},
      {"mean", ops::mean},
      {"argmin", ops::argmin},
      {"argmax", ops::argmax},
      {"variance", [](const Tensor& x, Per per,
                      const Tensor& out) { return ops::variance(x, per, ops::Form::sample, out); }},
      {"standard_deviation", [](const Tensor& x, Per per, const Tensor& out) {
         return ops::standard_deviation(x, per, ops::Form::sample, out);
       }}};
  for (const auto& reduction : reductions) {
    for (const auto& per :
         {std::pair("all", Per::all), std::pair("row", Per::row), std::pair("column", Per::column)}) {
      cases[reduction.first + "/" + per.first] = [=, out = Tensor()]() mutable {
        return out = reduction.second(a, per.second, out);
      };
    }
  }
}

}  // namespace

Cases tensor_cases(const std::filesystem::path& folder, const Device& device) {
  const auto read = [&](const char* name) { return read_floats(folder / name, side, device); };
  const Tensor a = read("a");
  const Tensor b = read("b");
  Cases cases;
  add_elementwise(cases, a, b, read("c"));
  add_reductions(cases, a);
  const auto corner = [](const Tensor& x) { return x.view({0, gemm_side}, {0, gemm_side}).clone(); };
  cases["gemm"] = [x = corner(a), y = corner(b), out = corner(a)] { return ops::gemm(x, y, {}, out); };
  return cases;
}

Case read_case() {
  // Searching for a byte that is not there makes memchr a pure vectorised read, with none of flatnet's code.
  return [zeros = Tensor::zeros({side, side}), found = Tensor::zeros({1, 1})] {
    host::in_parallel(thread_count(), [&](host::Share share) {
      const Range rows = share.of(side);
      if (std::memchr(zeros.matrix().row<float>(rows.start), 1, rows.count * side * sizeof(float)) != nullptr)
        throw Error("not zero");
    });
    return found;
  };
}

}  // namespace flatnet::timer
