#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "plan/plan.hpp"

namespace flatnet {

/// Appends steps to a plan and remembers how to differentiate them. A value is the number of its slot.
class Tape {
 public:
  /// Given the delta of a value, emits the steps that pass it on. Run forward, the deltas are tangents.
  using Rule = std::function<void(std::size_t delta)>;

  explicit Tape(Plan& plan) : plan_(plan) {}

  void begin_stage(std::size_t layer, std::string name);
  std::size_t new_value(std::size_t width);
  [[nodiscard]] std::size_t width(std::size_t value) const { return plan_.slots[value].width; }

  void emit(Step step);
  /// Emits a step whose first result is a new value of this width.
  std::size_t emit(Step step, std::size_t width);

  void on_backward(std::size_t value, Rule rule);
  /// `rule` passes the tangents of the sources on, and is given that of `source`.
  void on_forward(std::size_t source, Rule rule);
  /// For a y whose derivative by x is a symmetric matrix, which `times` applies.
  void on_both(std::size_t x, std::size_t y, const std::function<std::size_t(std::size_t)>& times);
  /// Adds to the delta of a value.
  void contribute(std::size_t value, std::size_t delta);
  /// Runs the rules, last first.
  void backward();
  void forward();
  /// Marks the steps from here on as repeated.
  void begin_repeating() { repeating_ = true; }
  [[nodiscard]] std::size_t delta_of(std::size_t value) const { return deltas_.at(value); }

  /// Emits a cell-wise operation of two values.
  std::size_t combine(expr::Op op, std::size_t a, std::size_t b);

 private:
  struct Entry {
    std::size_t value;
    std::size_t stage;
    Rule rule;
  };

  void follow(const Entry& entry);

  Plan& plan_;
  std::size_t stage_ = 0;
  bool repeating_ = false;
  std::vector<Entry> backward_rules_;
  std::vector<Entry> forward_rules_;
  std::map<std::size_t, std::size_t> deltas_;
};

}  // namespace flatnet
