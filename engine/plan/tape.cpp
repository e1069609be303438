#include "plan/tape.hpp"

#include <algorithm>
#include <ranges>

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

void Tape::on_backward(std::size_t value, Rule rule) { entries_.push_back({value, stage_, std::move(rule)}); }

void Tape::contribute(std::size_t value, std::size_t delta) {
  const auto [place, first] = deltas_.emplace(value, delta);
  if (!first) place->second = combine(expr::Op::add, place->second, delta);
}

void Tape::backward() {
  const std::size_t resumed = stage_;
  for (const Entry& entry : std::views::reverse(entries_)) {
    stage_ = entry.stage;
    if (deltas_.contains(entry.value)) entry.rule(deltas_[entry.value]);
  }
  stage_ = resumed;
}

std::size_t Tape::combine(expr::Op op, std::size_t a, std::size_t b) {
  expr::Graph graph;
  const expr::Id first = graph.input(0);
  const expr::Id result = graph.apply(op, first, graph.input(1));
  return emit({.kind = StepKind::map, .in = {a, b, none}, .program = graph.program({result})}, width(a));
}

}  // namespace flatnet
