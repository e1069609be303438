// The interface through which several processes train one network together. mpi.hpp implements it.
#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/error.hpp"
#include "flatnet/export.h"

namespace flatnet {

/// Another rank has failed. The message is that rank's.
class FLATNET_API RankError : public Error {
 public:
  using Error::Error;
};

/// The processes of one job, as `flatnet/mpi.hpp` gives them. All must make the same exchanges in the same
/// order, from one thread at a time. An exchange waits for the others, and throws `RankError` if one has
/// failed. A rank that cannot go on calls `fail` in place of its next exchange.
class FLATNET_API Ranks {
 public:
  struct Place {
    std::size_t rank = 0;
    std::size_t size = 1;
    std::size_t local_rank = 0;  ///< Among the ranks on this machine.
    std::size_t local_size = 1;
  };

  explicit Ranks(const Place& place) : place_(place) {}
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  virtual ~Ranks() = default;

  [[nodiscard]] std::size_t rank() const { return place_.rank; }
  [[nodiscard]] std::size_t size() const { return place_.size; }
  [[nodiscard]] std::size_t local_rank() const { return place_.local_rank; }
  [[nodiscard]] std::size_t local_size() const { return place_.local_size; }
  /// Returns this rank's device. The machine's OpenCL devices of the same make as `device` go to its ranks
  /// round-robin. The host and `auto` come back unchanged.
  [[nodiscard]] Device own(const Device& device) const;

  /// Replaces each value by its sum over the ranks, which give equally many.
  void sum(std::span<float> values);
  void sum(std::span<double> values);
  void barrier() { sum(std::span<double>()); }
  /// Returns whether `holds` is true on any rank.
  bool any(bool holds);
  /// Every rank's value.
  std::vector<double> from_each(double value);
  /// Gives every rank the bytes of rank 0.
  void broadcast(std::string& bytes);
  /// Rank 0 gives a part for each rank, and each gets its own. The others' `parts` are ignored.
  std::string scatter(std::span<const std::string_view> parts);
  /// Rank 0 gets each rank's part, in order. The others get an empty list.
  std::vector<std::string> gather(std::string_view part);

  /// Makes the others' next exchange throw `RankError`, unless they know of this error already. Returns the
  /// lowest rank that failed. Afterwards the ranks are in step again.
  std::size_t fail(const std::exception_ptr& error);
  /// Runs `work`, and passes any exception to `fail` before throwing it on.
  template <class Work>
  decltype(auto) together(const Work& work) {
    try {
      return work();
    } catch (...) {
      fail(std::current_exception());
      throw;
    }
  }
  /// While this flag is set, a long wait for the others throws. It is for cleaning up as a job is killed. The
  /// flag must live until it is replaced, as by null.
  void give_up_when(const std::atomic<bool>* flag) { give_up_ = flag; }
  /// Whether an exchange was cut short, after which no other is possible.
  [[nodiscard]] bool broken() const { return broken_; }

 protected:
  [[nodiscard]] bool giving_up() const { return give_up_ != nullptr && *give_up_; }

 private:
  /// The transport. Every rank must get the same bits from `add`.
  virtual void add(std::span<float> values) = 0;
  virtual void add(std::span<double> values) = 0;
  virtual void spread(std::string& bytes, std::size_t from) = 0;
  virtual void send(std::string_view bytes, std::size_t to) = 0;
  virtual std::string receive(std::size_t from) = 0;

  template <class Transfer>
  void exchange(std::span<double> few, const Transfer& transfer);
  std::string first_failure(bool failed, std::string message);

  Place place_;
  const std::atomic<bool>* give_up_ = nullptr;
  std::exception_ptr known_error_;
  std::size_t failed_rank_ = 0;
  bool broken_ = false;
};

}  // namespace flatnet
