// Networks of any layers in any order, under any schedule. The other tests choose theirs by hand.
#include <cmath>
#include <cstdlib>

#include "network/layers.hpp"
#include "schedule/plan.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

class GraphMaker {
 public:
  GraphMaker(Random& random, bool in_table) : random_(random), in_table_(in_table), builder_(input_shape()) {}

  NetworkBuilder make(Loss loss) {
    if (random_.chance(0.3)) builder_.scaling(scaling());
    name_layer();
    for (const std::size_t layers = random_.between(1, 8); named_ <= layers;) try_layer();
    if (loss == Loss::cross_entropy) return builder_.dense(random_.between(2, 20), "softmax");
    // The oracle takes the logarithm of 1 - y, which a large logit would ruin.
    if (loss == Loss::binary_cross_entropy)
      return builder_.activation("tanh").dense(random_.between(1, 4), "sigmoid");
    // There must be something to train.
    if (random_.chance(0.5) || !has_weights_) random_.chance(0.5) ? builder_.scale_shift() : dense();
    return random_.chance(0.3) ? builder_.scaling(scaling()) : builder_;
  }

 private:
  std::size_t width() { return random_.pick<std::size_t>({1, 2, 3, 4, 6, 8, 9, 16, 17, 32, 35}); }

  Shape input_shape() {
    if (random_.chance(0.35)) return {width()};
    return {random_.pick<std::size_t>({1, 2, 3, 4, 9, 16, 18}), random_.between(1, 7), random_.between(1, 9)};
  }

  Scaling scaling() {
    return {random_.reals(builder_.shape().channels), random_.reals(builder_.shape().channels, 0.5, 2)};
  }

  Activation activation() {
    return random_.chance(0.5) ? random_.pick<std::string>({"linear", "relu", "tanh"})
                               : random_.pick(Activation::built_in_names());
  }

  Bias bias() { return random_.chance(0.7) ? Bias::yes : Bias::no; }

  Window window() {
    const auto pair = [&](std::size_t most) {
      return Pair{random_.between(1, most), random_.between(1, most)};
    };
    if (random_.chance(0.3)) return {.size = 2};
    if (random_.chance(0.15)) return {.size = {builder_.shape().height, builder_.shape().width}};
    const auto pad = [&] { return random_.between(0, 2); };
    const auto padding =
        random_.pick<Padding>({{}, {pad(), pad(), pad(), pad()}, Padding::same(), Padding::same_lower()});
    return {pair(4), pair(random_.between(1, 3)), padding, pair(random_.between(1, 2)), random_.chance(0.3)};
  }

  NetworkBuilder& dense() {
    const Layer layer{.units = width(), .activation = activation()};
    return builder_.dense(layer.units, layer.activation, bias());
  }

  void convolution(bool transposed) {
    const auto groups = random_.pick<std::size_t>({1, 1, 2, builder_.shape().channels});
    const Layer layer{.units = groups > 1 ? groups * random_.between(1, 3) : width(),
                      .activation = activation(),
                      .window = window()};
    transposed ? builder_.transposed_convolution(layer.units, layer.window, layer.activation, groups, bias())
               : builder_.convolution(layer.units, layer.window, layer.activation, groups, bias());
  }

  void select(Axis axis) {
    Shape shape = builder_.shape();
    const std::size_t length = side_of(shape, axis);
    std::vector<std::size_t> places{random_.between(0, length - 1)};
    const bool neighbours = random_.chance(0.4);
    for (std::size_t more = random_.between(0, 6); more > 0; --more)
      places.push_back(neighbours ? places.back() + 1 : random_.between(0, length - 1));
    std::erase_if(places, [&](std::size_t place) { return place >= length; });
    builder_.select(places, axis);
  }

  std::vector<std::size_t> places() {
    std::vector<std::size_t> some(random_.between(0, 3));
    for (std::size_t& place : some) place = random_.between(0, builder_.shape().size() - 1);
    return some;
  }

