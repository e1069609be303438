#pragma once

#include "table/model/scores.hpp"
#include "table/model/train_rows.hpp"

namespace flatnet::table {

/// Rows that a network does not learn from.
struct HeldOutRows {
  Dataset rows{};
  std::vector<double>
      baseline{};  ///< The outputs that are best without any input: the means of the targets in training.
  std::vector<std::string> classes{};
};

/// Of the marked rows, or a sample of them if they are many.
HeldOutRows read_held_out(AllRows& rows, std::vector<bool> marks, const Network& network, Encoding& encoding,
                          std::vector<double> baseline);

/// Scores networks beside the baseline, each on its own held-out rows.
class HeldOutScorer {
 public:
  HeldOutScorer(const Network& network, const HeldOutRows& like)
      : own_(network, like.classes), baseline_(own_) {}

  void add(const Network& network, const HeldOutRows& held);
  [[nodiscard]] HeldOutScore result() const;

 private:
  Scores own_;
  Scores baseline_;
};

}  // namespace flatnet::table
