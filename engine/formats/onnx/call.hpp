// What an operator works with: the kinds of value in a graph, the state of an import, and `Call`, which gives
// checked access to one node. It also declares the functions that the operators' files share.
#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "formats/onnx/layer_builder.hpp"
#include "formats/onnx/model.hpp"

namespace flatnet::onnx {

/// Rows with a constant border, which a convolution or a pool may take as its own padding.
struct Padded {
  Rows inner;
  Dims before;
  Dims after;
  double value = 0;
};

/// A classifier's label that is text, or an integer too large for a real.
struct Label {
  Rows place;  ///< Its index among the classes.
};

/// The message of a node that failed in a branch, which may never be taken.
struct Failure {
  std::string message;
};

/// The element type that the file gives to a tensor. flatnet computes every type as reals.
struct ElementType {
  Type type = Type::f32;
  std::int64_t code = 0;  ///< ONNX's code, which tells the integer types apart.

  static ElementType of(std::int64_t code) { return {type_of(code), code}; }
  static ElementType index() { return of(int64_code); }
  /// Constants in float16 or bfloat16 are held as float32, and keep their code.
  [[nodiscard]] bool is_half() const { return code == 10 || code == 16; }
};

/// What is known of whether a tensor's integers, or those that it was computed from, are exact as reals.
struct Exactness {
  enum class Size : std::uint8_t {
    small,    ///< Each value is small enough for exact arithmetic, or is NaN.
    large,    ///< Each is exact, as after a cast from reals, but may be too large for arithmetic.
    rounded,  ///< A large value may have been rounded.
  };

  double bound = 1;  ///< No magnitude is above it.
  Size size = Size::small;
  /// The earlier tensors in which a NaN stands for an integer that was too large to be exact.
  std::set<std::string> nan_sources{};
  bool follows_look_up = false;  ///< It depends on a Gather, so a NaN may stand for an index out of range.
};

using Shared = std::shared_ptr<const Constant>;
struct Scores;
using SharedScores = std::shared_ptr<const Scores>;
/// What a name in the graph stands for during an import.
using Value = std::variant<Shared, Rows, Padded, Label, Failure, SharedScores>;

/// Returns null if the value is not a constant.
inline const Constant* constant_in(const Value& value) {
  const auto* shared = std::get_if<Shared>(&value);
  return shared != nullptr ? shared->get() : nullptr;
}

/// Where the rows of a batch lie in a tensor. The axis may hold more than the rows: it is
/// [outer][rows][inner], and is outer * inner long in `Rows::dims`. A state of [layers, rows, D] has {1, 1}.
/// Attention's [T, rows * H, D] has the same, with an inner length of H, and its [T * rows, D] has {0, T}.
struct RowsPlace {
  std::size_t axis = 0;
  std::size_t outer = 1;

  bool operator==(const RowsPlace&) const = default;
};

/// What the nodes of one import share.
struct Context {
  const Model& model;
  Budget& budget;
  LayerBuilder builder;
  /// The batch size in the file's shapes, or 0 if it is dynamic. Unless it is 1, every computed tensor keeps
  /// the rows apart along one axis, and `Rows::dims` has that axis divided by the batch size.
  std::size_t batch = 0;
  std::map<std::string, Value, std::less<>> values{};
  std::map<std::string, const Node*, std::less<>> producers{};
  std::map<std::string, std::size_t> readers{};  ///< How many inputs of nodes name each value.
  std::vector<std::string> classes{};
  /// The values that reach a step function, such as a floor or a comparison, without passing a matrix
  /// product. A change in their rounding could change the result by a whole step.
  std::set<std::string, std::less<>> before_steps{};
  /// The values that reach an output without passing a matrix product.
  std::set<std::string, std::less<>> before_outputs{};
  std::set<std::string, std::less<>> trainable{};  ///< The constants that training may change.
  std::map<std::string, ElementType, std::less<>> element_types{};
  /// The place of the rows in each value that does not start with them.
  std::map<std::string, RowsPlace, std::less<>> rows_places{};
  std::set<std::string> score_products{};  ///< As `find_score_products` gives them.
  bool has_attended = false;               ///< The import has got past the second product of some attention.
  std::map<std::string, Exactness, std::less<>> exactness{};
  /// For each constant that is computed from parameters, which those are.
  std::map<std::string, Provenance, std::less<>> provenances{};
  FileParameters file_parameters{};
  std::size_t parameter_places = 0;  ///< The count of `ParameterUse::place`s so far.

