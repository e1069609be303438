#include "sequences.hpp"

#include <numeric>

namespace support {
namespace {

/// A network without sequences that computes the same, from the manual's definition of each layer.
class Unrolled {
 public:
  explicit Unrolled(const FlatNetwork& flat) : flat_(flat), layers_(1) {
    const std::size_t output = flat.layers.size() - 1;
    add({.kind = LayerKind::flatten, .sources = {whole(output)}});
  }

  [[nodiscard]] Network network() const {
    Values weights;
    for (const std::size_t place : places_) weights.push_back(flat_.weights[place]);
    return {{flat_.layer_counts[0]}, layers_, weights, DType::f64};
  }
  /// Adds up the gradients of each weight's copies, in the order of the original's weights.
  [[nodiscard]] Values in_original_order(const Values& own) const {
    Values values(flat_.weights.size());
    for (std::size_t i = 0; i < own.size(); ++i) values[places_[i]] += own[i];
    return values;
  }

 private:
  std::size_t add(Layer layer) {
    layers_.push_back(std::move(layer));
    return layers_.size() - 1;
  }
  std::size_t flat_row(std::size_t source) { return add({.kind = LayerKind::flatten, .sources = {source}}); }
  std::size_t part(std::size_t source, std::size_t first, Shape shape) {
    Layer select{.kind = LayerKind::select,
                 .sources = {flat_row(source)},
                 .places = std::vector<std::size_t>(shape.size())};
    std::iota(select.places.begin(), select.places.end(), first);
    return add({.kind = LayerKind::reshape, .sources = {add(select)}, .shape = shape});
  }
  std::size_t zeros(Shape shape) {
    const std::size_t copies =
        add({.kind = LayerKind::select, .sources = {0}, .places = std::vector<std::size_t>(shape.size())});
    const std::size_t scaled = add({.kind = LayerKind::scaling, .sources = {copies}});
    // No weight of the original lies behind these, so they come from a place of their own.
    for (std::size_t i = 0; i < 2 * shape.size(); ++i) places_.push_back(flat_.weights.size() - 1);
    return add({.kind = LayerKind::reshape, .sources = {scaled}, .shape = shape});
  }

  std::size_t whole(std::size_t index) {
    const std::size_t steps = flat_.layer_shapes[index].steps;
    if (steps <= 1) return at(index, 0);
    if (known_.contains({index, steps})) return known_[{index, steps}];
    Layer all{.kind = LayerKind::concat};
    for (std::size_t step = 0; step < steps; ++step) all.sources.push_back(flat_row(at(index, step)));
    return known_[{index, steps}] = add(all);
  }

  std::size_t at(std::size_t index, std::size_t step) {
    const std::pair key{index, flat_.layer_shapes[index].steps > 0 ? step : 0};
    if (!known_.contains(key)) {
      const std::size_t made = make(index, key.second);
      known_[key] = made;
    }
    return known_[key];
  }

  /// One query's result, a head at a time, from a product for each key that it sees.
  std::size_t attend(const Layer& layer, std::size_t query) {
    const auto shape_of = [&](std::size_t k) { return flat_.layer_shapes[layer.sources[k]]; };
    const auto formula = [&](const Activation& text, std::size_t a, std::size_t b) {
      return add({.kind = LayerKind::formula, .sources = {a, b}, .formula = text, .names = {"a", "b"}});
    };
    const std::size_t keys = shape_of(1).steps;
    const std::size_t seen = layer.causal ? std::min(keys, query + 1) : keys;
    Layer heads{.kind = LayerKind::concat};
    for (std::size_t head = 0; head < layer.groups; ++head) {
      // Returns this head's values at the first steps, as [step][value].
      const auto matrix = [&](std::size_t k, Range steps) {
        const std::size_t depth = shape_of(k).channels / layer.groups;
        Layer select{.kind = LayerKind::select, .sources = {flat_row(whole(layer.sources[k]))}};
        for (std::size_t i = 0; i < steps.count * depth; ++i)
          select.places.push_back((steps.start + i / depth) * shape_of(k).channels + head * depth +
                                  i % depth);
        return add({.kind = LayerKind::reshape, .sources = {add(select)}, .shape = {steps.count, depth, 1}});
      };
      const std::size_t products =
          formula({"a * b * c", {{"c", layer.scale}}}, matrix(0, {query, 1}), matrix(1, {0, seen}));
      std::size_t scores = add({.kind = LayerKind::reduce, .sources = {products}, .axis = Axis::height});
      if (layer.sources.size() > 3)
        scores = formula("a + b", scores,
                         part(whole(layer.sources[3]),
                              (head * shape_of(0).steps + query) * keys % shape_of(3).size(), {seen}));
      const std::size_t shares = add({.kind = LayerKind::softmax, .sources = {scores}});
      heads.sources.push_back(
          flat_row(add({.kind = LayerKind::reduce,
                        .sources = {formula({"a * b * c", {{"c", 1}}}, shares, matrix(2, {0, seen}))}})));
    }
    return layer.groups == 1 ? heads.sources[0] : add(heads);
  }

