// Training on shards, against the oracle and against one process.
#include <numeric>

#include "support/networks.hpp"
#include "support/thread_ranks.hpp"

using namespace support;

namespace {

using SharedRanks = std::shared_ptr<Ranks>;

/// So many rows for each rank in turn, or with no counts every row in turn.
struct Cut {
  std::size_t ranks;
  std::vector<std::size_t> counts{};

  [[nodiscard]] Dataset shard(const Dataset& all, std::size_t rank) const {
    const auto own = [&](const Tensor& whole) {
      if (!whole.defined()) return whole;
      if (!counts.empty())
        return whole.view({std::reduce(counts.data(), counts.data() + rank), counts[rank]});
      const Tensor part =
          Tensor::zeros({(whole.rows() + ranks - 1 - rank) / ranks, whole.columns()}, whole.type());
      for (std::size_t row = 0; row < part.rows(); ++row)
        part.view({row, 1}).copy_from(whole.view({rank + row * ranks, 1}));
      return Tensor(part);
    };
    return {own(all.inputs), own(all.targets), own(all.weights)};
  }

  [[nodiscard]] TrainOptions options(TrainOptions alone, const SharedRanks& own) const {
    alone.ranks = own;
    alone.sharding = counts.empty() ? Sharding::in_turn : Sharding::in_runs;
    return alone;
  }
};

const std::vector<Cut>& cuts_of_101() {
  static const std::vector<Cut> all{{2}, {3}, {3, {0, 100, 1}}, {4, {13, 0, 88, 0}}};
  return all;
}

Problem problem_for(Loss loss, DType type) {
  Random random(71);
  NetworkBuilder builder = Network::input(3);
  builder.scaling({{1, 2, 3}, {0.5, 0.25, 0.5}}).dense(19, "tanh").dropout(0.3);
  builder.dense(3, loss == Loss::cross_entropy ? "softmax" : "linear");
  return make_problem(builder, loss, type, 101, random);
}

struct Outcome {
  Values weights;
  Values history;
};

Outcome outcome_of(const Trainer& trainer) {
  Outcome outcome{trainer.network().flat().weights, {}};
  for (const EpochRecord& each : trainer.history())
    outcome.history.insert(outcome.history.end(),
                           {each.loss, each.validation_loss, each.validation_accuracy});
  return outcome;
}

void check_like_one_process(const Problem& problem, const Dataset& data, const TrainOptions& options,
                            const Cut& cut, const Device& device = Device::host(),
                            const Dataset& validation = {}) {
  Trainer alone(problem.network, options, Device::host());
  alone.fit(data, {.epochs = 4, .validation = validation});
  const std::vector<Outcome> outcomes = ThreadRanks::run(cut.ranks, [&](const SharedRanks& ranks) {
    Trainer trainer(problem.network, cut.options(options, ranks), device);
    trainer.fit(cut.shard(data, ranks->rank()),
                {.epochs = 4, .validation = cut.shard(validation, ranks->rank())});
    return outcome_of(trainer);
  });
  for (const Outcome& outcome : outcomes) {
    check_close(outcome.weights, outcome_of(alone).weights, tolerance(problem.network.precision()));
    check_close(outcome.history, outcome_of(alone).history, tolerance(problem.network.precision()));
    check_equal(outcome.weights, outcomes[0].weights);
  }
}

/// The message that each rank ends with.
template <class Work>
std::vector<std::string> errors_of(std::size_t size, const Work& work) {
  return ThreadRanks::run(size, [&](const SharedRanks& ranks) -> std::string {
    try {
      work(ranks);
    } catch (const Error& error) {
      // They must be in step again.
      return ranks->from_each(1) == Values(size, 1) ? error.what() : "out of step";
    }
    return "";
  });
}

}  // namespace

