#include "interrupt.hpp"

#include <csignal>

#include "internal.hpp"

namespace flatnet::cli {
namespace {

std::atomic<bool> interrupt_seen = false;
std::atomic<int> caught = 0;

}  // namespace

const std::atomic<bool>& catch_interrupts(bool cut_reads) {
  const auto note = [](int signal) {
    caught = signal;
    interrupt_seen = true;
  };
  for (const int signal : {SIGINT, SIGTERM}) platform::handle_signal(signal, note, cut_reads);
  return interrupt_seen;
}

int caught_signal() { return caught; }

}  // namespace flatnet::cli
