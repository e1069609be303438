#pragma once

#include <span>
#include <vector>

#include "flatnet/network.hpp"
#include "table/sample.hpp"

namespace flatnet::table {

/// A network for a table, and how to train it.
struct Recipe {
  /// A column with more categories gets an embedding.
  static constexpr std::size_t most_one_hot = 50;

  const char* activation;
  std::size_t
      octaves;  ///< Of the waves that each number is also given as. They let a few units follow fine detail.
  double dropout;
  double rate;
  double decay;
  std::size_t usual_epochs;

  /// The layers between the scaled inputs, after any embedding, and the last layer.
  void append_to(NetworkBuilder& builder, const std::vector<Sample>& inputs, const Labels& labels) const;
  static std::size_t batch(std::size_t rows) { return rows < 2500 ? 32 : 128; }
  [[nodiscard]] std::size_t epochs(std::size_t rows) const;
};

bool suits_recipe(Extent table);
/// Those that a trial chooses among. The first is the most cautious.
std::span<const Recipe> recipes();

}  // namespace flatnet::table
