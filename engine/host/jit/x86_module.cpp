// `Module` for x86-64. Xbyak allocates the pages of code and makes them executable, on any system.
#include "host/jit/module.hpp"

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "host/jit/x86_assembler.hpp"
#include "host/kernels.hpp"

namespace flatnet::host::jit {

std::optional<Target> host_target(DType type) {
  const VectorSizes sizes = vector_sizes(type);
  const Target target{type, sizes.lanes, sizes.panel};
  return target.vector_bytes() >= 32 ? std::optional(target) : std::nullopt;
}

/// An assembler's labels and constants often take more memory than its code. So sealing moves the code to
/// pages of its own, and frees the assembler.
struct Module::Code {
  std::unique_ptr<X86Code> assembler;
  std::optional<Xbyak::CodeArray> sealed;
};

Module::Module(const Target& target) : target_(target) {}
Module::~Module() = default;

std::size_t Module::add(const Kernel& kernel) try {
  if (!code_) {
    code_ = std::make_unique<Code>();
    code_->assembler = std::make_unique<X86Code>(target_);
  }
  return code_->assembler->assemble(kernel);
} catch (const Xbyak::Error& error) {
  fail<ResourceError>("cannot generate the host's code: {}", error.what());
}

bool Module::is_full() const {
  return code_ && code_->assembler && code_->assembler->getSize() > (std::size_t{1} << 20);
}

bool Module::seal() try {
  if (!code_) return true;
  const std::unique_ptr<X86Code> assembler = std::move(code_->assembler);
  assembler->finish();
  // The code can move, since it refers to its own parts only by relative addresses.
  constexpr std::size_t page = 4096;
  Xbyak::CodeArray& sealed =
      code_->sealed.emplace(round_up(assembler->getSize(), page), Xbyak::DontSetProtectRWE);
  sealed.db(assembler->getCode(), assembler->getSize());
  sealed.setProtectModeRE();
  start_ = sealed.getCode<std::byte*>();
  return true;
} catch (const Xbyak::Error&) {
  return false;
}

}  // namespace flatnet::host::jit
