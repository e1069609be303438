// A library that `tools/bench --avx2` preloads to hide AVX-512 from the whole process, since most peers have
// no setting for that. It asks Linux to make CPUID fault, and its signal handler answers in the processor's
// place.
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

int real_sigaction(int signal, const struct sigaction* action, struct sigaction* old) {
  static const auto next = reinterpret_cast<decltype(&real_sigaction)>(dlsym(RTLD_NEXT, "sigaction"));
  return next(signal, action, old);
}

bool allow_cpuid(bool allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1 : 0) == 0; }

void answer_cpuid(int /*signal*/, siginfo_t* fault, void* context) {
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the register holds an address.
  const auto* const instruction = reinterpret_cast<const void*>(registers[REG_RIP]);
  if (fault->si_code != SI_KERNEL || std::memcmp(instruction, "\x0f\xa2", 2) != 0) std::abort();
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]);
  const auto subleaf = static_cast<unsigned>(registers[REG_RCX]);
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(false);
  if (leaf == 7 && subleaf == 0) {
    b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
    constexpr unsigned vp2intersect = 1U << 8;
    d &= ~(vp2intersect | bit_AVX512FP16);
  }
  if (leaf == 7 && subleaf == 1) a &= ~bit_AVX512BF16;
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

[[gnu::constructor]] void start() {
  struct sigaction action{};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  if (real_sigaction(SIGSEGV, &action, nullptr) == 0 && allow_cpuid(false)) return;
  std::fputs("this processor cannot hide AVX-512, since its CPUID cannot be made to fault\n", stderr);
  std::exit(1);
}

}  // namespace

/// Ignores other handlers for SIGSEGV. Compilers and runtimes install them, and would take CPUID for a crash.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" int sigaction(int signal, const struct sigaction* action, struct sigaction* old) noexcept {
  return real_sigaction(signal, signal == SIGSEGV ? nullptr : action, old);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" sighandler_t signal(int number, sighandler_t handler) noexcept {
  static const auto next = reinterpret_cast<decltype(&signal)>(dlsym(RTLD_NEXT, "signal"));
  return number == SIGSEGV ? SIG_DFL : next(number, handler);
}
