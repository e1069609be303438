// The operators that make constants, read shapes, and reshape, slice, join or pad tensors. Much of the code
// follows the batch axis, and declines a node that would mix rows.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/onnx/scores.hpp"

namespace flatnet::onnx {
namespace {

bool is_label(const Call& call) { return std::holds_alternative<Label>(call.value(0)); }

Value with_dims(const Call& call, const Value& value, const Dims& dims) {
  if (const auto* x = std::get_if<Rows>(&value)) return call.builder.reshape(*x, dims);
  if (const Scores* scores = scores_in(value)) {
    if (count(dims) != count(scores->dims))
      fail("a row of {} cannot become {}", dims_text(scores->dims), dims_text(dims));
    Scores result = *scores;
    result.dims = dims;
    return share(std::move(result));
  }
  const Constant& source = *std::get<Shared>(value);
  if (count(dims) != call.budget.spend(source.values.size()))
    fail("the shape {} cannot become {}", dims_text(source.dims), dims_text(dims));
  return share(reshaped(source, dims));
}

Value first_input(const Call& call) { return call.is_constant(0) ? call.value(0) : call.rows(0); }

/// Gives the first input these dims. A constant stays one, unless it must be `computed`.
Value first_with_dims(const Call& call, const Dims& dims, bool computed = false) {
  if (scores_in(call.value(0)) != nullptr) return with_dims(call, call.value(0), dims);
  return with_dims(call, computed ? call.rows(0) : first_input(call), dims);
}

/// Whether the first input has a batch axis that must be kept.
bool holds_rows(const Call& call) { return call.has_rows(0) && !call.one_row(); }
bool is_rows_axis(const Call& call, std::size_t axis) { return axis == call.rows_axis && holds_rows(call); }

Value constant(Call& call) {
  for (const char* name :
       {"value", "value_float", "value_floats", "value_int", "value_ints", "value_strings"}) {
    if (const Constant* value = call.attribute(name)) return share(*value);
  }
  fail("it holds no dense tensor");
}

Value shape(Call& call) {
  const Dims dims = call.dims(0);
  Constant whole = list({dims.begin(), dims.end()});
  if (const std::size_t axis = call.rows_axis_of(0); holds_rows(call)) {
    whole.values[axis] *= static_cast<double>(std::max<std::size_t>(call.context.batch, 1));
    whole.by_rows.resize(dims.size());
    whole.by_rows[axis] = call.context.batch == 0;
  }
  const auto rank = std::ssize(dims);
  const auto bound = [&](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + rank : at, 0, rank);
  };
  Dims axes;
  for (auto axis = bound(call.integer("start", 0)); axis < bound(call.integer("end", rank)); ++axis)
    axes.push_back(static_cast<std::size_t>(axis));
  return share(take(whole, 0, axes, call.budget));
}

Value size(Call& call) {
  Constant result = scalar(static_cast<double>(count(call.dims(0))), Type::integer);
  call.rows_axis_of(0);
  if (holds_rows(call)) {
    result.values[0] *= static_cast<double>(std::max<std::size_t>(call.context.batch, 1));
    result.by_rows = {call.context.batch == 0};
  }
  return share(std::move(result));
}

/// Returns an entry of a shape. If `of_rows`, it is the batch axis, and is divided by the batch size.
std::size_t size_in(const Call& call, const Constant& shape, std::size_t axis, bool of_rows) {
  if (shape.integer(axis) < 0) fail("it has the size {}", shape.integer(axis));
  const auto size = static_cast<std::size_t>(shape.integer(axis));
  const std::size_t batch = call.context.batch;
  if (shape.counts_rows(axis) != (of_rows && batch == 0)) mixes_rows();
  if (!of_rows || batch == 0) return size;
  if (size % batch != 0) mixes_rows();
  return size / batch;
}

std::size_t elements_before_rows(const Call& call) {
  return count(std::span<const std::size_t>(call.dims(0)).first(call.rows_axis)) * call.rows_outer;
}

/// Returns the batch axis of the new shape in a Reshape.
std::size_t rows_axis_in(const Call& call, const Constant& wanted) {
  const std::size_t size = wanted.values.size();
  for (std::size_t axis = 0; axis < size; ++axis) {
    if (wanted.counts_rows(axis)) return axis;
  }
  if (call.rows_axis < size && wanted.values[call.rows_axis] == 0) return call.rows_axis;
  // The batch axis is the first that reaches past the elements before the rows, or else the open one.
  auto left = static_cast<double>(elements_before_rows(call));
  std::size_t axis = 0;
  for (; axis + 1 < size && wanted.values[axis] > 0 && wanted.values[axis] <= left; ++axis)
    left /= wanted.values[axis];
  // With an open batch size no fixed size can hold the rows, and the open one may come before them.
  const auto open = std::ranges::find(wanted.values, -1.0);
  return call.context.batch == 0 && open != wanted.values.end()
             ? static_cast<std::size_t>(open - wanted.values.begin())
             : axis;
}

/// Finds the rows in the result of a reshape, whose `rows_axis` is set. They keep the elements before them.
void place_rows(Call& call, const Dims& dims, std::size_t elements_before) {
  const std::size_t outside = count(std::span(dims).first(call.rows_axis));
  if (outside == 0 || elements_before % outside != 0) mixes_rows();
  call.rows_outer = elements_before / outside;
  if (call.rows_outer == 0 || dims[call.rows_axis] % call.rows_outer != 0) mixes_rows();
}

Value reshape(Call& call) {
  if (is_label(call)) return call.value(0);
  const Dims before = call.dims(0);
  const Constant& wanted = call.constant(1);
  Dims dims(call.budget.spend(wanted.values.size()), 1);
  if (holds_rows(call) && dims.empty()) mixes_rows();
  call.follow_rows();
  const std::size_t outer = elements_before_rows(call);
  const std::size_t rows_before = call.rows_axis;
  if (holds_rows(call)) call.rows_axis = rows_axis_in(call, wanted);
  std::optional<std::size_t> open;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (wanted.integer(axis) == -1 && !open) {
      open = axis;
    } else if (wanted.integer(axis) == 0 && call.integer("allowzero", 0) == 0 && axis < before.size()) {
      if (holds_rows(call) && (axis == rows_before) != (axis == call.rows_axis)) mixes_rows();
      dims[axis] = before[axis];
    } else {
      dims[axis] = size_in(call, wanted, axis, is_rows_axis(call, axis));
    }
  }
  if (open && count(dims) > 0) {
    if (holds_rows(call) && count(before) % count(dims) != 0) mixes_rows();
    dims[*open] = count(before) / count(dims);
  }
  if (holds_rows(call)) place_rows(call, dims, outer);
  return first_with_dims(call, dims, call.rows_axis > 0 || outer > 1);
}