  /// Mostly of the current layer and its means along one axis or two, which must be broadcast.
  void formula(Axis axis, const std::string& earlier) {
    const std::size_t own = numbers_.back();
    builder_.reduce(Reduce::mean, axis);
    Layer layer{.kind = LayerKind::formula,
                .sources = {own},
                .formula = random_.pick<std::string>({"x * (1 - x) * u", "x / (2 + sin(u))"}),
                .names = {"u", "x"}};
    if (random_.chance(0.5)) {
      layer = {.kind = LayerKind::formula,
               .sources = {own, own + 1},
               .formula = "x * u - v",
               .names = {"u", "x", "v"}};
      if (random_.chance(0.3)) layer.sources[0] = numbers_.at(std::stoul(earlier));
      builder_.reduce(Reduce::mean, random_.pick<Axis>({Axis::channels, Axis::height, Axis::width}));
    }
    builder_.append(layer);
  }

  /// Multiplies each channel's matrix by a square one that is selected from it.
  void matmul() {
    const std::size_t own = numbers_.back();
    const Shape shape = builder_.shape();
    builder_.select(std::vector<std::size_t>(shape.height, random_.between(0, shape.width - 1)), Axis::width);
    builder_.append(
        {.kind = LayerKind::matmul, .sources = {own}, .shape = {shape.channels, shape.height, shape.width}});
  }

  void append(LayerKind kind) {
    const Shape shape = builder_.shape();
    const std::string current = std::to_string(named_ - 1);
    const std::string earlier = std::to_string(random_.between(0, named_ - 1));
    const auto axis = random_.pick<Axis>({Axis::channels, Axis::height, Axis::width});
    const std::size_t side = random_.between(1, 4);
    const bool branches = random_.chance(0.3);
    const std::optional<Axis> norm_axis = side > 1 && !in_table_ ? std::optional(axis) : std::nullopt;
    const auto other = [&] {
      if (branches) builder_.from(earlier).activation(activation());
      return branches ? current : earlier;
    };
    switch (kind) {
      case LayerKind::dense: dense(); break;
      case LayerKind::convolution: convolution(false); break;
      case LayerKind::transposed_convolution: convolution(true); break;
      case LayerKind::upsample:
        builder_.upsample({side, random_.between(1, 3)}, static_cast<Interpolation>(random_.between(0, 2)));
        break;
      case LayerKind::max_pool: builder_.max_pool(window()); break;
      case LayerKind::average_pool: builder_.average_pool(window(), CountPadding{side > 2}); break;
      case LayerKind::scale_shift: builder_.scale_shift(); break;
      case LayerKind::layer_norm: builder_.layer_norm(0.1, norm_axis); break;
      case LayerKind::rms_norm: builder_.rms_norm(0.1, norm_axis); break;
      case LayerKind::softmax: builder_.softmax(axis); break;
      case LayerKind::log_softmax: builder_.log_softmax(axis); break;
      case LayerKind::dropout: builder_.dropout(0.25); break;
      case LayerKind::flatten: builder_.flatten(); break;
      case LayerKind::rotate: builder_.rotate(); break;
      case LayerKind::reshape:
        builder_.reshape(random_.pick<Shape>({{shape.size() / side, side, 1},
                                              {side, 1, shape.size() / side},
                                              {shape.width, shape.channels, shape.height}}));
        break;
      case LayerKind::add: builder_.add(other()); break;
      case LayerKind::multiply: builder_.multiply(other()); break;
      case LayerKind::concat: builder_.concat(other()); break;
      case LayerKind::scaling: builder_.scaling(scaling()); break;
      case LayerKind::reduce:
        builder_.reduce(random_.pick<Reduce>({Reduce::sum, Reduce::mean, Reduce::max, Reduce::min}), axis);
        break;
      case LayerKind::select: select(axis); break;
      case LayerKind::formula: formula(axis, earlier); break;
      case LayerKind::hash_grid:
        builder_.hash_grid(
            {.levels = side, .features = random_.between(1, 6), .table = 16, .base = 2, .smooth = true},
            places());
        break;
      case LayerKind::frequencies: builder_.frequencies(1 + side / 4, places()); break;
      case LayerKind::fourier: builder_.fourier(side, 0.2, places()); break;
      case LayerKind::matmul: matmul(); break;
      // Random values are no whole numbers.
      case LayerKind::embedding:
      // These need a sequence. sequence_test.cpp has random networks of those.
      case LayerKind::state:
      case LayerKind::delay:
      case LayerKind::last_step:
      case LayerKind::join_steps:
      case LayerKind::split_steps:
      case LayerKind::attention:
      case LayerKind::input:
      case LayerKind::activation: builder_.activation(activation());
    }
  }