TEST_CASE("the gradient of shards is the oracle's, with dropout by the place in the whole batch") {
  const Problem problem = problem_for(Loss::mean_squared, DType::f32);
  const oracle::Gradient expected =
      oracle::gradient(problem.network.flat(), problem.objective, problem.inputs, problem.targets);
  const Device opencl = opencl_devices()[0];
  std::vector<Way> ways = host_ways();
  ways.push_back({Device::host(), {.launch_rows = 7}, "host in short launches"});
  ways.push_back(table_ways()[0]);
  ways.push_back({opencl, {.launch_rows = 30}, "fused"});
  ways.push_back({opencl, {.host_layers = {3}}, "dropout on the host"});
  for (const Way& way : ways) {
    INFO(way.name);
    for (const Cut& cut : cuts_of_101()) {
      for (const Gradient& gradient : ThreadRanks::run(cut.ranks, [&](const SharedRanks& ranks) {
             return Trainer(problem.network, cut.options(problem.options(way.schedule), ranks), way.device)
                 .gradient(cut.shard(problem.dataset(), ranks->rank()));
           })) {
        check_by_layer(problem.network.flat(), gradient.weights, expected.weights, tolerance(DType::f32));
        check_close({gradient.loss}, {expected.loss}, tolerance(DType::f32));
      }
    }
  }
}

TEST_CASE("ranks train as one process does") {
  const Problem numbers = problem_for(Loss::mean_squared, DType::f64);
  const Problem classes = problem_for(Loss::cross_entropy, DType::f64);
  Dataset weighted = classes.dataset();
  weighted.weights = tensor(Random(72).reals(101, 0, 3, 0.2), {101, 1});
  for (const Cut& cut : cuts_of_101()) {
    INFO(cut.ranks, " ranks, ", cut.counts.size(), " counts");
    // In a batch of 2, some ranks own no row.
    for (const std::size_t batch : {2, 32})
      check_like_one_process(numbers, numbers.dataset(),
                             {.optimizer = Sgd{}, .batch = batch, .clip_norm = 0.5}, cut);
    check_like_one_process(numbers, numbers.dataset(),
                           {.batch = 16, .rate_decay = RateDecay::cosine, .shuffle = false}, cut);
    check_like_one_process(numbers, numbers.dataset(), {.optimizer = IRprop{0.3}, .batch = full_batch}, cut);
    check_like_one_process(classes, weighted,
                           {.optimizer = AdamW{.rate = 0.3},
                            .batch = 16,
                            .class_weights = {1, 4, 0.5},
                            .validation_share = 0.2,
                            .patience = 1},
                           cut);
    check_like_one_process(classes, classes.dataset(), {.batch = 16}, cut, Device::host(), weighted);
  }
}

TEST_CASE("ranks on OpenCL train as one process does, also when they stream their rows") {
  const Problem problem = problem_for(Loss::mean_squared, DType::f32);
  const TrainOptions options{.optimizer = Sgd{}, .batch = 16, .validation_share = 0.1};
  check_like_one_process(problem, problem.dataset(), options, {3, {0, 100, 1}}, opencl_devices()[0]);
  Random random(73);
  Problem large = problem;
  large.inputs = random.reals(3 * 9001);
  large.targets = random.reals(3 * 9001);
  check_like_one_process(large, large.dataset(), {.optimizer = Sgd{}, .batch = 3000}, {2},
                         opencl_devices()[0].with_limits({.buffer_bytes = 40000}));
}

TEST_CASE("ranks start from the weights of rank 0, and sum the gradient of the caller's own loss") {
  const Dataset row{tensor({1}, {1, 1}), tensor({0}, {1, 1})};
  for (const Values& weights : ThreadRanks::run(2, [&](const SharedRanks& ranks) {
         Trainer trainer(line_network(ranks->rank() == 0 ? 2 : 7),
                         {.optimizer = Sgd{0.125, 0}, .ranks = ranks});
         trainer.fit(row, {.epochs = 1});
         trainer.backward(row.inputs, tensor({ranks->rank() == 0 ? 1.0 : 3.0}, {1, 1}));
         trainer.step();
         return trainer.network().flat().weights;
       })) {
    check_equal(weights, {2 - 6.0 / 8 - 4.0 / 8, 1 - 6.0 / 8 - 4.0 / 8});
  }
}