Value flatten(Call& call) {
  const Dims dims = call.dims(0);
  const std::int64_t given = call.integer("axis", 1);
  const std::size_t axis = given == std::ssize(dims) ? dims.size() : index_in(given, dims.size());
  if (axis == 0 && holds_rows(call)) mixes_rows();
  const Dims flat{count(std::span(dims).first(axis)), count(std::span(dims).subspan(axis))};
  call.follow_rows();
  const std::size_t outer = elements_before_rows(call);
  call.rows_axis = call.rows_axis < axis || !holds_rows(call) ? 0 : 1;
  if (holds_rows(call)) place_rows(call, flat, outer);
  return first_with_dims(call, flat, outer > 1);
}

Value squeeze(Call& call) {
  if (is_label(call)) return call.value(0);
  const Dims before = call.dims(0);
  const Dims axes = axes_in(call.integers(1, "axes"), before.size());
  call.follow_rows();
  Dims dims;
  Dims gone;
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    const bool of_rows = is_rows_axis(call, axis);
    const bool goes = axes.empty() ? before[axis] == 1 && !of_rows : std::ranges::count(axes, axis) > 0;
    if (goes && of_rows) mixes_rows();
    if (goes && before[axis] == 1) {
      gone.push_back(axis);
    } else {
      dims.push_back(before[axis]);
    }
  }
  call.drop_axes(gone);
  return first_with_dims(call, dims);
}

