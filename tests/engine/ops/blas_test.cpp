#include "opencl/commands.hpp"
#include "support/support.hpp"

using namespace support;

namespace {

/// Whole numbers, on which every linear operation is exact, as a strided view.
struct Whole {
  Whole(Extent size, DType type, const Device& device, Random& random)
      : extent(size), cells(random.integers(size.size())), guarded(cells, size, type, device) {}

  double operator()(std::size_t row, std::size_t column, bool transposed = false) const {
    return transposed ? cells[column * extent.columns + row] : cells[row * extent.columns + column];
  }
  [[nodiscard]] const Tensor& view() const { return guarded.view; }

  /// The view now holds `expected(row, column)`, and nothing around it changed.
  void check(const std::function<double(std::size_t, std::size_t)>& expected) const {
    Values all(extent.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = expected(i / extent.columns, i % extent.columns);
    check_equal(values(view()), all);
    guarded.check_intact();
  }

  Extent extent;
  Values cells;
  Guarded guarded;
};

double sum_over(std::size_t count, const std::function<double(std::size_t)>& term) {
  double sum = 0;
  for (std::size_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

void check_gemm(const Device& device, DType type, Products products) {
  Random random(31);
  const std::vector<std::array<std::size_t, 3>> sizes{
      {1, 1, 1},     {7, 15, 3},    {6, 16, 17},  {13, 65, 31}, {33, 17, 29},
      {50, 300, 70}, {9, 49, 1100}, {2500, 3, 2}, {2, 4200, 3}, {3, 2, 5000}};
  for (const auto& size : sizes) {
    for (int turns = 0; turns < 4; ++turns) {
      const auto [m, n, k] = size;
      const ops::GemmOptions options{turns % 2 == 1, turns >= 2, turns == 0 ? 1.0 : 2,
                                     turns == 0 ? 0.0 : -0.5, products};
      INFO(device.info().id, " ", size[0], "x", size[1], "x", size[2], ", transposes ", turns);
      const Whole a(options.transpose_a ? Extent{k, m} : Extent{m, k}, type, device, random);
      const Whole b(options.transpose_b ? Extent{n, k} : Extent{k, n}, type, device, random);
      const Whole c({m, n}, type, device, random);
      ops::gemm(a.view(), b.view(), options, c.view());
      c.check([&](std::size_t i, std::size_t j) {
        const auto term = [&](std::size_t l) {
          return a(i, l, options.transpose_a) * b(l, j, options.transpose_b);
        };
        return options.alpha * sum_over(size[2], term) + options.beta * c(i, j);
      });
    }
  }
}

void check_vector_operations(const Device& device, DType type, Extent extent) {
  INFO(device.info().id, " ", extent.rows, "x", extent.columns);
  Random random(32);
  const auto whole = [&](std::size_t rows, std::size_t columns) {
    return Whole({rows, columns}, type, device, random);
  };
  const auto after = [&](std::size_t rows, std::size_t columns,
                         const std::function<void(const Tensor&)>& operation,
                         const std::function<double(std::size_t, std::size_t, double)>& expected) {
    const Whole out = whole(rows, columns);
    operation(out.view());
    out.check([&](std::size_t i, std::size_t j) { return expected(i, j, out(i, j)); });
  };
  const std::size_t m = extent.rows;
  const std::size_t n = extent.columns;
  const Whole a = whole(m, n);
  const Whole down = whole(m, 1);
  const Whole across = whole(1, n);
  const ops::Blend blend{2, -3};

  after(
      m, 1, [&](const Tensor& y) { ops::gemv(a.view(), across.view(), {false, 2, -3}, y); },
      [&](auto i, auto, double old) {
        return 2 * sum_over(n, [&](auto j) { return a(i, j) * across(0, j); }) - 3 * old;
      });
  after(
      n, 1, [&](const Tensor& y) { ops::gemv(a.view(), down.view(), {.transpose = true}, y); },
      [&](auto j, auto, double) { return sum_over(m, [&](auto i) { return a(i, j) * down(i, 0); }); });
  after(
      1, 1, [&](const Tensor& y) { ops::dot(down.view(), a.view().view({}, {0, 1}), y); },
      [&](auto, auto, double) { return sum_over(m, [&](auto i) { return down(i, 0) * a(i, 0); }); });
  after(
      1, n, [&](const Tensor& y) { ops::sum_rows(a.view(), blend, y); },
      [&](auto, auto j, double old) { return 2 * sum_over(m, [&](auto i) { return a(i, j); }) - 3 * old; });
  after(
      1, m, [&](const Tensor& y) { ops::sum_columns(a.view(), blend, y); },
      [&](auto, auto i, double old) { return 2 * sum_over(n, [&](auto j) { return a(i, j); }) - 3 * old; });
  after(
      n, m, [&](const Tensor& y) { ops::transpose(a.view(), y); },
      [&](auto j, auto i, double) { return a(i, j); });
  after(
      m, n, [&](const Tensor& y) { ops::outer(down.view(), across.view(), blend, y); },
      [&](auto i, auto j, double old) { return 2 * down(i, 0) * across(0, j) - 3 * old; });
  after(
      m, n, [&](const Tensor& y) { ops::axpy(3, a.view(), y); },
      [&](auto i, auto j, double old) { return 3 * a(i, j) + old; });
  after(m, n, [&](const Tensor& y) { ops::scale(-2, y); }, [&](auto, auto, double old) { return -2 * old; });
  after(
      m, n, [&](const Tensor& y) { ops::add_to_rows(across.view(), y); },
      [&](auto, auto j, double old) { return across(0, j) + old; });
  after(
      m, n, [&](const Tensor& y) { ops::add_to_columns(down.view(), y, blend); },
      [&](auto i, auto, double old) { return 2 * down(i, 0) - 3 * old; });
  after(
      m, n, [&](const Tensor& y) { ops::repeat_rows(across.view(), m, y); },
      [&](auto, auto j, double) { return across(0, j); });
  after(
      m, n, [&](const Tensor& y) { ops::repeat_columns(down.view(), n, y); },
      [&](auto i, auto, double) { return down(i, 0); });

  const Whole square = whole(std::min(m, n), std::min(m, n));
  ops::mirror_upper(square.view());
  square.check([&](std::size_t i, std::size_t j) { return square(std::min(i, j), std::max(i, j)); });
}

std::vector<Extent> extents() {
  return {{1, 1}, {15, 17}, {16, 64}, {65, 33}, {257, 300}, {40000, 2}, {3, 40000}};
}

}  // namespace

TEST_CASE("BLAS is exact on whole numbers on the host in every instruction set") {
  for_each_instruction_set([] {
    for (const DType type : {DType::f32, DType::f64}) {
      check_gemm(Device::host(), type, Products::automatic);
      for (const Extent extent : extents()) check_vector_operations(Device::host(), type, extent);
    }
  });
}

TEST_CASE("BLAS is exact on whole numbers on OpenCL") {
  for (const Device& device : opencl_devices()) {
    check_gemm(device, DType::f32, Products::generated);
    if (supports(device, DType::f64)) check_gemm(device, DType::f64, Products::generated);
    for (const Extent extent : extents()) check_vector_operations(device, DType::f32, extent);
  }
}

TEST_CASE("gemm through CLBlast is exact on whole numbers") {
  for (const Device& device : opencl_devices()) check_gemm(device, DType::f32, Products::clblast);
}

TEST_CASE("with beta = 0 old NaN does not survive, and empty sums are 0") {
  for (const Device& device : all_devices()) {
    const Tensor row = tensor({1, 2}, {1, 2}, DType::f32, device);
    const Tensor column = tensor({3, 4}, {2, 1}, DType::f32, device);
    const auto poisoned = [&](Extent extent) {
      return tensor(Values(extent.size(), support::nan), extent, DType::f32, device);
    };
    for (const Products products : {Products::generated, Products::clblast}) {
      CHECK(ops::gemm(row, column, {.products = products}, poisoned({1, 1})).item() == 11);
      CHECK(ops::gemm(row.view({}, {0, 0}), column.view({0, 0}), {.products = products}, poisoned({1, 1}))
                .item() == 0);
      CHECK(ops::gemm(row.view({0, 0}), column, {.products = products}).extent() == Extent{0, 1});
    }
    CHECK(ops::gemv(row, column, {.alpha = 2}, poisoned({1, 1})).item() == 22);
    CHECK(ops::sum_columns(row, {.alpha = 2}, poisoned({1, 1})).item() == 6);
    check_equal(values(ops::outer(column, row, {}, poisoned({2, 2}))), {3, 6, 4, 8});
    check_equal(values(ops::add_to_rows(row, poisoned({2, 2}), {1, 0})), {1, 2, 1, 2});
    CHECK(ops::dot(row.view({}, {0, 0}), column.view({0, 0})).item() == 0);
  }
}

TEST_CASE("CLBlast gets no product that it would index past 32 bits") {
  const auto square = [](std::size_t side) { return Matrix{.rows = side, .columns = side, .stride = side}; };
  const Matrix small = square(200);
  Matrix late = small;
  late.offset = std::size_t{1} << 31;
  Matrix sparse = small;
  sparse.stride = std::size_t{1} << 24;
  CHECK(opencl::fits_clblast({square(26000), square(26000), square(26000)}));
  CHECK_FALSE(opencl::fits_clblast({square(27000), square(27000), square(27000)}));
  CHECK_FALSE(opencl::fits_clblast({late, small, small}));
  CHECK_FALSE(opencl::fits_clblast({small, small, sparse}));
}
