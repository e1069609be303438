// The host's threads inside someone else's process, and on a machine that is shared.
#include <sched.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>

#include <set>
#include <utility>
#include "host/threads.hpp"
#include "support/children.hpp"
#include "support/faults.hpp"

using namespace support;

namespace {

std::vector<pid_t> threads_of_process() {
  std::vector<pid_t> ids;
  for (const std::filesystem::path& task : files_in("/proc/self/task"))
    ids.push_back(std::stoi(task.filename()));
  return ids;
}

/// A child has one thread, whatever its parent has started.
void check_in_new_process(const std::function<bool()>& work) { CHECK(status_of_child(forked(work)) == 0); }

cpu_set_t cores_of(pid_t thread) {
  cpu_set_t cores{};
  sched_getaffinity(thread, sizeof cores, &cores);
  return cores;
}

void keep_to_one_core() {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
}

/// Large enough for a few threads.
bool sums_are_right(const Evaluator& line) {
  const Values outputs = run(line, Values(1 << 20, 2));
  return std::ranges::count(outputs, 5) == 1 << 20;
}

/// Each share waits for all the others to begin, so each has a thread of its own.
void meet(std::size_t shares, const std::function<void()>& then = [] {}) {
  std::atomic<std::size_t> arrived = 0;
  host::in_parallel(shares, [&](host::Share) {
    ++arrived;
    while (arrived < shares) std::this_thread::yield();
    then();
  });
}

}  // namespace

TEST_CASE("a forked child computes on the host, with workers of its own") {
  const ChosenThreads threads(3);
  const Evaluator line(line_network(), Device::host());
  CHECK(sums_are_right(line));
  check_in_new_process([&] { return sums_are_right(line) && threads_of_process().size() > 1; });
  CHECK(sums_are_right(line));
}

TEST_CASE("a job starts only the workers that it has shares for") {
  check_in_new_process([] {
    const ChosenThreads threads(8);
    meet(2);
    const std::size_t after_two = threads_of_process().size();
    meet(5);
    return after_two == 2 && threads_of_process().size() == 5;
  });
}

TEST_CASE("a caller does not wait for a worker that has no core") {
  check_in_new_process([] {
    keep_to_one_core();
    const ChosenThreads threads(2);
    const pid_t caller = gettid();
    std::atomic<int> taken_back = 0;
    for (int job = 0; job < 200; ++job)
      host::in_parallel(
          2, [&](host::Share share) { taken_back += share.index == 1 && gettid() == caller ? 1 : 0; });
    return taken_back > 100;
  });
}

TEST_CASE("a limit on the cores at the first call ends when it is lifted") {
  check_in_new_process([] {
    const ChosenThreads none_chosen(0);
    const cpu_set_t all = cores_of(0);
    const std::size_t usual = Device::host().info().compute_units;
    keep_to_one_core();
    const bool obeyed = Device::host().info().compute_units == 1;
    const Evaluator line(line_network(), Device::host());
    Trainer trainer(line_network(), {}, Device::host());
    const Dataset row{tensor({1}, {1, 1}), tensor({0}, {1, 1})};
    trainer.fit(row);
    const bool alone = sums_are_right(line) && threads_of_process().size() == 1;
    sched_setaffinity(0, sizeof all, &all);
    trainer.fit(row);
    return obeyed && alone && Device::host().info().compute_units == usual &&
           trainer.state().threads == usual && sums_are_right(line) &&
           (threads_of_process().size() > 1) == (usual > 1);
  });
}

TEST_CASE("workers keep to their caller's cores, and take none of the program's signals") {
  check_in_new_process([] {
    const ChosenThreads threads(3);
    meet(3);
    keep_to_one_core();
    const cpu_set_t own = cores_of(0);
    host::cores_now();
    std::atomic<int> on_callers_core = 0;
    std::atomic<int> deaf = 0;
    meet(3, [&] {
      const cpu_set_t cores = cores_of(0);
      on_callers_core += CPU_EQUAL(&cores, &own) ? 1 : 0;
      sigset_t blocked{};
      pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      deaf += sigismember(&blocked, SIGUSR1);
    });
    return on_callers_core == 3 && deaf == 2;
  });
}

TEST_CASE("a thread limit holds while it lives, and changes no bit") {
  const ChosenThreads threads(4);
  Random random(1);
  const Problem problem = make_problem(Network::input(40).dense(64, "tanh").dense(3), Loss::mean_squared,
                                       DType::f32, 3000, random);
  const auto gradient = [&] {
    return Trainer(problem.network, {}, Device::host()).gradient(problem.dataset()).weights;
  };
  Values limited;
  {
    const ThreadLimit two(2);
    const ThreadLimit wider(3);
    CHECK(thread_count() == 2);
    limited = gradient();
  }
  CHECK(thread_count() == 4);
  CHECK(gradient() == limited);
  check_error([] { const ThreadLimit no_threads(0); }, {"at least 1"});
}

TEST_CASE("the caller does all the work when no thread can start" * doctest::skip(sanitized)) {
  check_in_new_process([] {
    const ChosenThreads threads(4);
    pthread_attr_t attributes{};
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, std::size_t{1} << 60);
    pthread_setattr_default_np(&attributes);
    return sums_are_right(Evaluator(line_network(), Device::host())) && threads_of_process().size() == 1;
  });
}

TEST_CASE("an exception in a worker reaches the caller, and the workers go on") {
  const ChosenThreads threads(3);
  const pid_t caller = gettid();
  check_error(
      [&] {
        meet(3, [&] {
          if (gettid() != caller) throw Error("from a worker");
        });
      },
      {"from a worker"});
  std::atomic<int> done = 0;
  meet(3, [&] { ++done; });
  CHECK(done == 3);
}

TEST_CASE("each of PoCL's threads gets a core of its own, and the caller keeps its name and its cores") {
  const auto status_of = [](const std::filesystem::path& task, const std::string& field) {
    std::ifstream status(task / "status");
    for (std::string key, value; status >> key && std::getline(status, value);) {
      if (key == field) return value;
    }
    return std::string();
  };
  const std::string name = status_of("/proc/thread-self", "Name:");
  const std::string cores = status_of("/proc/thread-self", "Cpus_allowed:");
  const std::size_t units = Device::named("opencl").info().compute_units;
  CHECK(status_of("/proc/thread-self", "Name:") == name);
  CHECK(status_of("/proc/thread-self", "Cpus_allowed:") == cores);
  std::set<std::string> masks;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (status_of(task, "Name:").ends_with("flatnet-opencl")) masks.insert(status_of(task, "Cpus_allowed:"));
  }
  // With fewer cores than the driver has threads, they are left as they were.
  const bool has_all = units == host::cores_now().allowed.count();
  masks.erase(cores);
  CHECK(masks.size() == (has_all && units > 1 ? units : 0));
}
