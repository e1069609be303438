// Scores trained networks on rows that they did not learn from.
#pragma once

#include "table/model/scores.hpp"
#include "table/model/train_rows.hpp"

namespace flatnet::table {

/// Rows that a network does not learn from.
struct HeldOutRows {
  Dataset rows{};
  /// The best outputs that ignore the inputs: the means of the targets in training.
  std::vector<double> baseline{};
  std::vector<std::string> classes{};
};

/// Reads the rows that `mask` selects, or a sample of them if they are many.
HeldOutRows read_held_out(AllRows& rows, std::vector<bool> mask, const Network& network,
                          DatasetEncoder& encoder, std::vector<double> baseline);

/// Adds up the score of one or more networks, each on its own held-out rows, and the baseline's score on the
/// same rows.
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
