#include "interrupt.hpp"

#include <csignal>

namespace flatnet::cli {
namespace {

std::atomic<bool> interrupt_seen = false;
std::atomic<int> caught = 0;

}  // namespace

const std::atomic<bool>& catch_interrupts(bool cut_reads) {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    caught = signal;
    interrupt_seen = true;
  };
  action.sa_flags = cut_reads ? 0 : SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  return interrupt_seen;
}

int caught_signal() { return caught; }

}  // namespace flatnet::cli
