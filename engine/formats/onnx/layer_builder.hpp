// Builds tensor operations, such as a transpose, a broadcast or a product, out of flatnet's layers.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>

#include <set>
#include "core/basics.hpp"
#include "expr/parse.hpp"
#include "formats/onnx/constant.hpp"
#include "formats/onnx/pending_layers.hpp"

namespace flatnet::onnx {

/// A computed tensor, as one row of the batch sees it. It is a lazy view of a layer's values: reshapes,
/// transposes and element-wise nodes add no layer until another kind of node needs the result.
struct Rows {
  std::size_t layer = 0;
  Dims dims{};
  Dims order{};  ///< The axes as the layer stores them, outermost first.
  /// An element-wise formula that is yet to be applied to the layer's values. 0 is x itself.
  expr::Id formula = 0;
  /// The axis whose places are the layer's steps, if any. The layer stores it outermost, whatever `order`
  /// says. Inside a loop no tensor has such an axis, since each is the value of one step.
  std::size_t time = none;

  [[nodiscard]] bool is_sequence() const { return time != none; }
  /// Returns one step of a sequence: the same tensor, but 1 long in its `time` axis.
  [[nodiscard]] Rows step() const;
  /// Returns the sequence that has this tensor at each step of `like`. It undoes `step`.
  [[nodiscard]] Rows at_steps_of(const Rows& like) const;
  [[nodiscard]] std::size_t rank() const { return dims.size(); }
  /// Returns those of `axes` that are longer than 1, and whose order therefore matters.
  [[nodiscard]] Dims long_axes(const Dims& axes) const;
  /// Whether both view the same layer in the same way, whatever their formulas are.
  [[nodiscard]] bool has_elements_of(const Rows& other) const;
};

Rows stored_in_order(std::size_t layer, const Dims& dims);
Rows transpose(const Rows& x, const Dims& axes);

/// What is known of the constants that become a layer's weights.
struct WeightRole {
  bool folds = false;  ///< As in `PendingLayer`.
  bool fixed = false;
  LayerOrigin origin{};
  std::string gate{};  ///< As in `PendingLayer`.
};

class LayerBuilder {
 public:
  LayerBuilder(Shape input, DType precision, Budget& budget, bool has_attention);

  /// Adds a layer, and returns its index.
  std::size_t append(PendingLayer next);
  [[nodiscard]] const PendingLayer& operator[](std::size_t layer) const { return layers_[layer]; }
  [[nodiscard]] std::size_t size() const { return layers_.size(); }
  void add_use(std::size_t layer, ParameterUse use) { layers_[layer].uses.push_back(std::move(use)); }
  /// Whether the layer is a dense layer or a convolution, or depends on one.
  [[nodiscard]] bool follows_product(std::size_t layer) const { return follows_product_[layer]; }
  [[nodiscard]] DType precision() const { return precision_; }
  Network finish(const Rows& output, Origin origin, const FileParameters& parameters);

  /// Returns a layer of this shape that holds the values of `x` in row-major order.
  std::size_t layer_of(const Rows& x, Shape shape);
  /// Returns `x` with no formula left to apply, which may add an activation layer.
  Rows materialize(Rows x);

  // Moving values, in layer_builder.cpp.
  /// Returns the same tensor, with its axes stored in this order.
  Rows arrange(Rows x, const Dims& order);
  Rows reshape(Rows x, const Dims& dims);
  Rows take(const Rows& x, std::size_t axis, const Dims& indices);
  Rows broadcast(Rows x, const Dims& dims);
  Rows concat(std::vector<Rows> parts, std::size_t axis);
  /// The reduced axes stay, with a length of 1.
  Rows reduce(Rows x, const Dims& axes, Reduce how);
  Rows softmax(Rows x, std::size_t axis, LayerKind kind);

