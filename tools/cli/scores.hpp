#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "flatnet/network.hpp"
#include "flatnet/tensor.hpp"
#include "network/endings.hpp"

namespace flatnet::cli {

/// Adds up how far a network's outputs are from their targets, a block at a time.
class Scores {
 public:
  /// `classes` are those of a target column that holds any.
  Scores(const Network& network, std::vector<std::string> classes);

  /// Both are on the host.
  void add(const Tensor& outputs, const Tensor& targets);
  void print(bool as_json) const;

 private:
  /// Of one output. The targets' spread is kept in Welford's way.
  struct Errors {
    double squares = 0;
    double target_mean = 0;
    double target_squares = 0;
  };

  [[nodiscard]] std::size_t confusion(std::size_t actual, std::size_t predicted) const;
  [[nodiscard]] nlohmann::ordered_json report() const;
  void print_confusion() const;

  Ending ending_;
  std::vector<std::string> classes_;
  bool classes_guessed_ = false;  ///< One sigmoid stands for two classes while every target is 0 or 1.
  std::size_t rows_ = 0;
  std::vector<Errors> errors_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::size_t> confusion_;
};

}  // namespace flatnet::cli
