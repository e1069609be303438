#pragma once

#include <optional>
#include <span>
#include <vector>

#include "flatnet/network.hpp"
#include "table/columns/reservoir.hpp"

namespace flatnet::table {

/// A network for a table, and how to train it.
struct Recipe {
  /// A column with more categories gets an embedding.
  static constexpr std::size_t most_one_hot = 50;
  static constexpr std::size_t most_rows_for_ensemble = 5000;

  const char* activation;  ///< Null for a linear model alone, which has no hidden layer.
  std::size_t
      octaves;  ///< Of the waves that each number is also given as. They let a few units follow fine detail.
  double dropout;
  double rate;
  double decay;
  std::size_t usual_epochs;
  std::optional<double> penalty{};  ///< If it has a linear path from the inputs to the outputs, that path's.
  bool uses_ids = true;

  /// The layers from the scaled inputs, after any embedding, to the outputs before any activation.
  void append_to(NetworkBuilder& builder, const std::vector<Sample>& inputs, std::size_t outputs) const;
  static std::size_t batch(std::size_t rows) { return rows < 2500 ? 32 : 128; }
  [[nodiscard]] std::size_t epochs(std::size_t rows) const;
  bool operator==(const Recipe&) const = default;
};

bool suits_recipe(Extent table);
/// Those that a trial chooses among. The first is the most cautious.
std::span<const Recipe> recipes();

}  // namespace flatnet::table