  // Sequences and loops, in steps.cpp.
  /// Returns the same tensor as no sequence. An operation across the steps needs that.
  Rows joined(Rows x);
  /// Returns the same tensor as a sequence along this axis, which is longer than 1.
  Rows as_sequence(Rows x, std::size_t axis);
  /// Returns the value of one step at the loop's last step, or else at its first.
  Rows at_end(Rows step, bool first);
  /// Adds a state that starts at `start`, which is no sequence. `remember` must then be called for it.
  Rows state_from(const Rows& start, std::size_t steps, bool reverse);
  /// Adds a state that starts at 0, in the loop that computes the value `step`.
  Rows zero_state(const Rows& step, const Dims& dims, bool reverse);
  /// Adds a state that starts at a constant, in the loop that computes `step`. It returns the state, for
  /// `remember`, and the value that the loop is to read. Unlike `state_from`, it can stream.
  std::pair<Rows, Rows> state_from_constant(const Rows& start, const Rows& step, bool reverse);
  void remember(const Rows& state, const Rows& next);
  /// Whether the nodes now being imported are the body of a loop, or the one step of a stream.
  [[nodiscard]] bool is_in_loop() const { return loop_layer_ != none; }
  /// Starts the body of the loop that computes this layer. `none` ends it.
  void set_loop(std::size_t layer) { loop_layer_ = layer; }

  // Tokens, in tokens.cpp.
  /// Whether the graph has attention. Its tokens are then kept as sequences wherever they can be.
  [[nodiscard]] bool has_attention() const { return has_attention_; }
  /// Returns x as a sequence, if it is a list of tokens and `features` is just its last axis.
  Rows as_tokens(const Rows& x, const Dims& features);
  /// Returns a tensor of parameters as a computed one. It is a dense layer that reads the number 1.
  Rows learnt(const Constant& parameter);
  /// If x's formula only multiplies by a number, this removes the formula and returns that number; else 1.
  double take_factor(Rows& x) const;
  /// Multiplies [..., rows, depth] by [..., depth, columns]. Their leading axes must be equal.
  Rows matmul(Rows a, Rows b);
  /// Adds an attention layer. Its queries, keys and values, and its result, are [heads, tokens, features].
  /// The mask is broadcast to [heads, queries, keys].
  Rows attention(Layer layer, const std::array<Rows, 3>& operands, std::optional<Rows> mask);

  /// Returns the `result` of a convolution of `x` as a sequence, if it is causal. It is in causal.cpp.
  Rows after_convolving(const Rows& result, const Rows& x);

  // Computing, in arithmetic.cpp.
  expr::Id number(double value, Type type);
  /// Returns `x` with another formula, whose variables are `names`. It is empty if the formula is too long
  /// for one activation.
  std::optional<Rows> try_formula(Rows x, std::string_view formula, const expr::Names& names);
  /// Applies a formula in the variables x and c to each element.
  Rows map(const Rows& x, std::string_view formula, double c = 0);
  [[nodiscard]] bool is_formula(const Rows& x, std::string_view formula);
  Rows filled(const Rows& like, double value);
  /// Applies an affine map to each element. `affines` has the shape `dims`, and is broadcast.
  Rows scale(Rows x, const Dims& dims, const std::vector<Affine>& affines, WeightRole role = {});
  /// Returns constant values as a computed tensor, broadcast with `like`. They are not trained.
  Rows constants(const Rows& like, const Dims& dims, const std::vector<double>& values);
  /// Returns constant values as a computed tensor of exactly these dims.
  Rows constant_rows(const Dims& dims, const std::vector<double>& values);
  /// Applies an element-wise formula to operands that are broadcast. It calls them a, b, c and d.
  Rows combine(std::string_view formula, std::vector<Rows> operands);
  /// Keeps x's formula, and any that is built on it, from becoming a scaler.
  void keep_exact(const Rows& x) { exact_.insert(x.formula); }
  /// Multiplies along `axis` by a matrix that is stored as [input][unit], and adds any `biases`.
  Rows product(Rows x, std::size_t axis, std::vector<double> matrix, WeightRole role = {},
               const std::vector<double>& biases = {});
  /// Normalises over `axes`, as a `layer_norm` or an `rms_norm` does. Where it can, it adds such a layer,
  /// into which factors and shifts along those axes can fold.
  Rows normalize(const Rows& x, const Dims& axes, double epsilon, LayerKind kind);
  /// Computes the same from reductions and formulas, which need no weights however long the axes are.
  Rows normalize_by_parts(const Rows& x, const Dims& axes, double epsilon, LayerKind kind);

