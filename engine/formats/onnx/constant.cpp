#include "formats/onnx/constant.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/pages.hpp"

namespace flatnet::onnx {
namespace {

constexpr std::size_t most_axes = 16;

Dims strides_of(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (std::size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

std::vector<std::uint32_t> strided_places(const Dims& dims, const Dims& strides, Budget& budget) {
  std::vector<std::uint32_t> places(budget.spend(count(dims)));
  Dims index(dims.size());
  std::size_t place = 0;
  for (std::uint32_t& each : places) {
    each = static_cast<std::uint32_t>(place);
    for (std::size_t axis = dims.size(); axis-- > 0;) {
      place += strides[axis];
      if (++index[axis] < dims[axis]) break;
      place -= strides[axis] * dims[axis];
      index[axis] = 0;
    }
  }
  return places;
}

void append(Constant& to, const Constant& from, std::size_t place) {
  if (from.counts_rows(place) || !to.by_rows.empty()) {
    to.by_rows.resize(to.values.size());
    to.by_rows.push_back(from.counts_rows(place));
  }
  if (from.numbers_rows(place) || !to.plus_row.empty()) {
    to.plus_row.resize(to.values.size());
    to.plus_row.push_back(from.numbers_rows(place));
  }
  to.values.push_back(from.values[place]);
}

Constant start(const Constant& like, const Dims& dims) {
  if (like.type == Type::text) fail("it computes with strings");
  Constant result{.type = like.type, .dims = dims, .per_row = like.per_row, .code = like.code};
  result.values.reserve(count(dims));
  return result;
}

Constant pick(const Constant& source, const Dims& dims, const std::vector<std::uint32_t>& places) {
  Constant result = start(source, dims);
  for (const std::uint32_t place : places) append(result, source, place);
  return result;
}

/// A direct transpose would touch every page of its result at once. Here bands of rows are transposed one by
/// one, and then interleaved, so that each pass can release what it has read.
std::vector<double> transposed_matrix(std::vector<double> matrix, std::size_t rows, std::size_t columns) {
  constexpr std::size_t pieces = 16;
  constexpr std::size_t rows_in_cache = 32;
  std::vector<std::vector<double>> bands;
  for (std::size_t top = 0; top < rows; top += ceil_div(rows, pieces)) {
    const std::size_t height = std::min(ceil_div(rows, pieces), rows - top);
    const std::span<double> from = std::span(matrix).subspan(top * columns, height * columns);
    std::vector<double>& band = bands.emplace_back(from.size());
    for (std::size_t first = 0; first < height; first += rows_in_cache) {
      for (std::size_t column = 0; column < columns; ++column) {
        for (std::size_t row = first; row < std::min(height, first + rows_in_cache); ++row)
          band[column * height + row] = from[row * columns + column];
      }
    }
    release_pages(from);
  }
  std::vector<double> result;
  reserve_pages(result, matrix.size() + rows);
  for (std::size_t left = 0; left < columns; left += ceil_div(columns, pieces)) {
    const std::size_t width = std::min(ceil_div(columns, pieces), columns - left);
    const auto part = [&](std::vector<double>& band, std::size_t first, std::size_t count) {
      return std::span(band).subspan(first * (band.size() / columns), count * (band.size() / columns));
    };
    for (std::size_t column = left; column < left + width; ++column) {
      for (std::vector<double>& band : bands) {
        const std::span<double> run = part(band, column, 1);
        result.insert(result.end(), run.begin(), run.end());
      }
    }
    for (std::vector<double>& band : bands) release_pages(part(band, left, width));
  }
  return result;
}

/// Moves the first axis, of length `first`, to the end, as a convolution's filters need. `places` says where
/// each element of the result's other axes lies in one slice of the source.
std::vector<double> with_first_axis_last(const std::vector<double>& source, std::size_t first,
                                         const std::vector<std::uint32_t>& places) {
  constexpr std::size_t slices_in_cache = 8;
  std::vector<double> result;
  // A bias for each filter may follow.
  reserve_pages(result, source.size() + first);
  result.resize(source.size());
  for (std::size_t start = 0; start < first; start += slices_in_cache) {
    for (std::size_t k = 0; k < places.size(); ++k) {
      for (std::size_t slice = start; slice < std::min(first, start + slices_in_cache); ++slice)
        result[k * first + slice] = source[slice * places.size() + places[k]];
    }
  }
  return result;
}

}  // namespace

Type type_of(std::int64_t code) {
  switch (code) {
    case float32_code: return Type::f32;
    case 8: return Type::text;
    case 9: return Type::boolean;
    case float64_code: return Type::f64;
    default: return (code >= 2 && code <= 7) || code == 12 || code == 13 ? Type::integer : Type::other;
  }
}

void Constant::require_known() const {
  if (std::ranges::count(by_rows, true) > 0) fail("it computes with the count of rows");
  if (std::ranges::count(plus_row, true) > 0) fail("it computes with the numbers of the rows");
  if (type == Type::text) fail("it computes with strings");
}

std::int64_t Constant::integer(std::size_t index) const {
  const double value = values[index];
  if (value != std::floor(value)) fail("it has {} where a whole number belongs", value);
  return static_cast<std::int64_t>(std::clamp(value, -0x1p61, 0x1p61));
}

Integers Constant::integers() const {
  require_known();
  Integers result(values.size());
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = integer(i);
  return result;
}

Constant scalar(double value, Type type) { return {type, {}, {value}}; }

Constant list(std::vector<double> values, Type type) { return {type, {values.size()}, std::move(values)}; }

Constant text(std::string value) { return {Type::text, {}, {0}, {std::move(value)}}; }

Constant reshaped(Constant source, Dims dims) {
  source.dims = std::move(dims);
  return source;
}

Dims stored_dims(const TensorOrigin& origin) {
  return origin.axes.empty() ? origin.dims : permuted(origin.dims, origin.axes);
}

TensorOrigin sliced(TensorOrigin origin, std::size_t stored_axis, std::size_t start, std::size_t length) {
  const std::size_t axis = origin.axes.empty() ? stored_axis : origin.axes[stored_axis];
  if (length == origin.dims[axis]) return origin;
  if (origin.whole > 0 && origin.axis != axis) return {};
  if (origin.whole == 0) origin.whole = origin.dims[axis];
  origin.axis = axis;
  origin.start += start;
  origin.dims[axis] = length;
  return origin;
}

bool is_run(const Dims& places) {
  const auto jumps = [](std::size_t place, std::size_t next) { return next != place + 1; };
  return !places.empty() && std::ranges::adjacent_find(places, jumps) == places.end();
}

bool is_uniform(const std::vector<double>& values) {
  return !values.empty() && std::ranges::count(values, values[0]) == std::ssize(values);
}

bool looks_like_mask(const std::vector<double>& values) {
  return !is_uniform(values) &&
         std::ranges::all_of(values, [](double value) { return value == 0 || value == 1 || value <= -1e3; });
}

std::size_t Budget::spend(std::size_t values) {
  if (values > left_) fail("working out the model's constants takes far more values than its files hold");
  left_ -= values;
  return values;
}

std::size_t count(std::span<const std::size_t> dims) {
  if (dims.size() > most_axes) fail("a tensor has {} axes; the limit is {}", dims.size(), most_axes);
  std::size_t size = 1;
  for (const std::size_t dim : dims) size = saturating_product({size, std::max<std::size_t>(dim, 1)});
  if (size > limits::weights) {
    fail("the shape {} is past the limit of {} values", dims_text({dims.begin(), dims.end()}),
         limits::weights);
  }
  return std::ranges::count(dims, 0U) > 0 ? 0 : size;
}

std::string dims_text(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

Dims in_order(std::size_t size) {
  Dims indices(size);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Dims with_rank(Dims dims, std::size_t rank) {
  dims.insert(dims.begin(), std::max(rank, dims.size()) - dims.size(), 1);
  return dims;
}

Dims with_rows_first(Dims dims, std::size_t axis) {
  const auto place = dims.begin() + static_cast<std::ptrdiff_t>(axis);
  if (axis > 0) std::rotate(dims.begin(), place, place + 1);
  return dims;
}

Dims permuted(const Dims& dims, const Dims& axes) {
  Dims result;
  for (const std::size_t axis : axes) result.push_back(dims[axis]);
  return result;
}

Dims broadcast_dims(const Dims& a, const Dims& b) {
  Dims result = with_rank(a, b.size());
  const Dims other = with_rank(b, a.size());
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != result[axis])
      fail("the shapes {} and {} do not broadcast", dims_text(a), dims_text(b));
  }
  count(result);
  return result;
}

std::vector<std::uint32_t> broadcast_places(const Dims& from, const Dims& to, Budget& budget) {
  if (broadcast_dims(from, to) != to) fail("the shape {} does not fit {}", dims_text(from), dims_text(to));
  const Dims aligned = with_rank(from, to.size());
  Dims strides = strides_of(aligned);
  for (std::size_t axis = 0; axis < to.size(); ++axis) strides[axis] *= aligned[axis] == 1 ? 0 : 1;
  return strided_places(to, strides, budget);
}

Constant broadcast(const Constant& source, const Dims& dims, Budget& budget) {
  return pick(source, dims, broadcast_places(source.dims, dims, budget));
}

Constant transpose(Constant source, const Dims& axes, Budget& budget) {
  const Dims dims = permuted(source.dims, axes);
  TensorOrigin origin = source.origin;
  const Dims before = origin.axes.empty() ? in_order(origin.dims.size()) : origin.axes;
  // After a reshape, the file's axes are no longer those that move.
  if (stored_dims(origin) == source.dims) {
    origin.axes = permuted(before, axes);
  } else {
    origin = {};
  }
  const bool is_plain = source.type != Type::text && source.by_rows.empty() && source.plus_row.empty() &&
                        !source.values.empty();
  const Dims strides = permuted(strides_of(source.dims), axes);
  Constant result{source.type, dims};
  if (!is_plain || axes.size() < 2 || axes.back() != 0) {
    result = pick(source, dims, strided_places(dims, strides, budget));
  } else if (axes.size() == 2) {
    budget.spend(source.values.size());
    result.values = transposed_matrix(std::move(source.values), source.dims[0], source.dims[1]);
  } else {
    budget.spend(source.values.size() - source.values.size() / dims.back());
    result.per_row = source.per_row;
    result.values = with_first_axis_last(source.values, dims.back(),
                                         strided_places({dims.begin(), dims.end() - 1}, strides, budget));
  }
  result.code = source.code;
  result.origin = std::move(origin);
  return result;
}

Constant take(const Constant& source, std::size_t axis, const Dims& indices, Budget& budget) {
  Dims dims = source.dims;
  dims[axis] = indices.size();
  const std::size_t size = budget.spend(count(dims));
  const std::size_t inner = strides_of(dims)[axis];
  Constant result = start(source, dims);
  for (std::size_t outer = 0; result.values.size() < size; ++outer) {
    for (const std::size_t index : indices) {
      for (std::size_t i = 0; i < inner; ++i)
        append(result, source, (outer * source.dims[axis] + index) * inner + i);
    }
  }
  if (!source.origin.name.empty() && stored_dims(source.origin) == source.dims && is_run(indices))
    result.origin = sliced(source.origin, axis, indices[0], indices.size());
  return result;
}

Constant reduce(const Constant& source, const Dims& axes, Reduce how, Budget& budget) {
  Constant result{.type = source.type, .dims = source.dims, .code = source.code};
  for (const std::size_t axis : axes) result.dims[axis] = 1;
  result.values.resize(budget.spend(count(result.dims)), how == Reduce::max   ? -HUGE_VAL
                                                         : how == Reduce::min ? HUGE_VAL
                                                                              : 0);
  const std::vector<std::uint32_t> places = broadcast_places(result.dims, source.dims, budget);
  for (std::size_t i = 0; i < places.size(); ++i) {
    double& total = result.values[places[i]];
    const double value = source.values[i];
    if (how == Reduce::sum || how == Reduce::mean) {
      total += value;
    } else if (std::isnan(value) || (how == Reduce::max ? value > total : value < total)) {
      total = value;
    }
  }
  for (double& total : result.values)
    total /= how == Reduce::mean ? static_cast<double>(count(permuted(source.dims, axes))) : 1;
  return result;
}

Constant concat(const std::vector<const Constant*>& parts, std::size_t axis, Budget& budget) {
  Dims dims = parts[0]->dims;
  dims[axis] = 0;
  for (const Constant* part : parts) dims[axis] += part->dims[axis];
  const std::size_t size = budget.spend(count(dims));
  const std::size_t inner = strides_of(dims)[axis];
  Constant result = start(*parts[0], dims);
  for (std::size_t outer = 0; result.values.size() < size; ++outer) {
    budget.spend(parts.size());
    for (const Constant* part : parts) {
      const std::size_t run = part->dims[axis] * inner;
      for (std::size_t i = 0; i < run; ++i) append(result, *part, outer * run + i);
    }
  }
  return result;
}

}  // namespace flatnet::onnx
