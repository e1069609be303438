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

Id Kernel::first_lanes(Id value, std::size_t count, double rest) {
  if (count >= target_.lanes) return value;
  const math::Traced numbers = traced(add({Effect::Kind::lane_numbers}));
  return choose(numbers < static_cast<double>(count), traced(value), rest).id(trace_);
}

void Kernel::assign(Id variable, Id value) {
  add({Effect::Kind::assign}, {variable, value});
  trace_.forget();
}

void Kernel::loop(Loop loop, const Walks& walks, const Body& body) {
  Addresses at(walks.size());
  std::ranges::transform(walks, at.begin(), &Walk::start);
  if (loop.entry == none && loop.turns <= 1) {
    if (loop.turns == 1) body(at);
    return;
  }
  // Addresses that move together share a cursor.
  for (std::size_t k = 0; k < walks.size(); ++k) {
    const Walk& walk = walks[k];
    if (walk.step == 0 || walk.start.pointer == none) continue;
    auto cursor = std::ranges::find_if(loop.cursors, [&](std::size_t each) {
      return pointers_[each].walk.start.pointer == walk.start.pointer &&
             pointers_[each].walk.step == walk.step;
    });
    if (cursor == loop.cursors.end())
      cursor = loop.cursors.insert(cursor, add_pointer({.walk = walk}).pointer);
    at[k] = {*cursor, walk.start.offset - pointers_[*cursor].walk.start.offset, walk.start.padded};
  }
  const std::size_t index = loops_.size();
  loops_.push_back(std::move(loop));
  add({Effect::Kind::begin_loop, {}, index});
  trace_.forget();
  body(at);
  add({Effect::Kind::end_loop, {}, index});
  trace_.forget();
}

void Kernel::cut(std::size_t total, std::size_t chunk, const Walks& walks, const Chunk& body) {
  Walks whole = walks;
  Addresses rest;
  for (Walk& walk : whole) {
    rest.push_back(walk.start + total / chunk * chunk * walk.step);
    walk.step *= chunk;
  }
  repeat(total / chunk, whole, [&](const Addresses& at) { body(at, chunk); });
  if (total % chunk != 0) body(rest, total % chunk);
}

}  // namespace flatnet::host::jit
