#include "host/jit/kernel.hpp"

#include <algorithm>

namespace flatnet::host::jit {

Address Kernel::add_pointer(const Pointer& pointer) {
  pointers_.push_back(pointer);
  return {pointers_.size() - 1};
}

Id Kernel::add(const Effect& effect, std::initializer_list<Id> operands) {
  math::Instruction instruction{.code = math::Code::foreign, .detail = effects_.size()};
  for (const Id operand : operands) instruction.operands.at(instruction.arity++) = operand;
  effects_.push_back(effect);
  return trace_.add(instruction);
}

Id Kernel::load(Address from, std::size_t count) {
  return add({Effect::Kind::load, from, std::min(from.padded ? none : count, target_.lanes)});
}

void Kernel::store(Id value, Address to, std::size_t count) {
  add({Effect::Kind::store, to, std::min(to.padded ? none : count, target_.lanes)}, {value});
}

Id Kernel::reduce_lanes(std::size_t count, const std::function<Id(std::size_t)>& vector, expr::Op op) {
  const auto merged = [&](const auto& again, std::size_t first, std::size_t span) -> Id {
    if (span == 1) return vector(first);
    const Id a = again(again, first, span / 2);
    const auto [even, odd] =
        deinterleave(a, first + span / 2 < count ? again(again, first + span / 2, span / 2) : a, span);
    return trace_operation(op, traced(even), traced(odd)).id(trace_);
  };
  return merged(merged, 0, target_.lanes);
}

Id Kernel::first_lanes(Id value, std::size_t count, double rest) {
  if (count >= target_.lanes) return value;
  const math::Traced numbers = traced(lane_numbers());
  return choose(numbers < static_cast<double>(count), traced(value), rest).id(trace_);
}

void Kernel::assign(Id variable, Id value) {
  add({Effect::Kind::assign}, {variable, value});
  trace_.forget();
}

void Kernel::loop(Loop loop, const Cursors& cursors, const Body& body) {
  Addresses at(cursors.size());
  std::ranges::transform(cursors, at.begin(), &Cursor::start);
  if (loop.argument == none && loop.iterations <= 1) {
    if (loop.iterations == 1) body(at);
    return;
  }
  // Cursors with the same base pointer and the same step share one induction variable.
  for (std::size_t k = 0; k < cursors.size(); ++k) {
    const Cursor& cursor = cursors[k];
    if (cursor.step == 0 || cursor.start.pointer == none) continue;
    auto induction = std::ranges::find_if(loop.inductions, [&](std::size_t each) {
      return pointers_[each].cursor.start.pointer == cursor.start.pointer &&
             pointers_[each].cursor.step == cursor.step;
    });
    if (induction == loop.inductions.end())
      induction = loop.inductions.insert(induction, add_pointer({.cursor = cursor}).pointer);
    at[k] = {*induction, cursor.start.offset - pointers_[*induction].cursor.start.offset,
             cursor.start.padded};
  }
  const std::size_t index = loops_.size();
  loops_.push_back(std::move(loop));
  add({Effect::Kind::begin_loop, {}, index});
  trace_.forget();
  body(at);
  add({Effect::Kind::end_loop, {}, index});
  trace_.forget();
}

void Kernel::for_chunks(std::size_t total, std::size_t chunk, const Cursors& cursors, const Chunk& body) {
  Cursors whole = cursors;
  Addresses rest;
  for (Cursor& cursor : whole) {
    rest.push_back(cursor.start + total / chunk * chunk * cursor.step);
    cursor.step *= chunk;
  }
  repeat(total / chunk, whole, [&](const Addresses& at) { body(at, chunk); });
  if (total % chunk != 0) body(rest, total % chunk);
}

}  // namespace flatnet::host::jit
