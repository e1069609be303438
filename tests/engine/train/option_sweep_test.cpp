// Every option, with every optimiser and kind of loss, changes the result or the plan, or is refused.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/names.hpp"
#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

enum class LossKind : std::uint8_t {
  squared,
  huber,
  formula,
  cross_entropy,
  binary,
  terms,
  own_loss,
  population
};

struct Change {
  const char* name;
  void (*apply)(TrainOptions&);
};

// These bindings stop compiling when a field is added, so that the lists below must follow.
[[maybe_unused]] void count_fields() {
  [[maybe_unused]] const auto [optimizer, batch, loss, huber_delta, rate_decay, shuffle, seed, schedule,
                               clip_norm, class_weights, validation_share, patience, loss_formula, ranks,
                               sharding, unknowns, warmup_steps, decay_epochs, decay_factor] = TrainOptions{};
  [[maybe_unused]] const auto [path, style, products, launch_rows, tile_rows, fuse, host_layers, lanes,
                               group_size, slab_depth, held_values] = Schedule{};
}

std::vector<Change> option_changes() {
  using O = TrainOptions;
  return {{"batch", [](O& o) { o.batch = 16; }},
          {"loss huber", [](O& o) { o.loss = Loss::huber; }},
          {"loss cross-entropy", [](O& o) { o.loss = Loss::cross_entropy; }},
          {"loss binary", [](O& o) { o.loss = Loss::binary_cross_entropy; }},
          {"loss_formula", [](O& o) { o.loss_formula = "(y - t)^4"; }},
          {"huber_delta", [](O& o) { o.huber_delta = 0.01; }},
          {"rate_decay cosine", [](O& o) { o.rate_decay = RateDecay::cosine; }},
          {"rate_decay step", [](O& o) { o.rate_decay = RateDecay::step; }},
          {"decay_epochs", [](O& o) { o.decay_epochs = 2; }},
          {"decay_factor", [](O& o) { o.decay_factor = 0.5; }},
          {"warmup_steps", [](O& o) { o.warmup_steps = 5; }},
          {"shuffle", [](O& o) { o.shuffle = false; }},
          {"seed", [](O& o) { o.seed = 7; }},
          {"clip_norm", [](O& o) { o.clip_norm = 1e-3; }},
          {"class_weights", [](O& o) { o.class_weights = {1, 5}; }},
          {"validation_share", [](O& o) { o.validation_share = 0.25; }},
          {"patience", [](O& o) { o.patience = 1; }},
          {"sharding", [](O& o) { o.sharding = Sharding::in_turn; }},
          {"unknowns", [](O& o) { o.unknowns = {{"k", 1}}; }}};
}

std::vector<Change> schedule_changes() {
  using O = TrainOptions;
  return {{"path layered", [](O& o) { o.schedule.path = Path::layered; }},
          {"path table", [](O& o) { o.schedule.path = Path::table; }},
          {"style", [](O& o) { o.schedule.style = Style::gpu; }},
          {"products", [](O& o) { o.schedule.products = Products::clblast; }},
          {"launch_rows", [](O& o) { o.schedule.launch_rows = 7; }},
          {"tile_rows", [](O& o) { o.schedule.tile_rows = 5; }},
          {"fuse", [](O& o) { o.schedule.fuse = false; }},
          {"host_layers", [](O& o) { o.schedule.host_layers = {1}; }},
          {"lanes units", [](O& o) { o.schedule.lanes = Lanes::units; }},
          {"lanes rows", [](O& o) { o.schedule.lanes = Lanes::rows; }},
          {"group_size", [](O& o) { o.schedule.group_size = 32; }},
          {"slab_depth", [](O& o) { o.schedule.slab_depth = 8; }},
          {"held_values", [](O& o) { o.schedule.held_values = 1; }}};
}

Network sweep_network() {
  Network network = perceptron({2, 4, 2}, "tanh").build({DType::f64});
  // Huber's loss differs from the squared one only where errors exceed 1, so the outputs start far off.
  network.set_layer_weights(2, {network.layer_weights(2)[0], tensor({1.5, 1.5}, {1, 2}, DType::f64)});
  network.set_labels({.inputs = {"x", "t"}, .targets = {"u", "v"}});
  return network;
}

TrainOptions base_options(std::string_view optimizer, LossKind work) {
  TrainOptions options{names::optimizer(optimizer)};
  if (work == LossKind::huber) options.loss = Loss::huber;
  if (work == LossKind::formula) options.loss_formula = "(y - t)^2 + y^4";
  if (work == LossKind::cross_entropy) options.loss = Loss::cross_entropy;
  if (work == LossKind::binary) options.loss = Loss::binary_cross_entropy;
  return options;
}

