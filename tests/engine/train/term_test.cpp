// Losses on derivatives. The oracle's equations are written in C++, apart from the formulas that the engine
// parses.
#include "support/equations.hpp"
#include "support/networks.hpp"
#include "support/oracle_jets.hpp"
#include "support/thread_ranks.hpp"

using namespace support;

namespace {

/// One point, as an equation sees it.
struct At {
  std::function<double(std::size_t output, const std::vector<std::size_t>& by)> d;
  Values row;  ///< The inputs, and then the column "f".
  double c = 0;
};

struct Equation {
  std::vector<std::string> residuals;
  std::function<Values(const At&)> by_hand;
  double weight = 1;
};

using Differentiate =
    std::function<double(const FlatNetwork&, const Values&, std::size_t, const std::vector<std::size_t>&)>;

/// Up to the second order, for any network: differences of the oracle's Jacobians.
double by_jacobians(const FlatNetwork& network, const Values& row, std::size_t output,
                    const std::vector<std::size_t>& by) {
  constexpr double step = 1e-5;
  if (by.empty()) return oracle::outputs(network, row)[output];
  const auto slope = [&](double shift) {
    Values moved = row;
    moved[by.back()] += shift;
    return oracle::jacobian(network, moved)[output * row.size() + by[0]];
  };
  return by.size() == 1 ? slope(0) : (slope(step) - slope(-step)) / (2 * step);
}

struct Case {
  Network network;
  std::vector<Equation> equations;
  Differentiate differentiate;
  std::vector<Term> terms{};
  Gradient expected{};
  static constexpr double first_c = 0.75;

  Case(const NetworkBuilder& builder, const std::vector<std::string>& outputs, std::vector<Equation> given,
       Differentiate how = oracle::derivative)
      : network(builder.build()), equations(std::move(given)), differentiate(std::move(how)) {
    Random random(5);
    network = make_problem(builder, Loss::mean_squared, DType::f32, 1, random).network;
    network.set_precision(DType::f64);
    std::vector<std::string> names{"x", "y", "t"};
    while (names.size() < network.inputs()) names.push_back("q" + std::to_string(names.size()));
    names.resize(network.inputs());
    network.set_labels({.inputs = names, .targets = outputs});
    names.emplace_back("f");
    for (const Equation& equation : equations) {
      const Extent extent{terms.empty() ? 19U : 5U, names.size()};
      terms.push_back({equation.residuals,
                       {tensor(random.reals(extent.size()), extent, DType::f64), names},
                       equation.weight});
    }
    Values numbers = network.flat().weights;
    numbers.push_back(first_c);
    expected = gradient(numbers, 1e-4);
  }

  [[nodiscard]] Values residuals(const FlatNetwork& flat, double c, std::size_t term) const {
    Values all;
    const Tensor& points = terms[term].points.values;
    for (std::size_t index = 0; index < points.rows(); ++index) {
      const Values row = values(points.view({index, 1}));
      const Values inputs(row.begin(), row.end() - 1);
      const auto d = [&](std::size_t output, const std::vector<std::size_t>& by) {
        return differentiate(flat, inputs, output, by);
      };
      std::ranges::copy(equations[term].by_hand({d, row, c}), std::back_inserter(all));
    }
    return all;
  }

  /// `numbers` are the weights, and then C.
  [[nodiscard]] double loss(const Values& numbers) const {
    FlatNetwork flat = network.flat();
    flat.weights.assign(numbers.begin(), numbers.end() - 1);
    double sum = 0;
    for (std::size_t term = 0; term < terms.size(); ++term) {
      for (const double residual : residuals(flat, numbers.back(), term))
        sum +=
            terms[term].weight * residual * residual / static_cast<double>(terms[term].points.values.rows());
    }
    return sum;
  }

  [[nodiscard]] Gradient gradient(Values numbers, double step) const {
    Gradient result{loss(numbers), {}};
    for (double& number : numbers) {
      const double own = number;
      const auto change = [&](double shift) {
        number = own + shift;
        const double ahead = loss(numbers);
        number = own - shift;
        return ahead - loss(numbers);
      };
      result.weights.push_back((8 * change(step) - change(2 * step)) / (12 * step));
      number = own;
    }
    for (std::size_t layer = 0; layer < network.flat().layers.size(); ++layer) {
      if (network.flat().layers[layer].kind != LayerKind::scaling) continue;
      std::fill(result.weights.begin() + network.flat().weight_index[layer],
                result.weights.begin() + network.flat().weight_index[layer + 1], 0);
    }
    return result;
  }

