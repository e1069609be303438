// The operators that take or put values at places that a tensor lists.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

Dims joined(Dims first, std::span<const std::size_t> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Rows from_the_start(Composer& composer, const Rows& places, std::size_t size) {
  return composer.map(places, "x < 0 ? x + c : x", static_cast<double>(size));
}

/// Of `data` along an axis, in which `places` is 1 long; the others broadcast. A place outside it gives NaN.
Rows pick(const Call& call, const Rows& data, const Rows& places, std::size_t axis) {
  const std::string formula = fmt::format("a == b ? c : a >= 0 && a < {} ? 0 : 0 / 0", data.dims[axis]);
  const Rows chosen = call.composer.combine(formula, {from_the_start(call.composer, places, data.dims[axis]),
                                                      places_along(call, data.dims, axis), data});
  return call.composer.reduce(chosen, {axis}, Reduce::sum);
}

Dims with_axis(Dims dims, std::size_t axis, std::size_t size) {
  dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), size);
  return dims;
}

Value gather_elements(Call& call) {
  Composer& composer = call.composer;
  const Dims shape = call.dims(1);
  if (shape.size() != call.dims(0).size()) fail("its data and its indices differ in their axes");
  const std::size_t axis = index_in(call.integer("axis", 0), shape.size());
  const bool is_lookup = !call.has_rows(0) && axis == 0;
  if (is_lookup) require_exact(composer, call.weights(0));
  Rows data = is_lookup ? composer.constant_rows(call.dims(0), call.weights(0).values) : call.as_rows(0);
  const Rows places = call.as_rows(1);
  if (!call.one_row() && !is_lookup && (axis == 0 || data.dims[0] != places.dims[0])) mixes_rows();
  for (std::size_t other = 0; other < shape.size(); ++other) {
    if (other == axis) continue;
    if (places.dims[other] > data.dims[other]) fail("its indices {} do not fit its data", dims_text(shape));
    data = composer.take(data, other, in_order(places.dims[other]));
  }
  const Rows picked = pick(call, composer.reshape(data, with_axis(data.dims, axis, 1)),
                           composer.reshape(places, with_axis(places.dims, axis + 1, 1)), axis + 1);
  return composer.reshape(picked, places.dims);
}

/// The constant coordinates of GatherND or ScatterND, for one row.
struct Coordinates {
  Dims shape;          ///< Without the last axis, which lists a place's coordinates.
  std::size_t length;  ///< Of that axis.
  Dims cells{};        ///< Of the data, in order, that all the places stand for.
};

/// With a fixed count of rows, coordinates that start with each row's number are a plain constant.
Constant numbered_by_rows(const Call& call, const Constant& all) {
  const std::size_t rows = call.context.batch;
  if (all.dims.size() < 2 || all.dims[0] != rows || all.per_row) return all;
  Constant first = take(all, 0, {0}, call.budget);
  first.per_row = true;
  first.plus_row.resize(first.values.size());
  for (std::size_t i = 0; i < all.values.size(); ++i) {
    const std::size_t row = i / first.values.size();
    const bool leads = first.plus_row[i % first.values.size()] = i % all.dims.back() == 0;
    if (all.values[i] != first.values[i % first.values.size()] + static_cast<double>(leads ? row : 0))
      return all;
  }
  return first;
}

/// It moves the call's axis of rows to where the values at these places have it.
Coordinates coordinates_in(Call& call, const Dims& data) {
  if (!call.is_constant(1)) fail("its indices must be constants");
  Constant indices = *std::get<Shared>(call.value(1));
  call.budget.spend(indices.values.size());
  if (indices.dims.empty() || indices.dims.back() == 0 || indices.dims.back() > data.size() ||
      std::ranges::count(indices.by_rows, true) > 0)
    fail("its indices {} do not fit its data", dims_text(indices.dims));
  const std::size_t length = indices.dims.back();
  const bool holds_rows = (call.has_rows(0) || call.node.op == "ScatterND") && !call.one_row();
  const bool names_rows = holds_rows && call.rows_axis < length;
  if (names_rows) indices = numbered_by_rows(call, indices);
  if (names_rows != indices.per_row ||
      (names_rows && (call.rows_axis != 0 || data[0] != 1 || indices.dims.size() < 2)))
    mixes_rows();
  Coordinates result{{indices.dims.begin(), indices.dims.end() - 1}, length};
  const std::size_t inner = count(std::span(data).subspan(length));
  for (std::size_t start = 0; start < indices.values.size(); start += length) {
    std::size_t place = 0;
    for (std::size_t axis = 0; axis < length; ++axis) {
      if (indices.numbers_rows(start + axis) != (names_rows && axis == 0) ||
          (names_rows && axis == 0 && indices.values[start] != 0))
        mixes_rows();
      place = place * data[axis] + index_in(indices.integer(start + axis), data[axis], "index");
    }
    for (std::size_t cell = 0, cells = call.budget.spend(inner); cell < cells; ++cell)
      result.cells.push_back(place * inner + cell);
  }
  if (holds_rows && !names_rows) call.rows_axis += result.shape.size() - length;
  return result;
}

