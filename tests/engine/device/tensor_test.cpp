#include <cmath>

#include "support/support.hpp"

using namespace support;

namespace {

using Operator = Tensor (*)(const ops::Operand&, const ops::Operand&, const Tensor&);

struct Cellwise {
  const char* name;
  Operator apply;
  double (*expected)(double, double);
};

double truth(bool condition) { return condition ? 1 : 0; }
double unless_nan(double a, double b, double value) {
  return std::isnan(a) || std::isnan(b) ? support::nan : value;
}

constexpr std::array<Cellwise, 15> cellwise{{
    {"subtract", ops::subtract, [](double a, double b) { return a - b; }},
    {"add", ops::add, [](double a, double b) { return a + b; }},
    {"multiply", ops::multiply, [](double a, double b) { return a * b; }},
    {"divide", ops::divide, [](double a, double b) { return a / b; }},
    {"power", ops::power, [](double a, double b) { return std::pow(a, b); }},
    {"less", ops::less, [](double a, double b) { return truth(a < b); }},
    {"less_equal", ops::less_equal, [](double a, double b) { return truth(a <= b); }},
    {"greater", ops::greater, [](double a, double b) { return truth(a > b); }},
    {"greater_equal", ops::greater_equal, [](double a, double b) { return truth(a >= b); }},
    {"equal", ops::equal, [](double a, double b) { return truth(a == b); }},
    {"not_equal", ops::not_equal, [](double a, double b) { return truth(a != b); }},
    {"minimum", ops::minimum, [](double a, double b) { return unless_nan(a, b, std::min(a, b)); }},
    {"maximum", ops::maximum, [](double a, double b) { return unless_nan(a, b, std::max(a, b)); }},
    {"and", ops::logical_and, [](double a, double b) { return truth(a != 0 && b != 0); }},
    {"or", ops::logical_or, [](double a, double b) { return truth(a != 0 || b != 0); }},
}};

/// Whole numbers with a NaN among them. An extent of 0 x 0 stands for a plain number.
struct Side {
  Side(Extent wanted, Random& random)
      : number(wanted.size() == 0),
        extent(number ? Extent{1, 1} : wanted),
        cells(random.integers(extent.size(), 3)) {
    if (cells.size() > 4) cells[random.between(0, cells.size() - 1)] = support::nan;
  }

  [[nodiscard]] double at(std::size_t row, std::size_t column) const {
    return cells[row % extent.rows * extent.columns + column % extent.columns];
  }
  [[nodiscard]] ops::Operand operand(DType type, const Device& device, bool strided) const {
    if (number) return cells[0];
    return strided ? Guarded(cells, extent, type, device).view : tensor(cells, extent, type, device);
  }

  bool number;
  Extent extent;
  Values cells;
};

void check_operator(const Cellwise& op, const Device& device, DType type, const std::vector<Extent>& extents,
                    bool numbers) {
  Random random(21);
  for (const Extent full : extents) {
    const Extent row{1, full.columns};
    const Extent column{full.rows, 1};
    std::vector<std::pair<Extent, Extent>> pairs{{full, full},   {full, row},   {row, full},   {full, column},
                                                 {column, full}, {row, column}, {full, {1, 1}}};
    if (numbers) pairs.insert(pairs.end(), {{full, {}}, {{}, full}});
    for (const auto& pair : pairs) {
      const Side a(pair.first, random);
      const Side b(pair.second, random);
      Values expected(full.size());
      for (std::size_t i = 0; i < expected.size(); ++i) {
        expected[i] =
            op.expected(a.at(i / full.columns, i % full.columns), b.at(i / full.columns, i % full.columns));
      }
      INFO(std::string(op.name), " on ", device.info().id, " of ", a.extent.rows, "x", a.extent.columns,
           " and ", b.extent.rows, "x", b.extent.columns);
      const bool rounds = op.apply == ops::divide || op.apply == ops::power;
      const double share = rounds ? tolerance(type) / 8 : 0;
      check_each(values(op.apply(a.operand(type, device, false), b.operand(type, device, false), {})),
                 expected, share);
      const Guarded out(Values(full.size(), 9), full, type, device);
      op.apply(a.operand(type, device, true), b.operand(type, device, true), out.view);
      check_each(values(out.view), expected, share);
      out.check_intact();
    }
  }
}

std::vector<Extent> awkward_extents() {
  return {{1, 1}, {3, 15}, {2, 16}, {17, 17}, {5, 127}, {3, 129}, {2, 513}, {700, 3}};
}

}  // namespace

TEST_CASE("tensors are handles, and move only when asked") {
  for (const Device& device : all_devices()) {
    const Tensor x = Tensor::from(std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 3}, device);
    const Tensor corner = x.view({}, {1, 2});
    CHECK(corner.stride() == 3);
    CHECK(!corner.contiguous());
    const Tensor copy = corner.clone();
    corner.copy_from(tensor({7, 8, 9, 10}, {2, 2}));
    check_equal(values(x), {1, 7, 8, 4, 9, 10});
    check_equal(values(copy.to(Device::host()).reshape({4, 1})), {2, 3, 5, 6});
    x.view({}, {0, 2}).copy_from(corner);
    check_equal(values(x), {7, 8, 8, 9, 10, 10});
    CHECK(ops::add(x, 1).device().info().id == device.info().id);
    check_error([&] { static_cast<void>(corner.reshape({1, 4})); }, {"strided 2x2"});
    check_error([&] { static_cast<void>(x.view({1, 2})); }, {"2 rows from 1", "2x3"});
  }
  check_error([] { Tensor::from(std::vector<float>(5), {2, 3}); }, {"5 values", "2x3"});
  check_error([] { Tensor::zeros({std::size_t{1} << 40, 1}); }, {"limit"});
  CHECK_THROWS_AS(Tensor::zeros({1 << 30, 1 << 30}), ResourceError);
}