  void check(const std::vector<Way>& ways, DType type, double share) const {
    REQUIRE(expected.loss > 1e-4);
    Network own = network;
    own.set_precision(type);
    for (const Way& way : ways) {
      if (!supports(way.device, type)) continue;
      INFO(way.name, " with ", terms[0].residuals[0]);
      Trainer trainer(own, {.schedule = way.schedule, .unknowns = {{"C", first_c}}}, way.device);
      const Gradient actual = trainer.gradient(terms);
      check_each({actual.loss}, {expected.loss}, share);
      check_close(actual.weights, expected.weights, share);
      check_equal(trainer.gradient(terms).weights, actual.weights);
    }
    own.set_unknowns({{"C", first_c}});
    const Evaluator evaluator(own, ways[0].device, ways[0].schedule);
    check_close(values(evaluator.evaluate(terms[0].residuals, terms[0].points)),
                residuals(network.flat(), first_c, 0), share);
  }
};

Case heat() {
  const auto inside = [](const At& p) {
    return Values{p.d(0, {1}) + p.d(0, {}) * p.d(0, {0}) - p.c * p.d(0, {0, 0}) - std::sin(p.row[0])};
  };
  const auto edge = [](const At& p) { return Values{p.d(0, {}) - p.row[2]}; };
  return {perceptron({2, 7, 5, 1}, "tanh"),
          {"u"},
          {{{"d(u,y) + u*d(u,x) - C*d(u,x,x) - sin(x)"}, inside}, {{"u - f"}, edge, 10}}};
}

Case plate() {
  NetworkBuilder builder = Network::input(3).scaling({{0.25, -0.5, 0}, {2, 0.5, 1.5}});
  builder.dense(6, "sine").dense(4, "tanh").dense(2).scaling({{1, 0}, {3, 0.5}});
  const auto by_hand = [](const At& p) {
    return Values{
        p.d(0, {0, 0, 0, 0}) + 2 * p.d(0, {0, 0, 1, 1}) + p.d(0, {1, 1, 1, 1}) - p.row[3],
        p.d(1, {0, 1, 2}) * p.c,
        p.d(0, {2}) * p.d(1, {0}) + p.d(0, {}) * p.d(1, {0, 2}) + p.d(1, {0}) + p.row[0] * p.d(1, {0, 0})};
  };
  return {builder,
          {"u", "v"},
          {{{"d(u,x,x,x,x) + 2*d(u,x,y,x,y) + d(d(u,y,y),y,y) - f", "d(v,t,x,y) * C",
             "d(u*d(v,x), t) + d(x*d(v,x), x)"},
            by_hand}}};
}

/// Many slopes of one output, which take reverse mode.
Case forces() {
  const auto by_hand = [](const At& p) {
    return Values{p.d(0, {0}) + p.row[6],  p.d(0, {1}), p.d(0, {2}) * p.c, p.d(0, {3}), p.d(0, {4}),
                  p.d(0, {5}) - p.d(0, {})};
  };
  const auto second = [](const At& p) {
    return Values{p.d(0, {0, 1}) + p.d(0, {0, 2}) * p.d(0, {0, 3}) + p.d(0, {0, 4}) - p.d(0, {0, 5})};
  };
  return {perceptron({6, 9, 5, 1}, "tanh"),
          {"E"},
          {{{"d(E,x) + f", "d(E,y)", "d(E,t) * C", "d(E,q3)", "d(E,q4)", "d(E,q5) - E"}, by_hand},
           {{"d(E,x,y) + d(E,x,t) * d(E,x,q3) + d(E,x,q4) - d(E,x,q5)"}, second, 0.5}}};
}

Case through(const NetworkBuilder& builder) {
  const auto by_hand = [](const At& p) {
    return Values{p.d(0, {0, 1}) + p.c * p.d(0, {2, 2}) - p.d(0, {1})};
  };
  return {builder, {"u"}, {{{"d(u,x,y) + C*d(u,t,t) - d(u,y)"}, by_hand}}, by_jacobians};
}

/// Only first derivatives may pass through kinks.
Case through_kinks(const NetworkBuilder& builder) {
  const auto by_hand = [](const At& p) { return Values{p.d(0, {0}) + p.c * p.d(0, {2}) - p.d(0, {1})}; };
  return {builder, {"u"}, {{{"d(u,x) + C*d(u,t) - d(u,y)"}, by_hand}}, by_jacobians};
}

NetworkBuilder every_family(bool kinks) {
  NetworkBuilder builder = Network::input({1, 4, 4});
  builder.convolution(2, {.size = 2}, "tanh");
  const Window window{.size = 2, .stride = 1};
  (kinks ? builder.max_pool(window) : builder.average_pool(window)).average_pool({.size = {1, 2}});
  builder.dense(4, "gelu")
      .name("skip")
      .dense(4, kinks ? "relu" : "elu")
      .add("skip")
      .layer_norm(0.1)
      .softmax();
  return builder.dense(1, "tanh");
}

// Differences of an exact loss are good to about ten digits, and differences of differences to about five.
constexpr double exact_share = 1e-9;
constexpr double rough_share = 1e-5;

}  // namespace

