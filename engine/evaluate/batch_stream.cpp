// Many streams side by side, as the rows of a batch of the network of one step. The state stays on the
// device, and a call's inputs and outputs are copied in long pieces, so the steps in between only queue work.
#include "core/basics.hpp"
#include "evaluate/stream_engine.hpp"
#include "flatnet/evaluator.hpp"

namespace flatnet {
namespace {

class BatchStream final : public StreamEngine {
 public:
  BatchStream(const StepNetwork& step, std::size_t count, const Device& device)
      : evaluator_(step.network, device),
        device_(device),
        type_(step.network.precision()),
        count_(count),
        memory_width_(step.memory_width),
        inputs_(step.network.inputs() - memory_width_),
        outputs_(step.network.outputs() - memory_width_),
        row_(zeros(memory_width_ + std::max(inputs_, outputs_))),
        next_row_(zeros(row_.columns())) {
    for (std::size_t place = 0; const auto [width, delay] : step.memories) {
      rings_.push_back({{place, width}, delay, delay > 1 ? zeros(width * delay) : Tensor()});
      place += width;
    }
  }

  void run(const float* inputs, float* outputs, std::size_t steps) override {
    run_steps(inputs, outputs, steps);
  }
  void run(const double* inputs, double* outputs, std::size_t steps) override {
    run_steps(inputs, outputs, steps);
  }

  void reset(Range streams) override {
    const auto clear = [&](const Tensor& all) {
      all.view(streams).copy_from(Tensor::zeros({streams.count, all.columns()}, type_, device_));
    };
    clear(row_);
    for (const Ring& ring : rings_) {
      if (ring.delay > 1) clear(ring.past);
    }
  }

  void read_state(std::span<double> state) const override {
    visit_state(state, [](const Tensor& own, const Tensor& callers) {
      callers.copy_from(own.to(Device::host()).to(DType::f64));
    });
  }

  void write_state(std::span<const double> state) override {
    visit_state({const_cast<double*>(state.data()), state.size()},
                [&](const Tensor& own, const Tensor& callers) { own.copy_from(callers.to(type_)); });
  }

 private:
  /// A memory. With a delay of 1 it needs no `past`, since it stays in the row.
  struct Ring {
    Range columns;  ///< In the row.
    std::size_t delay;
    Tensor past;
    std::size_t oldest = 0;

    [[nodiscard]] Tensor steps(std::size_t first, std::size_t count) const {
      return past.view({}, {first * columns.count, count * columns.count});
    }
  };

  [[nodiscard]] Tensor zeros(std::size_t columns) const {
    return Tensor::zeros({count_, columns}, type_, device_);
  }

  /// Calls `visit` with each part of the state, and with that part's place in the caller's array.
  template <class Visit>
  void visit_state(std::span<double> state, const Visit& visit) const {
    if (state.empty()) return;
    const Tensor callers = Tensor::over(state, {count_, state.size() / count_});
    std::size_t column = 0;
    const auto visit_next = [&](const Tensor& own) {
      visit(own, callers.view({}, {std::exchange(column, column + own.columns()), own.columns()}));
    };
    for (const Ring& ring : rings_) {
      visit_next(ring.delay == 1 ? row_.view({}, ring.columns)
                                 : ring.steps(ring.oldest, ring.delay - ring.oldest));
      if (ring.oldest > 0) visit_next(ring.steps(0, ring.oldest));
    }
  }

  void take_step(const Tensor& inputs, const Tensor& outputs) {
    if (rings_.empty()) return evaluator_.run(inputs, outputs);
    for (const Ring& ring : rings_) {
      if (ring.delay > 1) row_.view({}, ring.columns).copy_from(ring.steps(ring.oldest, 1));
    }
    row_.view({}, {memory_width_, inputs_}).copy_from(inputs);
    evaluator_.run(row_.view({}, {0, memory_width_ + inputs_}),
                   next_row_.view({}, {0, memory_width_ + outputs_}));
    std::swap(row_, next_row_);
    outputs.copy_from(row_.view({}, {memory_width_, outputs_}));
    for (Ring& ring : rings_) {
      if (ring.delay > 1) ring.steps(ring.oldest, 1).copy_from(row_.view({}, ring.columns));
      ring.oldest = (ring.oldest + 1) % ring.delay;
    }
  }

  template <class Given>
  void run_steps(const Given* from, Given* to, std::size_t steps) {
    if (steps == 0) return;
    const Tensor all_inputs = Tensor::over(std::span(const_cast<Given*>(from), count_ * steps * inputs_),
                                           {count_, steps * inputs_});
    const Tensor all_outputs =
        Tensor::over(std::span(to, count_ * steps * outputs_), {count_, steps * outputs_});
    const bool in_place = device_.info().kind == DeviceKind::host && type_ == dtype_of<Given> && from != to;
    constexpr std::size_t piece_values = std::size_t{1} << 22;
    const std::size_t piece = std::max<std::size_t>(1, piece_values / (count_ * std::max(inputs_, outputs_)));
    for (std::size_t first = 0; first < steps; first += piece) {
      const std::size_t length = std::min(piece, steps - first);
      const Tensor inputs = all_inputs.view({}, {first * inputs_, length * inputs_}).to(type_).to(device_);
      const Tensor wanted = all_outputs.view({}, {first * outputs_, length * outputs_});
      const Tensor outputs = in_place ? wanted : Tensor::uninitialized(wanted.extent(), type_, device_);
      for (std::size_t step = 0; step < length; ++step)
        take_step(inputs.view({}, {step * inputs_, inputs_}), outputs.view({}, {step * outputs_, outputs_}));
      if (!in_place) wanted.copy_from(outputs.to(dtype_of<Given>));
    }
  }

  Evaluator evaluator_;
  Device device_;
  DType type_;
  std::size_t count_;
  std::size_t memory_width_;
  std::size_t inputs_;
  std::size_t outputs_;
  /// For each stream, the memories and then a step's values. A step reads one of these and writes the other.
  Tensor row_;
  Tensor next_row_;
  std::vector<Ring> rings_;
};

}  // namespace

std::unique_ptr<StreamEngine> batch_stream(const Network& network, std::size_t count, const Device& device) {
  return std::make_unique<BatchStream>(step_network(network), count, device);
}

}  // namespace flatnet
