// Reads the masks of attention. Exporters repeat a mask for each head and query, and add a causal one to it.
// This file undoes both, since the attention layer is fastest with the smallest mask.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "formats/onnx/scores.hpp"

namespace flatnet::onnx {
namespace {

/// How many nodes before a mask are searched for its terms. The limit bounds the time for a tree of sums.
constexpr std::size_t mask_depth = 6;

Dims leading_axes(const Dims& dims) {
  const Dims all = with_rank(dims, 2);
  return {all.begin(), all.end() - 2};
}

Dims token_axes(const Dims& dims) {
  const Dims all = with_rank(dims, 2);
  return {all.end() - 2, all.end()};
}

/// Returns the dims to broadcast a term to, and then to give it, if the scores' leading axes are `heads`.
std::pair<Dims, Dims> term_dims(const Dims& dims, const Dims& heads) {
  const Dims tokens = token_axes(dims);
  Dims whole = count(leading_axes(dims)) == 1 ? leading_axes(dims) : heads;
  const Dims merged{count(whole), tokens[0], tokens[1]};
  whole.insert(whole.end(), tokens.begin(), tokens.end());
  return {whole, merged};
}

Mask fixed_term(const Constant& constant, const Dims& heads, Budget& budget) {
  const auto [whole, merged] = term_dims(constant.dims, heads);
  Constant term = broadcast({Type::f64, constant.dims, constant.values}, whole, budget);
  term.dims = merged;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    Constant first = take(term, axis, {0}, budget);
    if (term.dims[axis] > 1 && broadcast(first, term.dims, budget).values == term.values)
      term = std::move(first);
  }
  return {std::move(term)};
}

Mask computed_term(LayerBuilder& builder, const Rows& x, const Dims& heads) {
  const auto [whole, merged] = term_dims(x.dims, heads);
  return {.computed = {builder.reshape(builder.broadcast(x, whole), merged)}};
}

/// Returns the input that a node only repeats or reshapes, or `none`.
std::size_t repeated_input(const Call& call, const Dims& result) {
  const std::string& op = call.node.op;
  if (op == "Expand" || (op == "Reshape" && token_axes(call.dims(0)) == token_axes(result)))
    return call.is_constant(0) ? none : 0;
  for (std::size_t input = 0; input < 2 && (op == "Mul" || op == "And"); ++input) {
    const Constant* const other = call.constant_or_null(1 - input);
    if (other != nullptr && is_uniform(other->values) && other->values[0] == 1 && !call.is_constant(input) &&
        !call.is_learnt(1 - input))
      return input;
  }
  return none;
}

/// Returns the terms whose sum is a computed input.
Mask terms_of(const Call& reader, std::size_t input, const Dims& heads, std::size_t depth) {
  const Dims dims = reader.dims(input);
  const Dims own = leading_axes(dims);
  const Node* const node = reader.context.producer_of(reader.node.inputs[input]);
  if (node == nullptr || node->opset < 7 || depth == 0 || (count(own) != 1 && count(own) != count(heads)))
    return computed_term(reader.builder, reader.rows(input), heads);
  const Call call{reader.context, *node};
  if (const std::size_t source = repeated_input(call, dims); source != none)
    return terms_of(call, source, node->op == "Reshape" ? leading_axes(call.dims(0)) : own, depth - 1);
  const auto is_term = [&](std::size_t operand) {
    return !call.is_constant(operand) ||
           (count(leading_axes(call.dims(operand))) == 1 && !call.is_learnt(operand));
  };
  if (node->op != "Add" || !is_term(0) || !is_term(1))
    return computed_term(reader.builder, reader.rows(input), heads);
  Mask sum;
  for (std::size_t operand = 0; operand < 2; ++operand) {
    add_mask(sum,
             call.is_constant(operand) ? fixed_term(*call.constant_or_null(operand), own, call.budget)
                                       : terms_of(call, operand, own, depth - 1),
             call.budget);
  }
  return sum;
}

std::string number_text(double value) { return std::isinf(value) ? "-1 / 0" : fmt::format("{}", value); }

}  // namespace

