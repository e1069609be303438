// The operators that gather or scatter values at indices which a tensor lists, and OneHot.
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

/// Turns negative indices, which count from the end, into ordinary ones.
Rows from_the_start(LayerBuilder& builder, const Rows& places, std::size_t size) {
  return builder.map(places, "x < 0 ? x + c : x", static_cast<double>(size));
}

/// Returns the elements of `data` at computed indices along an axis. `places` is 1 long in that axis, and the
/// other axes are broadcast. An index out of range gives NaN.
Rows pick(const Call& call, const Rows& data, const Rows& places, std::size_t axis) {
  const std::string formula = fmt::format("a == b ? c : a >= 0 && a < {} ? 0 : 0 / 0", data.dims[axis]);
  const Rows chosen = call.builder.combine(formula, {from_the_start(call.builder, places, data.dims[axis]),
                                                     places_along(call, data.dims, axis), data});
  return call.builder.reduce(chosen, {axis}, Reduce::sum);
}

Dims with_axis(Dims dims, std::size_t axis, std::size_t size) {
  dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), size);
  return dims;
}

Value gather_elements(Call& call) {
  LayerBuilder& builder = call.builder;
  const Dims shape = call.dims(1);
  if (shape.size() != call.dims(0).size()) fail("its data and its indices differ in their axes");
  const std::size_t axis = index_in(call.integer("axis", 0), shape.size());
  const bool is_lookup = !call.has_rows(0) && axis == 0;
  if (is_lookup) require_exact(builder, call.weights(0));
  Rows data = is_lookup ? builder.constant_rows(call.dims(0), call.weights(0).values) : call.as_rows(0);
  const Rows places = call.as_rows(1);
  if (!call.one_row() && !is_lookup && (axis == 0 || data.dims[0] != places.dims[0])) mixes_rows();
  for (std::size_t other = 0; other < shape.size(); ++other) {
    if (other == axis) continue;
    if (places.dims[other] > data.dims[other]) fail("its indices {} do not fit its data", dims_text(shape));
    data = builder.take(data, other, in_order(places.dims[other]));
  }
  const Rows picked = pick(call, builder.reshape(data, with_axis(data.dims, axis, 1)),
                           builder.reshape(places, with_axis(places.dims, axis + 1, 1)), axis + 1);
  return builder.reshape(picked, places.dims);
}

/// The constant coordinates of GatherND or ScatterND, for one row.
struct Coordinates {
  Dims shape;          ///< The shape of the indices without their last axis, which lists coordinates.
  std::size_t length;  ///< The length of that last axis.
  Dims elements{};     ///< The flat indices of the data's elements that the coordinates select, in order.
};

/// With a fixed batch size, coordinates that start with each row's index are a plain constant. This returns
/// one row's part of such a constant, and any other unchanged.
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

/// Reads the node's constant coordinates, and sets `call.rows_axis` to the batch axis of the selected values.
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
    for (std::size_t element = 0, elements = call.budget.spend(inner); element < elements; ++element)
      result.elements.push_back(place * inner + element);
  }
  if (holds_rows && !names_rows) call.rows_axis += result.shape.size() - length;
  return result;
}

/// Returns flat indices into the first axes of `dims`, from computed coordinates along the last axis of x.
Rows flat_places(const Call& call, const Rows& x, std::span<const std::size_t> dims) {
  LayerBuilder& builder = call.builder;
  const std::size_t last = x.rank() - 1;
  if (x.dims[last] == 1) return x;
  Rows places = builder.filled(builder.take(x, last, {0}), 0);
  for (std::size_t axis = 0; axis < x.dims[last]; ++axis) {
    places = builder.combine(fmt::format("b >= 0 && b < {0} ? a * {0} + b : 0 / 0", dims[axis]),
                             {places, from_the_start(builder, builder.take(x, last, {axis}), dims[axis])});
  }
  return places;
}

Value gather_at_coordinates(Call& call) {
  LayerBuilder& builder = call.builder;
  const Dims data = call.dims(0);
  const auto shared = static_cast<std::size_t>(call.integer("batch_dims", 0));
  if (shared == 0 && call.is_constant(1)) {
    call.follow_rows();
    const Coordinates at = coordinates_in(call, data);
    const Dims dims = joined(at.shape, std::span(data).subspan(at.length));
    if (call.has_rows(0))
      return builder.reshape(builder.take(builder.reshape(call.rows(0), {count(data)}), 0, at.elements),
                             dims);
    const Constant all = reshaped(call.weights(0), {call.weights(0).values.size()});
    return share(reshaped(take(all, 0, at.elements, call.budget), dims));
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
    Constant lookup = reshaped(call.weights(0), {count(named), count(rest)});
    return builder.reshape(look_up(call, std::move(lookup), places, call.is_fixed(0)), dims);
  }
  if (shared == 0 && !call.one_row()) mixes_rows();
  const Rows values = call.as_rows(0);
  if (!std::ranges::equal(std::span(values.dims).first(shared), std::span(indices.dims).first(shared)))
    fail("its indices {} do not fit its data", dims_text(indices.dims));
  const std::size_t outer = count(std::span(values.dims).first(shared));
  return builder.reshape(pick(call, builder.reshape(values, {outer, 1, count(named), count(rest)}),
                              builder.reshape(places, {outer, count(places.dims) / outer, 1, 1}), 2),
                         dims);
}