  /// Keeps the layer if it fits the current shape, and is small enough for the oracle.
  void try_layer() {
    const auto any =
        static_cast<LayerKind>(random_.between(1, static_cast<std::size_t>(LayerKind::state) - 1));
    const LayerKind kind =
        random_.chance(0.7)
            ? any
            : random_.pick<LayerKind>({LayerKind::dense, LayerKind::convolution,
                                       LayerKind::transposed_convolution, LayerKind::upsample});
    if (in_table_ && !is_interpreted(kind)) return;
    const NetworkBuilder before = builder_;
    try {
      append(kind);
      if (builder_.shape().size() > 1200) throw Error("too large");
    } catch (const Error&) {
      builder_ = before;
      return;
    }
    has_weights_ = has_weights_ || has_matrix(kind);
    name_layer();
  }

  void name_layer() {
    builder_.name(std::to_string(named_++));
    numbers_.push_back(NetworkBuilder(builder_).flatten().build().flat().layers.size() - 2);
  }

  Random& random_;
  bool in_table_;
  NetworkBuilder builder_;
  std::size_t named_ = 0;             ///< The layers that others may read are named 0, 1 and so on.
  std::vector<std::size_t> numbers_;  ///< Of those layers.
  bool has_weights_ = false;
};

Schedule random_schedule(const Device& device, Path path, const Network& network, Random& random) {
  Schedule schedule{.path = path,
                    .style = random.pick<Style>({Style::cpu, Style::gpu}),
                    .products = Products::generated,
                    .launch_rows = random.pick<std::size_t>({0, 0, 1, 5, 16}),
                    .tile_rows = random.pick<std::size_t>({0, 0, 1, 5, 16}),
                    .fuse = random.chance(0.8),
                    .lanes = random.pick<Lanes>({Lanes::automatic, Lanes::units, Lanes::rows}),
                    .group_size = path == Path::table ? 0 : random.pick<std::size_t>({0, 0, 3, 32})};
  if (device.info().kind == DeviceKind::gpu) schedule.style = Style::gpu;
  if (path == Path::layered && device.info().kind != DeviceKind::host && random.chance(0.3))
    schedule.host_layers = {random.between(1, network.flat().layers.size() - 1)};
  // What the device or the other fields leave without effect would be refused.
  if (device.info().kind == DeviceKind::host) schedule.style = Style::cpu;
  if (schedule.style == Style::cpu) schedule.group_size = 0;
  const bool may_fuse = path == Path::automatic || path == Path::fused;
  if (!may_fuse || schedule.style == Style::gpu) schedule.lanes = Lanes::automatic;
  if (!may_fuse || schedule.lanes == Lanes::rows) schedule.tile_rows = 0;
  return schedule;
}

/// Nobody chose these networks to be well conditioned, and a misplaced value is off by far more than this.
void check_in_place(const Values& actual, const Values& expected, DType type) {
  double largest = 0.1;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  check_each(actual, expected, 0, largest * (type == DType::f32 ? 1e-4 : 1e-11));
}

void check_population(const Problem& problem, const Device& device, const Schedule& schedule,
                      Random& random) {
  const Network& network = problem.network;
  FlatNetwork other = network.flat();
  for (double& weight : other.weights) weight = random.chance(0.5) ? weight / 2 : weight;
  Values weights = network.flat().weights;
  weights.insert(weights.end(), other.weights.begin(), other.weights.end());
  Values expected = oracle::outputs(network.flat(), problem.inputs);
  for (const double value : oracle::outputs(other, problem.inputs)) expected.push_back(value);
  const Population pair(network, tensor(weights, {2, other.weights.size()}, network.precision()), device,
                        schedule);
  check_in_place(values(pair.run(problem.dataset().inputs)), expected, network.precision());
}

