// `Stream`: runs the network of one step again and again. Each stream has one row, which holds the memories
// and then a step's values. The step's results overwrite that row, so a state needs no copy.
#include "flatnet/stream.hpp"

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "evaluate/row_program.hpp"
#include "evaluate/strided.hpp"
#include "flatnet/evaluator.hpp"
#include "network/step_network.hpp"

namespace flatnet {

class Stream::Engine {
 public:
  Engine(const StepNetwork& step, const StreamOptions& options)
      : count(options.count),
        inputs(step.network.inputs() - step.memory_width),
        outputs(step.network.outputs() - step.memory_width),
        type_(step.network.precision()),
        flushes_(options.flush_denormals),
        memories_(step.memories),
        memory_width_(step.memory_width),
        row_width_(memory_width_ + std::max(inputs, outputs)) {
    const bool on_host = options.device.is_auto() || options.device.info().kind == DeviceKind::host;
    if (count == 0) fail<UsageError>("stream: the count must be at least 1");
    if (flushes_ && (count > 1 || !on_host))
      fail<UsageError>("stream: only one stream on the host can flush denormals");
    for (std::size_t place = 0; const auto [width, delay] : memories_) {
      const std::size_t size = saturating_product({width, delay});
      if (saturating_product({size, count}) > limits::network_values - state_size * count)
        fail<ResourceError>("stream: the state is past the limit of {} values", limits::network_values);
      state_size += size;
      if (delay > 1) rings_.push_back({place, width, delay, std::exchange(ring_width_, ring_width_ + size)});
      place += width;
    }
    if (saturating_product({count, row_width_}) > limits::network_values)
      fail<ResourceError>("stream: {} streams are past the limit of {} values", count,
                          limits::network_values);
    with_real(type_, [&]<class T>(T) {
      rows_ = Tensor::zeros({count, row_width_}, type_);
      past_ = Tensor::zeros({count, std::max<std::size_t>(1, ring_width_)}, type_);
      rows_data_ = rows_.matrix().row<T>();
      past_data_ = past_.matrix().row<T>();
      if (count > 1 || !on_host) {
        evaluator_.emplace(step.network, on_host ? Device::host() : options.device);
        results_ = Tensor::zeros({count, step.network.outputs()}, type_);
        return;
      }
      auto& program = std::get<Program<T>>(programs_) =
          std::make_unique<RowProgram<T>>(step.network.flat(), task::Outputs{.single_rows = true},
                                          weights_as<T>(step.network.flat(), weights_));
      program->prepare(scratch_);
    });
  }

  template <class Given>
  void run(std::span<const Given> from, std::span<Given> to) {
    const std::size_t steps = from.size() / (count * inputs);
    if (from.size() != steps * count * inputs || to.size() != steps * count * outputs)
      fail("run: a step of {} stream(s) has {} inputs and {} outputs, but {} and {} were given", count,
           count * inputs, count * outputs, from.size(), to.size());
    if (may_overlap<Given>(from, to) && (from.data() != to.data() || inputs != outputs))
      fail<UsageError>("run: the inputs and the outputs overlap");
    const DefaultVectorFloats floats(flushes_);
    with_real(type_, [&]<class T>(T) {
      for (std::size_t step = 0; step < steps; ++step)
        take_step<T>(&from[step * inputs], &to[step * outputs], steps);
    });
  }

  void reset(Range streams) {
    with_real(type_, [&]<class T>(T) {
      std::fill_n(row<T>(streams.start), streams.count * row_width_, T{0});
      std::fill_n(past<T>(streams.start), streams.count * ring_width_, T{0});
    });
  }

  /// Calls `visit` with each value of the state, in the order that callers see.
  template <class Visit>
  void visit_state(const Visit& visit) const {
    with_real(type_, [&]<class T>(T) {
      for (std::size_t stream = 0; stream < count; ++stream) {
        T* remembered = row<T>(stream);
        for (const Ring* ring = rings_.data(); const auto [width, delay] : memories_) {
          for (std::size_t age = 0; age < delay; ++age)
            std::for_each_n(delay == 1 ? remembered
                                       : past<T>(stream) + ring->start + (ring->oldest + age) % delay * width,
                            width, visit);
          remembered += width;
          if (delay > 1) ++ring;
        }
      }
    });
  }

  void take_state(const Engine& other) {
    const auto same = [](Memory a, Memory b) { return a.width == b.width && a.delay == b.delay; };
    if (count != other.count || type_ != other.type_ || !std::ranges::equal(memories_, other.memories_, same))
      fail("take_state: the two streams differ in their count, their precision, or their states and delays");
    if (this == &other) return;
    std::ranges::copy(other.rings_, rings_.begin());
    with_real(type_, [&]<class T>(T) {
      for (std::size_t stream = 0; stream < count; ++stream)
        std::copy_n(other.row<T>(stream), memory_width_, row<T>(stream));
      std::copy_n(other.past<T>(0), count * ring_width_, past<T>(0));
    });
  }

