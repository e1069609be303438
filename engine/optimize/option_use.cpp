#include "optimize/option_use.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "optimize/minimizer.hpp"
#include "schedule/tuning.hpp"

namespace flatnet {
namespace {

/// Calls `visit(name, field, reason)` for each field that can have no effect, whatever the data.
template <class Visit>
void for_each_idle_option(const TrainOptions& options, const Visit& visit) {
  using Self = TrainOptions;
  const std::string_view optimizer = names::of(names::optimizers, options.optimizer.index());
  const bool minimizes = is_minimizer(options.optimizer);
  const std::string own_steps =
      fmt::format("{} chooses its own steps{}", optimizer, minimizes ? ", on all the rows" : "");
  if (minimizes && options.batch != full_batch) visit("batch", &Self::batch, own_steps);
  if (minimizes) visit("shuffle", &Self::shuffle, own_steps);
  if (!uses_seed(options))
    visit("seed", &Self::seed, own_steps + ", and the starting weights have a seed of their own");
  if (!follows_rate(options.optimizer)) {
    visit("rate_decay", &Self::rate_decay, own_steps);
    visit("warmup_steps", &Self::warmup_steps, own_steps);
    visit("clip_norm", &Self::clip_norm, own_steps);
  }
  if (std::holds_alternative<Manhattan>(options.optimizer))
    visit("clip_norm", &Self::clip_norm, "manhattan goes by the gradient's signs alone");
  if (options.rate_decay != RateDecay::step) {
    visit("decay_epochs", &Self::decay_epochs, "it needs `rate_decay` step");
    visit("decay_factor", &Self::decay_factor, "it needs `rate_decay` step");
  }
  if (options.loss != Loss::huber) visit("huber_delta", &Self::huber_delta, "it needs `loss` huber");
  if (!options.ranks) visit("sharding", &Self::sharding, "it needs `ranks`");
}

void refuse_if(bool is_given, std::string_view name, std::string_view reason) {
  if (is_given) fail<UsageError>("`{}` would have no effect: {}", name, reason);
}

void refuse_data_set_options(const TrainOptions& options, std::string_view reason) {
  refuse_if(!options.class_weights.empty(), "class_weights", reason);
  refuse_if(options.patience > 0, "patience", reason);
  refuse_if(options.validation_share > 0, "validation_share", reason);
}

}  // namespace

bool follows_rate(const Optimizer& optimizer) {
  return !is_minimizer(optimizer) && !std::holds_alternative<Rprop>(optimizer) &&
         !std::holds_alternative<IRprop>(optimizer);
}

bool uses_seed(const TrainOptions& options) {
  return !is_minimizer(options.optimizer) || options.validation_share > 0;
}

void check_options_apply(const TrainOptions& options) {
  const TrainOptions defaults;
  for_each_idle_option(options, [&](const char* name, auto field, std::string_view reason) {
    refuse_if(options.*field != defaults.*field, name, reason);
  });
}

void reset_idle_options(TrainOptions& options) {
  const TrainOptions defaults;
  for_each_idle_option(options, [&](const char* /*name*/, auto field, std::string_view /*reason*/) {
    options.*field = defaults.*field;
  });
}

void check_options_suit_terms(const TrainOptions& options, bool loss_was_given) {
  refuse_data_set_options(options, "it is for a data set, not for terms");
  refuse_if(loss_was_given && options.loss != Loss::mean_squared,
            options.loss == Loss::formula ? "loss_formula" : "loss", "terms are always mean squares");
}

void check_options_suit_step(const TrainOptions& options, const StepOptions& step, bool has_fitted) {
  refuse_if(options.rate_decay != RateDecay::constant, "rate_decay",
            "`step` counts no epochs; give it a `rate_share` instead");
  refuse_if(step.rate_share != 1 && !follows_rate(options.optimizer), "rate_share",
            "the RPROPs choose their own steps");
  if (has_fitted) return;
  const char* const own_loss = "it is for `fit`, and `step` follows a loss of your own";
  refuse_data_set_options(options, own_loss);
  refuse_if(options.loss != Loss::automatic && options.loss != Loss::mean_squared,
            options.loss == Loss::formula ? "loss_formula" : "loss", own_loss);
}

bool needs_opencl(const Schedule& schedule) {
  return schedule.path == Path::table || schedule.style != Style::automatic ||
         schedule.products == Products::clblast || schedule.group_size != 0 || schedule.slab_depth != 0 ||
         schedule.held_values != 0;
}

void check_schedule_applies(const Schedule& schedule, std::span<const Device> devices) {
  if (schedule == Schedule{}) return;
  bool opencl = false;
  bool gpu_style = false;
  bool cpu_style = false;
  for (const Device& given : devices) {
    // Unless the schedule needs OpenCL, `auto` may well choose the host.
    const Device device =
        !given.is_auto() ? given : Device::named(needs_opencl(schedule) ? "opencl" : "host");
    opencl |= device.info().kind != DeviceKind::host;
    (style_for(device.info(), schedule) == Style::gpu ? gpu_style : cpu_style) = true;
  }
  const char* const on_host = "it is for OpenCL devices, not for the host";
  refuse_if(!opencl && schedule.style == Style::gpu, "style", on_host);
  refuse_if(!opencl && schedule.products == Products::clblast, "products", on_host);
  const char* const for_groups = "it is for an OpenCL device with `style` gpu";
  refuse_if(!gpu_style && schedule.group_size != 0, "group_size", for_groups);
  refuse_if(!gpu_style && schedule.slab_depth != 0, "slab_depth", for_groups);
  refuse_if(!gpu_style && schedule.held_values != 0, "held_values", for_groups);
  refuse_if(!cpu_style && schedule.lanes == Lanes::rows, "lanes", "it is for the host, or for `style` cpu");
  const bool may_fuse =
      schedule.path == Path::fused || (schedule.path == Path::automatic && schedule.host_layers.empty() &&
                                       schedule.products != Products::clblast);
  refuse_if(!may_fuse && schedule.lanes == Lanes::rows, "lanes", "it is for the fused path");
  refuse_if(!may_fuse && schedule.tile_rows != 0, "tile_rows", "it is for the fused path");
  refuse_if(schedule.lanes == Lanes::rows && schedule.tile_rows != 0, "tile_rows",
            "with a row in each lane, the vectors' width decides the tile");
}

}  // namespace flatnet
