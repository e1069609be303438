// Signal handlers and signal masks on Linux.
#include "core/platform/signals.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <array>
#include <csignal>
#include <optional>
#include <set>
#include <string_view>
#include <thread>

namespace flatnet::platform {
namespace {

using LoadAddresses = std::set<ElfW(Addr)>;

/// Returns where the program and its libraries were loaded when flatnet first turned to OpenCL.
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

/// Returns whether a handler belongs to a driver. During a long build, another thread of the program may
/// install a handler too, and that one must stay.
bool is_drivers(SignalHandler handler) {
  Dl_info symbol{};
  void* library = nullptr;
  return dladdr1(reinterpret_cast<void*>(handler), &symbol, &library, RTLD_DL_LINKMAP) != 0 &&
         !programs_libraries().contains(static_cast<const link_map*>(library)->l_addr);
}

}  // namespace

/// Changes the calling thread's signal mask while it lives. It never blocks a fault, which cannot wait.
struct SignalMask {
  SignalMask(int how, sigset_t blocked) {
    for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) sigdelset(&blocked, fault);
    pthread_sigmask(how, &blocked, &callers);
  }
  ~SignalMask() { pthread_sigmask(SIG_SETMASK, &callers, nullptr); }

  sigset_t callers{};
};

void handle_signal(int signal, SignalHandler handler, bool cut_reads) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = cut_reads ? 0 : SA_RESTART;
  sigaction(signal, &action, nullptr);
}

SignalHandler swap_signal_handler(int signal, SignalHandler handler) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  std::swap(action.sa_handler, handler);
  sigaction(signal, &action, nullptr);
  return handler;
}

void survive_closed_pipes() { std::signal(SIGPIPE, SIG_IGN); }

void survive_file_size_limit() { std::signal(SIGXFSZ, SIG_IGN); }

// A new thread inherits the mask of the thread that starts it.
void start_without_signals(std::function<void()> work) {
  sigset_t all{};
  sigfillset(&all);
  const SignalMask mask(SIG_SETMASK, all);
  std::thread(std::move(work)).detach();
}

struct KeptSignals::Saved {
  std::array<struct sigaction, NSIG> actions{};
  stack_t stack{};
  std::optional<SignalMask> mask;
};

KeptSignals::KeptSignals(bool deferring) : saved_(std::make_unique<Saved>()) {
  programs_libraries();
  sigset_t deferred{};
  sigemptyset(&deferred);
  for (int signal = 1; signal < NSIG; ++signal) {
    sigaction(signal, nullptr, &saved_->actions.at(signal));
    if (deferring && saved_->actions.at(signal).sa_handler != SIG_DFL) sigaddset(&deferred, signal);
  }
  saved_->mask.emplace(SIG_BLOCK, deferred);
  sigaltstack(nullptr, &saved_->stack);
}

// The mask is restored last, with `saved_`, so a deferred signal finds the program's handler.
KeptSignals::~KeptSignals() {
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction now{};
    sigaction(signal, nullptr, &now);
    if (now.sa_handler != saved_->actions.at(signal).sa_handler && is_drivers(now.sa_handler))
      sigaction(signal, &saved_->actions.at(signal), nullptr);
  }
  sigaltstack(&saved_->stack, nullptr);
}

}  // namespace flatnet::platform
