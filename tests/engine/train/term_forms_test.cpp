// Terms that are not squared, means, other points, boxes and validation. The oracle computes each loss from
// its own derivatives of the network, and its gradient by central differences.
#include <numbers>

#include "network/row_formulas.hpp"
#include "support/networks.hpp"
#include "support/oracle_jets.hpp"
#include "support/thread_ranks.hpp"

using namespace support;

namespace {

/// A network's output and its derivatives, with the value of the unknown k.
struct Field {
  FlatNetwork network;
  double k;

  double operator()(double x, double t, const std::vector<std::size_t>& by = {}) const {
    return oracle::derivative(network, {x, t}, 0, by);
  }
};

using AtPoint = std::function<double(double x, double t)>;

constexpr std::size_t point_count = 23;
const Values& cells() {
  static const Values all = [] {
    Values drawn = Random(3).reals(3 * point_count);
    for (std::size_t row = 0; row < point_count; ++row) drawn[3 * row + 2] = 0.25;
    return drawn;
  }();
  return all;
}

double mean(const AtPoint& value) {
  double sum = 0;
  for (std::size_t row = 0; row < point_count; ++row) sum += value(cells()[3 * row], cells()[3 * row + 1]);
  return sum / point_count;
}

double mean_square(const AtPoint& value) {
  return mean([&](double x, double t) { return std::pow(value(x, t), 2); });
}

struct Form {
  std::string formula;
  bool squared;
  std::function<double(const Field&)> loss;

  [[nodiscard]] Term term(Range rows = {}) const {
    return {
        {formula}, {tensor(cells(), {point_count, 3}, DType::f64).view(rows), {"x", "t", "nu"}}, 2, squared};
  }
};

std::vector<Form> forms() {
  return {
      {"0.5*d(u,x)^2 - k*u", false,
       [](const Field& u) {
         return mean([&](double x, double t) { return std::pow(u(x, t, {0}), 2) / 2 - u.k * u(x, t); });
       }},
      {"mean(u^2) - k", true, [](const Field& u) { return std::pow(mean_square(u) - u.k, 2); }},
      {"mean(d(u,x)^2) / mean(u^2)", false,
       [](const Field& u) {
         return mean_square([&](double x, double t) { return u(x, t, {0}); }) / mean_square(u);
       }},
      {"u - x * mean((u - mean(k*u))^2)", true,
       [](const Field& u) {
         const double spread =
             mean_square([&, centre = u.k * mean(u)](double x, double t) { return u(x, t) - centre; });
         return mean_square([&](double x, double t) { return u(x, t) - x * spread; });
       }},
      {"d(u,t) - at(x * d(u,x), x=2*pi, t=t-k)", true,
       [](const Field& u) {
         constexpr double end = 2 * std::numbers::pi;
         return mean_square([&](double x, double t) { return u(x, t, {1}) - end * u(end, t - u.k, {0}); });
       }},
      {"d(at(at(u, x=x*t), t=u), x)", true,
       [](const Field& u) {
         return mean_square([&](double x, double t) {
           const double late = u(x, t);
           const double speed = u(x, t, {0});
           return u(x * late, late, {0}) * (late + x * speed) + u(x * late, late, {1}) * speed;
         });
       }},
      {"d(nu*d(u,x), x) - mean(at(u, x=-x))", true, [](const Field& u) {
         const double mirrored = mean([&](double x, double t) { return u(-x, t); });
         return mean_square([&](double x, double t) { return 0.25 * u(x, t, {0, 0}) - mirrored; });
       }}};
}

Network start_network() {
  Network network = perceptron({2, 5, 4, 1}, "tanh").build({DType::f64});
  network.set_weights(Random(1).reals(network.flat().weights.size()));
  network.set_labels({.inputs = {"x", "t"}, .targets = {"u"}});
  network.set_unknowns({{"k", 0.375}});
  return network;
}

void check_gradient_of(const Form& form, const Gradient& found) {
  const Field field{start_network().flat(), 0.375};
  check_close({found.loss}, {2 * form.loss(field)}, 1e-12);
  Values expected;
  for (std::size_t place = 0; place <= field.network.weights.size(); ++place) {
    const auto loss_at = [&](double step) {
      Field moved = field;
      (place < moved.network.weights.size() ? moved.network.weights[place] : moved.k) += step;
      return 2 * form.loss(moved);
    };
    constexpr double step = 1e-4;
    expected.push_back((8 * (loss_at(step) - loss_at(-step)) - loss_at(2 * step) + loss_at(-2 * step)) /
                       (12 * step));
  }
  check_close(found.weights, expected, 1e-9);
}

void check_forms(const std::vector<Form>& all, const std::vector<Way>& ways) {
  for (const Form& form : all) {
    for (const Way& way : ways) {
      if (!supports(way.device, DType::f64)) continue;
      INFO(form.formula, " on ", way.name);
      check_gradient_of(
          form, Trainer(start_network(), {.schedule = way.schedule}, way.device).gradient({form.term()}));
    }
  }
}

double value_of(const Network& network, const std::string& formula, const Points& points) {
  return values(Evaluator(network, Device::host()).evaluate({formula}, points))[0];
}

}  // namespace

