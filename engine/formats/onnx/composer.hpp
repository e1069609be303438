#pragma once

#include <map>
#include <optional>
#include <string_view>

#include <set>
#include "expr/parse.hpp"
#include "formats/onnx/constant.hpp"
#include "formats/onnx/draft.hpp"

namespace flatnet::onnx {

/// One row's share of a computed tensor. Reshapes, transposes and cell-wise nodes cost no layer until another
/// kind of node needs the result.
struct Rows {
  std::size_t layer = 0;
  Dims dims{};
  Dims order{};          ///< The axes as the layer stores them, outermost first.
  expr::Id formula = 0;  ///< Still to be applied to the layer's values. 0 is x.

  [[nodiscard]] std::size_t rank() const { return dims.size(); }
  /// The axes of `axes` that are longer than 1, and whose order therefore matters.
  [[nodiscard]] Dims long_axes(const Dims& axes) const;
  [[nodiscard]] bool has_cells_of(const Rows& other) const;
};

Rows stored_in_order(std::size_t layer, const Dims& dims);
Rows transpose(const Rows& x, const Dims& axes);

/// What is known of the constants that become a layer's weights.
struct WeightRole {
  bool folds = false;  ///< As in `DraftLayer`.
  bool fixed = false;
  LayerOrigin origin{};
};

/// Builds tensor operations from flatnet's layers.
class Composer {
 public:
  Composer(Shape input, DType precision, Budget& budget);

  std::size_t append(DraftLayer next);
  [[nodiscard]] const DraftLayer& operator[](std::size_t layer) const { return draft_[layer]; }
  [[nodiscard]] std::size_t size() const { return draft_.size(); }
  void add_use(std::size_t layer, ParameterUse use) { draft_[layer].uses.push_back(std::move(use)); }
  [[nodiscard]] bool depends(std::size_t layer, std::size_t on) const;
  [[nodiscard]] bool follows_product(std::size_t layer) const { return follows_product_[layer]; }
  [[nodiscard]] DType precision() const { return precision_; }
  Network finish(const Rows& output, Origin origin, const FileParameters& parameters);

  /// A layer of this shape that holds the values of `x` in order.
  std::size_t layer_of(const Rows& x, Shape shape);
  /// With no formula left to apply.
  Rows settle(Rows x);

  // Moving values, in composer.cpp.
  Rows arrange(Rows x, const Dims& order);
  Rows reshape(Rows x, const Dims& dims);
  Rows take(const Rows& x, std::size_t axis, const Dims& indices);
  Rows broadcast(Rows x, const Dims& dims);
  Rows concat(const std::vector<Rows>& parts, std::size_t axis);
  /// The axes stay, with a length of 1.
  Rows reduce(Rows x, const Dims& axes, Reduce how);
  Rows softmax(Rows x, std::size_t axis, LayerKind kind);

  // Computing, in arithmetic.cpp.
  expr::Id number(double value, Type type);
  /// `formula` over `names`, on the cells of `x`. Nothing if it is too long for one activation.
  std::optional<Rows> try_formula(Rows x, std::string_view formula, const expr::Names& names);
  /// `formula` is in x, and in c if that is given.
  Rows map(const Rows& x, std::string_view formula, double c = 0);
  [[nodiscard]] bool is_formula(const Rows& x, std::string_view formula);
  Rows filled(const Rows& like, double value);
  /// Applies an affine map to each cell. `dims` is the shape of `affines`, which broadcasts.
  Rows scale(Rows x, const Dims& dims, const std::vector<Affine>& affines, WeightRole role = {});
  /// A frozen value for each cell, with dims that broadcast with those of `like`.
  Rows constants(const Rows& like, const Dims& dims, const std::vector<double>& values);
  /// The same, of exactly these dims.
  Rows constant_rows(const Dims& dims, const std::vector<double>& values);
  /// A formula in a, b and c, which are the operands in order and are broadcast.
  Rows combine(std::string_view formula, std::vector<Rows> operands);
  /// Keeps x's formula, and any that is built on it, from becoming a scaler.
  void keep_exact(const Rows& x) { exact_.insert(x.formula); }
  /// Multiplies along `axis` by a matrix that is stored as [input][unit].
  Rows product(Rows x, std::size_t axis, std::vector<double> matrix, WeightRole role = {});
  /// To mean 0 and variance 1 over `axes`.
  Rows standardize(const Rows& x, const Dims& axes, double epsilon);

 private:
  struct Tree {
    std::size_t nodes = 1;
    std::size_t depth = 0;
  };

  std::size_t reshaped(std::size_t layer, Shape shape);
  /// Adds a layer that works along an axis of x, and gives that axis its new length.
  Rows along(Rows x, std::size_t axis, Layer layer);
  Rows arrange_in_slices(const Rows& x, const Dims& order);
  Rows to_front(const Rows& x, std::size_t axis);

  Tree tree(expr::Id id);
  [[nodiscard]] std::optional<Affine> affine_of(expr::Id id) const;

  Draft draft_;
  std::vector<bool> follows_product_{false};
  DType precision_;
  Budget& budget_;
  expr::Graph graph_;
  std::vector<Tree> trees_;
  std::set<expr::Id> exact_;
  std::map<std::pair<std::size_t, expr::Id>, std::size_t> settled_;
};

}  // namespace flatnet::onnx
