// The operators that treat an element according to its position: Trilu, EyeLike and RotaryEmbedding.

#include "core/fail.hpp"
#include "formats/onnx/call.hpp"

namespace flatnet::onnx {
namespace {

/// Returns the diagonal on which an element of a stack of matrices lies. The diagonals above the main one are
/// positive.
std::int64_t diagonal_of(std::size_t element, const Dims& dims) {
  const std::size_t line = element / dims.back() % dims[dims.size() - 2];
  return static_cast<std::int64_t>(element % dims.back()) - static_cast<std::int64_t>(line);
}

Value triangle(Call& call) {
  const Dims dims = call.dims(0);
  if (dims.size() < 2) fail("its input is no matrix");
  const std::int64_t edge = scalar(call.real(1, "", 0), Type::integer).integer(0);
  const bool upper = call.integer("upper", 1) != 0;
  if (!call.has_rows(0)) {
    call.budget.spend(count(dims));
    Constant result = call.weights(0);
    result.origin = {};
    result.texts.clear();
    for (std::size_t i = 0; i < result.values.size(); ++i) {
      if (upper ? diagonal_of(i, dims) < edge : diagonal_of(i, dims) > edge) result.values[i] = 0;
    }
    return share(std::move(result));
  }
  call.follow_rows();
  const Rows x = call.rows(0);
  const std::size_t last = dims.size() - 1;
  for (const std::size_t axis : {last - 1, last}) call.keep_rows_apart(x, axis);
  return call.builder.combine(fmt::format("c - b {} {} ? a : 0", upper ? ">=" : "<=", edge),
                              {x, places_along(call, dims, last - 1), places_along(call, dims, last)});
}

Value identity_matrix(Call& call) {
  const Dims dims = call.dims(0);
  if (dims.size() != 2) fail("its input is no matrix");
  if (call.has_rows(0) && (!call.one_row() || dims[0] == 1)) mixes_rows();
  const ElementType element =
      call.attribute("dtype") != nullptr ? ElementType::of(call.integer("dtype", 0)) : call.type_of_input(0);
  if (element.type == Type::other || element.type == Type::text) fail("its dtype is one that flatnet lacks");
  Constant result{.type = element.type, .dims = dims, .code = element.code};
  const std::int64_t diagonal = call.integer("k", 0);
  result.values.resize(call.budget.spend(count(dims)));
  for (std::size_t i = 0; i < result.values.size(); ++i)
    result.values[i] = diagonal_of(i, dims) == diagonal ? 1 : 0;
  return share(std::move(result));
}

/// Returns an input of RotaryEmbedding that has entries for each token. A constant may serve all the rows.
Rows per_token(const Call& call, std::size_t input) {
  const bool is_shared = !call.has_rows(input) && !call.dims(input).empty() && call.dims(input)[0] == 1;
  return is_shared ? call.builder.constant_rows(call.dims(input), call.weights(input).values)
                   : call.as_rows(input);
}

/// Turns pairs of each head's features by angles whose cosines and sines are given for each token, or are
/// looked up by the token's position.
Value rotary_embedding(Call& call) {
  LayerBuilder& builder = call.builder;
  const Dims dims = call.dims(0);
  if (dims.size() != 3 && dims.size() != 4) fail("its input has {} axes, and needs 3 or 4", dims.size());
  Dims by_heads = dims;
  if (dims.size() == 3) {
    const std::int64_t heads = call.integer("num_heads", 0);
    if (heads < 1 || dims[2] % static_cast<std::size_t>(heads) != 0)
      fail("{} heads do not divide {} features", heads, dims[2]);
    by_heads = {dims[0], dims[1], static_cast<std::size_t>(heads), dims[2] / static_cast<std::size_t>(heads)};
  }
  const std::size_t features = by_heads[3];
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const std::size_t turned = given == 0 ? features : static_cast<std::size_t>(given);
  if (turned > features || turned % 2 != 0)
    fail("it cannot turn {} of {} features in pairs",
         given == 0 ? static_cast<std::int64_t>(features) : given, features);
  const std::size_t pairs = turned / 2;
  const std::size_t tokens_axis = dims.size() == 3 ? 1 : 2;
  const auto factors = [&](std::size_t input) {
    const Rows found =
        call.has(3) ? look_up(call, call.weights(input), per_token(call, 3), true) : per_token(call, input);
    if (found.dims != Dims{dims[0], dims[tokens_axis], pairs})
      fail("its cosines or sines {} do not fit its input {}", dims_text(found.dims), dims_text(dims));
    Dims aligned{dims[0], 1, 1, pairs};
    aligned[tokens_axis] = dims[tokens_axis];
    return builder.reshape(found, aligned);
  };
  const Rows x = builder.reshape(call.rows(0), by_heads);
  // The features in the order of the pairs' first members, their second members, and those that stay.
  Dims sources = in_order(call.budget.spend(features));
  if (call.integer("interleaved", 0) != 0) {
    for (std::size_t i = 0; i < turned; ++i) sources[i] = i % pairs * 2 + i / pairs;
  }
  const auto part = [&](std::size_t start, std::size_t size) {
    const auto places = std::span(sources).subspan(start, size);
    return builder.take(x, 3, {places.begin(), places.end()});
  };
  const std::vector<Rows> operands{part(0, pairs), part(pairs, pairs), factors(1), factors(2)};
  std::vector<Rows> parts{builder.combine("a * c - b * d", operands),
                          builder.combine("a * d + b * c", operands)};
  if (turned < features) parts.push_back(part(turned, features - turned));
  Dims back(features);
  for (std::size_t i = 0; i < features; ++i) back[sources[i]] = i;
  return builder.reshape(builder.take(builder.concat(parts, 3), 3, back), dims);
}

}  // namespace

void add_position_operators(Operators& operators) {
  operators.insert(
      {{"Trilu", triangle}, {"EyeLike", identity_matrix}, {"RotaryEmbedding", rotary_embedding}});
}

}  // namespace flatnet::onnx