Value scatter_at_coordinates(Call& call) {
  if (call.text("reduction", "none") != "none") fail("it has a reduction");
  LayerBuilder& builder = call.builder;
  const Rows data = call.as_rows(0);
  call.follow_rows();
  const Coordinates at = coordinates_in(call, data.dims);
  const Rows updates = call.as_rows(2);
  if (call.rows_axis_of(2) != call.rows_axis) mixes_rows();
  if (updates.dims != joined(at.shape, std::span(data.dims).subspan(at.length)))
    fail("its updates {} do not fit its indices", dims_text(updates.dims));
  call.follow_rows();
  Dims places = in_order(call.budget.spend(count(data.dims)));
  for (std::size_t i = 0; i < at.elements.size(); ++i) places[at.elements[i]] = places.size() + i;
  const Rows both = builder.concat(
      {builder.reshape(data, {places.size()}), builder.reshape(updates, {at.elements.size()})}, 0);
  return builder.reshape(builder.take(both, 0, places), data.dims);
}

Value scatter_elements(Call& call) {
  if (call.text("reduction", "none") != "none") fail("it has a reduction");
  LayerBuilder& builder = call.builder;
  Rows result = call.as_rows(0);
  const Rows updates = call.as_rows(2);
  const std::size_t axis = index_in(call.integer("axis", 0), result.rank());
  call.keep_rows_apart(result, axis);
  const Rows places = from_the_start(builder, call.as_rows(1), result.dims[axis]);
  Dims dims = result.dims;
  if (updates.rank() == dims.size()) dims[axis] = updates.dims[axis];
  if (updates.dims != dims || places.dims != dims)
    fail("its updates {} do not span its data {}", dims_text(updates.dims), dims_text(result.dims));
  const Rows all = places_along(call, result.dims, axis);
  const std::string formula = fmt::format("a >= 0 && a < {} ? a == b : 0 / 0", result.dims[axis]);
  for (std::size_t update = 0; update < dims[axis]; ++update) {
    const Rows is_named = builder.combine(formula, {builder.take(places, axis, {update}), all});
    result = builder.combine("a == 1 ? b : a == 0 ? c : a",
                             {is_named, builder.take(updates, axis, {update}), result});
  }
  return result;
}

Value one_hot(Call& call) {
  LayerBuilder& builder = call.builder;
  call.result_type = call.type_of_input(2);
  const std::vector<double>& values = call.weights(2).values;
  const double depth = std::trunc(call.real(1, "", 0));
  if (values.size() != 2 || !std::isfinite(values[0] + values[1]) || !(depth >= 1) || depth > 0x1p24)
    fail("its depth or its values are not valid");
  const auto size = static_cast<std::size_t>(depth);
  Rows places = call.rows(0);
  const std::size_t axis = index_in(call.integer("axis", -1), places.rank() + 1);
  if (axis == 0 && !call.one_row()) mixes_rows();
  if (call.type_of_input(0).type != Type::integer) places = builder.map(places, truncated);
  places = builder.reshape(from_the_start(builder, places, size), with_axis(places.dims, axis, 1));
  Dims dims = places.dims;
  dims[axis] = size;
  return builder.combine(fmt::format("a == b ? {} : {}", values[1], values[0]),
                         {places, places_along(call, dims, axis)});
}

}  // namespace

Rows look_up(const Call& call, Constant lookup, const Rows& places, bool fixed) {
  lookup.require_known();
  if (lookup.values.empty() || lookup.dims.empty()) fail("its table has no entries");
  LayerBuilder& builder = call.builder;
  const std::size_t entries = lookup.dims[0];
  const bool is_whole = lookup.type == Type::integer || lookup.type == Type::boolean;
  require_exact(builder, lookup);
  const Rows step = places.step();
  const Layer layer{.kind = LayerKind::embedding,
                    .sources = {builder.layer_of(from_the_start(builder, step, entries), {count(step.dims)})},
                    .frozen = fixed || is_whole,
                    .entries = entries,
                    .features = lookup.values.size() / entries};
  const Dims dims = joined(step.dims, std::span(lookup.dims).subspan(1));
  return stored_in_order(
             builder.append(
                 {.layer = layer, .weights = std::move(lookup.values), .origin = {.factors = lookup.origin}}),
             dims)
      .at_steps_of(places);
}

Value gather_at_computed_places(Call& call) {
  LayerBuilder& builder = call.builder;
  const Dims data = call.dims(0);
  const std::size_t axis = index_in(call.integer("axis", 0), data.size());
  const Rows places = call.rows(1);
  const auto before = std::span(data).first(axis);
  const auto after = std::span(data).subspan(axis + 1);
  if (call.has_rows(0)) {
    if (!call.one_row()) mixes_rows();
    const Rows picked =
        pick(call, builder.reshape(call.rows(0), {count(before), 1, data[axis], count(after)}),
             builder.reshape(places, {1, count(places.dims), 1, 1}), 2);
    return builder.reshape(picked, joined(joined({before.begin(), before.end()}, places.dims), after));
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
                    {"Scatter", scatter_elements},
                    {"ScatterElements", scatter_elements},
                    {"OneHot", one_hot}});
}

}  // namespace flatnet::onnx
