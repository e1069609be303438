// Stands in for the assembler on processors other than x86-64. With no target, nothing makes a module.
#include "host/jit/module.hpp"

#include "core/fail.hpp"

namespace flatnet::host::jit {

std::optional<Target> host_target(DType /*type*/) { return std::nullopt; }

struct Module::Code {};

Module::Module(const Target& target) : target_(target) {}
Module::~Module() = default;
std::size_t Module::add(const Kernel& /*kernel*/) { fail("this build generates no code for the host"); }
bool Module::is_full() const { return true; }
bool Module::seal() { return false; }

}  // namespace flatnet::host::jit
