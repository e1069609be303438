#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>

#include "flatnet/ranks.hpp"

namespace support {

/// Ranks that are threads, so that many cases run in the time that `mpirun` takes to start.
class ThreadRanks final : public flatnet::Ranks {
 public:
  /// Runs `work` on each of so many ranks, and returns their results.
  template <class Work>
  static auto run(std::size_t size, const Work& work) {
    using Result = decltype(work(std::shared_ptr<Ranks>()));
    Post post;
    std::vector<std::future<Result>> running;
    running.reserve(size);
    for (std::size_t rank = 0; rank < size; ++rank) {
      const std::shared_ptr<Ranks> ranks(new ThreadRanks({rank, size, rank, size}, post));
      running.push_back(std::async(std::launch::async, work, ranks));
    }
    std::vector<Result> results;
    results.reserve(size);
    for (auto& each : running) results.push_back(each.get());
    return results;
  }

 private:
  struct Post {
    std::mutex mutex;
    std::condition_variable arrived;
    std::map<std::pair<std::size_t, std::size_t>, std::deque<std::string>> boxes;
  };

  ThreadRanks(const Place& place, Post& post) : Ranks(place), post_(post) {}

  template <class T>
  void add_values(std::span<T> values) {
    for (std::size_t to = 0; to < size(); ++to)
      send({reinterpret_cast<const char*>(values.data()), values.size_bytes()}, to);
    std::ranges::fill(values, T{0});
    for (std::size_t from = 0; from < size(); ++from) {
      const std::string bytes = receive(from);
      if (bytes.size() != values.size_bytes()) throw std::logic_error("the ranks are out of step");
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] += reinterpret_cast<const T*>(bytes.data())[i];
    }
  }
  void add(std::span<float> values) override { add_values(values); }
  void add(std::span<double> values) override { add_values(values); }

  void spread(std::string& bytes, std::size_t from) override {
    for (std::size_t to = 0; rank() == from && to < size(); ++to) send(bytes, to);
    bytes = receive(from);
  }

  void send(std::string_view bytes, std::size_t to) override {
    const std::scoped_lock lock(post_.mutex);
    post_.boxes[{rank(), to}].emplace_back(bytes);
    post_.arrived.notify_all();
  }

  std::string receive(std::size_t from) override {
    std::unique_lock lock(post_.mutex);
    std::deque<std::string>& box = post_.boxes[{from, rank()}];
    if (!post_.arrived.wait_for(lock, std::chrono::minutes(3), [&] { return !box.empty(); }))
      throw std::logic_error("a rank waits for ever");
    std::string bytes = std::move(box.front());
    box.pop_front();
    return bytes;
  }

  Post& post_;
};

}  // namespace support
