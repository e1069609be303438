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
  constexpr std::array acting{store, assign, add_product, begin_loop, end_loop};
  for (auto id = static_cast<Id>(values_.size()); id-- > 0;) {
    const Effect* const effect = kernel_.effect(id);
    if (effect != nullptr && std::ranges::count(acting, effect->kind) > 0) values_[id].needed = true;
    if (!values_[id].needed) continue;
    for (const Id operand : kernel_.instructions()[id].reads()) {
      values_[operand].needed = true;
      ++values_[operand].uses_end;
    }
  }
}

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

std::size_t Registers::wait_for(Id value) const {
  for (std::size_t use = values_[value].next_use; use < values_[value].uses_end; ++use) {
    if (uses_[use] > now_) return uses_[use] - now_;
  }
  return none;
}

bool Registers::is_spent(Id value) const {
  return values_[value].place != no_register && !values_[value].pinned && wait_for(value) == none;
}

void Registers::release_if_done(Id value) {
  Value& own = values_[value];
  while (own.next_use < own.uses_end && uses_[own.next_use] <= now_) ++own.next_use;
  if (own.pinned || own.next_use < own.uses_end) return;
  if (own.place != no_register && owners_[own.place] == value) owners_[own.place] = none;
  if (own.home == Home::spilled) free_slots_.push_back(own.slot);
  own.place = no_register;
  own.home = Home::nowhere;
}

void Registers::end() {
  for (const Id operand : kernel_.instructions()[now_].reads()) release_if_done(operand);
  living_.push_back(now_);
  held_ = 0;
}

void Registers::evict(Id value) {
  Value& own = values_[value];
  if (own.home == Home::nowhere) {
    if (free_slots_.empty()) free_slots_.push_back(slots_++);
    own.home = Home::spilled;
    own.slot = free_slots_.back();
    free_slots_.pop_back();
    mover_.spill(own.place, own.slot);
  }
  owners_[std::exchange(own.place, no_register)] = none;
}

int Registers::temporary() {
  std::size_t best = none;
  std::size_t longest = 0;
  for (std::size_t place = 0; place < owners_.size() && longest != none; ++place) {
    const std::size_t owner = owners_[place];
    if ((held_ >> place & 1) != 0 || (owner != none && values_[owner].pinned)) continue;
    const std::size_t wait = owner == none ? none : 1 + uses_[values_[owner].next_use] - now_;
    if (wait <= longest) continue;
    longest = wait;
    best = place;
  }
  if (best == none) fail("a generated loop keeps more values than there are registers");
  if (owners_[best] != none) evict(static_cast<Id>(owners_[best]));
  held_ |= 1U << best;
  return static_cast<int>(best);
}

int Registers::hold(Id value) {
  if (values_[value].place == no_register) {
    const int place = temporary();
    mover_.fetch(place, value);
    owners_[place] = value;
    values_[value].place = place;
  }
  held_ |= 1U << values_[value].place;
  return values_[value].place;
}

int Registers::change(Id variable) {
  const int place = hold(variable);
  if (std::exchange(values_[variable].home, Home::nowhere) == Home::spilled)
    free_slots_.push_back(values_[variable].slot);
  return place;
}

int Registers::result(int place) {
  owners_[place] = now_;
  return values_[now_].place = place;
}

int Registers::result() {
  for (const Id operand : kernel_.instructions()[now_].reads()) {
    if (is_spent(operand)) return result(values_[operand].place);
  }
  return result(temporary());
}

void Registers::defer() {
  values_[now_].home = Home::source;
  const Effect* const effect = kernel_.effect(now_);
  if (effect != nullptr && effect->address.pointer != none) deferred_.push_back(now_);
}

void Registers::settle() {
  for (const Id value : std::exchange(deferred_, {})) {
    if (values_[value].home != Home::source) continue;
    hold(value);
    values_[value].home = Home::nowhere;
    held_ = 0;
  }
}

std::size_t Registers::loop_length() const {
  const std::size_t loop = kernel_.effect(now_)->count;
  for (Id id = now_;; ++id) {
    const Effect* const effect = kernel_.effect(id);
    if (effect != nullptr && effect->kind == Effect::Kind::end_loop && effect->count == loop)
      return id - now_;
  }
}

void Registers::enter_loop() {
  std::erase_if(living_, [&](Id value) { return values_[value].pinned || wait_for(value) == none; });
  // A computed value that the loop does not read waits in the frame, and leaves its register to the others.
  const std::size_t length = loop_length();
  const auto sits_out = [&](Id value) {
    return values_[value].home != Home::source && wait_for(value) > length;
  };
  for (const Id value : living_) {
    if (sits_out(value) && values_[value].place != no_register) evict(value);
  }
  for (const Id value : living_) {
    if (sits_out(value)) continue;
    change(value);
    values_[value].pinned = true;
  }
  pinned_.push_back(std::exchange(living_, {}));
}

void Registers::leave_loop() {
  living_ = std::move(pinned_.back());
  pinned_.pop_back();
  for (const Id value : living_) {
    values_[value].pinned = false;
    release_if_done(value);
  }
}

}  // namespace flatnet::host::jit