/// One place among the first axes of `dims`, from computed coordinates along the last axis of x.
Rows flat_places(const Call& call, const Rows& x, std::span<const std::size_t> dims) {
  Composer& composer = call.composer;
  const std::size_t last = x.rank() - 1;
  if (x.dims[last] == 1) return x;
  Rows places = composer.filled(composer.take(x, last, {0}), 0);
  for (std::size_t axis = 0; axis < x.dims[last]; ++axis) {
    places = composer.combine(fmt::format("b >= 0 && b < {0} ? a * {0} + b : 0 / 0", dims[axis]),
                              {places, from_the_start(composer, composer.take(x, last, {axis}), dims[axis])});
  }
  return places;
}

Value gather_at_coordinates(Call& call) {
  Composer& composer = call.composer;
  const Dims data = call.dims(0);
  const auto shared = static_cast<std::size_t>(call.integer("batch_dims", 0));
  if (shared == 0 && call.is_constant(1)) {
    call.follow_rows();
    const Coordinates at = coordinates_in(call, data);
    const Dims dims = joined(at.shape, std::span(data).subspan(at.length));
    if (call.has_rows(0))
      return composer.reshape(composer.take(composer.reshape(call.rows(0), {count(data)}), 0, at.cells),
                              dims);
    const Constant all = reshaped(call.weights(0), {call.weights(0).values.size()});
    return share(reshaped(take(all, 0, at.cells, call.budget), dims));
  }
  const Rows indices = call.as_rows(1);
  if (shared >= indices.rank() || shared + indices.dims.back() > data.size())
    fail("its indices {} do not fit its data", dims_text(indices.dims));
  if (indices.rank() == 1 && !call.one_row()) mixes_rows();
  const auto named = std::span(data).subspan(shared, indices.dims.back());
  const auto rest = std::span(data).subspan(shared + named.size());
  const Dims dims = joined({indices.dims.begin(), indices.dims.end() - 1}, rest);
  const Rows places = flat_places(call, indices, named);
  if (shared == 0 && !call.has_rows(0)) {
    Constant table = reshaped(call.weights(0), {count(named), count(rest)});
    return composer.reshape(look_up(call, std::move(table), places, call.is_fixed(0)), dims);
  }
  if (shared == 0 && !call.one_row()) mixes_rows();
  const Rows values = call.as_rows(0);
  if (!std::ranges::equal(std::span(values.dims).first(shared), std::span(indices.dims).first(shared)))
    fail("its indices {} do not fit its data", dims_text(indices.dims));
  const std::size_t outer = count(std::span(values.dims).first(shared));
  return composer.reshape(pick(call, composer.reshape(values, {outer, 1, count(named), count(rest)}),
                               composer.reshape(places, {outer, count(places.dims) / outer, 1, 1}), 2),
                          dims);
}

Value scatter_at_coordinates(Call& call) {
  if (call.text("reduction", "none") != "none") fail("it has a reduction");
  Composer& composer = call.composer;
  const Rows data = call.as_rows(0);
  call.follow_rows();
  const Coordinates at = coordinates_in(call, data.dims);
  const Rows updates = call.as_rows(2);
  if (call.rows_axis_of(2) != call.rows_axis) mixes_rows();
  if (updates.dims != joined(at.shape, std::span(data.dims).subspan(at.length)))
    fail("its updates {} do not fit its indices", dims_text(updates.dims));
  call.follow_rows();
  Dims places = in_order(call.budget.spend(count(data.dims)));
  for (std::size_t i = 0; i < at.cells.size(); ++i) places[at.cells[i]] = places.size() + i;
  const Rows both = composer.concat(
      {composer.reshape(data, {places.size()}), composer.reshape(updates, {at.cells.size()})}, 0);
  return composer.reshape(composer.take(both, 0, places), data.dims);
}