  std::size_t make(std::size_t index, std::size_t step) {
    Layer layer = flat_.layers[index];
    const Shape shape = flat_.layer_shapes[index];
    if (index == 0) return part(0, step * shape.step().size(), shape.step());
    const std::size_t source = layer.sources[0];
    const std::size_t source_steps = flat_.layer_shapes[source].steps;
    if (layer.kind == LayerKind::state) {
      if (step != (layer.reverse ? shape.steps - 1 : 0))
        return at(layer.next, layer.reverse ? step + 1 : step - 1);
      return source_steps > 0 ? zeros(shape.step()) : flat_row(at(source, 0));
    }
    if (layer.kind == LayerKind::delay)
      return step >= layer.steps ? at(source, step - layer.steps) : zeros(shape.step());
    if (layer.kind == LayerKind::last_step) return at(source, layer.reverse ? 0 : source_steps - 1);
    if (layer.kind == LayerKind::attention) return attend(layer, step);
    if (layer.kind == LayerKind::join_steps) return part(whole(source), 0, shape);
    if (layer.kind == LayerKind::split_steps) return part(at(source, 0), step * shape.channels, shape.step());
    for (std::size_t& each : layer.sources) each = at(each, step);
    const std::size_t owner = layer.tied != 0 ? layer.tied : index;
    layer.tied = 0;
    for (std::size_t place = flat_.weight_index[owner]; place < flat_.weight_index[owner + 1]; ++place)
      places_.push_back(place);
    return add(layer);
  }

  /// It has one weight more than the network, which is 0.
  FlatNetwork flat_;
  std::vector<Layer> layers_;
  std::vector<std::size_t> places_;  ///< Of each of its weights, among the original's.
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> known_;
};

Unrolled unrolled(const Network& network) {
  FlatNetwork flat = network.flat();
  flat.weights.push_back(0);
  return Unrolled(flat);
}

}  // namespace

Problem sequence_problem(const NetworkBuilder& builder, DType type, std::size_t rows, unsigned seed) {
  Random random(seed);
  Problem problem = make_problem(builder, Loss::mean_squared, type, rows, random);
  // A lone output that happened to meet its target would leave a loss and a gradient of mere rounding errors.
  for (double& target : problem.targets) target += 4;
  return problem;
}

Network unrolled_network(const Network& network) { return unrolled(network).network(); }

void check_sequence(const Problem& problem, const std::vector<Way>& ways, bool with_jacobian) {
  const Network& network = problem.network;
  const Unrolled steps = unrolled(network);
  const FlatNetwork plain = steps.network().flat();
  const Values outputs = oracle::outputs(plain, problem.inputs);
  const Values jacobian = with_jacobian ? oracle::jacobian(plain, problem.inputs) : Values();
  const oracle::Gradient expected =
      oracle::gradient(plain, problem.objective, problem.inputs, problem.targets);
  Values gradient = steps.in_original_order(expected.weights);
  gradient.pop_back();
  const double share = tolerance(network.precision());
  for (const Way& way : ways) {
    if (!supports(way.device, network.precision())) continue;
    INFO(way.name, "\n", network.summary());
    const Evaluator evaluator(network, way.device, way.schedule);
    check_close(run(evaluator, problem.inputs), outputs, share);
    if (with_jacobian) check_close(values(evaluator.jacobian(problem.dataset().inputs)), jacobian, share);
    TrainOptions options = problem.options(way.schedule);
    options.batch = problem.rows();
    const Gradient found = Trainer(network, options, way.device).gradient(problem.dataset());
    check_close({found.loss}, {expected.loss}, share);
    check_close(found.weights, gradient, share);
  }
}

NetworkBuilder random_sequence(Random& random, std::size_t steps, bool causal) {
  NetworkBuilder builder = Network::sequence(steps, random.between(1, 5));
  for (std::size_t count = random.between(1, 4); count > 0; --count) {
    const std::size_t units = random.between(1, 19);
    const std::size_t direction = causal ? 0 : random.between(0, 2);
    const Recurrence how{.reverse = direction == 1, .bidirectional = direction == 2};
    const std::string name = std::to_string(count);
    switch (random.between(0, 7)) {
      case 0: builder.lstm(units, how); break;
      case 1: builder.gru(units, how); break;
      case 2: builder.rnn(units, "tanh", how); break;
      case 3: builder.causal_convolution(units, random.between(1, 3), "tanh", random.between(1, 4)); break;
      case 4: builder.dense(units + 3, "silu").rms_norm().scale_shift(); break;
      case 5: builder.name(name).gru(builder.shape().channels, {.reverse = how.reverse}).add(name); break;
      case 6: builder.name(name).delay(random.between(1, 3)).concat(name).softmax(); break;
      default:
        builder.scan(perceptron({builder.shape().channels + 3, 7, units + 3}, "tanh").build({.seed = units}),
                     3, how);
    }
  }
  const std::size_t ending = random.between(0, causal ? 1 : 3);
  if (ending == 1) builder.last();
  if (ending == 2) builder.reduce(Reduce::mean);
  if (ending == 3) builder.flatten();
  return builder.dense(random.between(1, 4));
}

}  // namespace support
