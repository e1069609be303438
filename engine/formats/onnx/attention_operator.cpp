// ONNX's Attention operator, which is the whole of attention in one node.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "formats/onnx/scores.hpp"

namespace flatnet::onnx {
namespace {

/// Returns an operand as [batch, heads, tokens, features]. One of three axes has its heads in the last.
Rows with_heads(const Call& call, std::size_t input, const char* attribute) {
  Rows x = call.as_rows(input);
  if (x.rank() == 4) return x;
  const std::int64_t heads = call.integer(attribute, 0);
  if (x.rank() != 3) fail("its operands must have three or four axes");
  if (heads < 1 || x.dims[2] % static_cast<std::size_t>(heads) != 0)
    fail("its {} is {}, which does not divide the {} values of a token", attribute, heads, x.dims[2]);
  const auto parts = static_cast<std::size_t>(heads);
  return transpose(call.builder.reshape(x, {x.dims[0], x.dims[1], parts, x.dims[2] / parts}), {0, 2, 1, 3});
}

/// Repeats each head of keys or values for the neighbouring heads of queries that share it.
Rows for_all_heads(const Call& call, const Rows& x, std::size_t heads) {
  Dims places = in_order(call.budget.spend(heads));
  for (std::size_t& place : places) place /= heads / x.dims[1];
  return call.builder.take(x, 1, places);
}

std::size_t window_size(const Call& call, const char* name) {
  const std::int64_t size = call.integer(name, -1);
  if (size < -1) fail("its {} is {}", name, size);
  return size == -1 ? none : static_cast<std::size_t>(size);
}

void add_masks(Call& call, Scores& scores) {
  const std::size_t before = window_size(call, "left_window_size");
  const std::size_t after = call.integer("is_causal", 0) != 0 ? 0 : window_size(call, "right_window_size");
  if (before != none || after != none) scores.mask = band_mask(scores, before, after, call.budget);
  if (!call.has(3)) return;
  if (call.type_of_input(3).type == Type::integer) fail("its attn_mask has whole numbers");
  if (call.dims(3).empty() || call.dims(3).back() != scores.dims[3])
    fail("its attn_mask {} must have a value for each of the {} keys", dims_text(call.dims(3)),
         scores.dims[3]);
  const std::optional<Mask> mask = mask_in(call, 3, scores, 0, -HUGE_VAL);
  if (!mask)
    fail("its attn_mask {} does not fit each row's scores {}", dims_text(call.dims(3)),
         dims_text(scores.dims));
  add_mask(scores.mask, *mask, call.budget);
}

/// Returns the scores at the stage that the operator's last output shows.
Scores shown_scores(const Call& call, Scores scores) {
  const std::int64_t mode = call.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) fail("its qk_matmul_output_mode is {}", mode);
  // Releases of ONNX disagree on whether the second stage has the cap or the mask.
  const bool is_masked = call.has(3) || scores.mask.fixed.values.size() > 1;
  if (mode == 1 && is_masked && call.node.outputs.size() > 3 && !call.node.outputs[3].empty())
    fail("runtimes disagree on qk_matmul_output_mode 1 with a mask");
  if (mode < 1) scores.cap = 0;
  if (mode < 2) scores.mask = {};
  if (mode < 3) scores.stage = Scores::Stage::filled;
  return scores;
}

Value attention(Call& call) {
  if (call.has(4) || call.has(5) || call.has(6))
    fail(
        "it has a cache of keys and values (past_key, past_value or nonpad_kv_seqlen), as language models "
        "do, which flatnet does not run");
  if (ElementType::of(call.integer("softmax_precision", float32_code)).is_half())
    fail("its softmax_precision is float16 or bfloat16, which flatnet lacks");
  const Rows queries = with_heads(call, 0, "q_num_heads");
  const Rows keys = with_heads(call, 1, "kv_num_heads");
  const Rows values = with_heads(call, 2, "kv_num_heads");
  const std::size_t heads = queries.dims[1];
  if (queries.dims[0] != keys.dims[0] || heads % keys.dims[1] != 0 || queries.dims[3] != keys.dims[3] ||
      permuted(keys.dims, {0, 1, 2}) != permuted(values.dims, {0, 1, 2}))
    fail("its queries {}, keys {} and values {} do not fit each other", dims_text(queries.dims),
         dims_text(keys.dims), dims_text(values.dims));
  Scores scores = scores_of(call.builder, queries, for_all_heads(call, keys, heads));
  scores.scale *= call.real("scale", 1 / std::sqrt(static_cast<double>(queries.dims[3])));
  scores.cap = call.real("softcap", 0);
  if (!std::isfinite(scores.scale) || !std::isfinite(scores.cap) || scores.cap < 0)
    fail("its scale or its softcap is not valid");
  add_masks(call, scores);
  scores.stage = Scores::Stage::guarded;
  // Without a past, the present keys and values are the operands.
  call.more_outputs = {keys, values, share(shown_scores(call, scores))};
  Rows result = weigh_values(call, scores, for_all_heads(call, values, heads));
  if (call.dims(0).size() == 4) return result;
  return call.builder.reshape(transpose(result, {0, 2, 1, 3}),
                              {result.dims[0], result.dims[2], heads * result.dims[3]});
}

}  // namespace

void add_attention_operator(Operators& operators) { operators["Attention"] = attention; }

}  // namespace flatnet::onnx
