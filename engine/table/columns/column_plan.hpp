// Decides from all the rows what each column of a new network's data holds, and tells the user.
#pragma once

#include "formats/layer_spec.hpp"
#include "table/columns/column_roles.hpp"
#include "table/read/all_rows.hpp"

namespace flatnet::table {

class ColumnPlan {
 public:
  /// Removes the columns that are left out from the samples' inputs. `trunk` is a model whose first layers
  /// are kept, or null. Throws one error that lists all the columns' problems.
  ColumnPlan(Samples& samples, AllRows& rows, const RunSettings& options,
             const std::vector<LayerSpec>& layers, const Network* trunk);

  /// Returns the network's labels. The categories and the values that fill gaps come from `rows`, or from all
  /// the rows if that is null. A column with more than `most_one_hot` categories gets an embedding.
  [[nodiscard]] Labels labels(std::size_t most_one_hot, AllRows* rows = nullptr) const;
  /// Whether the network takes the logarithm of this column of the data.
  [[nodiscard]] bool takes_logarithm(std::size_t column) const;
  [[nodiscard]] bool has_log_targets() const { return has_log_targets_; }

 private:
  void list_inputs(const Samples& samples, const RunSettings& options);
  /// Applies what the first pass has shown of each input, with a second pass where dates need one.
  void settle_surveys(AllRows& rows);

  ColumnPolicy policy_;
  Labels names_;
  std::vector<InputColumn> inputs_;  ///< Empty if the inputs are taken as they are.
  std::vector<Survey> surveys_;
  Columns logarithms_;
  bool has_log_targets_ = false;
};

}  // namespace flatnet::table
