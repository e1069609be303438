#include "evaluate/strided.hpp"

#include <algorithm>
#include <cstring>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "host/operations.hpp"

namespace flatnet {
namespace {

using Sides = std::array<std::size_t, 3>;

std::string sides_text(const Sides& shape) {
  return shape[2] == 1 ? fmt::format("{} rows of {}", shape[0], shape[1])
                       : fmt::format("{} rows of {}x{}", shape[0], shape[1], shape[2]);
}

/// Whether the axis has a stride of so many elements. An axis of length 1 may have any stride.
bool steps_by(const Strided& array, std::size_t axis, std::size_t elements) {
  return array.shape[axis] <= 1 || std::cmp_equal(array.strides[axis], elements * size_of(array.type));
}

bool rows_are_aligned(const Strided& array) {
  const auto bits =
      reinterpret_cast<std::uintptr_t>(array.data) | static_cast<std::uintptr_t>(array.strides[0]);
  return (bits & (size_of(array.type) - 1)) == 0;
}

Strided strided_of(const Matrix& matrix, const Sides& shape) {
  return with_real(matrix.type,
                   [&]<class T>(T) { return Strided::over(matrix.row<T>(), shape[0], shape[1], shape[2]); });
}

Strided some_rows(Strided array, std::size_t first, std::size_t count) {
  array.data = static_cast<char*>(array.data) + static_cast<std::ptrdiff_t>(first) * array.strides[0];
  array.shape[0] = count;
  return array;
}

/// Returns a matrix with a row for each column of a column-major array, which vector instructions can
/// transpose. For any other array the matrix is empty.
Matrix columns_of(Strided array, DType type) {
  if (array.shape[2] != 1 || array.shape[0] == 1 || array.shape[1] == 1) return {};
  std::swap(array.shape[0], array.shape[1]);
  std::swap(array.strides[0], array.strides[1]);
  return matrix_over(array, type);
}

/// A field of a packed structure may lie at any address, so the values move as bytes.
template <class From, class To>
void convert_slice(const char* from, std::ptrdiff_t from_step, char* to, std::ptrdiff_t to_step,
                   std::ptrdiff_t count) {
  const auto with_steps = [&](auto read, auto written) {
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      From value{};
      std::memcpy(&value, from + i * read, sizeof(From));
      const auto converted = static_cast<To>(value);
      std::memcpy(to + i * written, &converted, sizeof(To));
    }
  };
  // Constant steps let the compiler use vectors.
  if (from_step == sizeof(From) && to_step == sizeof(To))
    return with_steps(std::integral_constant<std::ptrdiff_t, sizeof(From)>{},
                      std::integral_constant<std::ptrdiff_t, sizeof(To)>{});
  with_steps(from_step, to_step);
}

/// Copies and converts. `callers` is whichever of the two arrays is the caller's. The loops follow its
/// layout, because the other array is in the cache.
void convert(const Strided& from, const Strided& to, const Strided& callers) {
  Sides shape = callers.shape;
  std::array<std::size_t, 3> axes{0, 1, 2};
  const auto distance = [&](std::size_t axis) {
    return shape[axis] == 1 ? std::numeric_limits<std::ptrdiff_t>::max() : std::abs(callers.strides[axis]);
  };
  std::ranges::sort(axes, std::greater{}, distance);
  const std::size_t outer = axes[0];
  const std::size_t middle = axes[1];
  const std::size_t inner = axes[2];
  for (const std::size_t axis : {middle, outer}) {
    const auto continues = [&](const Strided& array) {
      return array.strides[axis] == array.strides[inner] * static_cast<std::ptrdiff_t>(shape[inner]);
    };
    if (continues(from) && continues(to)) shape[inner] *= std::exchange(shape[axis], 1);
  }
  with_real(from.type, [&]<class From>(From) {
    with_real(to.type, [&]<class To>(To) {
      for (std::ptrdiff_t i = 0; std::cmp_less(i, shape[outer]); ++i) {
        for (std::ptrdiff_t j = 0; std::cmp_less(j, shape[middle]); ++j) {
          const auto slice = [&](const Strided& array) {
            return static_cast<char*>(array.data) + i * array.strides[outer] + j * array.strides[middle];
          };
          convert_slice<From, To>(slice(from), from.strides[inner], slice(to), to.strides[inner],
                                  static_cast<std::ptrdiff_t>(shape[inner]));
        }
      }
    });
  });
}

}  // namespace