Value unsqueeze(Call& call) {
  if (is_label(call)) return call.value(0);
  Dims dims = call.dims(0);
  const Integers given = call.integers(1, "axes");
  count(Dims(dims.size() + given.size(), 1));
  Dims axes = axes_in(given, dims.size() + given.size());
  std::ranges::sort(axes);
  call.follow_rows();
  for (const std::size_t axis : axes) call.rows_axis += holds_rows(call) && axis <= call.rows_axis ? 1 : 0;
  const auto widened = [&](Dims sizes, std::size_t size) {
    for (const std::size_t axis : axes) sizes.insert(sizes.begin() + static_cast<std::ptrdiff_t>(axis), size);
    return sizes;
  };
  const auto* padded = std::get_if<Padded>(&call.value(0));
  const bool is_plain_constant = call.is_constant(0) && call.constant_or_null(0)->plus_row.empty();
  if (call.rows_axis > 0 && !is_plain_constant) return first_with_dims(call, widened(dims, 1), true);
  if (padded == nullptr) return first_with_dims(call, widened(dims, 1));
  return Padded{call.builder.reshape(padded->inner, widened(padded->inner.dims, 1)),
                widened(padded->before, 0), widened(padded->after, 0), padded->value};
}

Value permute(Call& call) {
  const std::size_t rank = call.dims(0).size();
  Dims axes = in_order(rank);
  std::ranges::reverse(axes);
  if (call.attribute("perm") != nullptr) axes = axes_in(call.integers("perm"), rank);
  if (axes.size() != rank) fail("it orders {} axes of {}", axes.size(), rank);
  if (!call.has_rows(0)) return share(transpose(call.take_constant(0), axes, call.budget));
  const std::size_t rows_before = call.rows_axis_of(0);
  if (holds_rows(call))
    call.rows_axis = static_cast<std::size_t>(std::ranges::find(axes, rows_before) - axes.begin());
  if (const auto* padded = std::get_if<Padded>(&call.value(0))) {
    return Padded{transpose(padded->inner, axes), permuted(padded->before, axes),
                  permuted(padded->after, axes), padded->value};
  }
  return transpose(call.rows(0), axes);
}

Value select(const Call& call, const Value& value, std::size_t axis, const Dims& indices) {
  if (is_rows_axis(call, axis)) mixes_rows();
  if (const Constant* known = constant_in(value)) return share(take(*known, axis, indices, call.budget));
  return call.builder.take(std::get<Rows>(value), axis, indices);
}

Value gather(Call& call) {
  if (call.has_rows(1)) return gather_at_computed_places(call);
  call.follow_rows();
  Dims dims = call.dims(0);
  const std::size_t axis = index_in(call.integer("axis", 0), dims.size());
  Dims indices;
  for (const std::int64_t index : call.integers(1, ""))
    indices.push_back(index_in(index, dims[axis], "index"));
  const Dims& shape = call.weights(1).dims;
  dims.insert(dims.erase(dims.begin() + static_cast<std::ptrdiff_t>(axis)), shape.begin(), shape.end());
  const Value taken = select(call, first_input(call), axis, indices);
  if (axis < call.rows_axis) call.rows_axis += shape.size() - 1;
  return with_dims(call, taken, dims);
}