TEST_CASE("terms up to the fourth order match the oracle on the host") {
  for (const Case& each : {heat(), plate(), forces()}) {
    for_each_instruction_set([&] {
      each.check(host_ways(), DType::f64, exact_share);
      each.check(host_ways(), DType::f32, tolerance(DType::f32));
    });
  }
}

TEST_CASE("terms through every family of layers match the oracle on the host") {
  through(every_family(false)).check(host_ways(), DType::f64, rough_share);
  through_kinks(every_family(true)).check(host_ways(), DType::f64, rough_share);
  const auto general = [](Reduce how) {
    NetworkBuilder builder = Network::input(3).name("x").dense(5, "silu").select({4, 0, 4, 2}).log_softmax();
    return builder.reduce(how)
        .name("u")
        .formula("x / (2 + sin(u))")
        .concat("u")
        .scale_shift()
        .dense(1, "sine");
  };
  through(general(Reduce::mean)).check(host_ways(), DType::f64, rough_share);
  through_kinks(general(Reduce::max)).check(host_ways(), DType::f64, rough_share);
}

TEST_CASE("terms match the oracle on OpenCL") {
  heat().check({generated_ways()[5]}, DType::f32, tolerance(DType::f32));
}

TEST_CASE("terms match the oracle on OpenCL in every schedule" * doctest::test_suite("long")) {
  const std::vector<Way> ways = generated_ways();
  heat().check(ways, DType::f64, exact_share);
  forces().check({ways[0], ways[1]}, DType::f32, tolerance(DType::f32));
  plate().check({ways[0]}, DType::f64, exact_share);
  through_kinks(every_family(true)).check({ways[0]}, DType::f64, rough_share);
}

TEST_CASE("terms match the oracle on this implementation" * doctest::test_suite("implementations") *
          doctest::skip()) {
  const std::vector<Way> ways = generated_ways();
  heat().check({ways[0], ways[1]}, DType::f32, tolerance(DType::f32));
}

TEST_CASE("a formula that cannot mean what it says is refused, with the cause") {
  const Case each = heat();
  const Points& points = each.terms[0].points;
  const auto refused = [&](const std::string& formula, const std::vector<std::string>& parts,
                           const Unknowns& unknowns = {}) {
    INFO(formula);
    check_error(
        [&] {
          std::ignore =
              Trainer(each.network, {.unknowns = unknowns}).gradient(std::vector<Term>{{{formula}, points}});
        },
        parts);
  };
  refused("u - g", {"term 1", "'g'"});
  refused("d(u,f)", {"'f'", "input"});
  refused("d(u,x,x,x,x,x)", {"order"});
  refused("d(u)", {"d"});
  refused("u - f", {"'f'"}, {{"f", 1}});
  refused("x - f", {"no output"});
  const auto fit_with = [&](const TrainOptions& options, const std::string& second) {
    return [&, options, second] {
      Trainer(each.network, options).fit(std::vector<Term>{{{"u"}, points}, {{second}, points}});
    };
  };
  check_error(fit_with({.optimizer = Bfgs{}}, "u * log(x)"), {"term 2", "has no value"});
  check_error(fit_with({.loss = Loss::huber}, "u"), {"mean squares"});
  check_error(fit_with({.optimizer = AdamW{}, .unknowns = {{"C", 1}}}, "u - C"), {"decay"});
  Network relu = perceptron({2, 8, 1}).build();
  relu.set_labels(each.network.labels());
  check_error([&] { std::ignore = Evaluator(relu).evaluate({"d(u,x,x)"}, points); },
              {"d(u,x,x)", "0 everywhere"});
  CHECK(Evaluator(relu).evaluate({"d(u,x)"}, points).rows() == 19);
  check_error([&] { std::ignore = Evaluator(relu).evaluate({"u"}, {points.values, {"x", "f", "g"}}); },
              {"no column 'y'"});
}

