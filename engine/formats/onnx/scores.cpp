#include "formats/onnx/scores.hpp"

#include <algorithm>
#include <cmath>

namespace flatnet::onnx {
namespace {

using Stage = Scores::Stage;

/// Broadcasts the leading axes of x to `heads`, and merges them into one.
Rows by_heads(LayerBuilder& builder, const Rows& x, Dims heads) {
  const Dims merged{count(heads), x.dims[x.rank() - 2], x.dims.back()};
  heads.insert(heads.end(), merged.begin() + 1, merged.end());
  return builder.reshape(builder.broadcast(x, heads), merged);
}

Dims heads_in(const Dims& dims) { return {dims.begin(), dims.end() - 2}; }

/// Returns an input's number, if it is a single one that broadcasts to the scores.
std::optional<double> number_in(const Call& call, std::size_t input, const Scores& scores) {
  if (call.has_rows(input) || count(call.dims(input)) != 1 || call.dims(input).size() > scores.dims.size())
    return std::nullopt;
  return call.weights(input).values[0];
}

/// Follows the rows of an input that holds scores, and returns whether it is [..., queries, keys] with the
/// rows among the leading axes.
bool follow_heads(Call& call, std::size_t input, const Scores& scores) {
  call.follow_rows(input);
  return scores.ends_in_tokens() && (call.one_row() || call.rows_axis + 2 < scores.dims.size());
}

std::optional<Scores> scaled(Call& call, std::size_t input, Scores scores) {
  const std::optional<double> number = number_in(call, 1 - input, scores);
  const bool divides = call.node.op == "Div";
  if (!number || (divides && input != 0) || (scores.stage != Stage::products && *number != 1))
    return std::nullopt;
  call.follow_rows(input);
  scores.scale = divides ? scores.scale / *number : scores.scale * *number;
  if (!std::isnormal(static_cast<float>(scores.scale))) return std::nullopt;
  return scores;
}

std::optional<Scores> masked(Call& call, std::size_t input, Scores scores) {
  if (scores.stage > Stage::masked || call.type_of_input(1 - input).type == Type::boolean ||
      !follow_heads(call, input, scores))
    return std::nullopt;
  const std::optional<Mask> mask = mask_in(call, 1 - input, scores);
  if (!mask) return std::nullopt;
  add_mask(scores.mask, *mask, call.budget);
  scores.stage = Stage::masked;
  return scores;
}

/// Returns the scores with `fill` in place of those where an input of `reader` is `hides`. Adding a number
/// this far below 0 gives the same weights, except to a query that sees no key. The file weighs all its keys
/// alike, so such a query is set to 0.
std::optional<Scores> filled(Call& reader, std::size_t input, bool hides, double fill, Scores scores) {
  const bool is_finite = std::isfinite(fill);
  if (reader.type_of_input(input).type != Type::boolean || std::isnan(fill) || fill > hiding_value ||
      scores.stage > (is_finite ? Stage::products : Stage::masked))
    return std::nullopt;
  const std::optional<Mask> mask = mask_in(reader, input, scores, hides ? fill : 0, hides ? 0 : fill);
  if (!mask) return std::nullopt;
  add_mask(scores.mask, *mask, reader.budget);
  scores.stage = is_finite ? Stage::filled : Stage::masked;
  if (!is_finite) return scores;
  if (std::ranges::min(reduce(mask->fixed, {2}, Reduce::max, reader.budget).values) < 0) return std::nullopt;
  for (const Rows& term : mask->computed) {
    const Rows best = reader.builder.reduce(term, {2}, Reduce::max);
    scores.queries = reader.builder.combine("b < 0 ? 0 : a", {scores.queries, best});
  }
  return scores;
}

std::optional<Scores> chosen(Call& call, std::size_t input, Scores scores) {
  const std::optional<double> other = number_in(call, 3 - input, scores);
  if (!other || !follow_heads(call, input, scores)) return std::nullopt;
  if (scores.stage < Stage::weights) return filled(call, 0, input == 2, *other, std::move(scores));
  const std::optional<Call> test = producer_call(call, 0, "IsNaN");
  if (!test || test->node.inputs[0] != call.node.inputs[input] || input != 2 || *other != 0)
    return std::nullopt;
  call.rows_axis_of(0);
  scores.stage = Stage::guarded;
  return scores;
}

/// Recognises tf2onnx's form of Where, which is cast(seen) * scores + fill * cast(not seen).
std::optional<Scores> chosen_by_arithmetic(Call& call) {
  std::optional<Call> kept = producer_call(call, 0, "Mul");
  const std::optional<Call> rest = producer_call(call, 1, "Mul");
  std::optional<Call> seen = producer_call(kept, 0, "Cast");
  const std::optional<Call> hidden = producer_call(producer_call(rest, 1, "Cast"), 0, "Not");
  if (!kept || !rest || !seen || !hidden || seen->node.inputs[0] != hidden->node.inputs[0])
    return std::nullopt;
  const Scores* const scores = scores_in(kept->value(1));
  if (scores == nullptr || scores->dims != call.dims(0) || !follow_heads(*kept, 1, *scores))
    return std::nullopt;
  const std::optional<double> fill = number_in(*rest, 0, *scores);
  if (!fill || !std::isfinite(*fill)) return std::nullopt;
  call.rows_axis_of(1);
  call.follow_rows();
  seen->rows_axis = call.rows_axis;
  seen->rows_outer = call.rows_outer;
  return filled(*seen, 0, false, *fill, *scores);
}

std::optional<Scores> normalised(Call& call, Scores scores) {
  const std::size_t rank = scores.dims.size();
  if (scores.stage >= Stage::weights || !follow_heads(call, 0, scores) ||
      index_in(call.integer("axis", call.node.opset < 13 ? 1 : -1), rank) != rank - 1)
    return std::nullopt;
  scores.stage = Stage::weights;
  return scores;
}

std::optional<Scores> next_scores(Call& call) {
  const std::string& op = call.node.op;
  // Before operator set 7, operands were broadcast by other rules.
  if (!is_among(op, {"Add", "Div", "Mul", "Softmax", "Where"}) || call.node.opset < 7) return std::nullopt;
  const std::size_t first = op == "Where" ? 1 : 0;
  for (std::size_t input = first; input < first + (op == "Softmax" ? 1 : 2); ++input) {
    const Scores* const scores = scores_in(call.value(input));
    if (scores == nullptr) continue;
    return op == "Softmax" ? normalised(call, *scores)
           : op == "Where" ? chosen(call, input, *scores)
           : op == "Add"   ? masked(call, input, *scores)
                           : scaled(call, input, *scores);
  }
  return op == "Add" ? chosen_by_arithmetic(call) : std::nullopt;
}

}  // namespace

bool Scores::ends_in_tokens() const {
  return dims.size() >= 2 && dims[dims.size() - 2] == queries.dims[1] && dims.back() == keys.dims[1];
}

Scores scores_of(LayerBuilder& builder, const Rows& queries, const Rows& keys) {
  const Dims heads = broadcast_dims(heads_in(queries.dims), heads_in(keys.dims));
  Scores scores{queries, keys, heads};
  for (Rows* each : {&scores.queries, &scores.keys}) {
    scores.scale *= builder.take_factor(*each);
    *each = by_heads(builder, *each, heads);
    scores.dims.push_back(each->dims[1]);
  }
  count(scores.dims);
  return scores;
}

Rows spelt_out(LayerBuilder& builder, const Scores& scores, Budget& budget) {
  budget.spend(scores.mask.fixed.values.size());
  Rows x = builder.matmul(scores.queries, transpose(scores.keys, {0, 2, 1}));
  if (scores.scale != 1) x = builder.map(x, "c * x", scores.scale);
  if (scores.cap != 0) x = builder.map(x, "c * tanh(x / c)", scores.cap);
  const std::optional<Rows> mask = mask_rows(builder, scores.mask);
  if (mask && scores.stage == Stage::guarded) {
    // A query that sees no key is left unmasked until after the softmax, so that its gradient is no NaN.
    const Rows is_blind = builder.map(builder.reduce(*mask, {2}, Reduce::max), "x == -1 / 0");
    x = builder.softmax(builder.combine("c ? a : a + b", {x, *mask, is_blind}), 2, LayerKind::softmax);
    return builder.reshape(builder.combine("b ? 0 : a", {x, is_blind}), scores.dims);
  }
  if (mask) x = builder.combine("a + b", {x, *mask});
  if (scores.stage >= Stage::weights) x = builder.softmax(x, 2, LayerKind::softmax);
  return builder.reshape(x, scores.dims);
}

Rows weigh_values(const Call& call, const Scores& weights, const Rows& values) {
  LayerBuilder& builder = call.builder;
  const Rows own = by_heads(builder, values, heads_in(weights.dims));
  call.context.has_attended = true;
  Dims dims = weights.dims;
  dims.back() = own.dims[2];
  // The layer reads sequences, and a loop's body can make none.
  if (builder.is_in_loop() || weights.cap != 0) {
    const Rows all = builder.reshape(spelt_out(builder, weights, call.budget), weights.sides());
    return builder.reshape(builder.matmul(all, own), dims);
  }
  Mask mask = weights.mask;
  const Layer layer{.kind = LayerKind::attention, .scale = weights.scale, .causal = take_causal_part(mask)};
  return builder.reshape(
      builder.attention(layer, {weights.queries, weights.keys, own}, mask_rows(builder, mask)), dims);
}

std::optional<Scores> follow_scores(Call& call) {
  if (!call.builder.has_attention()) return std::nullopt;
  Call trial = call;
  std::optional<Scores> scores = next_scores(trial);
  if (!scores) return std::nullopt;
  call.rows_axis = trial.rows_axis;
  call.followed = trial.followed;
  if (call.node.op == "Where") call.result_type = call.type_of_input(1);
  return scores;
}

}  // namespace flatnet::onnx