/// Returns the ends of a Slice. An end may be a multiple of the batch size, as in torch.roll, which gives the
/// tensor's Size. If it reaches the end of its axis for one row, it does so for any number of rows.
Integers slice_ends(const Call& call, const Dims& dims, const Dims& axes) {
  if (!call.has(2)) return call.integers("ends");
  call.budget.spend(call.constant(2).values.size());
  Constant ends = call.constant(2);
  for (std::size_t i = 0; i < std::min(ends.values.size(), axes.size()); ++i) {
    if (!ends.counts_rows(i) || ends.values[i] < static_cast<double>(dims[axes[i]])) continue;
    ends.values[i] = INT32_MAX;
    ends.by_rows[i] = false;
  }
  return ends.integers();
}

Value slice(Call& call) {
  const Dims dims = call.dims(0);
  const Integers starts = call.integers(1, "starts");
  Dims axes = axes_in(call.integers(3, "axes"), dims.size());
  Integers steps = call.integers(4, "");
  if (axes.empty()) axes = in_order(std::min(starts.size(), dims.size()));
  if (steps.empty()) steps.resize(starts.size(), 1);
  const Integers ends = slice_ends(call, dims, axes);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("its starts, ends, axes and steps differ in length");
  call.follow_rows();
  Value result = first_input(call);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) fail("its step is 0");
    if (is_rows_axis(call, axes[i])) {
      const auto all =
          call.context.batch == 0 ? INT32_MAX : static_cast<std::int64_t>(call.context.batch * dims[axes[i]]);
      if (starts[i] != 0 || steps[i] != 1 || ends[i] < all) mixes_rows();
      continue;
    }
    const auto size = static_cast<std::int64_t>(call.budget.spend(dims[axes[i]]));
    const std::int64_t back = steps[i] < 0 ? 1 : 0;
    const auto bound = [&](std::int64_t at, std::int64_t lowest) {
      return std::min(std::max(at < 0 ? at + size : at, lowest), size - back);
    };
    const std::int64_t end = bound(ends[i], -back);
    Dims indices;
    for (std::int64_t at = bound(starts[i], 0); back != 0 ? at > end : at < end; at += steps[i])
      indices.push_back(static_cast<std::size_t>(at));
    result = select(call, result, axes[i], indices);
  }
  return result;
}

Value split(Call& call) {
  const Dims dims = call.dims(0);
  const std::size_t axis = index_in(call.integer("axis", 0), dims.size());
  const Integers sizes = call.integers(1, "split");
  const std::size_t parts = call.node.outputs.size();
  if (!sizes.empty() && sizes.size() != parts) fail("it has {} sizes for {} parts", sizes.size(), parts);
  call.follow_rows();
  const Value whole = first_input(call);
  std::size_t start = 0;
  for (std::size_t part = 0; part < parts; ++part) {
    const std::size_t left = dims[axis] - start;
    const std::size_t size =
        sizes.empty() ? std::min(ceil_div(dims[axis], parts), left) : static_cast<std::size_t>(sizes[part]);
    if (is_rows_axis(call, axis)) mixes_rows();
    if (size > left) fail("its parts are longer than the axis");
    Dims indices(call.budget.spend(size));
    std::iota(indices.begin(), indices.end(), start);
    start += size;
    call.more_outputs.push_back(select(call, whole, axis, indices));
  }
  Value first = call.more_outputs[0];
  call.more_outputs.erase(call.more_outputs.begin());
  return first;
}

/// PyTorch's newer exporter writes a split as this node and a SequenceAt for each part, unless it optimises
/// the graph. The list stands for the whole tensor here, and each SequenceAt cuts out its part.
Value split_to_sequence(Call& call) {
  const std::string& list = call.node.outputs[0];
  call.budget.spend(call.context.model.nodes.size());
  const auto reads_whole = [&](const Node& node) {
    return node.op != "SequenceAt" && std::ranges::count(node.inputs, list) > 0;
  };
  const Model& model = call.context.model;
  const bool is_top_level = std::ranges::count(model.nodes, call.node.outputs, &Node::outputs) > 0;
  if (std::ranges::any_of(model.nodes, reads_whole) ||
      std::ranges::count(model.outputs, list, &Port::name) > 0 || !is_top_level)
    fail("flatnet has no lists of tensors, and only takes their parts with SequenceAt outside a loop");
  call.follow_rows();
  return first_input(call);
}

