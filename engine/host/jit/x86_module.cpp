#include "host/jit/module.hpp"

#include "core/fail.hpp"
#include "host/jit/x86_assembler.hpp"
#include "host/kernels.hpp"

namespace flatnet::host::jit {
namespace {

/// SELinux and systemd's MemoryDenyWriteExecute can forbid it.
bool may_execute_own_code(const Target& target) try {
  X86Code(target).finish();
  return true;
} catch (const Xbyak::Error&) {
  return false;
}

template <class Work>
auto with_own_errors(const Work& work) try {
  return work();
} catch (const Xbyak::Error& error) {
  fail<ResourceError>("cannot generate the host's code: {}", error.what());
}

}  // namespace

std::optional<Target> host_target(DType type) {
  const VectorSizes sizes = vector_sizes(type);
  const Target target{type, sizes.lanes, sizes.panel};
  static const bool allowed = may_execute_own_code(target);
  return allowed && target.vector_bytes() >= 32 ? std::optional(target) : std::nullopt;
}

struct Module::Code : X86Code {
  using X86Code::X86Code;
};

Module::Module(const Target& target) : target_(target) {}
Module::~Module() = default;

std::size_t Module::add(const Kernel& kernel) {
  return with_own_errors([&] {
    if (!code_) code_ = std::make_unique<Code>(target_);
    return code_->assemble(kernel);
  });
}

bool Module::is_full() const { return code_ && code_->getSize() > (std::size_t{1} << 20); }

void Module::seal() {
  if (!code_) return;
  with_own_errors([&] { code_->finish(); });
  start_ = code_->getCode<std::byte*>();
}

}  // namespace flatnet::host::jit