std::optional<Mask> mask_in(Call& call, std::size_t input, const Scores& scores, double if_true,
                            double if_false) {
  const Dims& dims = scores.dims;
  const Dims heads = leading_axes(dims);
  const Dims given = call.dims(input);
  if (given.size() > dims.size() || count(given) == 0) return std::nullopt;
  const std::size_t added = dims.size() - given.size();
  const std::size_t share_of_rows = dims[call.rows_axis];
  if (call.has_rows(input) && !call.one_row()) {
    const std::size_t axis = call.rows_axis_of(input);
    if (axis + added != call.rows_axis || given[axis] != share_of_rows) return std::nullopt;
  }
  const bool is_boolean = call.type_of_input(input).type == Type::boolean;
  if (!call.is_constant(input)) {
    if (broadcast_dims(dims, given) != dims) return std::nullopt;
    Mask mask = terms_of(call, input, heads, mask_depth);
    // A truth value is NaN if it follows from a whole number that was too large to be exact.
    const std::string choice =
        fmt::format("x != x ? x : x ? {} : {}", number_text(if_true), number_text(if_false));
    for (Rows& term : mask.computed) term = is_boolean ? call.builder.map(term, choice) : term;
    return mask;
  }
  Shared known = std::get<Shared>(call.value(input));
  known->require_known();
  if (!known->per_row && !call.one_row() && call.rows_axis >= added && given[call.rows_axis - added] != 1) {
    known = call.for_one_row(known, call.rows_axis - added, share_of_rows);
    if (!known->per_row) return std::nullopt;
  }
  if (broadcast_dims(dims, known->dims) != dims) return std::nullopt;
  if (call.is_learnt(input)) return computed_term(call.builder, call.builder.learnt(*known), heads);
  Mask mask = fixed_term(*known, heads, call.budget);
  for (double& value : mask.fixed.values) value = !is_boolean ? value : value != 0 ? if_true : if_false;
  return mask;
}

void add_mask(Mask& mask, const Mask& more, Budget& budget) {
  mask.computed.insert(mask.computed.end(), more.computed.begin(), more.computed.end());
  mask.fixed = broadcast(mask.fixed, broadcast_dims(mask.fixed.dims, more.fixed.dims), budget);
  const std::vector<std::uint32_t> places = broadcast_places(more.fixed.dims, mask.fixed.dims, budget);
  for (std::size_t i = 0; i < places.size(); ++i) mask.fixed.values[i] += more.fixed.values[places[i]];
}

Mask band_mask(const Scores& scores, std::size_t before, std::size_t after, Budget& budget) {
  Constant band{Type::f64, {1, scores.sides()[1], scores.sides()[2]}};
  band.values.reserve(budget.spend(count(band.dims)));
  for (std::size_t query = 0; query < band.dims[1]; ++query) {
    for (std::size_t key = 0; key < band.dims[2]; ++key)
      band.values.push_back((key < query ? query - key <= before : key - query <= after) ? 0 : -HUGE_VAL);
  }
  return {std::move(band)};
}

bool take_causal_part(Mask& mask) {
  const Constant& fixed = mask.fixed;
  const std::size_t queries = fixed.dims[1];
  const std::size_t keys = fixed.dims[2];
  if (queries == 1 || keys == 1) return false;
  double largest_later = -HUGE_VAL;
  bool is_plain = true;
  for (std::size_t i = 0; i < fixed.values.size(); ++i) {
    if (std::isnan(fixed.values[i])) return false;
    if (i % keys > i / keys % queries) {
      largest_later = std::max(largest_later, fixed.values[i]);
    } else {
      is_plain = is_plain && fixed.values[i] == 0;
    }
  }
  // A finite number hides a key only beside one that is seen, which a further mask may hide too.
  const bool hides = largest_later <= (is_plain && mask.computed.empty() ? hiding_value : -HUGE_VAL);
  if (hides && is_plain) mask.fixed = Mask().fixed;
  return hides;
}

std::optional<Rows> mask_rows(LayerBuilder& builder, const Mask& mask) {
  std::optional<Rows> sum;
  if (!is_uniform(mask.fixed.values) || mask.fixed.values[0] != 0)
    sum = builder.constant_rows(mask.fixed.dims, mask.fixed.values);
  for (const Rows& term : mask.computed) sum = sum ? builder.combine("a + b", {*sum, term}) : term;
  return sum;
}

}  // namespace flatnet::onnx