Value sequence_at(Call& call) {
  const std::optional<Call> source = producer_call(call, 0, "SplitToSequence");
  if (!source) fail("its list does not come from a SplitToSequence node");
  Dims dims = call.dims(0);
  const std::size_t axis = index_in(source->integer("axis", 0), dims.size());
  const auto length = static_cast<std::int64_t>(call.budget.spend(dims[axis]));
  Integers sizes = source->has(1) ? source->integers(1, "") : Integers{1};
  if (sizes.empty() || std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > INT32_MAX)
    fail("the sizes of its list's parts are not valid");
  if (!source->has(1) || source->dims(1).empty()) {
    const std::int64_t each = sizes[0];
    sizes.clear();
    for (std::int64_t left = length; left > 0; left -= each) sizes.push_back(std::min(each, left));
  }
  if (std::reduce(sizes.begin(), sizes.end()) != length) fail("its list's parts are not as long as the axis");
  const Integers place = call.integers(1, "");
  if (place.size() != 1) fail("its position must be one number");
  const auto part = sizes.begin() + static_cast<std::ptrdiff_t>(index_in(place[0], sizes.size(), "position"));
  Dims indices(static_cast<std::size_t>(*part));
  std::iota(indices.begin(), indices.end(), static_cast<std::size_t>(std::reduce(sizes.begin(), part)));
  call.follow_rows();
  Value result = select(call, first_input(call), axis, indices);
  if (source->has(1) || source->integer("keepdims", 1) != 0) return result;
  dims.erase(dims.begin() + static_cast<std::ptrdiff_t>(axis));
  call.drop_axes({axis});
  return with_dims(call, result, dims);
}

/// Recognises scikit-learn's [1 - p, p] with p = sigmoid(z). It returns the equal softmax of [-z / 2, z / 2],
/// which trains with cross-entropy.
std::optional<Rows> two_classes(const Call& call, const std::vector<Rows>& parts, std::size_t axis) {
  if (parts.size() != 2 || count(parts[0].dims) != 1 || !parts[0].has_elements_of(parts[1]) ||
      !call.builder.is_formula(parts[0], "1 - sigmoid(x)") ||
      !call.builder.is_formula(parts[1], "sigmoid(x)")) {
    return std::nullopt;
  }
  const Rows logit = stored_in_order(parts[0].layer, parts[0].dims);
  return call.builder.softmax(call.builder.product(logit, axis, {-0.5, 0.5}, {.folds = true}), axis,
                              LayerKind::softmax);
}

/// In a file for one row, a class token needs no Expand to be joined to the other tokens.
Rows part_to_join(const Call& call, std::size_t input) {
  const bool is_token = call.builder.has_attention() && call.one_row() && call.is_learnt(input);
  return is_token ? call.builder.learnt(call.weights(input)) : call.as_rows(input);
}

