
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/support.hpp"

using namespace support;

namespace {

std::vector<Values> lines_of(const Values& cells, Extent extent, Per per) {
  std::vector<Values> lines(per == Per::all ? 1 : (per == Per::row ? extent.rows : extent.columns));
  for (std::size_t i = 0; i < cells.size(); ++i)
    lines[per == Per::row ? i / extent.columns : i % lines.size()].push_back(cells[i]);
  return lines;
}

double sum_of(const Values& line) {
  return static_cast<double>(std::accumulate(line.begin(), line.end(), 0.0L));
}
double mean_of(const Values& line) { return sum_of(line) / static_cast<double>(line.size()); }

double variance_of(const Values& line, double lost = 1) {
  long double sum = 0;
  for (const double x : line) sum += x - line[0];
  const long double mean = sum / static_cast<long double>(line.size());
  long double squares = 0;
  for (const double x : line) squares += (x - line[0] - mean) * (x - line[0] - mean);
  return static_cast<double>(squares) / (static_cast<double>(line.size()) - lost);
}

double first_extreme(const Values& line, bool largest) {
  auto found = std::ranges::find_if(line, [](double x) { return std::isnan(x); });
  if (found == line.end()) found = largest ? std::ranges::max_element(line) : std::ranges::min_element(line);
  return static_cast<double>(found - line.begin());
}

/// Random cells, and what plain loops make of their lines.
struct ReductionCase {
  Extent extent;
  Per per;
  Values cells, factors;
  Values sums{}, means{}, variances{}, deviations{}, products{}, argmins{}, argmaxes{}, mins{}, maxes{};
};

ReductionCase reduction_case(Extent extent, Per per, bool with_nan) {
  Random random(41);
  Values cells = random.integers(extent.size(), extent.size() > 1000 ? 100 : 5);
  if (with_nan)
    cells[random.between(0, cells.size() - 1)] = cells[random.between(0, cells.size() - 1)] = support::nan;
  // A product of these is exact, and stays in range.
  Values factors(cells.size());
  for (std::size_t i = 0; i < cells.size(); ++i)
    factors[i] = (i % (1 + cells.size() / 40) == 0 ? 2 : 1) * (cells[i] < 0 ? -1 : 1) + 0 * cells[i];

  ReductionCase made{extent, per, cells, factors};
  for (const Values& line : lines_of(factors, extent, per))
    made.products.push_back(std::accumulate(line.begin(), line.end(), 1.0, std::multiplies()));
  for (const Values& line : lines_of(cells, extent, per)) {
    made.sums.push_back(sum_of(line));
    made.means.push_back(mean_of(line));
    made.variances.push_back(variance_of(line));
    made.deviations.push_back(std::sqrt(variance_of(line, 0)));
    made.argmins.push_back(first_extreme(line, false));
    made.argmaxes.push_back(first_extreme(line, true));
    made.mins.push_back(line[static_cast<std::size_t>(made.argmins.back())]);
    made.maxes.push_back(line[static_cast<std::size_t>(made.argmaxes.back())]);
  }
  return made;
}

void check_reductions(const Device& device, const ReductionCase& expected) {
  const Extent extent = expected.extent;
  const Per per = expected.per;
  for (const DType type : {DType::f32, DType::f64}) {
    if (!supports(device, type)) continue;
    for (const bool strided : {false, true}) {
      INFO(device.info().id, " ", extent.rows, "x", extent.columns, ", per ", static_cast<int>(per),
           ", strided ", strided);
      const auto place = [&](const Values& all) {
        return strided ? Guarded(all, extent, type, device).view : tensor(all, extent, type, device);
      };
      const Tensor x = place(expected.cells);
      const double share = tolerance(type) / 8;
      check_equal(values(ops::sum(x, per)), expected.sums);
      check_each(values(ops::mean(x, per)), expected.means, share);
      check_each(values(ops::variance(x, per)), expected.variances, share);
      check_each(values(ops::standard_deviation(x, per, ops::Form::population)), expected.deviations, share);
      check_equal(values(ops::product(place(expected.factors), per)), expected.products);
      check_equal(values(ops::argmin(x, per)), expected.argmins);
      check_equal(values(ops::argmax(x, per)), expected.argmaxes);
      check_equal(values(ops::min(x, per)), expected.mins);
      check_equal(values(ops::max(x, per)), expected.maxes);
    }
  }
}

void for_each_reduction_case(const std::function<void(const ReductionCase&)>& check) {
  const std::vector<Extent> extents{{1, 1},     {1, 7},     {9, 1},     {3, 15},  {16, 16},
                                    {17, 33},   {63, 65},   {129, 127}, {5, 257}, {1025, 9},
                                    {70001, 2}, {2, 70001}, {3, 4099}};
  for (const Extent extent : extents) {
    for (const Per per : {Per::all, Per::row, Per::column}) {
      for (const bool with_nan : {false, true}) check(reduction_case(extent, per, with_nan));
    }
  }
}

}  // namespace