TEST_CASE("one rank's interrupt or callback stops them all, and other ranks can go on from there") {
  const Problem problem = problem_for(Loss::mean_squared, DType::f64);
  const TrainOptions options{.batch = 8};
  Trainer alone(problem.network, options);
  alone.fit(problem.dataset(), {.epochs = 3});
  const std::vector<Checkpoint> points = ThreadRanks::run(2, [&](const SharedRanks& ranks) {
    const Dataset own = Cut{2}.shard(problem.dataset(), ranks->rank());
    Trainer trainer(problem.network, Cut{2}.options(options, ranks));
    trainer.fit(own,
                {.epochs = 3, .on_epoch = [&](const Progress& /*progress*/) { return ranks->rank() == 0; }});
    std::atomic<bool> interrupt = false;
    trainer.fit(own, {.epochs = 2,
                      .on_epoch = [&](const Progress& /*progress*/) { interrupt = ranks->rank() == 1; },
                      .interrupt = &interrupt});
    return Checkpoint{trainer.network(), options, trainer.state()};
  });
  for (const Checkpoint& point : points) CHECK(point.state.epochs == 2);
  for (const Outcome& outcome : ThreadRanks::run(3, [&](const SharedRanks& ranks) {
         Trainer trainer(points[1].network, Cut{3}.options(options, ranks), {}, points[1].state);
         trainer.fit(Cut{3}.shard(problem.dataset(), ranks->rank()), {.epochs = 1});
         return outcome_of(trainer);
       })) {
    check_close(outcome.weights, outcome_of(alone).weights, tolerance(DType::f64));
    check_close(outcome.history, outcome_of(alone).history, tolerance(DType::f64));
  }
}

TEST_CASE("an error on one rank reaches them all") {
  const auto check_all = [](const std::string& part, const auto& change) {
    for (const std::string& message : errors_of(3, [&](const SharedRanks& ranks) {
           Dataset data{tensor({1, 2}, {2, 1}), tensor({3, 5}, {2, 1})};
           TrainOptions options{.ranks = ranks};
           FitOptions fit;
           change(ranks->rank() == 1, data, options, fit);
           Trainer(line_network(), options).fit(data, fit);
         })) {
      CHECK_MESSAGE(message.find(part) != std::string::npos, message);
    }
  };
  check_all("NaN or infinite", [](bool odd, Dataset& data, auto&, auto&) {
    if (odd) data.inputs = tensor({1, support::nan}, {2, 1});
  });
  check_all("the weight of row 3 is -1", [](bool odd, Dataset& data, auto&, auto&) {
    data.weights = tensor({1, odd ? -1.0 : 1.0}, {2, 1});
  });
  check_all("only some ranks have row weights", [](bool odd, Dataset& data, auto&, auto&) {
    if (odd) data.weights = tensor({1, 2}, {2, 1});
  });
  check_all("the data has no rows",
            [](bool, Dataset& data, auto&, auto&) { data = {tensor({}, {0, 1}), tensor({}, {0, 1})}; });
  check_all("rows dealt in turn", [](bool odd, Dataset& data, TrainOptions& options, auto&) {
    options.sharding = Sharding::in_turn;
    if (odd) data = {tensor({1}, {1, 1}), tensor({1}, {1, 1})};
  });
  check_all("ranks 0 and 1 differ in their seeds",
            [](bool odd, auto&, TrainOptions& options, auto&) { options.seed = odd ? 2 : 1; });
  check_all("ranks 0 and 1 differ in their epochs",
            [](bool odd, auto&, auto&, FitOptions& fit) { fit.epochs = odd ? 2 : 1; });
  check_all("from a callback", [](bool odd, auto&, auto&, FitOptions& fit) {
    if (odd) fit.on_epoch = [](const Progress& /*progress*/) { throw Error("from a callback"); };
  });
}

