// Generated code keeps to the rules that guard a process's stacks and indirect calls.
#ifdef __x86_64__
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <span>

#include "host/jit/module.hpp"
#include "host/jit/x86_assembler.hpp"
#include "support/children.hpp"

using namespace support;

namespace {

namespace jit = host::jit;

/// Reverses the order of so many vectors in place. It reads them all first, so most are spilled to its frame.
std::unique_ptr<jit::Kernel> reversal(const jit::Target& target, std::size_t vectors) {
  auto made = std::make_unique<jit::Kernel>(target);
  jit::Kernel& kernel = *made;
  const jit::Address values = kernel.argument(0);
  std::vector<jit::Id> read(vectors);
  for (std::size_t k = 0; k < vectors; ++k) read[k] = kernel.load(values + k * target.lanes);
  for (std::size_t k = 0; k < vectors; ++k) kernel.store(read[vectors - 1 - k], values + k * target.lanes);
  return made;
}

}  // namespace

TEST_CASE("every generated entry starts with endbr64") {
  // Nothing runs, so this processor need not have the target.
  const jit::Target avx2{DType::f32, 8, 16};
  jit::X86Code code(avx2);
  for (const std::size_t vectors : {1, 2000}) {
    const std::size_t entry = code.assemble(*reversal(avx2, vectors));
    CHECK(std::string(code.getCode<const char*>() + entry, 4) == "\xf3\x0f\x1e\xfa");
  }
}

TEST_CASE("a large generated frame does not step over a stack's guard page" * doctest::skip(sanitized)) {
  const std::optional<jit::Target> target = jit::host_target(DType::f32);
  if (!target) return;
  constexpr std::size_t vectors = 4096;
  jit::Module module(*target);
  const std::size_t entry = module.add(*reversal(*target, vectors));
  REQUIRE(module.seal());
  std::vector<float> cells(vectors * target->lanes);
  cells.front() = 1;
  std::function<void()> reverse = [&] {
    const jit::Argument argument{cells.data()};
    module.call(entry, &argument);
  };
  reverse();
  CHECK(cells.front() == 0);
  CHECK(cells[cells.size() - target->lanes] == 1);
  std::ranges::fill(cells, 1);

  // Other data, then a guard page, then a stack of half the frame's size. The parent sees what the child
  // writes.
  constexpr std::size_t data_bytes = 1 << 19;
  constexpr std::size_t guard_bytes = 4096;
  constexpr std::size_t stack_bytes = 1 << 17;
  constexpr std::size_t all_bytes = data_bytes + guard_bytes + stack_bytes;
  auto* const data =
      static_cast<char*>(mmap(nullptr, all_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(data + data_bytes, guard_bytes, PROT_NONE) == 0);
  const int status = status_of_child(forked([&] {
    const rlimit no_core_file{};
    setrlimit(RLIMIT_CORE, &no_core_file);
    std::signal(SIGSEGV, SIG_DFL);
    pthread_attr_t attributes{};
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, data + data_bytes + guard_bytes, stack_bytes);
    const auto start = [](void* work) -> void* {
      (*static_cast<std::function<void()>*>(work))();
      return nullptr;
    };
    pthread_t thread{};
    return pthread_create(&thread, &attributes, start, &reverse) == 0 && pthread_join(thread, nullptr) == 0;
  }));
  CHECK(WTERMSIG(status) == SIGSEGV);
  CHECK(std::ranges::count(std::span(data, data_bytes), 0) == data_bytes);
  munmap(data, all_bytes);
}
#endif
