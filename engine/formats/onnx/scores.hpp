// Attention is many nodes in a file: a product, a scale, masks, a softmax and a second product. Between the
// two products a value is `Scores`, which adds no layer, so that the second can become one attention layer.
#pragma once

#include "formats/onnx/call.hpp"

namespace flatnet::onnx {

/// What is added to the scores. Each term is [heads, queries, keys], but is 1 long where it repeats.
struct Mask {
  Constant fixed{Type::f64, {1, 1, 1}, {0}};
  std::vector<Rows> computed{};
};

/// The products of each query with each key, and what has been done to them since.
struct Scores {
  enum class Stage : std::uint8_t {
    products,  ///< They have only been scaled.
    masked,
    filled,   ///< A number has replaced the hidden ones, so no other mask can be added in its place.
    weights,  ///< They are past the softmax.
    guarded,  ///< The same, but a query that sees no key has weights of 0 and not NaN.
  };

  Rows queries;  ///< [heads, queries, depth]. The heads are all the leading axes of the file's tensor.
  Rows keys;     ///< [heads, keys, depth].
  Dims dims{};   ///< The file's present shape for the [heads, queries, keys] values.
  double scale = 1;
  double cap = 0;  ///< Unless it is 0, a scaled score x becomes cap * tanh(x / cap).
  Mask mask{};
  Stage stage = Stage::products;

  [[nodiscard]] Dims sides() const { return {queries.dims[0], queries.dims[1], keys.dims[1]}; }
  /// Whether the last two of `dims` are the queries and the keys.
  [[nodiscard]] bool ends_in_tokens() const;
};

/// Returns null if the value is no scores.
inline const Scores* scores_in(const Value& value) {
  const auto* shared = std::get_if<SharedScores>(&value);
  return shared != nullptr ? shared->get() : nullptr;
}
inline SharedScores share(Scores scores) { return std::make_shared<Scores>(std::move(scores)); }

// In scores.cpp.
/// Returns the scores of [..., queries, depth] and [..., keys, depth], whose leading axes are broadcast.
Scores scores_of(LayerBuilder& builder, const Rows& queries, const Rows& keys);
/// Returns the scores as layers, for a node that is no part of the usual attention.
Rows spelt_out(LayerBuilder& builder, const Scores& scores, Budget& budget);
/// Returns the product of scores that are past their softmax with values of [..., keys, features].
Rows weigh_values(const Call& call, const Scores& weights, const Rows& values);
/// Returns the result of a node that scales or masks scores, or takes their softmax. It is empty for any
/// other node, which its operator then imports.
std::optional<Scores> follow_scores(Call& call);

// In masks.cpp.
/// Returns a node's input as a mask to add to the scores, whose rows are along the node's `rows_axis`. A
/// boolean input gives `if_true` and `if_false`. The result is empty if the input does not line up with them.
std::optional<Mask> mask_in(Call& call, std::size_t input, const Scores& scores, double if_true = 0,
                            double if_false = 0);
void add_mask(Mask& mask, const Mask& more, Budget& budget);
/// Returns the mask that lets a query see only so many keys before and after its own place.
Mask band_mask(const Scores& scores, std::size_t before, std::size_t after, Budget& budget);
/// Whether the mask hides all the keys after each query's place. If it does nothing else, it is cleared.
bool take_causal_part(Mask& mask);
/// Returns the sum of the mask's terms, unless that is 0 throughout.
std::optional<Rows> mask_rows(LayerBuilder& builder, const Mask& mask);

/// A mask's value that is at most this leaves a key no weight, as minus infinity does, if another is seen.
inline constexpr double hiding_value = -1e9;

}  // namespace flatnet::onnx
