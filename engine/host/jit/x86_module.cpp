// `Module` for x86-64. Xbyak allocates the pages of code and makes them executable, on any system.
#include "host/jit/module.hpp"

#include "core/fail.hpp"
#include "host/jit/x86_assembler.hpp"
#include "host/kernels.hpp"

namespace flatnet::host::jit {

std::optional<Target> host_target(DType type) {
  const VectorSizes sizes = vector_sizes(type);
  const Target target{type, sizes.lanes, sizes.panel};
  return target.vector_bytes() >= 32 ? std::optional(target) : std::nullopt;
}

struct Module::Code : X86Code {
  using X86Code::X86Code;
};

Module::Module(const Target& target) : target_(target) {}
Module::~Module() = default;

std::size_t Module::add(const Kernel& kernel) try {
  if (!code_) code_ = std::make_unique<Code>(target_);
  return code_->assemble(kernel);
} catch (const Xbyak::Error& error) {
  fail<ResourceError>("cannot generate the host's code: {}", error.what());
}

bool Module::is_full() const { return code_ && code_->getSize() > (std::size_t{1} << 20); }

bool Module::seal() try {
  if (!code_) return true;
  code_->finish();
  start_ = code_->getCode<std::byte*>();
  return true;
} catch (const Xbyak::Error&) {
  return false;
}

}  // namespace flatnet::host::jit
