#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "formats/onnx/composer.hpp"
#include "formats/onnx/model.hpp"

namespace flatnet::onnx {

/// Rows with a constant border, which a convolution or a pool may take as its own padding.
struct Padded {
  Rows inner;
  Dims before;
  Dims after;
  double value = 0;
};

/// A classifier's label that no number can stand for.
struct Label {
  Rows place;  ///< Among the classes.
};

/// The message of a node that failed in a branch, which may never be taken.
struct Failure {
  std::string message;
};

/// The type that the file gives to computed values. flatnet holds them all as reals.
struct Element {
  Type type = Type::f32;
  std::int64_t code = 0;  ///< ONNX's, for whole numbers.

  static Element of(std::int64_t code) { return {type_of(code), code}; }
  static Element index() { return of(int64_code); }
  /// Constants in float16 or bfloat16 are held as float32, and keep their code.
  [[nodiscard]] bool is_half() const { return code == 10 || code == 16; }
};

/// How far a tensor can be trusted, given that reals stand for its whole numbers or for those behind it.
struct Exactness {
  enum class Size : std::uint8_t {
    small,    ///< Each value is small enough for exact arithmetic, or is NaN.
    large,    ///< Each is exact, as after a cast from reals, but may be too large for arithmetic.
    rounded,  ///< A large value may have been rounded.
  };

  double bound = 1;  ///< No magnitude is above it.
  Size size = Size::small;
  /// The tensors behind it in which a NaN stands for a whole number that could not be exact.
  std::set<std::string> doubts{};
  bool follows_look_up = false;  ///< A NaN may then stand for an index outside its table.
};

using Shared = std::shared_ptr<const Constant>;
using Value = std::variant<Shared, Rows, Padded, Label, Failure>;

/// Returns null if the value is not a constant.
inline const Constant* constant_in(const Value& value) {
  const auto* shared = std::get_if<Shared>(&value);
  return shared != nullptr ? shared->get() : nullptr;
}

/// What the nodes of one import share.
struct Context {
  const Model& model;
  Budget& budget;
  Composer composer;
  /// The rows that the file's shapes are for, or 0 for any count. Above 1 row, every computed tensor keeps
  /// the rows apart along one axis, and `Rows::dims` has that axis divided by their count.
  std::size_t batch = 0;
  std::map<std::string, Value, std::less<>> values{};
  std::map<std::string, const Node*, std::less<>> producers{};
  std::map<std::string, std::size_t> readers{};  ///< How many inputs of nodes name each value.
  std::vector<std::string> classes{};
  std::map<std::string, std::size_t> products{};  ///< The layer that each matrix was last used for.
  /// The values that reach, without passing a product, a step such as a floor or a comparison, or an output.
  std::set<std::string, std::less<>> before_steps{};
  std::set<std::string, std::less<>> before_outputs{};
  std::set<std::string, std::less<>> parameters{};  ///< The constants that training may change.
  std::map<std::string, Element, std::less<>> elements{};
  /// The axis of the rows, where that is not the first. It is then 1 long in `Rows::dims`.
  std::map<std::string, std::size_t, std::less<>> rows_axes{};
  std::vector<std::size_t> pair_products{};  ///< The layers that multiply two computed tensors.
  bool sliced = false;                       ///< Whether a computed tensor has been taken apart.
  std::map<std::string, Exactness, std::less<>> exactness{};
  std::map<std::string, Lineage, std::less<>> lineages{};  ///< Of the constants that come from parameters.
  FileParameters file_parameters{};
  std::size_t parameter_places = 0;  ///< The count of `ParameterUse::place`s so far.

  /// Returns the node that has computed a value, or null for an input or an initialiser.
  [[nodiscard]] const Node* producer_of(const std::string& name) const {
    return producers.contains(name) ? producers.at(name) : nullptr;
  }
};

/// One node at work: checked access to its inputs and attributes.
struct Call {
  Context& context;
  const Node& node;
  Composer& composer = context.composer;
  Budget& budget = context.budget;
  std::vector<Value> more_outputs{};       ///< Those after the first.
  std::optional<Element> element{};        ///< Of the results, if it is not that of the first input.
  std::size_t rows_axis = 0;               ///< Of the results, and until the node changes it of the operands.
  std::set<std::size_t> followed{};        ///< The inputs whose rows the node has looked for.
  std::optional<Element> later_element{};  ///< Of the results after the first, if theirs is another.
  std::optional<std::size_t> passes_on{};  ///< The results are the inputs from this one on, as they are.
  std::map<std::size_t, Value> checked{};  ///< Inputs in a form that is NaN where they are too large.

  [[nodiscard]] bool has(std::size_t input) const;
  [[nodiscard]] const Value& value(std::size_t input) const;
  /// Returns any kind of constant, even one that has a copy for each row, or null for a computed input.
  [[nodiscard]] const Constant* constant_or_null(std::size_t input) const {
    return constant_in(value(input));
  }
  [[nodiscard]] bool is_constant(std::size_t input) const { return constant_or_null(input) != nullptr; }
  /// Whether it has a part for each row: it is computed, or a constant that is repeated for each.
  [[nodiscard]] bool has_rows(std::size_t input) const;
  [[nodiscard]] Element element_of(std::size_t input) const;
  /// Whether training must leave this constant as it is.
  [[nodiscard]] bool is_fixed(std::size_t input) const {
    return !context.parameters.contains(node.inputs[input]);
  }
  [[nodiscard]] Dims dims(std::size_t input) const;
  [[nodiscard]] Rows rows(std::size_t input) const;
  /// As `rows`, and a constant that is the same for every row becomes rows too.
  [[nodiscard]] Rows as_rows(std::size_t input) const;
  /// A constant that may hold the count of rows.
  [[nodiscard]] const Constant& constant(std::size_t input) const;
  /// A constant of known numbers.
  [[nodiscard]] const Constant& weights(std::size_t input) const;
  /// A constant to change. If nothing else reads it, it is moved here and must not be asked for again.
  [[nodiscard]] Constant take_constant(std::size_t input) const;
  /// The one number of an input, or else of an attribute that older operator sets had in its place.
  [[nodiscard]] double real(std::size_t input, std::string_view attribute, double fallback) const;
  [[nodiscard]] Integers integers(std::size_t input, std::string_view attribute) const;

