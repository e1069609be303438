// A thread that is cancelled in a call of the C interface finishes that call, and ends at its next.
#include <pthread.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>

#include "flatnet/flatnet.h"
#include "host/threads.hpp"
#include "support/children.hpp"
#include "support/faults.hpp"

using namespace support;

namespace {

/// Runs `work` on a thread of its own and `meanwhile` on this one, and says whether that thread was
/// cancelled.
bool ends_cancelled(
    std::function<void()> work, const std::function<void(pthread_t)>& meanwhile = [](pthread_t) {}) {
  pthread_t thread{};
  const auto start = [](void* own) -> void* {
    (*static_cast<std::function<void()>*>(own))();
    return nullptr;
  };
  pthread_create(&thread, nullptr, start, &work);
  meanwhile(thread);
  void* result = nullptr;
  pthread_join(thread, &result);
  return result == PTHREAD_CANCELED;
}

}  // namespace

// The sanitizers do not follow the unwinding of a cancelled thread.
TEST_CASE("a thread that is cancelled within a C call finishes it first" * doctest::skip(sanitized)) {
  const Folder folder;
  save(line_network(), folder / "model");
  const std::string pipe = folder / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const auto survives = [&] {
    flatnet_model* model = nullptr;
    const float x = 3;
    float by_row = 0;
    float by_batch = 0;
    const auto calls = [&] {
      flatnet_load(pipe.c_str(), &model);
      flatnet_row_f32(model, &x, &by_row, nullptr);
      flatnet_predict_f32(model, &x, 1, &by_batch);
    };
    const bool cancelled = ends_cancelled(calls, [&](pthread_t thread) {
      // The pipe opens only when the thread is inside `flatnet_load`.
      std::ofstream writer(pipe, std::ios::binary);
      pthread_cancel(thread);
      writer << folder.read("model");
    });
    const bool ended_at_batch = cancelled && by_row == 7 && by_batch == 0;
    return ended_at_batch && flatnet_predict_f32(model, &x, 1, &by_batch) == FLATNET_OK && by_batch == 7;
  };
  CHECK(status_of_child(forked(survives)) == 0);
}

TEST_CASE("a cancelled thread waits for its workers" * doctest::skip(sanitized)) {
  const auto survives = [] {
    const ChosenThreads threads(2);
    std::atomic<int> begun = 0;
    std::atomic<int> finished = 0;
    bool returned = false;
    const auto share_out = [&] {
      host::in_parallel(2, [&](host::Share share) {
        if (share.index == 0) pthread_cancel(pthread_self());
        for (++begun; begun < 2;) std::this_thread::yield();
        // By then the caller has stopped spinning, and blocks.
        if (share.index == 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
        ++finished;
      });
      returned = finished == 2;
      pthread_testcancel();
    };
    return ends_cancelled(share_out) && returned;
  };
  CHECK(status_of_child(forked(survives)) == 0);
}
