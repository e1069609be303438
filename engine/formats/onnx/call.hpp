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

/// Whole numbers made from rows, such as a classifier's label. flatnet gives the scores behind them.
struct Decision {
  const Node* origin = nullptr;
};

using Shared = std::shared_ptr<const Constant>;
using Value = std::variant<Shared, Rows, Padded, Decision>;

/// What the nodes of one import share.
struct Context {
  const Model& model;
  Budget& budget;
  Composer composer;
  /// The rows that the file's shapes are for, or 0 for any count. Above 1 row, every computed tensor keeps
  /// the rows apart along its first axis, and `Rows::dims` has that axis divided by their count.
  std::size_t batch = 0;
  std::map<std::string, Value, std::less<>> values{};
  std::map<std::string, const Node*, std::less<>> producers{};
  std::map<std::string, std::size_t> readers{};  ///< How many inputs of nodes name each value.
  std::vector<std::string> classes{};
  std::map<std::string, std::size_t> products{};  ///< The layer that each matrix was last used for.
  /// The values that reach, without passing a product, a step such as a floor or a comparison, or an output.
  std::set<std::string, std::less<>> before_steps{};
  std::set<std::string, std::less<>> before_outputs{};
  std::set<std::string, std::less<>> truths{};  ///< The computed values whose type is boolean.
  bool sliced = false;                          ///< Whether a computed tensor has been taken apart.
};

/// One node at work: checked access to its inputs and attributes.
struct Call {
  Context& context;
  const Node& node;
  Composer& composer = context.composer;
  Budget& budget = context.budget;
  std::vector<Value> more_outputs{};  ///< Those after the first.

  [[nodiscard]] bool has(std::size_t input) const;
  [[nodiscard]] const Value& value(std::size_t input) const;
  [[nodiscard]] bool is_constant(std::size_t input) const;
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
/// x * factors + shifts, as weights of the layer that gives x. Either may be null.
Rows scale_and_shift(const Call& call, const Rows& x, const Constant* factors, const Constant* shifts);

using Operators = std::map<std::string, std::function<Value(Call&)>, std::less<>>;

void add_cell_operators(Operators& operators);
void add_shape_operators(Operators& operators);
void add_layer_operators(Operators& operators);
void add_reductions(Operators& operators);
void add_ml_operators(Operators& operators);

/// Fills in the three sets of values that the context has.
void trace_values(Context& context, const std::vector<const Node*>& nodes);

/// The graph's computed outputs in one row. Throws if it has another that they do not tell.
Rows outputs_side_by_side(Context& context);

/// The result of a Div node, if it ends a layer normalisation that is written out in simple nodes.
std::optional<Rows> written_out_layer_norm(const Call& call);

}  // namespace flatnet::onnx