TEST_CASE("a population on ranks trains its members as single networks, from those of rank 0") {
  const Problem problem = problem_for(Loss::mean_squared, DType::f32);
  std::vector<Network> members(3, problem.network);
  const TrainOptions options{.optimizer = Sgd{}, .batch = 16};
  Values expected;
  double loss = 0;
  for (std::size_t index = 0; index < members.size(); ++index) {
    Values weights = problem.network.flat().weights;
    for (std::size_t i = 6; i < weights.size(); ++i) weights[i] /= static_cast<double>(index + 1);
    members[index].set_weights(weights);
    Trainer alone(members[index], options, Device::host());
    loss += alone.fit(problem.dataset(), {.epochs = 2}).loss / 3;
    weights = alone.network().flat().weights;
    expected.insert(expected.end(), weights.begin(), weights.end());
  }
  for (const Device& device : {Device::host(), opencl_devices()[0]}) {
    for (const Cut& cut : cuts_of_101()) {
      INFO(device.info().id, ", ", cut.ranks, " ranks, ", cut.counts.size(), " counts");
      for (const Outcome& outcome : ThreadRanks::run(cut.ranks, [&](const SharedRanks& ranks) {
             std::vector<Network> own = members;
             if (ranks->rank() == 1) std::ranges::reverse(own);
             Population population(own, device);
             const Progress last = population.fit(cut.shard(problem.dataset(), ranks->rank()),
                                                  cut.options(options, ranks), {.epochs = 2});
             return Outcome{values(population.weights()), {last.loss}};
           })) {
        check_close(outcome.weights, expected, tolerance(DType::f32));
        check_close(outcome.history, {loss}, tolerance(DType::f32));
      }
    }
  }
}

TEST_CASE("ranks whose weights differ only in their order still start from those of rank 0") {
  for (const Gradient& gradient : ThreadRanks::run(2, [](const SharedRanks& ranks) {
         return Trainer(ranks->rank() == 0 ? line_network(2, 1) : line_network(1, 2), {.ranks = ranks})
             .gradient({tensor({3}, {1, 1}), tensor({0}, {1, 1})});
       })) {
    check_equal(gradient.weights, {42, 14});
  }
}

TEST_CASE("ranks with unlike populations or activations all get an error") {
  const auto check_all = [](const std::string& part, const std::vector<Network>& odd_members,
                            const TrainOptions& odd_options) {
    for (const std::string& message : errors_of(2, [&](const SharedRanks& ranks) {
           const bool odd = ranks->rank() == 1;
           Population(odd ? odd_members : std::vector(2, line_network()))
               .fit({tensor({1}, {1, 1}), tensor({0}, {1, 1})},
                    Cut{2}.options(odd ? odd_options : TrainOptions{}, ranks));
         })) {
      CHECK_MESSAGE(message.find(part) != std::string::npos, message);
    }
  };
  check_all("differ in their networks", std::vector(2, line_network(2, 1, "tanh")), {});
  check_all("differ in their numbers of members", std::vector(3, line_network()), {});
  check_all("clipping", std::vector(2, line_network()), {.clip_norm = 1});
  check_all("the batch is 0 rows", std::vector(2, line_network()), {.batch = 0});
}

TEST_CASE("a step that one rank refuses leaves every rank's gradient for the next") {
  for (const Values& weights : ThreadRanks::run(2, [](const SharedRanks& ranks) {
         const TrainOptions options{.optimizer = Sgd{0.125, 0}, .schedule = {.tile_rows = 1}, .ranks = ranks};
         Trainer trainer(line_network(), options);
         const Tensor ones = tensor({1, 1, 1, 1}, {4, 1});
         trainer.backward(ones, ones);
         try {
           trainer.step({.rate_share = ranks->rank() == 1 ? -1.0 : 1.0});
         } catch (const Error&) {
           trainer.step();
         }
         return trainer.network().flat().weights;
       })) {
    check_equal(weights, {1, 0});
  }
}

TEST_CASE("ranks that take their own steps from different weights all get an error") {
  ThreadRanks::run(2, [&](const SharedRanks& ranks) {
    Trainer trainer(line_network(static_cast<double>(ranks->rank())), {.ranks = ranks});
    trainer.backward(tensor({1}, {1, 1}), tensor({1}, {1, 1}));
    check_error([&] { trainer.step(); }, {"different weights"});
    return 0;
  });
}
