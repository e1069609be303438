#pragma once

#include <array>
#include <vector>

#include "expr/activation.hpp"
#include "plan/tape.hpp"

namespace flatnet {

inline std::array<std::size_t, 3> reads(std::size_t a, std::size_t b = none, std::size_t c = none) {
  return {a, b, c};
}

inline Lines channel_lines(Shape shape) { return {shape.pixels(), shape.channels}; }

/// Turns layers into steps. Each method emits a forward step and leaves its derivative's rules on the tape.
class LayerSteps {
 public:
  LayerSteps(const Plan& plan, const Schedule& schedule, Tape& tape);

  /// Loads the inputs and runs the layers to `last`, whose own activation may be left out.
  void emit_up_to(std::size_t last, bool activate_last = true);
  /// Whether every layer has a rule for tangents.
  [[nodiscard]] bool pass_tangents() const;

  /// A layer's values in the user's order, and with the channels of each pixel together.
  std::size_t planar(std::size_t layer);
  std::size_t interleaved(std::size_t layer);
  std::size_t all_values();
  std::size_t transpose(std::size_t x, std::size_t outer, std::size_t length);

 private:
  struct Layouts {
    std::size_t planar = none;
    std::size_t interleaved = none;
  };
  /// Multiplies a delta or a tangent by a derivative.
  using Times = std::function<std::size_t(std::size_t)>;

  void move_relus_into_pools();
  void emit_layer(std::size_t index);
  std::size_t plain_layer(std::size_t index);
  std::size_t product(std::size_t index);
  std::size_t pool(std::size_t index);
  std::size_t activate(std::size_t index, std::size_t x);
  Times slope_of(const expr::ActivationPrograms& programs, std::size_t x, std::size_t y);
  std::size_t affine(std::size_t x, Shape shape, std::size_t subtract, std::size_t factors,
                     std::size_t shifts);
  std::size_t combine(expr::Op op, const std::vector<std::size_t>& sources);
  std::size_t side_by_side(const std::vector<std::size_t>& sources, std::size_t pixels);
  std::size_t concat(const std::vector<std::size_t>& sources, std::size_t pixels);
  std::size_t softmax(std::size_t x, Shape shape, const Layer& layer);
  std::size_t standardize(std::size_t x, double epsilon);
  std::size_t dropout(std::size_t x, Shape shape, double rate);
  void add_channel_sums(Shape shape, std::size_t weights, std::size_t delta, std::size_t x);
  void add_to_gradient(Step step);

  const Plan& plan_;
  const FlatNetwork& network_;
  const Schedule& schedule_;
  Tape& tape_;
  std::vector<Layouts> values_;
  std::vector<Activation> activations_;
  std::vector<expr::Sign> input_signs_;
};

}  // namespace flatnet
