// One stream on the host, of a network without a recurrence. It takes a block of steps through the network as
// the rows of a tile. network/delay_lines.hpp explains how a step finds the earlier ones.
#include "evaluate/row_program.hpp"
#include "evaluate/stream_engine.hpp"
#include "network/delay_lines.hpp"

namespace flatnet {
namespace {

template <class T>
class BlockStream final : public SingleStream<BlockStream<T>> {
 public:
  explicit BlockStream(const FlatNetwork& network)
      : plan_(make_plan(with_steps_as_rows(network), {task::Outputs{}}, host::backend()->info(),
                        {.path = Path::fused})),
        tiles_(plan_),
        lines_(delay_lines(plan_.network)),
        inputs_(plan_.network.layer_counts.front()),
        outputs_(plan_.network.layer_counts.back()),
        // The past is copied back to the start when it has slid this far, which costs one value for each
        // step.
        slide_(round_up(lines_.size + 1, delay_line_block)),
        start_(memory_.get<T>(lines_.size + slide_ + delay_line_block)),
        tile_(tile_memory_.get<T>(tiles_.scratch_elements())),
        converted_(delay_line_block * (inputs_ + outputs_)) {
    tiles_.load_weights(
        host_matrix(weights_as<T>(network, weights_), dtype_of<T>, {1, plan_.weight_count()}));
    std::fill_n(start_, lines_.size + slide_ + delay_line_block, T{0});
    std::fill_n(tile_, tiles_.scratch_elements(), T{0});
    // Each width of tile gets its code and its scratch when it first runs, and a later call may not allocate.
    for (std::size_t steps = 1; steps <= delay_line_block; steps *= 2)
      run_block(converted_.data(), converted_outputs(), steps);
    clear();
  }

  template <class Given>
  void run_steps(const Given* from, Given* to, std::size_t steps) {
    for (std::size_t done = 0; done < steps; done += delay_line_block) {
      const std::size_t count = std::min(delay_line_block, steps - done);
      if constexpr (std::is_same_v<Given, T>) {
        run_block(from + done * inputs_, to + done * outputs_, count);
      } else {
        std::ranges::transform(std::span(from + done * inputs_, count * inputs_), converted_.begin(),
                               [](Given value) { return static_cast<T>(value); });
        run_block(converted_.data(), converted_outputs(), count);
        std::ranges::transform(std::span(converted_outputs(), count * outputs_), to + done * outputs_,
                               [](T value) { return static_cast<Given>(value); });
      }
    }
  }

  void clear() {
    time_ = 0;
    std::fill_n(start_, lines_.size, T{0});
  }

  template <class Visit>
  void visit_state(const Visit& visit) const {
    for (std::size_t layer = 1; layer < lines_.of_layers.size(); ++layer) {
      const ir::Delay& line = lines_.of_layers[layer];
      for (std::size_t age = 0; line.lag > 0 && age < plan_.network.layers[layer].steps; ++age) {
        T* const step = start_ + time_ + line.present - line.lag + age;
        for (std::size_t unit = 0; unit < plan_.network.layer_counts[layer]; ++unit)
          visit(step[unit * line.pitch]);
      }
    }
  }

 private:
  [[nodiscard]] T* converted_outputs() { return converted_.data() + delay_line_block * inputs_; }

  void run_block(const T* from, T* to, std::size_t steps) {
    if (steps > 1 || !tiles_.run_row(from, to, nullptr, tile_, start_ + time_)) {
      const Job job{.rows = steps,
                    .inputs = host_matrix(const_cast<T*>(from), dtype_of<T>, {steps, inputs_}),
                    .outputs = host_matrix(to, dtype_of<T>, {steps, outputs_}),
                    .past = start_ + time_};
      const host::ScratchLoan loan(kernel_scratch_);
      tiles_.run(job, {0, steps}, 0, tile_);
    }
    time_ += steps;
    if (time_ >= slide_) std::copy_n(start_ + std::exchange(time_, 0), lines_.size, start_);
  }

  Plan plan_;
  host::Tiles<T> tiles_;
  DelayLines lines_;
  std::size_t inputs_;
  std::size_t outputs_;
  host::Scratch weights_;
  host::Scratch memory_;
  host::Scratch tile_memory_;
  host::ScratchSet kernel_scratch_;
  std::size_t slide_;
  T* start_;
  T* tile_;
  std::size_t time_ = 0;      ///< How far the past has slid from `start_`.
  std::vector<T> converted_;  ///< A block's inputs and then its outputs, for a caller of the other precision.
};

}  // namespace

std::unique_ptr<StreamEngine> block_stream(const Network& network) {
  return with_real(network.precision(), [&]<class T>(T) -> std::unique_ptr<StreamEngine> {
    return std::make_unique<BlockStream<T>>(network.flat());
  });
}

}  // namespace flatnet