TEST_CASE("signed terms, means and other points have the oracle's gradient on the host") {
  check_forms(forms(), host_ways());
  for (const Form& form : forms()) {
    const std::string loss = "mean((" + form.formula + (form.squared ? ")^2)" : "))");
    check_close({value_of(start_network(), loss, form.term().points)},
                {form.loss({start_network().flat(), 0.375})}, 1e-12);
  }
}

TEST_CASE("a mean of values at other points has the oracle's gradient on OpenCL") {
  check_forms({forms().back()}, default_ways());
}

TEST_CASE("signed terms, means and other points have the oracle's gradient in all generated kernels" *
          doctest::test_suite("long")) {
  check_forms({forms()[2], forms()[3], forms()[5]}, generated_ways());
}

TEST_CASE("ranks share a term's means, also if one rank has no points") {
  for (const Form& form : forms()) {
    INFO(form.formula);
    const auto gradients = ThreadRanks::run(3, [&](const std::shared_ptr<Ranks>& ranks) {
      const Range own = std::array<Range, 3>{{{0, 0}, {0, 9}, {9, point_count - 9}}}.at(ranks->rank());
      return Trainer(start_network(), {.ranks = ranks}, Device::host()).gradient({form.term(own)});
    });
    check_gradient_of(form, gradients[0]);
    CHECK(gradients[2].weights == gradients[0].weights);
  }
}

TEST_CASE("ranks share a box's points, and refuse a column that is constant only on each rank") {
  const std::vector<Term> terms{{{"mean(u^2)"}, Box{{{"x", 0, 1}, {"t", 0, 2}}, 100}}};
  const Gradient alone = Trainer(start_network(), {}, Device::host()).gradient(terms);
  const auto gradients = ThreadRanks::run(2, [&](const std::shared_ptr<Ranks>& ranks) {
    Trainer trainer(start_network(), {.ranks = ranks}, Device::host());
    const Points own{tensor({0, 0, static_cast<double>(ranks->rank())}, {1, 3}), {"x", "t", "nu"}};
    check_error([&] { trainer.fit({Term{{"d(nu*u,x)"}, own}}); }, {"'nu' varies"});
    return trainer.gradient(terms);
  });
  check_close(gradients[1].weights, alone.weights, 1e-12);
}

TEST_CASE("a term with a mean takes all its points in a step, whatever the batch size") {
  const std::vector<Term> terms{forms()[2].term()};
  Trainer trainer(start_network(), {.optimizer = Sgd{0.125, 0}, .batch = 4}, Device::host());
  Values expected = start_network().flat().weights;
  const Gradient gradient = trainer.gradient(terms);
  for (std::size_t k = 0; k < expected.size(); ++k) expected[k] -= 0.125 * gradient.weights[k];
  trainer.fit(terms, {.epochs = 1});
  check_close(trainer.network().flat().weights, expected, 1e-13);
}

TEST_CASE("a box integrates by a Gauss rule, and otherwise spreads its points") {
  const Network network = start_network();
  for (const std::size_t points : {0, 49, 1000})
    check_close({value_of(network, "mean(x^5 * exp(t))", Box{{{"x", 1, 3}, {"t", 0, 1}}, points})},
                {(729.0 - 1) / 12 * (std::numbers::e - 1)}, 1e-12);
  check_close({value_of(network, "mean(mean(x)*t + x^2)", Box{{{"x", 0, 3}, {"t", 2}}})}, {6}, 1e-13);
  const Evaluator evaluator(network, Device::host());
  check_equal(values(evaluator.evaluate({"x", "t"}, Box{{{"t", 7}, {"x", 0, 1}}, 3})), {0, 7, 0.5, 7, 1, 7});
  const Values corner =
      values(evaluator.evaluate({"x < 0.5 && t > 3"}, Box{{{"x", 0, 1}, {"t", 0, 4}}, 800}));
  check_close({static_cast<double>(std::ranges::count(corner, 1))}, {100}, 0.05);
}

