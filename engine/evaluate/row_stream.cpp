// One stream on the host, which runs the network of one step again and again. One row holds the memories and
// then a step's values. The step's results overwrite that row, so a state needs no copy.
#include "evaluate/row_program.hpp"
#include "evaluate/stream_engine.hpp"

namespace flatnet {
namespace {

template <class T>
class RowStream final : public SingleStream<RowStream<T>> {
 public:
  explicit RowStream(const StepNetwork& step)
      : memories_(step.memories),
        memory_width_(step.memory_width),
        inputs_(step.network.inputs() - memory_width_),
        outputs_(step.network.outputs() - memory_width_),
        program_(step.network.flat(), task::Outputs{.single_rows = true},
                 weights_as<T>(step.network.flat(), weights_)) {
    size_ = memory_width_ + std::max(inputs_, outputs_);
    for (std::size_t place = 0; const auto [width, delay] : memories_) {
      if (delay > 1) rings_.push_back({place, width, delay, std::exchange(size_, size_ + width * delay)});
      place += width;
    }
    row_ = memory_.get<T>(size_);
    program_.prepare(scratch_);
    clear();
  }

  template <class Given>
  void run_steps(const Given* from, Given* to, std::size_t steps) {
    T* const values = row_ + memory_width_;
    for (std::size_t step = 0; step < steps; ++step, from += inputs_, to += outputs_) {
      for (const Ring& ring : rings_) std::copy_n(step_in(ring, 0), ring.width, row_ + ring.place);
      std::transform(from, from + inputs_, values, [](Given value) { return static_cast<T>(value); });
      program_.run(row_, row_, nullptr, scratch_);
      std::transform(values, values + outputs_, to, [](T value) { return static_cast<Given>(value); });
      for (Ring& ring : rings_) {
        std::copy_n(row_ + ring.place, ring.width, step_in(ring, 0));
        ring.oldest = ring.oldest + 1 == ring.delay ? 0 : ring.oldest + 1;
      }
    }
  }

  void clear() { std::fill_n(row_, size_, T{0}); }

  template <class Visit>
  void visit_state(const Visit& visit) const {
    T* remembered = row_;
    for (const Ring* ring = rings_.data(); const auto [width, delay] : memories_) {
      for (std::size_t age = 0; age < delay; ++age)
        std::for_each_n(delay == 1 ? remembered : step_in(*ring, age), width, visit);
      remembered += width;
      if (delay > 1) ++ring;
    }
  }

 private:
  /// The past of a memory that is read more than one step later. The rings follow the row.
  struct Ring {
    std::size_t place;  ///< Of the memory in the row.
    std::size_t width;
    std::size_t delay;
    std::size_t start;
    std::size_t oldest = 0;
  };

  /// `later` counts from the ring's oldest step.
  [[nodiscard]] T* step_in(const Ring& ring, std::size_t later) const {
    const std::size_t place = ring.oldest + later;
    return row_ + ring.start + (place < ring.delay ? place : place - ring.delay) * ring.width;
  }

  std::vector<Memory> memories_;
  std::size_t memory_width_;
  std::size_t inputs_;
  std::size_t outputs_;
  host::Scratch weights_;
  RowProgram<T> program_;
  RowScratch scratch_;
  std::vector<Ring> rings_;
  host::Scratch memory_;
  std::size_t size_ = 0;  ///< Of the row and the rings together.
  T* row_ = nullptr;
};

}  // namespace

std::unique_ptr<StreamEngine> row_stream(const Network& network) {
  return with_real(network.precision(), [&]<class T>(T) -> std::unique_ptr<StreamEngine> {
    return std::make_unique<RowStream<T>>(step_network(network));
  });
}

}  // namespace flatnet
