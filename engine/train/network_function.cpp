// `NetworkFunction`: a network's forward and backward passes for weights that the caller owns, as the PyTorch
// module does.
#include "flatnet/network_function.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "core/random.hpp"
#include "dataset/checks.hpp"
#include "dataset/results.hpp"
#include "network/layers.hpp"
#include "train/own_loss.hpp"

namespace flatnet {

class NetworkFunction::Engine {
 public:
  using Seed = std::optional<std::uint64_t>;

  Engine(Network network, Device device)
      : network_(std::move(network)),
        device_(std::move(device)),
        trainable_(trainable_weights(network_.flat())),
        count_(total_count(trainable_)),
        positive_(positive_weights(network_.flat())),
        has_dropout_(flatnet::has_dropout(network_.flat())) {}

  [[nodiscard]] bool has_dropout() const { return has_dropout_; }

  [[nodiscard]] Tensor first_weights() const { return trainable_part(network_.flat().weights); }

  [[nodiscard]] Network network(const Tensor& weights) const {
    Network changed = network_;
    changed.set_weights(all_weights(weights));
    return changed;
  }

  void run(const Tensor& weights, const Tensor& inputs, const Tensor& outputs, Seed seed,
           const Tensor& directions) {
    check_inputs("run", network_, inputs);
    check_result("run", "outputs", outputs, {inputs.rows(), network_.outputs()}, network_.precision());
    const Tensor rows = apart_from(inputs.dense().to(network_.precision()), outputs);
    const std::size_t order = order_of("run", inputs, directions);
    const Tensor along = order == 0 ? Tensor() : apart_from(directions.to(network_.precision()), outputs);
    with_weights(weights, rows.rows(), seed)
        .forward({.rows = rows.rows(),
                  .inputs = rows.matrix(),
                  .targets = order == 0 ? Matrix{} : along.matrix(),
                  .outputs = outputs.matrix(),
                  .dropout_key = key_of(seed)},
                 {}, order);
  }

  void pull_back(const Tensor& weights, const Tensor& inputs, const Tensor& output_gradient,
                 const Tensor& weight_gradient, const Tensor& input_gradient, Seed seed,
                 const Tensor& directions) {
    own_loss::BackwardRows rows("pull_back", network_, inputs.dense(), output_gradient, input_gradient);
    check_result("pull_back", "weights' gradients", weight_gradient, {1, count_}, network_.precision());
    DeviceTrainer& passes = with_weights(weights, inputs.rows(), seed);
    const std::size_t order = order_of("pull_back", inputs, directions);
    if (order > 0) {
      const std::size_t outputs = network_.outputs();
      const Tensor both =
          Tensor::uninitialized({inputs.rows(), outputs + directions.columns()}, network_.precision());
      both.view({}, {0, outputs}).copy_from(rows.deltas);
      both.view({}, {outputs}).copy_from(directions.to(both.type()));
      rows.deltas = both;
    }
    passes.backward(rows.job(key_of(seed)), {}, order);
    std::vector<double> gradient = passes.take_gradient();
    if (!positive_.empty()) mirror_negatives(signed_weights(weights), gradient);
    weight_gradient.copy_from(trainable_part(gradient));
  }

 private:
  struct Passes {
    std::optional<DeviceTrainer> trainer;
    std::string loaded;  ///< The bytes of the weights that the trainer has loaded.
  };

  static std::uint32_t key_of(Seed seed) {
    return static_cast<std::uint32_t>(random::key(seed.value_or(0), random::Stream::dropout, 0));
  }

  [[nodiscard]] Tensor trainable_part(const std::vector<double>& all) const {
    Tensor part = Tensor::uninitialized({1, count_}, network_.precision());
    std::size_t done = 0;
    for (const Range range : trainable_) {
      upload(std::span(all).subspan(range.start, range.count), part.matrix().column_range(done, range.count));
      done += range.count;
    }
    return part;
  }

  void check(const Tensor& weights) const {
    check_result("a network's function", "weights", weights, {1, count_}, network_.precision());
    if (!weights.matrix().backend->is_host()) fail("a network's function: the weights must be on the host");
  }

