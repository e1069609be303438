// Adds up how far a network's outputs are from their targets, a block at a time.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "dataset/steps.hpp"
#include "flatnet/tensor.hpp"
#include "network/endings.hpp"
#include "table/model/roc_area.hpp"

namespace flatnet::table {

class FLATNET_INTERNAL Scores {
 public:
  /// `classes` are the classes in the target column, or empty if it holds none.
  Scores(const Network& network, std::vector<std::string> classes);

  /// Both tensors are on the host. Targets that are classes may be one column of class numbers. Each step of
  /// a sequence is scored as a row would be. Of any `weights`, only a 0 matters: it marks a row or a step as
  /// no part of the data.
  void add(const Tensor& outputs, const Tensor& targets, const Tensor& weights = {});

  [[nodiscard]] std::size_t rows() const { return steps_in_row_ > 1 ? sequences_ : rows_; }
  /// Returns the steps that were scored, or 0 if the outputs are no sequence.
  [[nodiscard]] std::size_t steps() const { return steps_in_row_ > 1 ? rows_ : 0; }
  [[nodiscard]] double mse() const;
  /// Whether the targets may be quantities, for which R² is the mean over the outputs.
  [[nodiscard]] bool has_numbers() const { return classes_.empty() || classes_guessed_; }
  [[nodiscard]] double r2() const;

  /// The calls below apply only if there are classes.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }
  [[nodiscard]] double accuracy() const;
  /// Counts the rows with NaN among their outputs.
  [[nodiscard]] std::size_t unclassified() const;
  [[nodiscard]] std::size_t confusion(std::size_t actual, std::size_t predicted) const;
  /// Returns, for each class, the share of its rows that were classified correctly. It is NaN for a class
  /// without rows.
  [[nodiscard]] std::vector<double> recall() const;
  /// Returns the area under the ROC curve of each class against all the others, averaged over the classes. It
  /// is NaN if fewer than two classes have rows, or if there are more than 100 classes.
  [[nodiscard]] double auc() const;

 private:
  /// The sums for one output. The targets' variance is updated by Welford's method.
  struct Errors {
    double squares = 0;
    double target_mean = 0;
    double target_squares = 0;
  };

  void add_rows(const Tensor& outputs, const Tensor& targets);
  void add_to_curves(const Tensor& outputs, const std::vector<std::int64_t>& actual);

  Ending ending_;
  std::size_t steps_in_row_;
  std::size_t sequences_ = 0;
  std::vector<std::string> classes_;
  bool classes_guessed_ = false;  ///< One sigmoid stands for two classes while every target is 0 or 1.
  std::size_t rows_ = 0;
  std::vector<Errors> errors_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::size_t> confusion_;
  std::vector<RocArea> curves_;  ///< One for each class. Of two classes, only the second needs a curve.
};

}  // namespace flatnet::table
