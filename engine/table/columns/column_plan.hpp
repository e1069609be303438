#pragma once

#include "table/columns/column_roles.hpp"
#include "table/columns/layer_spec.hpp"
#include "table/read/all_rows.hpp"

namespace flatnet::table {

/// Decides from all the rows what each column of a new network's data is, and says so.
class ColumnPlan {
 public:
  /// It takes the columns that are left out from the samples' inputs. `trunk` is a model whose first layers
  /// are kept. Throws with all the problems that the columns have.
  ColumnPlan(Samples& samples, AllRows& rows, const Job& options, const std::vector<LayerSpec>& layers,
             const Network* trunk);

  /// With the categories and the fills that these rows show, or without any, that all the rows do.
  [[nodiscard]] Labels labels(std::size_t most_one_hot, AllRows* rows = nullptr) const;
  /// Whether the network takes the logarithm of this column of the data.
  [[nodiscard]] bool takes_logarithm(std::size_t column) const;
  [[nodiscard]] bool has_log_targets() const { return has_log_targets_; }

 private:
  void list_inputs(const Samples& samples, const Job& options);
  /// Applies what the first pass has shown of each input, with a second pass where dates need one.
  void settle_surveys(AllRows& rows);

  Leeway leeway_;
  Labels names_;
  std::vector<InputColumn> inputs_;  ///< None if the inputs are taken as they are.
  std::vector<Survey> surveys_;
  Columns logarithms_;
  bool has_log_targets_ = false;
};

}  // namespace flatnet::table