TEST_CASE("what terms cannot mean is refused") {
  const Points points = forms()[0].term().points;
  const auto refuses = [&](const Term& term, const std::string& cause, const Optimizer& optimizer = Adam{}) {
    check_error([&] { Trainer(start_network(), {.optimizer = optimizer}, Device::host()).fit({term}); },
                {cause});
  };
  refuses({{"at(u, nu=1)"}, points}, "'nu' is not an input");
  refuses({{"at(u, 1)"}, points}, "as in at(u, x=0)");
  refuses({{"at(u, x=1, x=2)"}, points}, "given twice");
  refuses({{"at(u, x=mean(x))"}, points}, "cannot depend on a mean");
  refuses({{"at(u - f, x=0)"}, {tensor({0, 0, 1, 0, 0, 2}, {2, 3}), {"x", "t", "f"}}}, "'f' varies");
  refuses({{"u"}, Box{{{"x", 1, 0}, {"t", 0}}}}, "finite and in order");
  refuses({{"u"}, Box{{{"x", 0, 1}}}}, "no column 't'");
  refuses({{"u"}, Box{{{"x", 0, 1}, {"t", 0}}, std::size_t{1} << 40}}, "the limit is");
  refuses({{"mean(u)"}, points}, "use BFGS", LevenbergMarquardt{});
  refuses({{"u"}, points, 1, false}, "use BFGS", LevenbergMarquardt{});
}

TEST_CASE("terms stop early on validation terms, with the best epoch's weights and unknown") {
  const Points points = forms()[0].term().points;
  const std::vector<Term> held{{{"u - k", "mean(u) - 1"}, points, 3}};
  Trainer trainer(start_network(), {.optimizer = Adam{0.02}, .patience = 4}, Device::host());
  const Progress last =
      trainer.fit({Term{{"u - 3", "k - 2"}, points}}, {.epochs = 500, .validation_terms = held});
  CHECK(last.stop == Stop::patience);
  CHECK(last.epoch == last.best_epoch + 4);
  const Field best{trainer.network().flat(), trainer.unknowns()[0].second};
  check_close({trainer.history().at(last.best_epoch - 1).validation_loss},
              {3 * (mean_square([&](double x, double t) { return best(x, t) - best.k; }) +
                    std::pow(mean(best) - 1, 2))},
              1e-12);
}

TEST_CASE("a validation share holds points out of long terms, and leaves conditions whole") {
  const Term inside{{"u"}, forms()[0].term().points};
  const Term condition{{"u - 1"}, forms()[0].term({0, 2}).points};
  const TrainOptions options{.optimizer = Sgd{1e-300, 0}, .validation_share = 0.25};
  const Progress last =
      Trainer(start_network(), options, Device::host()).fit({inside, condition}, {.epochs = 1});
  const Field u{start_network().flat(), 0};
  check_close({(17 * last.term_losses[0] + 6 * last.validation_loss) / point_count}, {mean_square(u)}, 1e-12);
  check_close({last.term_losses[1]},
              {(std::pow(u(cells()[0], cells()[1]) - 1, 2) + std::pow(u(cells()[3], cells()[4]) - 1, 2)) / 2},
              1e-12);
  check_error([&] { Trainer(start_network(), options, Device::host()).fit({condition}); },
              {"at least 20 points"});
}

TEST_CASE("a population trains each member on terms as a trainer would, with unknowns of its own") {
  std::vector<Network> members(2, start_network());
  members[1].set_weights(Random(2).reals(members[1].flat().weights.size()));
  const std::vector<Term> terms{forms()[4].term(), forms()[1].term()};
  Population population(members, Device::host());
  population.fit(terms, {.optimizer = Bfgs{}}, {.epochs = 3});
  const Progress last = population.fit(terms, {.optimizer = Bfgs{}}, {.epochs = 4});
  double loss = 0;
  for (std::size_t index = 0; index < members.size(); ++index) {
    Trainer trainer(members[index], {.optimizer = Bfgs{}}, Device::host());
    loss += trainer.fit(terms, {.epochs = 7}).loss / 2;
    check_equal(population.member(index).flat().weights, trainer.network().flat().weights);
    CHECK(population.member(index).unknowns() == trainer.unknowns());
    check_close(values(population.run(tensor({0.5, 1}, {1, 2})).view({index, 1})),
                oracle::outputs(trainer.network().flat(), {0.5, 1}), 1e-12);
  }
  check_close({last.loss}, {loss}, 1e-12);
}

TEST_CASE("constant columns in SI units combine without underflow in float32, and one may drop out") {
  Network network = start_network();
  network.set_precision(DType::f32);
  const Box box{{{"x", 0, 1}, {"t", 0}, {"hbar", 1.0546e-34}, {"m", 9.109e-31}, {"c", 2}}};
  check_close({value_of(network, "hbar^2 / (2*m) * 1e18 + 0*d(c,x)", box)}, {6.10485e-21}, 1e-5);
  const std::vector<std::string> read = columns_read(network, {"at(mean(u), x=c)"}, {"x", "t", "c"}, {});
  CHECK(read.back() == "c");
  check_error([&] { value_of(network, "u", Box{{{"x", 0, 1}, {"t", 0}, {"point", 5}}}); }, {"is `points`"});
}