TEST_CASE("training on terms resumes from a checkpoint with the same bits") {
  const Folder folder;
  for (const Optimizer& optimizer : std::vector<Optimizer>{Adam{}, Lbfgs{}, Bfgs{}, LevenbergMarquardt{}}) {
    INFO(optimizer.index());
    const TrainOptions options{
        .optimizer = optimizer, .batch = optimizer.index() == 0 ? 16 : full_batch, .unknowns = {{"C", 2}}};
    Trainer whole(heat_network(), options, Device::host());
    whole.fit(heat_terms(), {.epochs = 12});
    Trainer half(heat_network(), options, Device::host());
    half.fit(heat_terms(), {.epochs = 5});
    save_checkpoint(half, folder / "half.ckpt");
    Checkpoint point = load_checkpoint(folder / "half.ckpt");
    Trainer rest(point.network, point.options, Device::host(), std::move(point.state));
    rest.fit(heat_terms(), {.epochs = 7});
    check_equal(rest.network().flat().weights, whole.network().flat().weights);
    CHECK(rest.unknowns() == whole.unknowns());
    CHECK(rest.unknowns()[0].second != 2);
    REQUIRE(rest.history().size() == 12);
    const EpochRecord& record = rest.history()[2];
    check_equal(record.term_losses, whole.history()[2].term_losses);
    check_each({record.loss}, {record.term_losses.at(0) + 10 * record.term_losses.at(1)}, 1e-12);
    CHECK(rest.history().back().loss < rest.history().front().loss);
  }
}

TEST_CASE("ranks that share the points of terms take the steps of one process") {
  for (const Optimizer& optimizer : std::vector<Optimizer>{Adam{}, Bfgs{}, LevenbergMarquardt{}}) {
    INFO(optimizer.index());
    TrainOptions options{
        .optimizer = optimizer, .batch = optimizer.index() == 0 ? 16 : full_batch, .unknowns = {{"C", 2}}};
    Trainer alone(heat_network(), options, Device::host());
    alone.fit(heat_terms(), {.epochs = 4});
    const std::vector<Values> weights = ThreadRanks::run(3, [&](const std::shared_ptr<Ranks>& ranks) {
      std::vector<Term> terms = heat_terms();
      for (Term& term : terms) {
        // The first rank has none of the points.
        const std::size_t half = term.points.values.rows() / 2;
        term.points.values =
            term.points.values.view({ranks->rank() == 2 ? half : 0, ranks->rank() == 0 ? 0 : half});
      }
      TrainOptions own = options;
      own.ranks = ranks;
      Trainer trainer(heat_network(), own, Device::host());
      trainer.fit(terms, {.epochs = 4});
      return Values(trainer.network().flat().weights);
    });
    check_close(weights[0], alone.network().flat().weights, 1e-8);
    check_equal(weights[2], weights[0]);
  }
}

TEST_CASE("other points can be given without losing what the optimiser knows") {
  // Rounding sends a run down another path, so one comparison says little.
  constexpr unsigned runs = 5;
  double product = 1;
  for (unsigned seed = 1; seed <= runs; ++seed) {
    Trainer trainer(heat_network(), {.optimizer = Bfgs{}, .unknowns = {{"C", 2}}});
    const Progress first = trainer.fit(heat_terms(seed), {.epochs = 300});
    Trainer fresh(trainer.network(), {.optimizer = Bfgs{}, .unknowns = trainer.unknowns()});
    const Progress second = trainer.fit(heat_terms(seed + 1), {.epochs = 60});
    CHECK(second.epoch == first.epoch + 60);
    product *= second.loss / fresh.fit(heat_terms(seed + 1), {.epochs = 60}).loss;
    CHECK(std::abs(trainer.unknowns()[0].second - 1) < 1e-2);
  }
  CHECK(std::pow(product, 1.0 / runs) < 0.5);
}