  [[nodiscard]] RowsPlace rows_place_of(const std::string& name) const {
    return rows_places.contains(name) ? rows_places.at(name) : RowsPlace();
  }
  void set_rows_place(const std::string& name, RowsPlace place) {
    rows_places.erase(name);
    if (place != RowsPlace() && batch != 1) rows_places[name] = place;
  }
  /// Returns the node that has computed a value, or null for an input or an initialiser.
  [[nodiscard]] const Node* producer_of(const std::string& name) const {
    return producers.contains(name) ? producers.at(name) : nullptr;
  }
};

/// One node while it is imported: checked access to its inputs and attributes, and what the operator reports
/// besides its first result. An operator returns that first result.
struct Call {
  Context& context;
  const Node& node;
  LayerBuilder& builder = context.builder;
  Budget& budget = context.budget;
  std::vector<Value> more_outputs{};         ///< The results after the first.
  std::optional<ElementType> result_type{};  ///< Set if the results' type is not that of the first input.
  /// The batch axis of the operands. An operator that moves it leaves that of its results here.
  std::size_t rows_axis = 0;
  std::size_t rows_outer =
      1;  ///< As in `RowsPlace`. All operands have the same, and only a reshape changes it.
  std::optional<std::size_t>
      later_rows_axis{};                    ///< Set if the results after the first have another batch axis.
  std::set<std::size_t> followed{};         ///< The inputs for which the operator has called `rows_axis_of`.
  std::optional<ElementType> later_type{};  ///< Set if the results after the first have another type.
  std::optional<std::size_t> passes_on{};  ///< Set if the results are the inputs from this one on, unchanged.
  /// Replacements for inputs, with NaN where an integer is too large.
  std::map<std::size_t, Value> checked{};

  [[nodiscard]] bool has(std::size_t input) const;
  [[nodiscard]] const Value& value(std::size_t input) const;
  /// Returns any kind of constant, even one that has a copy for each row, or null for a computed input.
  [[nodiscard]] const Constant* constant_or_null(std::size_t input) const {
    return constant_in(value(input));
  }
  [[nodiscard]] bool is_constant(std::size_t input) const { return constant_or_null(input) != nullptr; }
  /// Whether an input has a part for each row: it is computed, or is a constant that is repeated for each
  /// row.
  [[nodiscard]] bool has_rows(std::size_t input) const;
  [[nodiscard]] ElementType type_of_input(std::size_t input) const;
  /// Whether training must leave this constant as it is.
  [[nodiscard]] bool is_fixed(std::size_t input) const {
    return !context.trainable.contains(node.inputs[input]);
  }
  /// Whether an input is a tensor of parameters. A file may not tell that from a mask, so one with values far
  /// below 0 does not count.
  [[nodiscard]] bool is_learnt(std::size_t input) const;
  [[nodiscard]] Dims dims(std::size_t input) const;
  [[nodiscard]] Rows rows(std::size_t input) const;
  /// Like `rows`, but it also accepts a constant that is the same for every row.
  [[nodiscard]] Rows as_rows(std::size_t input) const;
  /// Returns a constant input. Its values may depend on the batch size, as a shape's do.
  [[nodiscard]] const Constant& constant(std::size_t input) const;
  /// Returns a constant input whose values are all known numbers.
  [[nodiscard]] const Constant& weights(std::size_t input) const;
  /// Returns a constant input to modify. If nothing else reads it, it is moved out and must not be asked for
  /// again.
  [[nodiscard]] Constant take_constant(std::size_t input) const;
  /// Returns the one number of an input, or else of the attribute that older operator sets had in its place.
  [[nodiscard]] double real(std::size_t input, std::string_view attribute, double fallback) const;
  [[nodiscard]] Integers integers(std::size_t input, std::string_view attribute) const;

  [[nodiscard]] const Constant* attribute(std::string_view name) const;
  [[nodiscard]] double real(std::string_view name, double fallback) const;
  [[nodiscard]] std::int64_t integer(std::string_view name, std::int64_t fallback) const;
  [[nodiscard]] Integers integers(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name, const char* fallback) const;