void check_array(const char* role, const Strided& array, const Sides& shape) {
  if (array.type != DType::f32 && array.type != DType::f64)
    fail<UsageError>("the {} must be float32 or float64", role);
  if (array.shape != shape)
    fail<UsageError>("the {} are {}, but {} are needed", role, sides_text(array.shape), sides_text(shape));
  if (array.data == nullptr && array.rows() > 0) fail<UsageError>("the {} are a null pointer", role);
  std::size_t bytes = saturating_product({shape[0], shape[1], shape[2], size_of(array.type)});
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto stride = static_cast<std::size_t>(array.strides[axis]);
    if (shape[axis] > 1)
      bytes = std::max(bytes, saturating_product({shape[axis], std::min(stride, -stride)}));
  }
  if (bytes > most_array_bytes)
    fail<UsageError>("the {}, as {}, would reach past any memory", role, sides_text(shape));
}

void check_result(const char* role, const Strided& array, const Sides& shape) {
  check_array(role, array, shape);
  if (array.rows() == 0) return;
  // From the smallest stride up, each must step over all that the ones before it cover.
  std::array<std::pair<std::size_t, std::size_t>, 3> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    axes[axis] = {std::abs(array.strides[axis]), shape[axis]};
  std::ranges::sort(axes);
  std::size_t covered = size_of(array.type);
  for (const auto& [stride, count] : axes) {
    if (count > 1 && stride < covered)
      fail<UsageError>("the {} overlap each other, with a stride of {} bytes", role, stride);
    covered += stride * (count - 1);
  }
}

void StridedRows::check(std::size_t input_count, std::size_t output_count) const {
  check_array("inputs", inputs, {inputs.rows(), input_count, 1});
  check_result("outputs", outputs, {inputs.rows(), output_count, 1});
  if (!jacobian.defined()) return;
  check_result("Jacobians", jacobian, {inputs.rows(), output_count, input_count});
  if (!may_overlap(outputs, jacobian)) return;
  // The address ranges overlap, but the arrays may still be separate fields of one array of structures.
  Matrix values = matrix_over(outputs, outputs.type);
  Matrix slopes = matrix_over(jacobian, outputs.type);
  for (Matrix* matrix : {&values, &slopes})
    matrix->offset =
        reinterpret_cast<std::uintptr_t>(std::exchange(matrix->memory, nullptr)) / size_of(outputs.type);
  if (jacobian.data == outputs.data || (values && slopes && overlap(values, slopes)))
    fail<UsageError>("the outputs and the Jacobians overlap");
}

Matrix matrix_over(const Strided& array, DType type) {
  if (array.type != type || !steps_by(array, 2, 1) || !steps_by(array, 1, array.shape[2]) ||
      !rows_are_aligned(array))
    return {};
  if (array.rows() > 1 && std::cmp_less(array.strides[0], array.width() * size_of(type))) return {};
  Matrix matrix = host_matrix(array.data, type, {array.rows(), array.width()});
  if (array.rows() > 1) matrix.stride = static_cast<std::size_t>(array.strides[0]) / size_of(type);
  return matrix;
}

bool may_overlap(const Strided& a, const Strided& b) {
  if (a.rows() == 0 || b.rows() == 0) return false;
  const auto bounds = [](const Strided& array) {
    auto low = reinterpret_cast<std::intptr_t>(array.data);
    auto high = low + static_cast<std::intptr_t>(size_of(array.type));
    for (std::size_t axis = 0; axis < array.shape.size(); ++axis)
      (array.strides[axis] < 0 ? low : high) +=
          array.strides[axis] * static_cast<std::ptrdiff_t>(array.shape[axis] - 1);
    return std::pair{low, high};
  };
  return bounds(a).first < bounds(b).second && bounds(b).first < bounds(a).second;
}

void read_rows(const Strided& from, std::size_t first, const Matrix& to) {
  const Strided part = some_rows(from, first, to.rows);
  if (const Matrix columns = columns_of(part, to.type)) return host::transpose(columns, to, false);
  convert(part, strided_of(to, part.shape), part);
}

void write_rows(const Matrix& from, const Strided& to, std::size_t first) {
  const Strided part = some_rows(to, first, from.rows);
  if (const Matrix columns = columns_of(part, from.type)) return host::transpose(from, columns, false);
  convert(strided_of(from, part.shape), part, part);
}

Tensor tensor_of(const Strided& array, DType type) {
  if (const Matrix matrix = matrix_over(array, type))
    return {Device::host(), std::shared_ptr<void>(std::shared_ptr<void>(), array.data), matrix};
  Tensor copy = Tensor::uninitialized({array.rows(), array.width()}, type);
  constexpr std::size_t rows_in_cache = 256;
  for (std::size_t first = 0; first < array.rows(); first += rows_in_cache)
    read_rows(array, first, copy.matrix().row_range(first, std::min(rows_in_cache, array.rows() - first)));
  return copy;
}

}  // namespace flatnet
