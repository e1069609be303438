// Counts what `RowEvaluator::run` asks of the C library, on threads that have never called it before.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include <cmath>
#include "flatnet/flatnet.hpp"

namespace {

thread_local int requests = 0;

template <class Function, class... Arguments>
auto counted(const char* name, Arguments... arguments) {
  ++requests;
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" void* aligned_alloc(std::size_t alignment, std::size_t bytes) {
  return counted<void*(std::size_t, std::size_t)>("aligned_alloc", alignment, bytes);
}
extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) {
  return counted<int(pthread_mutex_t*)>("pthread_mutex_lock", mutex);
}
void* operator new(std::size_t bytes) {  // NOLINT(misc-new-delete-overloads)
  return counted<void*(std::size_t)>("_Znwm", bytes);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main() {
  using namespace flatnet;
  const Network network = Network::input({16, 4, 8})
                              .convolution(16, {.size = 3, .padding = Padding::same()}, "tanh")
                              .convolution(3, {.size = 2}, "gelu")
                              .softmax(Axis::height)
                              .max_pool({2, 1})
                              .dense(20, "silu")
                              .layer_norm()
                              .dense(3, "softmax")
                              .build();
  const RowEvaluator evaluator(network);
  std::atomic<int> while_preparing = 0;
  std::atomic<int> while_running = 0;
  for (int round = 0; round < 3; ++round) {
    requests = 0;
    RowEvaluator::Workspace workspace = evaluator.workspace();
    while_preparing += requests;
    std::thread([&] {
      std::vector<float> inputs(512, 0.5F);
      std::vector<float> outputs(3);
      std::vector<float> jacobian(3 * inputs.size());
      requests = 0;
      evaluator.run(inputs, outputs, workspace);
      evaluator.run(inputs, outputs, workspace, jacobian);
      // A NaN sends a wide convolution to another kernel.
      inputs[5] = NAN;
      evaluator.run(inputs, outputs, workspace, jacobian);
      while_running += requests;
    }).join();
  }
  // A stream keeps the same promise, from its first call on a thread that has never used flatnet.
  const Network causal = Network::sequence(8, 1).causal_convolution(4, 3, "tanh", 5).lstm(6).dense(1).build();
  Stream stream(causal, {.flush_denormals = true});
  Stream successor(causal);
  std::thread([&] {
    std::vector<double> samples(64, 0.5);
    requests = 0;
    stream.run(samples, samples);
    successor.take_state(stream);
    successor.run(samples, samples);
    stream.reset();
    while_running += requests;
  }).join();
  std::printf("%d requests while preparing, %d while running\n", while_preparing.load(),
              while_running.load());
  return while_preparing > 0 && while_running == 0 ? 0 : 1;
}
