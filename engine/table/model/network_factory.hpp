#pragma once

#include "table/columns/column_plan.hpp"
#include "table/encode/moments.hpp"
#include "table/model/recipe.hpp"

namespace flatnet::table {

/// Makes untrained networks for some samples, with their scaling and labels.
class NetworkFactory {
 public:
  /// All that a network takes from the rows before it is trained.
  struct Figures {
    Labels labels;
    Moments inputs;
    bool needs_float64;
    std::optional<Moments> targets{};  ///< Unless they are classes.
    bool has_log_targets = false;
  };

  NetworkFactory(Samples& samples, AllRows& rows, const Job& options);

  /// Whether the layers are left to a `Recipe`. Otherwise they are those of `layers`, or a plain default.
  [[nodiscard]] bool takes_recipe() const { return takes_recipe_; }
  [[nodiscard]] const Figures& of_all_rows() const { return all_; }
  [[nodiscard]] Figures measure(AllRows& some_rows) const { return measure(some_rows, false); }
  [[nodiscard]] Network network(const Figures& figures, const std::optional<Recipe>& recipe) const;
  /// The columns that may only tell which rows belong together: those with few rows for each of
  /// many categories, or named as ids, and the groups of `split_by`.
  [[nodiscard]] const std::vector<std::string>& id_columns() const { return ids_; }
  /// Whether this recipe's network gives the column no effect.
  [[nodiscard]] bool is_unused(const Recipe& recipe, const std::string& column, Reading::Kind kind) const {
    return (!recipe.uses_ids && std::ranges::count(ids_, column) > 0) ||
           (recipe.activation == nullptr && kind == Reading::Kind::code);
  }
  [[nodiscard]] bool has_log_targets() const { return columns_.has_log_targets(); }

 private:
  [[nodiscard]] Figures measure(AllRows& rows, bool are_all) const;
  [[nodiscard]] Figures measure_inputs(AllRows& rows, Labels labels) const;
  [[nodiscard]] std::vector<std::size_t> log_inputs(const Labels& labels) const;
  [[nodiscard]] NetworkBuilder body(const Figures& figures, const std::optional<Recipe>& recipe) const;
  [[nodiscard]] bool ends_linear() const;

  const Samples& samples_;
  const Job& options_;
  std::vector<LayerSpec> layers_;
  std::optional<Network> trunk_;
  ColumnPlan columns_;
  bool takes_recipe_;
  std::vector<std::string> ids_;
  Figures all_;
};

}  // namespace flatnet::table
