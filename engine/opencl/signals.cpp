#include "opencl/signals.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <set>
#include <string_view>

namespace flatnet::opencl {
namespace {

using LoadAddresses = std::set<ElfW(Addr)>;

/// The program and the libraries that it had when flatnet first turned to OpenCL.
const LoadAddresses& programs_libraries() {
  static const LoadAddresses& addresses = *[] {
    auto* const found = new LoadAddresses;
    dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t /*size*/, void* set) {
          // A program that started OpenCL itself has the driver's compiler already.
          if (std::string_view(library->dlpi_name).find("/libLLVM") == std::string_view::npos)
            static_cast<LoadAddresses*>(set)->insert(library->dlpi_addr);
          return 0;
        },
        found);
    return found;
  }();
  return addresses;
}

/// Another thread may install a handler of the program's during a long build, and that one must stay.
bool is_drivers(void (*handler)(int)) {
  Dl_info symbol{};
  void* library = nullptr;
  return dladdr1(reinterpret_cast<void*>(handler), &symbol, &library, RTLD_DL_LINKMAP) != 0 &&
         !programs_libraries().contains(static_cast<const link_map*>(library)->l_addr);
}

}  // namespace

KeptSignals::KeptSignals(bool deferring) {
  programs_libraries();
  sigset_t deferred{};
  sigemptyset(&deferred);
  for (int signal = 1; signal < NSIG; ++signal) {
    sigaction(signal, nullptr, &actions_.at(signal));
    if (deferring && actions_.at(signal).sa_handler != SIG_DFL) sigaddset(&deferred, signal);
  }
  // A fault cannot wait.
  for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) sigdelset(&deferred, fault);
  pthread_sigmask(SIG_BLOCK, &deferred, &mask_);
  sigaltstack(nullptr, &stack_);
}

KeptSignals::~KeptSignals() {
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction now{};
    sigaction(signal, nullptr, &now);
    if (now.sa_handler != actions_.at(signal).sa_handler && is_drivers(now.sa_handler))
      sigaction(signal, &actions_.at(signal), nullptr);
  }
  sigaltstack(&stack_, nullptr);
  pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

}  // namespace flatnet::opencl
