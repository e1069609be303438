#include "plan/tape.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace flatnet {

void Tape::begin_stage(std::size_t layer, std::string name) {
  stage_ = plan_.stages.size();
  plan_.stages.push_back({layer, std::move(name)});
}

std::size_t Tape::new_value(std::size_t width) {
  plan_.slots.push_back({width});
  return plan_.slots.size() - 1;
}

void Tape::emit(Step step) {
  step.stage = stage_;
  step.repeated = repeating_;
  step.layer = plan_.stages[stage_].layer;
  const auto width_or_0 = [&](std::size_t value) { return value == none ? 0 : width(value); };
  std::ranges::transform(step.in, step.in_widths.begin(), width_or_0);
  std::ranges::transform(step.out, step.out_widths.begin(), width_or_0);
  plan_.steps.push_back(std::move(step));
}

std::size_t Tape::emit(Step step, std::size_t width) {
  const std::size_t value = new_value(width);
  step.out[0] = value;
  if (step.lines.length == 0) step.lines.length = width;
  emit(std::move(step));
  return value;
}

void Tape::on_backward(std::size_t value, Rule rule) {
  backward_rules_.push_back({value, stage_, std::move(rule)});
}

void Tape::on_forward(std::size_t source, Rule rule) {
  forward_rules_.push_back({source, stage_, std::move(rule)});
}

void Tape::on_both(std::size_t x, std::size_t y, const std::function<std::size_t(std::size_t)>& times) {
  on_backward(y, [=, this](std::size_t delta) { contribute(x, times(delta)); });
  on_forward(x, [=, this](std::size_t tangent) { contribute(y, times(tangent)); });
}

void Tape::contribute(std::size_t value, std::size_t delta) {
  const auto [place, first] = deltas_.emplace(value, delta);
  if (!first) place->second = combine(expr::Op::add, place->second, delta);
}

void Tape::follow(const Entry& entry) {
  const std::size_t resumed = std::exchange(stage_, entry.stage);
  if (deltas_.contains(entry.value)) entry.rule(deltas_[entry.value]);
  stage_ = resumed;
}

void Tape::backward() {
  for (const Entry& entry : std::views::reverse(backward_rules_)) follow(entry);
}

void Tape::forward() {
  for (const Entry& entry : forward_rules_) follow(entry);
}

std::size_t Tape::combine(expr::Op op, std::size_t a, std::size_t b) {
  return emit({.kind = StepKind::map, .in = {a, b, none}, .program = expr::binary(op)}, width(a));
}

}  // namespace flatnet