  std::size_t count;
  std::size_t inputs;
  std::size_t outputs;
  std::size_t state_size = 0;

 private:
  /// The past of a memory that is read more than one step later.
  struct Ring {
    std::size_t place;  ///< In a stream's row.
    std::size_t width;
    std::size_t delay;
    std::size_t start;  ///< In a stream's past.
    std::size_t oldest = 0;
  };
  template <class T>
  using Program = std::unique_ptr<RowProgram<T>>;

  template <class T>
  [[nodiscard]] T* row(std::size_t stream) const {
    return static_cast<T*>(rows_data_) + stream * row_width_;
  }
  template <class T>
  [[nodiscard]] T* past(std::size_t stream) const {
    return static_cast<T*>(past_data_) + stream * ring_width_;
  }

  /// `from` and `to` point at this step of the first stream. Each stream has `steps` steps in those arrays.
  template <class T, class Given>
  void take_step(const Given* from, Given* to, std::size_t steps) {
    for (std::size_t stream = 0; stream < count; ++stream) {
      T* const own = row<T>(stream);
      for (const Ring& ring : rings_)
        std::copy_n(past<T>(stream) + ring.start + ring.oldest * ring.width, ring.width, own + ring.place);
      for (std::size_t i = 0; i < inputs; ++i)
        own[memory_width_ + i] = static_cast<T>(from[stream * steps * inputs + i]);
    }
    if (evaluator_) {
      evaluator_->run(rows_.view({}, {0, memory_width_ + inputs}), results_);
      rows_.view({}, {0, memory_width_ + outputs}).copy_from(results_);
    } else {
      std::get<Program<T>>(programs_)->run(row<T>(0), row<T>(0), nullptr, scratch_);
    }
    for (std::size_t stream = 0; stream < count; ++stream) {
      const T* const own = row<T>(stream);
      for (const Ring& ring : rings_)
        std::copy_n(own + ring.place, ring.width, past<T>(stream) + ring.start + ring.oldest * ring.width);
      for (std::size_t i = 0; i < outputs; ++i)
        to[stream * steps * outputs + i] = static_cast<Given>(own[memory_width_ + i]);
    }
    for (Ring& ring : rings_) ring.oldest = ring.oldest + 1 == ring.delay ? 0 : ring.oldest + 1;
  }

  DType type_;
  bool flushes_;
  std::vector<Memory> memories_;
  std::size_t memory_width_;
  std::size_t row_width_;
  std::vector<Ring> rings_;
  std::size_t ring_width_ = 0;  ///< The size of one stream's past.
  Tensor rows_;
  Tensor past_;
  void* rows_data_ = nullptr;
  void* past_data_ = nullptr;

  // One stream on the host has a program for its row. Any others have an evaluator.
  host::Scratch weights_;
  std::tuple<Program<float>, Program<double>> programs_;
  RowScratch scratch_;
  std::optional<Evaluator> evaluator_;
  Tensor results_;
};

Stream::Stream(const Network& network, const StreamOptions& options) {
  const DefaultVectorFloats floats;
  engine_ = std::make_unique<Engine>(step_network(network), options);
  if (count() > 1 || !(options.device.is_auto() || options.device.info().kind == DeviceKind::host)) return;
  // A step now touches the scratch and the code, so that the first real one meets no page fault.
  std::vector<float> discarded(outputs());
  run(std::vector<float>(inputs()), discarded);
  reset();
}

Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

void Stream::run(std::span<const float> inputs, std::span<float> outputs) { engine_->run(inputs, outputs); }
void Stream::run(std::span<const double> inputs, std::span<double> outputs) { engine_->run(inputs, outputs); }

void Stream::reset() { engine_->reset({0, count()}); }

void Stream::reset(std::size_t stream) {
  if (stream >= count()) fail("reset: there is no stream {}; the last is {}", stream, count() - 1);
  engine_->reset({stream, 1});
}

std::vector<double> Stream::state() const {
  const DefaultVectorFloats floats;
  std::vector<double> values;
  engine_->visit_state([&](auto value) { values.push_back(value); });
  return values;
}

void Stream::set_state(std::span<const double> state) {
  if (state.size() != count() * state_size())
    fail("set_state: {} stream(s) have {} values of state, but {} were given", count(),
         count() * state_size(), state.size());
  const DefaultVectorFloats floats;
  const double* next = state.data();
  engine_->visit_state([&]<class T>(T& value) { value = static_cast<T>(*next++); });
}

void Stream::take_state(const Stream& other) { engine_->take_state(*other.engine_); }

std::size_t Stream::count() const { return engine_->count; }
std::size_t Stream::inputs() const { return engine_->inputs; }
std::size_t Stream::outputs() const { return engine_->outputs; }
std::size_t Stream::state_size() const { return engine_->state_size; }

}  // namespace flatnet
