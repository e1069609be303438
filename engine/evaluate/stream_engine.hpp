// What `Stream` needs of each of its ways to run. stream.cpp checks the arguments, and chooses the way.
#pragma once

#include <memory>
#include <span>

#include "flatnet/stream.hpp"
#include "network/step_network.hpp"

namespace flatnet {

/// The arrays are those of `Stream`'s calls, and have the right sizes.
class StreamEngine {
 public:
  virtual ~StreamEngine() = default;

  virtual void run(const float* inputs, float* outputs, std::size_t steps) = 0;
  virtual void run(const double* inputs, double* outputs, std::size_t steps) = 0;
  virtual void reset(Range streams) = 0;
  virtual void read_state(std::span<double> state) const = 0;
  virtual void write_state(std::span<const double> state) = 0;
};

/// The base of the engines for one stream on the host. `Own` has `run_steps` for either precision, `clear`,
/// and `visit_state`, which calls a function with each value of the state in the order that callers see.
template <class Own>
class SingleStream : public StreamEngine {
 public:
  void run(const float* inputs, float* outputs, std::size_t steps) final {
    static_cast<Own*>(this)->run_steps(inputs, outputs, steps);
  }
  void run(const double* inputs, double* outputs, std::size_t steps) final {
    static_cast<Own*>(this)->run_steps(inputs, outputs, steps);
  }
  void reset(Range /*streams*/) final { static_cast<Own*>(this)->clear(); }
  void read_state(std::span<double> state) const final {
    double* next = state.data();
    static_cast<const Own*>(this)->visit_state([&](auto value) { *next++ = value; });
  }
  void write_state(std::span<const double> state) final {
    const double* next = state.data();
    static_cast<Own*>(this)->visit_state([&]<class T>(T& value) { value = static_cast<T>(*next++); });
  }

 private:
  friend Own;
  SingleStream() = default;
};

/// One stream on the host, a step at a time. It takes any causal network.
std::unique_ptr<StreamEngine> row_stream(const Network& network);
/// One stream on the host, a block of steps at a time. No layer may be a `state`.
std::unique_ptr<StreamEngine> block_stream(const Network& network);
/// Any number of streams on any device, as the rows of a batch.
std::unique_ptr<StreamEngine> batch_stream(const Network& network, std::size_t count, const Device& device);

}  // namespace flatnet