  [[nodiscard]] const Constant* attribute(std::string_view name) const;
  [[nodiscard]] double real(std::string_view name, double fallback) const;
  [[nodiscard]] std::int64_t integer(std::string_view name, std::int64_t fallback) const;
  [[nodiscard]] Integers integers(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name, const char* fallback) const;

  [[nodiscard]] bool one_row() const { return context.batch == 1; }
  /// The axis of an input's rows. A node that does not ask is declined unless that is the first.
  std::size_t rows_axis_of(std::size_t input);
  /// Makes that the `rows_axis`.
  void follow_rows(std::size_t input = 0) { rows_axis = rows_axis_of(input); }
  /// Moves the `rows_axis` as a result loses these axes.
  void drop_axes(const Dims& axes);
  /// Throws if working along this axis would mix rows.
  void keep_rows_apart(const Rows& x, std::size_t axis) const;
  /// One row's share, if the file's rows are fixed and the constant has the same values for each. Else
  /// itself.
  [[nodiscard]] Shared for_one_row(const Shared& constant) const;
  /// Throws if broadcasting `x` with a constant of this shape would treat rows differently.
  void check_broadcast(const Rows& x, const Dims& dims) const;
};

[[noreturn]] void decline(const Node& node, std::string_view cause);
[[noreturn]] void mixes_rows();
/// Counts a negative index from the end, and checks it.
std::size_t index_in(std::int64_t index, std::size_t size, const char* what = "axis");
Dims axes_in(const Integers& axes, std::size_t rank);
Shared share(Constant constant);
Rows pad(Composer& composer, const Padded& padded);
/// Of a layer whose factors, or else whose shifts, are this constant.
LayerOrigin origin_as(const Constant& constant, bool shifts);
/// Returns the affine map that `affine` makes of each of a constant's values.
std::vector<Affine> affines_of(const Constant& constant, Affine (*affine)(long double));
inline Affine times(long double factor) { return {factor, 0}; }
inline Affine plus(long double shift) { return {1, shift}; }
/// x * factors + shifts, as weights of the layer that gives x. Either may be null.
Rows scale_and_shift(const Call& call, const Rows& x, const Constant* factors, const Constant* shifts,
                     bool fixed = false);

using Operators = std::map<std::string, std::function<Value(Call&)>, std::less<>>;

void add_cell_operators(Operators& operators);
void add_shape_operators(Operators& operators);
void add_layer_operators(Operators& operators);
void add_reductions(Operators& operators);
void add_products(Operators& operators);
void add_index_operators(Operators& operators);
void add_ml_operators(Operators& operators);

bool is_comparison(std::string_view op);
/// Whether the operator looks its input up among keys that it has as attributes.
bool is_encoder(std::string_view op);
/// Whether the operator's results are values of its first input, in other places.
bool only_moves(std::string_view op);
/// The count of first inputs through which a parameter can reach the result. The others give only a shape or
/// a type, or are a normalisation's statistics.
std::size_t inputs_with_values(const Node& node);
/// The type that a Cast node gives. It is `Type::other` for any other node.
Element cast_target(const Node& node);

/// float64 if the graph computes in it, or if float32 has too few digits for the graph's whole numbers.
DType precision_of(const Model& model, const std::vector<const Node*>& nodes);
/// A float32 tensor of a float64 network. It is rounded where a step, such as a comparison, could show that.
Rows as_float32_holds(Context& context, const std::string& name, const Rows& x);

/// These record the lineage of one of the file's tensors, and that of a node's constant result.
void start_lineage(Context& context, const std::string& name, const Constant& tensor);
void follow_lineage(const Call& call, const std::string& name, const Constant& result);
/// Tells the layers that a node has made, from `first_layer` on, which parameters they hold.
void note_parameter_uses(const Call& call, std::size_t first_layer);

/// Fills in the three sets of values that the context has.
void trace_values(Context& context, const std::vector<const Node*>& nodes);

/// The graph's outputs in one row, with a port for each. It leaves out a label that the others tell.
Rows outputs_side_by_side(Context& context, std::vector<flatnet::Port>& ports);

/// The places 0, 1, 2... along an axis of these dims, with all the other axes 1 long.
Rows places_along(const Call& call, const Dims& dims, std::size_t axis);
/// The first or the `last` place of the largest or the smallest value along an axis, or else of a NaN.
Rows place_of_extreme(const Call& call, const Rows& x, std::size_t axis, Reduce which, bool last = false);
/// The entries of a table along its first axis, at computed places that may count from the end. A place
/// outside it gives NaN.
Rows look_up(const Call& call, Constant table, const Rows& places, bool fixed);

Value gather_at_computed_places(Call& call);

/// The result of a Div node, if it ends a layer normalisation that is written out in simple nodes.
std::optional<Rows> written_out_layer_norm(const Call& call);

}  // namespace flatnet::onnx