Value scatter_elements(Call& call) {
  if (call.text("reduction", "none") != "none") fail("it has a reduction");
  Composer& composer = call.composer;
  Rows result = call.as_rows(0);
  const Rows updates = call.as_rows(2);
  const std::size_t axis = index_in(call.integer("axis", 0), result.rank());
  call.keep_rows_apart(result, axis);
  const Rows places = from_the_start(composer, call.as_rows(1), result.dims[axis]);
  Dims dims = result.dims;
  if (updates.rank() == dims.size()) dims[axis] = updates.dims[axis];
  if (updates.dims != dims || places.dims != dims)
    fail("its updates {} do not span its data {}", dims_text(updates.dims), dims_text(result.dims));
  const Rows all = places_along(call, result.dims, axis);
  const std::string formula = fmt::format("a >= 0 && a < {} ? a == b : 0 / 0", result.dims[axis]);
  for (std::size_t update = 0; update < dims[axis]; ++update) {
    const Rows is_named = composer.combine(formula, {composer.take(places, axis, {update}), all});
    result = composer.combine("a == 1 ? b : a == 0 ? c : a",
                              {is_named, composer.take(updates, axis, {update}), result});
  }
  return result;
}

Value one_hot(Call& call) {
  Composer& composer = call.composer;
  call.element = call.element_of(2);
  const std::vector<double>& values = call.weights(2).values;
  const double depth = std::trunc(call.real(1, "", 0));
  if (values.size() != 2 || !std::isfinite(values[0] + values[1]) || !(depth >= 1) || depth > 0x1p24)
    fail("its depth or its values are not valid");
  const auto size = static_cast<std::size_t>(depth);
  Rows places = call.rows(0);
  const std::size_t axis = index_in(call.integer("axis", -1), places.rank() + 1);
  if (axis == 0 && !call.one_row()) mixes_rows();
  if (call.element_of(0).type != Type::integer) places = composer.map(places, truncated);
  places = composer.reshape(from_the_start(composer, places, size), with_axis(places.dims, axis, 1));
  Dims dims = places.dims;
  dims[axis] = size;
  return composer.combine(fmt::format("a == b ? {} : {}", values[1], values[0]),
                          {places, places_along(call, dims, axis)});
}

}  // namespace

Rows look_up(const Call& call, Constant table, const Rows& places, bool fixed) {
  table.require_known();
  if (table.values.empty() || table.dims.empty()) fail("its table has no entries");
  Composer& composer = call.composer;
  const std::size_t entries = table.dims[0];
  const bool is_whole = table.type == Type::integer || table.type == Type::boolean;
  require_exact(composer, table);
  const Layer layer{
      .kind = LayerKind::embedding,
      .sources = {composer.layer_of(from_the_start(composer, places, entries), {count(places.dims)})},
      .frozen = fixed || is_whole,
      .entries = entries,
      .features = table.values.size() / entries};
  const Dims dims = joined(places.dims, std::span(table.dims).subspan(1));
  return stored_in_order(
      composer.append(
          {.layer = layer, .weights = std::move(table.values), .origin = {.factors = table.origin}}),
      dims);
}

Value gather_at_computed_places(Call& call) {
  Composer& composer = call.composer;
  const Dims data = call.dims(0);
  const std::size_t axis = index_in(call.integer("axis", 0), data.size());
  const Rows places = call.rows(1);
  const auto before = std::span(data).first(axis);
  const auto after = std::span(data).subspan(axis + 1);
  if (call.has_rows(0)) {
    if (!call.one_row()) mixes_rows();
    const Rows picked =
        pick(call, composer.reshape(call.rows(0), {count(before), 1, data[axis], count(after)}),
             composer.reshape(places, {1, count(places.dims), 1, 1}), 2);
    return composer.reshape(picked, joined(joined({before.begin(), before.end()}, places.dims), after));
  }
  call.follow_rows(1);
  if (axis == 0) return look_up(call, call.take_constant(0), places, call.is_fixed(0));
  if (!call.one_row() && places.dims[call.rows_axis] != 1) mixes_rows();
  Dims to_front = in_order(data.size());
  std::rotate(to_front.begin(), to_front.begin() + static_cast<std::ptrdiff_t>(axis),
              to_front.begin() + static_cast<std::ptrdiff_t>(axis + 1));
  const Rows found =
      look_up(call, transpose(call.weights(0), to_front, call.budget), places, call.is_fixed(0));
  Dims back = in_order(found.rank());
  std::rotate(back.begin(), back.begin() + static_cast<std::ptrdiff_t>(places.rank()),
              back.begin() + static_cast<std::ptrdiff_t>(places.rank() + axis));
  call.rows_axis += call.one_row() ? 0 : axis;
  return transpose(found, back);
}

void add_index_operators(Operators& operators) {
  operators.insert({{"GatherElements", gather_elements},
                    {"GatherND", gather_at_coordinates},
                    {"ScatterND", scatter_at_coordinates},
                    {"ScatterElements", scatter_elements},
                    {"OneHot", one_hot}});
}

}  // namespace flatnet::onnx
