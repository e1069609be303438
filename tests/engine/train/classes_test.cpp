// Which loss classes get.
#include <cmath>

#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

Network logit_network(bool with_softmax) {
  NetworkBuilder builder = Network::input(2);
  builder.dense(5, "tanh").dense(3);
  return (with_softmax ? builder.softmax() : builder).build({DType::f64});
}

const Values class_inputs{1, 0, 0, 1, -1, -1, 0.5, 0.25};
const Values class_rows{1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0};

Dataset class_data(const Values& targets = class_rows) {
  return {tensor(class_inputs, {4, 2}, DType::f64), tensor(targets, {4, 3}, DType::f64)};
}

}  // namespace

TEST_CASE("logits learn classes by cross-entropy, and stay logits") {
  const Problem problem{logit_network(true), {Loss::cross_entropy}, class_inputs, class_rows};
  const Sgd settings{0.5, 0};
  const Values expected = oracle_steps(problem, settings, 2);
  std::vector<Way> ways = host_ways();
  ways.insert(ways.end(), {table_ways()[0], generated_ways()[0]});
  for (const Way& way : ways) {
    INFO(way.name);
    Trainer trainer(logit_network(false), {.optimizer = settings, .schedule = way.schedule}, way.device);
    trainer.fit(class_data(), {.epochs = 1});
    trainer.fit(class_data(), {.epochs = 1});
    check_by_layer(problem.network.flat(), trainer.network().flat().weights, expected, tolerance(DType::f64));
    CHECK(trainer.network().flat().layers == logit_network(false).flat().layers);
  }

  const Folder folder;
  Trainer trainer(logit_network(false), {.optimizer = settings});
  const Progress first = trainer.fit(class_data(), {.epochs = 1, .validation = class_data()});
  CHECK(!std::isnan(first.validation_accuracy));
  check_close(values(trainer.forward(class_data().inputs)),
              oracle::outputs(trainer.network().flat(), class_inputs), 1e-14);
  check_error([&] { trainer.fit(class_data(Values(12, 0.5))); }, {"first targets were classes"});
  save_checkpoint(trainer, folder / "point");
  const Checkpoint point = load_checkpoint(folder / "point");
  Trainer resumed(point.network, point.options, {}, point.state);
  check_each({resumed.fit(class_data(), {.epochs = 1}).loss}, {first.validation_loss}, 1e-14);
  check_close(resumed.network().flat().weights, expected, tolerance(DType::f64));

  Population population({logit_network(false), logit_network(false)});
  population.fit(class_data(), {.optimizer = settings}, {.epochs = 2});
  check_close(population.member(1).flat().weights, expected, tolerance(DType::f64));
}

TEST_CASE("linear outputs keep the squared error for numbers, or when it is named") {
  const auto squared_error = [](const Values& targets) {
    return oracle::gradient(logit_network(false).flat(), {Loss::mean_squared}, class_inputs, targets).loss;
  };
  Values numbers = class_rows;
  numbers.back() = 0.5;
  check_each({Trainer(logit_network(false), {.loss = Loss::mean_squared}).gradient(class_data()).loss},
             {squared_error(class_rows)}, 1e-14);
  Trainer trainer(logit_network(false), {.optimizer = Sgd{1e-300}});
  check_each({trainer.fit(class_data(numbers)).loss, trainer.fit(class_data()).loss},
             {squared_error(numbers), squared_error(class_rows)}, 1e-14);
}

TEST_CASE("a logit and a sigmoid with named classes take the binary cross-entropy") {
  const Dataset row{tensor({1}, {1, 1}), tensor({0}, {1, 1})};
  Network named = line_network(2, 1, "sigmoid");
  named.set_labels({.classes = {"no", "yes"}});
  check_each({Trainer(named).gradient(row).loss,
              Trainer(line_network(), {.loss = Loss::binary_cross_entropy}).gradient(row).loss},
             Values(2, std::log(1 + std::exp(3))), 1e-6);
}

TEST_CASE("the program and a trainer make the same model of logits") {
  const Shell shell;
  save(logit_network(false), shell / "logits");
  shell.write("rows.csv", "1,0,0\n0,1,1\n-1,-1,2\n0.5,0.25,0\n");
  shell.flatnet("train rows.csv --no-header --from logits --epochs 5 --rate-decay constant -o model");
  Trainer trainer(logit_network(false));
  trainer.fit(class_data(), {.epochs = 5});
  CHECK(load(shell / "model").flat().weights == trainer.network().flat().weights);

  // Several columns are numbers to the program, whatever they hold.
  shell.write("rows.csv", "x,p,q\n1,1,0\n2,0,1\n");
  shell.flatnet("train rows.csv --target p,q --no-scaling --layers 2 --rate 0.1 -o model");
  check_each(numbers_in(shell.flatnet("predict model rows.csv --raw")), {1, 0, 0, 1}, 0, 1e-3);
}

TEST_CASE("a checkpoint of logits from release 0.2.0 resumes to logits") {
  const Shell shell;
  std::filesystem::copy(FLATNET_FIXTURES "/logits_v2.checkpoint", shell / "point");
  shell.write("rows.csv", "a,b,kind\n1,0,0\n0,1,1\n-1,-1,2\n");
  const Network stored = load(shell / "point");
  const Problem problem{stored, {Loss::cross_entropy}, {1, 0, 0, 1, -1, -1}, {1, 0, 0, 0, 1, 0, 0, 0, 1}};
  shell.flatnet("train rows.csv --resume point --epochs 2 -o model");
  CHECK(has(shell.read("err"), "no count of threads"));
  CHECK(load(shell / "model").flat().layers.back().kind == LayerKind::dense);
  check_close(load(shell / "model").flat().weights, oracle_steps(problem, Sgd{0.5, 0}, 1),
              tolerance(DType::f32));
}