Value concatenate_inputs(Call& call) {
  bool computed = false;
  bool per_row = false;
  for (std::size_t input = 0; input < call.node.inputs.size(); ++input) {
    computed = computed || !call.is_constant(input) || call.has_rows(input) != call.has_rows(0);
    if (!call.has_rows(input)) continue;
    if (per_row && call.rows_axis_of(input) != call.rows_axis) mixes_rows();
    call.follow_rows(input);
    per_row = true;
  }
  const Dims first = computed ? call.as_rows(0).dims : call.dims(0);
  const std::size_t axis = index_in(call.integer("axis", 1), first.size());
  Dims dims = first;
  std::vector<const Constant*> constants;
  std::vector<Rows> parts;
  for (std::size_t input = 0; input < call.node.inputs.size(); ++input) {
    computed ? parts.push_back(part_to_join(call, input)) : constants.push_back(call.constant_or_null(input));
    const Dims own = computed ? parts.back().dims : call.dims(input);
    if (own.size() == dims.size()) dims[axis] = own[axis];
    if (own != dims) fail("the shapes {} and {} do not join", dims_text(first), dims_text(own));
  }
  if (parts.empty() && per_row && axis == call.rows_axis) mixes_rows();
  if (parts.empty()) return share(concat(constants, axis, call.budget));
  // A file with a batch size of 1 may stack its results, and the batch axis is then their second.
  const bool stacks = dims.size() > 2 && axis == 0 && first[1] == 1;
  if (!call.one_row() || (dims.size() > 1 && !stacks)) call.keep_rows_apart(parts[0], axis);
  if (const auto row = all_inputs_joined(call); row && axis == 1 && dims.size() == 2 && dims[0] == 1)
    return *row;
  if (const auto probabilities = two_classes(call, parts, axis)) return *probabilities;
  return call.builder.concat(parts, axis);
}

/// Broadcasts a constant to a shape, of which one entry may be the batch size.
Value stretch(Call& call, const Constant& source, const Constant& shape) {
  const std::size_t rank = std::max(source.dims.size(), shape.values.size());
  const auto counted =
      static_cast<std::size_t>(std::ranges::find(shape.by_rows, true) - shape.by_rows.begin());
  const bool counts = counted < shape.by_rows.size();
  Dims dims;
  for (std::size_t axis = 0; axis < shape.values.size(); ++axis)
    dims.push_back(size_in(call, shape, axis, counts && axis == counted));
  const Dims whole = broadcast_dims(source.dims, dims);
  if (source.per_row) call.rows_axis += rank - source.dims.size();
  if (counts && source.per_row && call.rows_axis != counted + rank - dims.size()) mixes_rows();
  if (counts) call.rows_axis = counted + rank - dims.size();
  // One value may be repeated several times for each row, as for the heads of attention.
  const bool is_one = source.values.size() == 1 && counts && !source.per_row;
  if ((counts || source.per_row) && whole[call.rows_axis] != 1 && (!is_one || call.rows_axis == 0))
    mixes_rows();
  Constant result = broadcast(source, whole, call.budget);
  result.per_row = counts || source.per_row;
  // PyTorch's `repeat` starts with an Expand that repeats nothing.
  if (!result.per_row && result.values.size() == source.values.size()) result.origin = source.origin;
  if (!result.plus_row.empty() && call.rows_axis != 0) mixes_rows();
  return share(std::move(result));
}

/// Returns the result of an Expand or a Tile as a layer that trains, if it repeats learnt tokens for each
/// row.
std::optional<Rows> learnt_tokens(const Call& call, const Constant& result) {
  if (!call.builder.has_attention() || !call.is_learnt(0) || call.has_rows(0)) return std::nullopt;
  const Constant& tokens = call.weights(0);
  if (looks_like_mask(tokens.values)) return std::nullopt;
  Dims dims = result.dims;
  if (!result.per_row && (dims.size() != 3 || dims[0] != call.context.batch)) return std::nullopt;
  if (!result.per_row) dims[0] = 1;
  if (dims != with_rank(tokens.dims, dims.size())) return std::nullopt;
  return call.builder.learnt(reshaped(tokens, dims));
}

Value expand(Call& call) {
  const Constant& shape = call.constant(1);
  call.follow_rows();
  if (call.is_constant(0)) {
    const Value result = stretch(call, *std::get<Shared>(call.value(0)), shape);
    const std::optional<Rows> tokens = learnt_tokens(call, *std::get<Shared>(result));
    return tokens ? *tokens : result;
  }
  const Rows x = call.rows(0);
  const std::size_t rank = std::max(x.rank(), shape.values.size());
  if (holds_rows(call)) call.rows_axis += rank - x.rank();
  Dims dims;
  for (std::size_t axis = 0; axis < shape.values.size(); ++axis) {
    const bool of_rows = is_rows_axis(call, axis + rank - shape.values.size()) &&
                         (shape.counts_rows(axis) || shape.values[axis] != 1);
    dims.push_back(size_in(call, shape, axis, of_rows));
  }
  dims = broadcast_dims(x.dims, dims);
  if (holds_rows(call) && dims[call.rows_axis] != with_rank(x.dims, rank)[call.rows_axis]) mixes_rows();
  if (count(dims) == 0) fail("its result has no values");
  return call.builder.broadcast(x, dims);
}