  /// Returns how many directions each row has.
  [[nodiscard]] std::size_t order_of(const char* operation, const Tensor& inputs,
                                     const Tensor& directions) const {
    if (!directions.defined()) return 0;
    if (directions.rows() != inputs.rows() || directions.columns() % network_.inputs() != 0)
      fail("{}: the directions are {}, but the inputs are {}", operation, extent_text(directions),
           extent_text(inputs));
    const std::size_t order = directions.columns() / network_.inputs();
    if (order > limits::directions)
      fail("{}: derivatives go up to the order {}, not {}", operation, limits::directions, order);
    return order;
  }

  /// Changes the sign of each value whose weight is negative in a positive layer.
  void mirror_negatives(const std::vector<double>& weights, std::vector<double>& values) const {
    for (const auto [start, count] : positive_) {
      for (std::size_t at = start; at < start + count; ++at) values[at] *= weights[at] < 0 ? -1 : 1;
    }
  }

  [[nodiscard]] std::vector<double> all_weights(const Tensor& weights) const {
    std::vector<double> all = signed_weights(weights);
    mirror_negatives(all, all);
    return all;
  }

  /// Returns the frozen weights together with the caller's, as those were given.
  [[nodiscard]] std::vector<double> signed_weights(const Tensor& weights) const {
    check(weights);
    std::vector<double> all = network_.flat().weights;
    with_real(weights.type(), [&]<class T>(T) {
      const T* next = weights.matrix().row<T>();
      for (const Range range : trainable_) {
        std::copy_n(next, range.count, all.data() + range.start);
        next += range.count;
      }
    });
    return all;
  }

  /// Returns the device's trainer with these weights, which are loaded only if they have changed. The rows of
  /// the first call decide which device `auto` means.
  DeviceTrainer& with_weights(const Tensor& weights, std::size_t rows, Seed seed) {
    check(weights);
    const std::string_view bytes = byte_view(weights.matrix());
    const bool drops = seed && has_dropout_;
    auto& [trainer, loaded] = passes_.at(drops ? 1 : 0);
    if (!trainer) {
      const Usage usage{.rows = rows, .calls = Usage::many_calls, .training = true};
      // A device's trainer drops units if its first goal is training. That goal's loss is never computed.
      const Goal goal{drops ? Task(task::Training{TargetLoss{{Loss::mean_squared}}})
                            : task::WeightGradient{}};
      trainer.emplace(network_.flat(), std::span(&goal, 1), TrainOptions{},
                      device_.is_auto() ? choose_device(network_.flat(), {}, usage) : device_,
                      all_weights(weights), std::span<const double>());
    } else if (bytes == loaded) {
      return *trainer;
    } else {
      loaded.clear();
      trainer->state().set_weights(all_weights(weights));
    }
    loaded = bytes;
    return *trainer;
  }

  Network network_;
  Device device_;
  std::vector<Range> trainable_;
  std::size_t count_;
  std::vector<Range> positive_;
  bool has_dropout_;
  std::array<Passes, 2> passes_;  ///< Without and with dropout.
};

NetworkFunction::NetworkFunction(Network network, const Device& device)
    : engine_(std::make_unique<Engine>(std::move(network), device)) {}
NetworkFunction::NetworkFunction(NetworkFunction&&) noexcept = default;
NetworkFunction& NetworkFunction::operator=(NetworkFunction&&) noexcept = default;
NetworkFunction::~NetworkFunction() = default;

Tensor NetworkFunction::first_weights() const {
  const DefaultVectorFloats floats;
  return engine_->first_weights();
}

Network NetworkFunction::network(const Tensor& weights) const {
  const DefaultVectorFloats floats;
  return engine_->network(weights);
}

bool NetworkFunction::has_dropout() const { return engine_->has_dropout(); }

void NetworkFunction::run(const Tensor& weights, const Tensor& inputs, const Tensor& outputs,
                          std::optional<std::uint64_t> dropout_seed, const Tensor& directions) {
  const DefaultVectorFloats floats;
  engine_->run(weights, inputs, outputs, dropout_seed, directions);
}

void NetworkFunction::pull_back(const Tensor& weights, const Tensor& inputs, const Tensor& output_gradient,
                                const Tensor& weight_gradient, const Tensor& input_gradient,
                                std::optional<std::uint64_t> dropout_seed, const Tensor& directions) {
  const DefaultVectorFloats floats;
  engine_->pull_back(weights, inputs, output_gradient, weight_gradient, input_gradient, dropout_seed,
                     directions);
}

}  // namespace flatnet