TEST_CASE("cell-wise operators match plain loops on the host in every instruction set") {
  for_each_instruction_set([] {
    for (const DType type : {DType::f32, DType::f64}) {
      for (const Cellwise& op : cellwise) check_operator(op, Device::host(), type, awkward_extents(), true);
    }
  });
}

TEST_CASE("cell-wise operators match plain loops on OpenCL") {
  for (const Device& device : opencl_devices()) {
    for (const Cellwise& op : cellwise)
      check_operator(op, device, DType::f32, awkward_extents(), op.apply == ops::subtract);
    if (supports(device, DType::f64))
      check_operator(cellwise[0], device, DType::f64, awkward_extents(), false);
  }
}

TEST_CASE("cell-wise operators cover very tall, very wide and very large matrices") {
  for (const Device& device : all_devices())
    check_operator(cellwise[0], device, DType::f32, {{100003, 2}, {2, 100003}, {1, 300001}, {301, 301}},
                   false);
  // Large enough for streaming stores, in rows that start unaligned.
  Random random(22);
  const Extent extent{1500, 4501};
  const Values cells = random.integers(extent.size());
  const Guarded out(cells, extent, DType::f32, Device::host());
  ops::multiply(tensor(cells, extent), -1, out.view);
  check_equal(values(ops::multiply(out.view, -1)), cells);
  out.check_intact();
}

TEST_CASE("compare-and-set and map work on every device") {
  for (const Device& device : all_devices()) {
    const Tensor x = tensor({0.5, 0.95, 1.05, 2, support::nan, infinity}, {2, 3}, DType::f32, device);
    const ops::Outcomes outcomes{.tolerance = 0.1, .equal = 7, .below = 8, .above = 9};
    check_equal(values(ops::compare_and_set(x, 1, outcomes)), {8, 7, 7, 9, support::nan, 9});
    check_equal(values(ops::compare_and_set(x, infinity, outcomes)), {8, 8, 8, 8, support::nan, 7});

    const Tensor a = tensor({1, 2, 3, 4, 5, 6}, {2, 3}, DType::f32, device);
    const auto mapped = [&](double k) {
      return values(ops::map("relu(a - row) * column + k",
                             {{"a", a}, {"row", a.view({0, 1})}, {"column", a.view({}, {2, 1})}, {"k", k}}));
    };
    check_equal(mapped(1), {1, 1, 1, 19, 19, 19});
    const DeviceCounters before = device.counters();
    check_equal(mapped(2), {2, 2, 2, 20, 20, 20});
    CHECK(device.counters().builds == before.builds);
    CHECK(device.counters().launches - before.launches <= 1);
  }
}

TEST_CASE("a result may overlap its operands") {
  for (const Device& device : all_devices()) {
    const Tensor x = tensor({1, 2, 4, 8, 16, 32}, {3, 2}, DType::f32, device);
    check_equal(values(ops::subtract(x, x.view({0, 1}), x)), {0, 0, 3, 6, 15, 30});
    ops::subtract(x.view({0, 2}), x.view({1, 2}), x.view({1, 2}));
    check_equal(values(x), {0, 0, -3, -6, -12, -24});
    const Tensor square = x.view({1, 2});
    check_equal(values(ops::transpose(square, square)), {-3, -12, -6, -24});
    check_equal(values(ops::gemm(square, square, {}, square)), {81, 324, 162, 648});
    check_equal(values(ops::sum(square, Per::row, square.view({0, 1}))), {405, 810});
  }
}

TEST_CASE("a mismatch throws and names both sides") {
  const Tensor a = Tensor::zeros({2, 3});
  const Tensor b = Tensor::zeros({4, 5});
  check_error([&] { ops::add(a, b); }, {"add", "2x3", "4x5"});
  check_error([&] { ops::add(a, a, b); }, {"2x3", "4x5"});
  check_error([&] { ops::gemm(a, b, {.transpose_b = true}); }, {"gemm", "2x3", "4x5 transposed"});
  check_error([&] { ops::gemv(a, b.view({0, 1})); }, {"gemv", "2x3", "1x5"});
  check_error([&] { ops::dot(a.view({0, 1}), b.view({0, 1})); }, {"dot", "1x3", "1x5"});
  check_error([&] { ops::axpy(1, a, b); }, {"axpy", "2x3", "4x5"});
  check_error([&] { ops::add_to_rows(b.view({0, 1}), a); }, {"2x3", "1x5"});
  check_error([&] { ops::sum(a, Per::row, b); }, {"sum", "2x1", "4x5"});
  check_error([&] { ops::mirror_upper(a); }, {"2x3", "square"});
  check_error([&] { ops::gemm(a, a, {.transpose_b = true, .beta = 1}); }, {"needs an out"});
  check_error([&] { ops::add(a, a.to(DType::f64)); }, {"float32", "float64"});
  check_error([&] { ops::add(a, a.to(opencl_devices()[0])); }, {"host", "opencl:0"});
  check_error([&] { ops::add(a, Tensor()); }, {"never given"});
  check_error([&] { ops::add(1, 2); }, {"needs a tensor"});
  check_error([&] { ops::sum(ops::argmax(a)); }, {"int64"});
  check_error([&] { ops::map("x + y", {{"x", a}}); }, {"unknown name 'y'"});
  check_error([&] { ops::map("x", {{"x", a}, {"x", a}}); }, {"two operands"});
  CHECK(ops::add(Tensor::zeros({0, 3}), a.view({0, 1})).extent() == Extent{0, 3});
}