Value tile(Call& call) {
  const Dims dims = call.dims(0);
  const Constant& repeats = call.constant(1);
  if (repeats.values.size() != dims.size())
    fail("it has {} repeats for {} axes", repeats.values.size(), dims.size());
  call.follow_rows();
  Value result = first_input(call);
  // Repeating a constant for each row is expanding it.
  const auto counted =
      static_cast<std::size_t>(std::ranges::find(repeats.by_rows, true) - repeats.by_rows.begin());
  const bool for_each_row = counted < repeats.by_rows.size() && !call.has_rows(0) && dims[counted] == 1;
  if (for_each_row) call.rows_axis = counted;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const std::size_t copies = size_in(call, repeats, axis, axis == counted && for_each_row);
    if (copies == 1) continue;
    if (axis == counted && for_each_row) mixes_rows();
    Dims indices(call.budget.spend(saturating_product({copies, dims[axis]})));
    for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = i % dims[axis];
    result = select(call, result, axis, indices);
  }
  if (for_each_row) {
    Constant each = *std::get<Shared>(result);
    each.per_row = true;
    result = share(std::move(each));
  }
  if (!call.is_constant(0)) return result;
  const std::optional<Rows> tokens = learnt_tokens(call, *std::get<Shared>(result));
  return tokens ? *tokens : result;
}

Value range(Call& call) {
  if (const Constant& end = call.constant(1); end.values == std::vector<double>{1} && end.counts_rows(0) &&
                                              call.real(0, "", 0) == 0 && call.real(2, "", 1) == 1)
    return share({.type = end.type,
                  .dims = {1},
                  .values = {0},
                  .per_row = true,
                  .code = end.code,
                  .plus_row = {true}});
  const double start = call.real(0, "", 0);
  const double step = call.real(2, "", 1);
  const double size = std::ceil((call.real(1, "", 0) - start) / step);
  std::vector<double> values(
      call.budget.spend(size > 0 ? static_cast<std::size_t>(std::min(size, 1e18)) : 0));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  Constant result = list(std::move(values), call.weights(0).type);
  result.code = call.weights(0).code;
  return share(std::move(result));
}

Value identity(Call& call) {
  call.follow_rows();
  return call.value(0);
}

Value choose_branch(Call& call) {
  if (call.has_rows(0)) fail("its condition depends on the model's input; `constants` can fix that input");
  const std::size_t results = call.node.outputs.size();
  if (call.node.inputs.size() != 1 + 2 * results) fail("its branches do not fit its outputs");
  const std::size_t first = call.real(0, "", 0) != 0 ? 1 : 1 + results;
  for (std::size_t input = 1; input < call.node.inputs.size(); ++input) call.rows_axis_of(input);
  call.passes_on = first;
  for (std::size_t input = first + 1; input < first + results; ++input) {
    call.more_outputs.push_back(call.value(input));
  }
  return call.value(first);
}

/// Returns the index inside an axis whose value a padding mode other than "constant" copies to `at`.
std::size_t copied_from(const std::string& mode, std::int64_t at, std::int64_t size) {
  if (mode == "edge" || size == 1) return static_cast<std::size_t>(std::clamp<std::int64_t>(at, 0, size - 1));
  const std::int64_t period = mode == "wrap" ? size : 2 * size - 2;
  const std::int64_t phase = (at % period + period) % period;
  return static_cast<std::size_t>(phase < size ? phase : period - phase);
}

