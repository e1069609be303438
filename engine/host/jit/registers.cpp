#include "host/jit/registers.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace flatnet::host::jit {

Registers::Registers(const Kernel& kernel, Mover& mover)
    : kernel_(kernel),
      mover_(mover),
      values_(kernel.instructions().size()),
      owners_(kernel.target().registers(), none) {
  find_needed();
  find_uses();
}

void Registers::find_needed() {
  using enum Effect::Kind;
  constexpr std::array side_effects{store, assign, add_product, begin_loop, end_loop};
  for (auto id = static_cast<Id>(values_.size()); id-- > 0;) {
    const Effect* const effect = kernel_.effect(id);
    if (effect != nullptr && std::ranges::count(side_effects, effect->kind) > 0) values_[id].needed = true;
    if (!values_[id].needed) continue;
    for (const Id operand : kernel_.instructions()[id].reads()) {
      values_[operand].needed = true;
      ++values_[operand].uses_end;
    }
  }
}

// `find_needed` has left each value's number of readers in `uses_end`. This turns the counts into ranges.
void Registers::find_uses() {
  std::uint32_t total = 0;
  for (Value& value : values_) {
    value.next_use = total;
    total += std::exchange(value.uses_end, total);
  }
  uses_.resize(total);
  for (Id id = 0; id < values_.size(); ++id) {
    if (!values_[id].needed) continue;
    for (const Id operand : kernel_.instructions()[id].reads()) uses_[values_[operand].uses_end++] = id;
  }
}

std::size_t Registers::next_use_distance(Id value) const {
  for (std::size_t use = values_[value].next_use; use < values_[value].uses_end; ++use) {
    if (uses_[use] > current_) return uses_[use] - current_;
  }
  return none;
}

bool Registers::is_last_use(Id value) const {
  return values_[value].reg != no_register && !values_[value].pinned && next_use_distance(value) == none;
}

void Registers::release_if_done(Id value) {
  Value& own = values_[value];
  while (own.next_use < own.uses_end && uses_[own.next_use] <= current_) ++own.next_use;
  if (own.pinned || own.next_use < own.uses_end) return;
  if (own.reg != no_register && owners_[own.reg] == value) owners_[own.reg] = none;
  if (own.home == Home::spilled) free_slots_.push_back(own.slot);
  own.reg = no_register;
  own.home = Home::nowhere;
}

void Registers::end() {
  for (const Id operand : kernel_.instructions()[current_].reads()) release_if_done(operand);
  live_.push_back(current_);
  reserved_ = 0;
}

void Registers::evict(Id value) {
  Value& own = values_[value];
  if (own.home == Home::nowhere) {
    if (free_slots_.empty()) free_slots_.push_back(slots_++);
    own.home = Home::spilled;
    own.slot = free_slots_.back();
    free_slots_.pop_back();
    mover_.spill(own.reg, own.slot);
  }
  owners_[std::exchange(own.reg, no_register)] = none;
}

int Registers::temporary() {
  std::size_t best = none;
  std::size_t longest = 0;
  for (std::size_t reg = 0; reg < owners_.size() && longest != none; ++reg) {
    const std::size_t owner = owners_[reg];
    if ((reserved_ >> reg & 1) != 0 || (owner != none && values_[owner].pinned)) continue;
    const std::size_t distance = owner == none ? none : 1 + uses_[values_[owner].next_use] - current_;
    if (distance <= longest) continue;
    longest = distance;
    best = reg;
  }
  if (best == none) fail("a generated loop keeps more values than there are registers");
  if (owners_[best] != none) evict(static_cast<Id>(owners_[best]));
  reserved_ |= 1U << best;
  return static_cast<int>(best);
}

int Registers::hold(Id value) {
  if (values_[value].reg == no_register) {
    const int reg = temporary();
    mover_.fetch(reg, value);
    owners_[reg] = value;
    values_[value].reg = reg;
  }
  reserved_ |= 1U << values_[value].reg;
  return values_[value].reg;
}

int Registers::change(Id variable) {
  const int reg = hold(variable);
  if (std::exchange(values_[variable].home, Home::nowhere) == Home::spilled)
    free_slots_.push_back(values_[variable].slot);
  return reg;
}

int Registers::result(int reg) {
  owners_[reg] = current_;
  return values_[current_].reg = reg;
}

int Registers::result() {
  for (const Id operand : kernel_.instructions()[current_].reads()) {
    if (is_last_use(operand)) return result(values_[operand].reg);
  }
  return result(temporary());
}

void Registers::defer() {
  values_[current_].home = Home::source;
  const Effect* const effect = kernel_.effect(current_);
  if (effect != nullptr && effect->address.pointer != none) deferred_.push_back(current_);
}

void Registers::make_deferred_loads() {
  for (const Id value : std::exchange(deferred_, {})) {
    if (values_[value].home != Home::source) continue;
    hold(value);
    values_[value].home = Home::nowhere;
    reserved_ = 0;
  }
}

std::size_t Registers::loop_length() const {
  const std::size_t loop = kernel_.effect(current_)->count;
  for (Id id = current_;; ++id) {
    const Effect* const effect = kernel_.effect(id);
    if (effect != nullptr && effect->kind == Effect::Kind::end_loop && effect->count == loop)
      return id - current_;
  }
}

void Registers::enter_loop() {
  std::erase_if(live_, [&](Id value) { return values_[value].pinned || next_use_distance(value) == none; });
  // A computed value that the loop does not read is spilled, which leaves its register to the loop.
  const std::size_t length = loop_length();
  const auto is_unused_in_loop = [&](Id value) {
    return values_[value].home != Home::source && next_use_distance(value) > length;
  };
  for (const Id value : live_) {
    if (is_unused_in_loop(value) && values_[value].reg != no_register) evict(value);
  }
  for (const Id value : live_) {
    if (is_unused_in_loop(value)) continue;
    change(value);
    values_[value].pinned = true;
  }
  pinned_.push_back(std::exchange(live_, {}));
}

void Registers::leave_loop() {
  live_ = std::move(pinned_.back());
  pinned_.pop_back();
  for (const Id value : live_) {
    values_[value].pinned = false;
    release_if_done(value);
  }
}

}  // namespace flatnet::host::jit
