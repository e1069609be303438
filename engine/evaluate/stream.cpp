// `Stream`: checks the caller's arrays, and passes them to the engine that suits the network and the device.
#include "flatnet/stream.hpp"

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "evaluate/stream_engine.hpp"
#include "evaluate/strided.hpp"
#include "network/layers.hpp"
#include "network/precision.hpp"

namespace flatnet {
namespace {

/// Whether many steps at once are faster than one at a time. A recurrence forbids that, and an image or a
/// whole window at each step is work enough by itself.
bool suits_blocks(const FlatNetwork& network) {
  return (network.layer_shapes[0].steps > 0 || !has_sequences(network)) &&
         std::ranges::none_of(network.layers, [](const Layer& layer) {
           return layer.kind == LayerKind::state || has_window(layer.kind);
         });
}

}  // namespace

class Stream::Engine {
 public:
  Engine(const Network& network, const StreamOptions& options)
      : count(options.count),
        memories(memories_of(network.flat())),
        precision_(network.precision()),
        flushes_(options.flush_denormals) {
    const FlatNetwork& flat = network.flat();
    const bool has_steps = flat.layer_shapes[0].steps > 0;
    inputs = has_steps ? flat.layer_shapes[0].step().size() : network.inputs();
    outputs = has_steps ? flat.layer_shapes.back().step().size() : network.outputs();
    const bool on_host = options.device.is_auto() || options.device.info().kind == DeviceKind::host;
    if (count == 0) fail<UsageError>("stream: the count must be at least 1");
    if (flushes_ && (count > 1 || !on_host))
      fail<UsageError>("stream: only one stream on the host can flush denormals");
    for (const auto [width, delay] : memories)
      state_size += std::min(saturating_product({width, delay}), limits::network_values + 1);
    if (saturating_product({count, state_size + std::max(inputs, outputs)}) > limits::network_values)
      fail<ResourceError>("stream: the state of {} stream(s) is past the limit of {} values", count,
                          limits::network_values);
    if (count > 1 || !on_host) {
      steps = batch_stream(network, count, on_host ? Device::host() : options.device);
      return;
    }
    steps = suits_blocks(flat) ? block_stream(network) : row_stream(network);
    taken_.resize(state_size);
    // A step now touches the scratch and the code, so that the first real one meets no page fault.
    std::vector<float> discarded(outputs);
    steps->run(std::vector<float>(inputs).data(), discarded.data(), 1);
    steps->reset({0, 1});
  }

  template <class Given>
  void run(std::span<const Given> from, std::span<Given> to) {
    const std::size_t length = from.size() / (count * inputs);
    if (from.size() != length * count * inputs || to.size() != length * count * outputs)
      fail("run: a step of {} stream(s) has {} inputs and {} outputs, but {} and {} were given", count,
           count * inputs, count * outputs, from.size(), to.size());
    if (may_overlap<Given>(from, to) && (from.data() != to.data() || inputs != outputs))
      fail<UsageError>("run: the inputs and the outputs overlap");
    const DefaultVectorFloats floats(flushes_);
    steps->run(from.data(), to.data(), length);
  }

  void take_state(const Engine& other) {
    if (count != other.count || memories != other.memories)
      fail("take_state: the two streams differ in their count, or in their states and delays");
    const DefaultVectorFloats floats;
    taken_.resize(count * state_size);
    other.steps->read_state(taken_);
    set_state(taken_);
  }

  void set_state(std::span<const double> state) const {
    check_state_fits(state, precision_);
    steps->write_state(state);
  }

  std::size_t count;
  std::vector<Memory> memories;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t state_size = 0;
  std::unique_ptr<StreamEngine> steps;

 private:
  DType precision_;
  bool flushes_;
  std::vector<double> taken_;  ///< Another stream's state passes through here.
};

Stream::Stream(const Network& network, const StreamOptions& options) {
  const DefaultVectorFloats floats;
  engine_ = std::make_unique<Engine>(network, options);
}

Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

void Stream::run(std::span<const float> inputs, std::span<float> outputs) { engine_->run(inputs, outputs); }
void Stream::run(std::span<const double> inputs, std::span<double> outputs) { engine_->run(inputs, outputs); }

void Stream::reset() { engine_->steps->reset({0, count()}); }

void Stream::reset(std::size_t stream) {
  if (stream >= count()) fail("reset: there is no stream {}; the last is {}", stream, count() - 1);
  engine_->steps->reset({stream, 1});
}

std::vector<double> Stream::state() const {
  const DefaultVectorFloats floats;
  std::vector<double> values(count() * state_size());
  engine_->steps->read_state(values);
  return values;
}

void Stream::set_state(std::span<const double> state) {
  if (state.size() != count() * state_size())
    fail("set_state: {} stream(s) have {} values of state, but {} were given", count(),
         count() * state_size(), state.size());
  const DefaultVectorFloats floats;
  engine_->set_state(state);
}

void Stream::take_state(const Stream& other) { engine_->take_state(*other.engine_); }

std::size_t Stream::count() const { return engine_->count; }
std::size_t Stream::inputs() const { return engine_->inputs; }
std::size_t Stream::outputs() const { return engine_->outputs; }
std::size_t Stream::state_size() const { return engine_->state_size; }

}  // namespace flatnet
