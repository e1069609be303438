// Makes untrained networks for a table, with the scaling and the labels that its rows call for.
#pragma once

#include "table/columns/column_plan.hpp"
#include "table/encode/moments.hpp"
#include "table/model/recipe.hpp"

namespace flatnet::table {

class NetworkFactory {
 public:
  /// All that a network takes from the rows before it is trained.
  struct Statistics {
    Labels labels;
    Moments inputs;
    bool needs_float64;
    std::optional<Moments> targets{};  ///< Absent if the targets are classes.
    bool has_log_targets = false;
  };

  NetworkFactory(Samples& samples, AllRows& rows, const RunSettings& options);

  /// Whether a `Recipe` chooses the layers. If not, they come from the setting `layers`, or are a plain
  /// default.
  [[nodiscard]] bool takes_recipe() const { return takes_recipe_; }
  [[nodiscard]] const Statistics& of_all_rows() const { return all_; }
  [[nodiscard]] Statistics measure(AllRows& some_rows) const { return measure(some_rows, false); }
  [[nodiscard]] Network network(const Statistics& statistics, const std::optional<Recipe>& recipe) const;
  /// Returns the columns that may only tell which rows belong together. They have many categories with few
  /// rows each, or are named like ids, or hold the groups of `split_by`.
  [[nodiscard]] const std::vector<std::string>& id_columns() const { return ids_; }
  /// Whether this recipe's network gives the column no effect.
  [[nodiscard]] bool is_unused(const Recipe& recipe, const std::string& column, Reading::Kind kind) const {
    return (!recipe.uses_ids && std::ranges::count(ids_, column) > 0) ||
           (recipe.activation == nullptr && kind == Reading::Kind::code);
  }
  [[nodiscard]] bool has_log_targets() const { return columns_.has_log_targets(); }

 private:
  [[nodiscard]] Statistics measure(AllRows& rows, bool are_all) const;
  [[nodiscard]] Statistics measure_inputs(AllRows& rows, Labels labels) const;
  [[nodiscard]] std::vector<std::size_t> log_inputs(const Labels& labels) const;
  [[nodiscard]] NetworkBuilder body(const Statistics& statistics, const std::optional<Recipe>& recipe) const;
  [[nodiscard]] bool ends_linear() const;
  [[nodiscard]] Shape input_shape(const Labels& labels) const;
  /// Measures targets that are a sequence, or names their classes. `layers` are the network's so far.
  void measure_steps(AllRows& rows, const NetworkBuilder& layers, Statistics& statistics) const;

  const Samples& samples_;
  const RunSettings& options_;
  std::vector<LayerSpec> layers_;
  std::optional<Network> trunk_;
  ColumnPlan columns_;
  bool takes_recipe_;
  std::vector<std::string> ids_;
  Statistics all_;
};

}  // namespace flatnet::table
