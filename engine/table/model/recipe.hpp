// A recipe is a choice of hidden layers and training settings for a table. The trial compares several.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "flatnet/network.hpp"
#include "table/columns/reservoir.hpp"

namespace flatnet::table {

struct Recipe {
  /// A column with more categories gets an embedding.
  static constexpr std::size_t most_one_hot = 50;
  static constexpr std::size_t most_rows_for_ensemble = 5000;

  const char* activation;  ///< Null for a linear model alone, which has no hidden layer.
  /// Each number is also given as sines and cosines over this many octaves. They let a few units follow fine
  /// detail.
  std::size_t octaves;
  double dropout;
  double rate;
  double decay;
  std::size_t usual_epochs;
  /// The ridge penalty of the linear path from the inputs to the outputs, if there is such a path.
  std::optional<double> penalty{};
  bool uses_ids = true;

  /// Appends the layers between the scaled inputs (after any embedding) and the outputs (before any
  /// activation).
  void append_to(NetworkBuilder& builder, const std::vector<Reservoir>& inputs, std::size_t outputs) const;
  static std::size_t batch(std::size_t rows) { return rows < 2500 ? 32 : 128; }
  [[nodiscard]] std::size_t epochs(std::size_t rows) const;
  bool operator==(const Recipe&) const = default;
};

bool suits_recipe(Extent table);
/// Returns the recipes that a trial chooses among. The first is the least likely to overfit.
std::span<const Recipe> recipes();

}  // namespace flatnet::table