  [[nodiscard]] bool one_row() const { return context.batch == 1; }
  /// Returns an input's batch axis. If an operator does not call this for an input whose batch axis is not
  /// the first, its node is declined.
  std::size_t rows_axis_of(std::size_t input);
  /// Makes an input's batch axis the `rows_axis`.
  void follow_rows(std::size_t input = 0) { rows_axis = rows_axis_of(input); }
  /// Updates `rows_axis` for a result that lacks these axes.
  void drop_axes(const Dims& axes);
  /// Throws if working along this axis would mix rows.
  void keep_rows_apart(const Rows& x, std::size_t axis) const;
  /// Returns one row's part of a constant, if the batch size is fixed and each row's part is the same.
  /// Otherwise it returns the constant itself. A row has `length` places of the axis.
  [[nodiscard]] Shared for_one_row(const Shared& constant, std::size_t axis = 0,
                                   std::size_t length = 1) const;
  /// Throws if broadcasting `x` with a constant of this shape would treat rows differently.
  void check_broadcast(const Rows& x, const Dims& dims) const;
};

/// Returns the node that computed an input of `reader`, if its operator is `op`.
std::optional<Call> producer_call(const std::optional<Call>& reader, std::size_t input, std::string_view op);
std::string quoted_names(const std::vector<Port>& ports);
/// Throws an error that names the node.
[[noreturn]] void decline(const Node& node, std::string_view cause);
[[noreturn]] void mixes_rows();
/// Counts a negative index from the end, and checks it.
std::size_t index_in(std::int64_t index, std::size_t size, const char* what = "axis");
Dims axes_in(const Integers& axes, std::size_t rank);
Shared share(Constant constant);
Rows pad(LayerBuilder& builder, const Padded& padded);
/// Returns the origin of a layer that has this constant as its shifts, or else as its factors.
LayerOrigin origin_as(const Constant& constant, bool shifts);
/// Returns the affine map that `affine` makes of each of a constant's values.
std::vector<Affine> affines_of(const Constant& constant, Affine (*affine)(long double));
inline Affine times(long double factor) { return {factor, 0}; }
inline Affine plus(long double shift) { return {1, shift}; }
/// Returns x * factors + shifts, in layers that can fold into the one that computes x. Either may be null.
Rows scale_and_shift(const Call& call, const Rows& x, const Constant* factors, const Constant* shifts,
                     bool fixed = false);

using Operators = std::map<std::string, std::function<Value(Call&)>, std::less<>>;

void add_elementwise_operators(Operators& operators);
void add_shape_operators(Operators& operators);
void add_layer_operators(Operators& operators);
void add_resize_operators(Operators& operators);
void add_reductions(Operators& operators);
void add_products(Operators& operators);
void add_index_operators(Operators& operators);
void add_order_operators(Operators& operators);
void add_position_operators(Operators& operators);
void add_ml_operators(Operators& operators);
void add_recurrent_operators(Operators& operators);
void add_attention_operator(Operators& operators);

/// Imports a node, and gives its results their names. An error names the node.
void import_or_decline(Context& context, const Node& node, const Operators& operators);
/// Does the same for a Scan or a Loop.
void import_loop(Context& context, const Node& node, const Operators& operators);

bool is_comparison(std::string_view op);
/// Whether the operator looks its input up among keys that it has as attributes.
bool is_encoder(std::string_view op);
/// Whether the operator only selects or rearranges the values of its first input.
bool only_moves(std::string_view op);
/// Returns how many leading inputs can carry a parameter to the result. The others give only a shape or a
/// type, or are a normalisation's statistics.
std::size_t inputs_with_values(const Node& node);
/// Returns the type that a Cast node gives, or `Type::other` for any other node.
ElementType cast_target(const Node& node);

/// Returns float64 if the graph computes in it or if float32 has too few digits for its integers; otherwise
/// float32.
DType precision_of(const Model& model, const std::vector<const Node*>& nodes);
/// Rounds a float32 tensor of a float64 network to float32, if a step function could show the difference.
Rows as_float32_holds(Context& context, const std::string& name, const Rows& x);

/// These record the provenance of one of the file's tensors, and that of a node's constant result.
void start_provenance(Context& context, const std::string& name, const Constant& tensor);
void follow_provenance(const Call& call, const std::string& name, const Constant& result);
/// Tells the layers that a node has made, from `first_layer` on, which parameters they hold.
void note_parameter_uses(const Call& call, std::size_t first_layer);

/// Fills in the context's `trainable`, `before_steps` and `before_outputs`.
void trace_values(Context& context, const std::vector<const Node*>& nodes);

/// Returns the results of the Attention nodes, and of the products of two computed tensors that reach another
/// such product through a softmax.
std::set<std::string> find_score_products(const Model& model, const std::vector<const Node*>& nodes);

/// Returns the graph's outputs joined in one row, and adds a port for each. A classifier's label is left out
/// if it follows from the scores.
Rows outputs_side_by_side(Context& context, std::vector<flatnet::Port>& ports);

/// Returns the indices 0, 1, 2... along one axis of these dims. All the other axes are 1 long.
Rows places_along(const Call& call, const Dims& dims, std::size_t axis);
/// ArgMax or ArgMin: returns the first or the `last` index of the extreme value along an axis. A NaN counts
/// as extreme.
Rows place_of_extreme(const Call& call, const Rows& x, std::size_t axis, Reduce which, bool last = false);
/// Returns the entries of a constant along its first axis, at computed indices that may count from the end.
/// An index out of range gives NaN.
Rows look_up(const Call& call, Constant lookup, const Rows& places, bool fixed);

Value gather_at_computed_places(Call& call);
/// Returns the network's input row, if the node's inputs are all the graph's inputs in their order. The
/// caller has checked that each is a table, so that the row is what joining their columns gives.
std::optional<Rows> all_inputs_joined(const Call& call);

/// Returns the result of a Div node, if it ends a layer normalisation that is written out in simple nodes.
std::optional<Rows> written_out_layer_norm(const Call& call);
/// Does the same for a Mul node and the form that Keras writes.
std::optional<Rows> keras_layer_norm(const Call& call);

}  // namespace flatnet::onnx
