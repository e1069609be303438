#include "table/model/recipe.hpp"

#include <algorithm>
#include <array>

#include "core/basics.hpp"

namespace flatnet::table {

bool suits_recipe(Extent table) { return table.rows >= 20 && table.columns <= 2000; }

std::span<const Recipe> recipes() {
  // Tables differ most in their noise. Weight decay keeps these smooth activations nearly linear.
  static constexpr std::array<Recipe, 6> all{{
      {.activation = "silu", .octaves = 0, .dropout = 0.15, .rate = 5e-3, .decay = 0.3, .usual_epochs = 25},
      {.activation = "gelu", .octaves = 4, .dropout = 0.03, .rate = 1e-2, .decay = 0.03, .usual_epochs = 60},
      {.activation = "gelu", .octaves = 0, .dropout = 0, .rate = 1e-2, .decay = 0.03, .usual_epochs = 60},
      {.activation = "gelu", .octaves = 2, .dropout = 0.05, .rate = 1e-2, .decay = 0.2, .usual_epochs = 25},
      {.activation = "gelu", .octaves = 6, .dropout = 0.05, .rate = 1e-2, .decay = 0.2, .usual_epochs = 20},
      {.activation = "silu", .octaves = 6, .dropout = 0.15, .rate = 5e-3, .decay = 0.3, .usual_epochs = 15},
  }};
  return all;
}

std::size_t Recipe::epochs(std::size_t rows) const {
  constexpr std::size_t fewest_epochs = 10;
  constexpr std::size_t fewest_steps = 600;
  constexpr std::size_t enough_steps = 12000;
  if (activation == nullptr) return 0;
  const std::size_t steps = ceil_div(rows, batch(rows));
  return std::max(
      {fewest_epochs, ceil_div(fewest_steps, steps), std::min(usual_epochs, enough_steps / steps)});
}

void Recipe::append_to(NetworkBuilder& builder, const std::vector<Reservoir>& inputs,
                       std::size_t outputs) const {
  builder.name("scaled");
  if (activation == nullptr) {
    builder.dense(outputs);
    return;
  }
  constexpr std::size_t most_with_waves = 32;
  // The inputs that no embedding took are at the end of the row.
  std::vector<std::size_t> continuous;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input].distinct() > 8) continuous.push_back(builder.shape().size() - inputs.size() + input);
  }
  const std::size_t width = builder.shape().size() > 256 ? 128 : 64;
  // This squashes an outlier into the range from -3 to 3.
  builder.activation("x / sqrt(1 + x * x / 9)");
  if (octaves > 0 && !continuous.empty() && continuous.size() <= most_with_waves) {
    builder.name("squashed").select(continuous).activation("x / 2");
    builder.frequencies(octaves).activation("x * 0.3").concat("squashed");
  }
  builder.scale_shift();
  for (int layer = 0; layer < 3; ++layer) {
    builder.dense(width, activation).start(Start::lecun);
    if (dropout > 0) builder.dropout(dropout);
  }
  builder.dense(outputs).start(Start::zeros);
  if (penalty) builder.name("hidden").from("scaled").dense(outputs).add("hidden");
}

}  // namespace flatnet::table