void check_graph(unsigned seed, const Device& device, const std::vector<Path>& paths) {
  Random random(seed);
  const auto loss = random.pick<Loss>(
      {Loss::mean_squared, Loss::mean_squared, Loss::huber, Loss::cross_entropy, Loss::binary_cross_entropy});
  const DType type = random.chance(0.5) && supports(device, DType::f64) ? DType::f64 : DType::f32;
  const auto rows = random.pick<std::size_t>({1, 2, 7, 17, 35});
  const Path path = random.pick(paths);
  const Problem problem =
      make_problem(GraphMaker(random, path == Path::table).make(loss), loss, type, rows, random);
  const Network& network = problem.network;
  const Schedule schedule = random_schedule(device, path, network, random);
  INFO("seed ", seed, " on ", device.info().id, ", ", rows, " rows of\n", network.summary());

  const Dataset data = problem.dataset(random.chance(0.5) ? device : Device::host());
  const Evaluator evaluator(network, device, schedule);
  const Values outputs = oracle::outputs(network.flat(), problem.inputs);
  check_in_place(values(evaluator.run(data.inputs)), outputs, type);
  const Gradient gradient = Trainer(network, problem.options(schedule), device).gradient(data);
  const auto expected = oracle::gradient(network.flat(), problem.objective, problem.inputs, problem.targets);
  check_in_place({gradient.loss}, {expected.loss}, type);
  check_in_place(gradient.weights, expected.weights, type);

  // One of the rest, since each is a build on OpenCL. The table-driven path hands the others on.
  const std::size_t extra = path == Path::table ? 0 : random.between(0, 3);
  if (extra == 0) {
    check_in_place(values(evaluator.evaluate({data.inputs}, {.layer_values = true}).layer_values),
                   oracle::layer_values(network.flat(), problem.inputs), type);
  } else if (extra == 1) {
    check_population(problem, device, schedule, random);
  } else if (extra == 2 && network.outputs() * rows <= 300) {
    check_in_place(values(evaluator.jacobian(data.inputs)), oracle::jacobian(network.flat(), problem.inputs),
                   type);
  } else {
    check_in_place(values(evaluator.run_with_vjp(data.inputs, data.targets).derivatives),
                   oracle::pull_back(network.flat(), problem.inputs, problem.targets).inputs, type);
  }
}

/// FLATNET_SEEDS multiplies the count, for a long search by hand.
void for_each_seed(unsigned count, const std::function<void(unsigned)>& check) {
  if (const char* const times = std::getenv("FLATNET_SEEDS"))
    count *= static_cast<unsigned>(std::stoul(times));
  for (unsigned seed = 0; seed < count; ++seed) CHECK_NOTHROW_MESSAGE(check(seed), "seed ", seed);
}

}  // namespace

TEST_CASE("any graph of layers matches the oracle on the host in every instruction set") {
  unsigned first = 0;
  for_each_instruction_set([&] {
    first += 1000000;
    for_each_seed(100, [&](unsigned seed) {
      check_graph(first + seed, Device::host(), {Path::automatic, Path::fused, Path::fused, Path::layered});
    });
  });
}

TEST_CASE("any graph of layers matches the oracle on the table-driven path" * doctest::test_suite("long")) {
  for_each_seed(40, [](unsigned seed) { check_graph(seed, opencl_devices()[0], {Path::table}); });
}

TEST_CASE("any graph of layers matches the oracle in generated kernels") {
  for_each_seed(2, [](unsigned seed) {
    check_graph(seed, opencl_devices()[0], {Path::automatic, Path::fused, Path::fused, Path::layered});
  });
}

TEST_CASE("any graph of layers matches the oracle in a GPU's generated kernels" *
          doctest::test_suite("long")) {
  for_each_seed(3, [](unsigned seed) {
    check_graph(100 + seed, posing_gpu(), {Path::automatic, Path::fused, Path::layered});
  });
}