 private:
  /// The size of a formula when it is printed, so that a shared part counts each time.
  struct TreeSize {
    std::size_t nodes = 1;
    std::size_t depth = 0;
  };

  std::size_t reshaped(std::size_t layer, Shape shape);
  /// Adds a layer that works along an axis of x, and gives that axis its new length.
  Rows along(Rows x, std::size_t axis, Layer layer);
  Rows arrange_in_slices(const Rows& x, const Dims& order);
  /// Does the work of `take` within a flat step of a sequence, if x is one.
  std::optional<Rows> take_from_token(Rows x, std::size_t axis, const Dims& indices);
  Rows to_front(const Rows& x, std::size_t axis);
  Rows reshape_sequence(const Rows& x, const Dims& dims);
  /// If these operands of one rank can be taken a step at a time, replaces each by its step, and returns one
  /// that was a sequence. Otherwise it joins the steps of all.
  std::optional<Rows> to_steps(std::vector<Rows>& operands, std::size_t across);

  // Delays and causal convolutions, in causal.cpp.
  /// What a layer holds along its outermost axis: some zeros, and then a sequence's steps from the first on.
  struct Shift {
    std::size_t sequence = 0;
    std::size_t zeros = 0;
    std::size_t known = 0;  ///< The count of places that this describes. Any later ones hold other values.
    std::size_t length = 0;
  };
  /// A convolution along the steps of `input`, which has `zeros` before it besides the window's own padding.
  struct Convolved {
    Rows input;
    std::size_t zeros = 0;
    Dims dims;  ///< Those of its result.
  };
  /// Returns what the layer of `x` holds along an axis, before the formula of an `x` that is no sequence.
  std::optional<Shift> shift_of(const Rows& x, std::size_t axis);
  bool is_zero(const Rows& x);
  std::size_t delayed(std::size_t layer, std::size_t steps);
  /// Returns `x` as a delay if it has the window's length. Otherwise it records what `x` holds.
  Rows as_delay_if_whole(const Rows& x, std::size_t axis, Shift shift);
  /// These two return the `result` of `take` or `concat` as a sequence, if it is a delay or is causal.
  Rows after_taking(const Rows& result, const Rows& x, std::size_t axis, const Dims& indices);
  Rows after_joining(const Rows& result, const std::vector<Rows>& parts, std::size_t axis);
  /// Returns these places of a convolution's result as a sequence, if they look only back.
  std::optional<Rows> causal_part(const Rows& x, std::size_t axis, Range places);
  /// Adds the layers that give a convolution's results from place `first` on, if those look only back.
  std::optional<std::size_t> causal_convolution(std::size_t layer, const Rows& input, std::size_t zeros,
                                                std::size_t first);
  [[nodiscard]] PendingLayer copy_for_steps(std::size_t layer, std::size_t source) const;

  TreeSize tree_size(expr::Id id);
  /// Returns the formula as an affine map, if it is one and may be rearranged.
  [[nodiscard]] std::optional<Affine> affine_of(expr::Id id) const;

  PendingLayers layers_;
  std::vector<bool> follows_product_{false};
  std::size_t loop_layer_ = none;
  /// The layer that joins the steps of each sequence, once there is one.
  std::map<std::size_t, std::size_t> joined_;
  /// The sequence that has been made of a layer, by the lengths of its stored axes and the steps' axis there.
  std::map<std::tuple<std::size_t, Dims, std::size_t>, std::size_t> sequences_;
  std::map<std::size_t, Shift> shifts_;
  std::map<std::size_t, Convolved> convolutions_;
  /// The delay that has been made for each pair of a layer and a number of steps.
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> delays_;
  std::set<std::size_t> constant_roots_;  ///< As in `give_constants_to_steps`.
  std::size_t started_ = none;  ///< The layer that is 0 at the first step and 1 after it, once there is one.
  DType precision_;
  Budget& budget_;
  bool has_attention_;
  expr::Graph graph_;
  std::vector<TreeSize> tree_sizes_;
  std::set<expr::Id> exact_;
  /// The activation layer that has been made for each pair of a source layer and a formula.
  std::map<std::pair<std::size_t, expr::Id>, std::size_t> materialized_;
};

}  // namespace flatnet::onnx