TEST_CASE("reductions match plain loops on the host in every instruction set") {
  for_each_reduction_case([](const ReductionCase& expected) {
    for_each_instruction_set([&] { check_reductions(Device::host(), expected); });
  });
}

TEST_CASE("reductions match plain loops on OpenCL") {
  for_each_reduction_case([](const ReductionCase& expected) {
    for (const Device& device : opencl_devices()) check_reductions(device, expected);
  });
}

TEST_CASE("long and badly centred data is reduced accurately") {
  constexpr std::size_t count = 10'000'000;
  const Values around = Random(42).reals(count, 9999, 10001);
  const double variance = variance_of(around);
  const Values tenths(count, 0.1F);
  for (const Device& device : all_devices()) {
    INFO(device.info().id);
    const Tensor x = tensor(around, {count, 1}, DType::f32, device);
    check_each({ops::variance(x).item()}, {variance}, 1e-5);
    const std::vector<Values> halves = lines_of(around, {count / 2, 2}, Per::column);
    check_each(values(ops::variance(x.reshape({count / 2, 2}), Per::column)),
               {variance_of(halves[0]), variance_of(halves[1])}, 1e-5);

    const Tensor y = tensor(tenths, {count / 2, 2}, DType::f32, device);
    check_each({ops::sum(y).item()}, {1e6}, 1e-6);
    check_each(values(ops::sum(y, Per::column)), {5e5, 5e5}, 1e-6);
    check_each({ops::mean(y.view({}, {1, 1})).item()}, {0.1}, 1e-6);
    if (!supports(device, DType::f64)) continue;
    check_each({ops::variance(tensor({1e15 + 1, 1e15 + 2, 1e15 + 3}, {1, 3}, DType::f64, device)).item()},
               {1}, 1e-15);
    check_each({ops::sum(tensor(Values(1'000'000, 0.1), {1000, 1000}, DType::f64, device)).item()}, {1e5},
               0x1p-52);
  }
}

TEST_CASE("reductions give the right answers that others got wrong") {
  for (const Device& device : all_devices()) {
    const auto on_device = [&](const Values& cells, Extent extent) {
      return tensor(cells, extent, DType::f32, device);
    };
    const Tensor negative = on_device({-3, -1, -2, -6, -5, -4}, {2, 3});
    CHECK(ops::max(negative).item() == -1);
    check_equal(values(ops::mean(negative, Per::row)), {-2, -5});
    CHECK(ops::mean(negative, Per::row).extent() == Extent{2, 1});
    CHECK(ops::argmin(negative).to_vector<std::int64_t>() == std::vector<std::int64_t>{3});
    CHECK(ops::sum(on_device({1, infinity, 2}, {1, 3})).item() == infinity);
    CHECK(ops::argmax(on_device(Values(40, -infinity), {1, 40})).item() == 0);

    const Tensor one = on_device({5}, {1, 1});
    check_equal({ops::variance(one).item(), ops::variance(one, Per::all, ops::Form::population).item()},
                {support::nan, 0});
    const Tensor empty = on_device({}, {0, 1});
    Values results;
    for (const auto reduce : {ops::sum, ops::product, ops::min, ops::max, ops::mean, ops::argmax})
      results.push_back(reduce(empty, Per::column, {}).item());
    check_equal(results, {0, 1, infinity, -infinity, support::nan, -1});
    CHECK(std::isnan(ops::variance(empty).item()));
    CHECK(ops::sum(empty, Per::row).extent() == Extent{0, 1});
  }
}

TEST_CASE("tiny work-groups sum correctly" * doctest::test_suite("long")) {
  Values numbers(1000);
  std::iota(numbers.begin(), numbers.end(), 1);
  for (const Device& device : opencl_devices()) {
    for (const std::size_t size : {1, 3})
      CHECK(ops::sum(tensor(numbers, {1, 1000}, DType::f32, device.with_limits({.work_group_size = size})))
                .item() == 500500);
  }
}

TEST_CASE("reductions repeat bit for bit whatever the threads") {
  const Values cells = Random(43).reals(1'000'000);
  for (const Device& device : all_devices()) {
    const Tensor x = tensor(cells, {5000, 200}, device.info().float64 ? DType::f64 : DType::f32, device);
    for (const Per per : {Per::all, Per::row, Per::column}) {
      const ChosenThreads one(1);
      const Values alone = values(ops::variance(x, per));
      const ChosenThreads five(5);
      CHECK(values(ops::variance(x, per)) == alone);
    }
  }
}