Value add_border(Call& call) {
  const std::string mode = call.text("mode", "constant");
  if (!is_among(mode, {"constant", "edge", "reflect", "wrap"})) fail("its mode {} is unknown", quote(mode));
  const std::size_t rank = call.dims(0).size();
  const Dims axes = call.has(3) ? axes_in(call.integers(3, ""), rank) : in_order(rank);
  const Integers pads = call.integers(1, "pads");
  if (pads.size() != 2 * axes.size()) fail("it has {} pads for {} axes", pads.size(), axes.size());
  const double value = call.real(2, "value", 0);
  const auto* earlier = std::get_if<Padded>(&call.value(0));
  const bool widens = earlier != nullptr && earlier->value == value && mode == "constant" &&
                      std::ranges::all_of(pads, [](std::int64_t each) { return each >= 0; });
  Padded result = widens ? *earlier : Padded{call.as_rows(0), Dims(rank), Dims(rank), value};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t before = pads[i];
    const std::int64_t after = pads[i + axes.size()];
    if (before == 0 && after == 0) continue;
    call.keep_rows_apart(result.inner, axes[i]);
    const auto size = static_cast<std::int64_t>(result.inner.dims[axes[i]]);
    call.budget.spend(static_cast<std::size_t>(size + std::abs(before) + std::abs(after)));
    const bool fills = mode == "constant";
    if (!fills && std::min(before, after) < 0 && std::max(before, after) > 0)
      fail("it both crops and copies");
    Dims indices;
    const auto copied = [&](std::int64_t amount) {
      return fills ? std::min<std::int64_t>(amount, 0) : amount;
    };
    for (std::int64_t at = -copied(before); at < size + copied(after); ++at)
      indices.push_back(at >= 0 && at < size ? static_cast<std::size_t>(at) : copied_from(mode, at, size));
    result.inner = call.builder.take(result.inner, axes[i], indices);
    result.before[axes[i]] += fills && before > 0 ? static_cast<std::size_t>(before) : 0;
    result.after[axes[i]] += fills && after > 0 ? static_cast<std::size_t>(after) : 0;
  }
  return result;
}

}  // namespace

std::optional<Rows> all_inputs_joined(const Call& call) {
  const std::vector<Port>& ports = call.context.model.inputs;
  if (ports.size() < 2 || !std::ranges::equal(call.node.inputs, ports, {}, {}, &Port::name))
    return std::nullopt;
  return stored_in_order(0, {1, call.builder[0].shape.size()});
}

void add_shape_operators(Operators& operators) {
  operators.insert({{"Constant", constant},
                    {"Shape", shape},
                    {"Size", size},
                    {"Reshape", reshape},
                    {"Flatten", flatten},
                    {"Squeeze", squeeze},
                    {"Unsqueeze", unsqueeze},
                    {"Transpose", permute},
                    {"Gather", gather},
                    {"Slice", slice},
                    {"Split", split},
                    {"SplitToSequence", split_to_sequence},
                    {"SequenceAt", sequence_at},
                    {"Concat", concatenate_inputs},
                    {"Expand", expand},
                    {"Tile", tile},
                    {"Range", range},
                    {"Identity", identity},
                    {"If", choose_branch},
                    {"Pad", add_border}});

  operators["Dropout"] = [](Call& call) {
    if (call.real(2, "", 0) != 0 && call.real(1, "ratio", 0.5) != 0)
      fail("it is in training mode; export the model in evaluation mode");
    return identity(call);
  };
  operators["ConstantOfShape"] = [](Call& call) {
    const Constant* given = call.attribute("value");
    Constant value = scalar(call.real("value", 0), given != nullptr ? given->type : Type::f32);
    value.code = given != nullptr ? given->code : 0;
    return stretch(call, value, call.constant(0));
  };
}

}  // namespace flatnet::onnx