/// The weights and the plan as one text, or nothing if the options are refused.
std::optional<std::string> outcome(const TrainOptions& options, LossKind work) try {
  Random random(5);
  const Tensor inputs = tensor(random.reals(400, -4, 4), {200, 2}, DType::f64);
  const Dataset data{inputs, tensor(random.reals(400, 0, 1), {200, 2}, DType::f64)};
  // A step decay shows after ten epochs.
  const FitOptions fit{.epochs = 11};
  if (work == LossKind::population) {
    Population population({sweep_network(), sweep_network()}, Device::host());
    population.fit(data, options, fit);
    return fmt::format("{}", values(population.weights()));
  }
  Trainer trainer(sweep_network(), options, Device::host());
  if (work == LossKind::terms) {
    trainer.fit({{{"d(u,t) - v", "u - x * t"}, {inputs}}}, fit);
  } else if (work == LossKind::own_loss) {
    for (int step = 0; step < 3; ++step) {
      trainer.backward(inputs, trainer.forward(inputs));
      trainer.step({.loss = 1});
    }
  } else {
    trainer.fit(data, fit);
  }
  return fmt::format("{}\n{}", trainer.network().flat().weights, trainer.plan());
} catch (const Error&) {
  return std::nullopt;
}

/// Whether the change asks for what is so in any case.
bool is_so_already(const Change& change, const TrainOptions& base, const std::string& plan, LossKind work) {
  const std::string_view name = change.name;
  TrainOptions changed = base;
  change.apply(changed);
  if (name.starts_with("loss ")) return changed.loss == base.loss;
  if (name.starts_with("lanes")) return has(plan, "a row in each lane") == (name == "lanes rows");
  // The caller of `step` makes the batches, and this network has no dropout for the seed to draw.
  return work == LossKind::own_loss && (name == "batch" || name == "shuffle" || name == "seed");
}

}  // namespace

TEST_CASE("each option changes the result or the plan, or is refused") {
  std::size_t refused = 0;
  std::size_t used = 0;
  for (const std::string_view optimizer : names::optimizers) {
    for (const LossKind work :
         {LossKind::squared, LossKind::huber, LossKind::formula, LossKind::cross_entropy, LossKind::binary,
          LossKind::terms, LossKind::own_loss, LossKind::population}) {
      const TrainOptions base = base_options(optimizer, work);
      const std::optional<std::string> plain = outcome(base, work);
      // Adam can do every kind of work, so the sweep cannot pass by refusing everything.
      CHECK((plain || optimizer != "adam"));
      if (!plain) continue;
      std::vector<Change> changes = option_changes();
      // A population does not show its plan.
      if (work != LossKind::population) std::ranges::copy(schedule_changes(), std::back_inserter(changes));
      for (const Change& change : changes) {
        if (is_so_already(change, base, *plain, work)) continue;
        TrainOptions options = base;
        change.apply(options);
        const std::optional<std::string> changed = outcome(options, work);
        ++(changed ? used : refused);
        CHECK_MESSAGE((changed != plain), std::string(change.name), " with ", std::string(optimizer),
                      " on work ", static_cast<int>(work));
      }
    }
  }
  MESSAGE(used, " used, ", refused, " refused");
}

TEST_CASE("each field of a schedule changes an OpenCL plan, or is refused") {
  const Network network = perceptron({8, 40, 40, 2}, "tanh").build();
  for (const Device& device : {opencl_devices()[0], posing_gpu()}) {
    const std::string plain = Trainer(network, {}, device).plan();
    for (const Change& change : schedule_changes()) {
      const std::string_view name = change.name;
      if (is_so_already(change, {}, plain, LossKind::squared) ||
          (name == "style" && has(plain, "GPU schedule")))
        continue;
      TrainOptions options;
      change.apply(options);
      try {
        CHECK_MESSAGE(Trainer(network, options, device).plan() != plain, std::string(name));
      } catch (const UsageError& error) {
        CHECK(has(error.what(), std::string(name.substr(0, name.find(' ')))));
      }
    }
  }
}

TEST_CASE("evaluators and populations refuse a schedule that their device cannot follow") {
  const Schedule for_gpu{.group_size = 64};
  check_error([&] { Evaluator(line_network(), Device::host(), for_gpu); }, {"`group_size`", "gpu"});
  check_error([&] { Population({line_network()}, Device::host(), {.style = Style::gpu}); },
              {"`style`", "host"});
  const Network images = Network::input({1, 4, 4}).convolution(2, {.size = 3}).build();
  CHECK(has(Evaluator(images, Device::host(), {.lanes = Lanes::rows}).plan(), "ignored  `lanes`"));
}
