#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "flatnet/tensor.hpp"
#include "network/endings.hpp"
#include "table/model/roc_area.hpp"

namespace flatnet::table {

/// Adds up how far a network's outputs are from their targets, a block at a time.
class Scores {
 public:
  /// `classes` are those of a target column that holds any.
  Scores(const Network& network, std::vector<std::string> classes);

  /// Both are on the host. Classes may be one column of numbers.
  void add(const Tensor& outputs, const Tensor& targets);

  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] double mse() const;
  /// Whether the targets may be quantities, for which R² is the mean over the outputs.
  [[nodiscard]] bool has_numbers() const { return classes_.empty() || classes_guessed_; }
  [[nodiscard]] double r2() const;

  /// The calls below need some.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }
  [[nodiscard]] double accuracy() const;
  /// The rows with NaN among their outputs.
  [[nodiscard]] std::size_t unclassified() const;
  [[nodiscard]] std::size_t confusion(std::size_t actual, std::size_t predicted) const;
  /// For each class, the share of its rows that were given it. NaN if it has none.
  [[nodiscard]] std::vector<double> recall() const;
  /// The mean over the classes of the area under the ROC curve, each against all the others. NaN unless two
  /// classes have rows, and above 100 classes.
  [[nodiscard]] double auc() const;

 private:
  /// Of one output. The targets' spread is kept in Welford's way.
  struct Errors {
    double squares = 0;
    double target_mean = 0;
    double target_squares = 0;
  };

  void add_to_curves(const Tensor& outputs, const std::vector<std::int64_t>& actual);

  Ending ending_;
  std::vector<std::string> classes_;
  bool classes_guessed_ = false;  ///< One sigmoid stands for two classes while every target is 0 or 1.
  std::size_t rows_ = 0;
  std::vector<Errors> errors_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::size_t> confusion_;
  std::vector<RocArea> curves_;  ///< Of the last classes. Two classes need only one.
};

}  // namespace flatnet::table
