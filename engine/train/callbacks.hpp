#pragma once

#include "core/float_environment.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet {

/// Calls `fit` in the default floating-point environment, with callbacks that run in the caller's own.
template <class Fit>
Progress fit_in_default_floats(const FitOptions& options, const Fit& fit) {
  DefaultFloats floats;
  const auto relayed = [&](const Callback& callback) -> Callback {
    if (!callback) return {};
    return [&](const Progress& progress) { return floats.as_caller([&] { return callback(progress); }); };
  };
  FitOptions own = options;
  own.on_epoch = relayed(options.on_epoch);
  own.on_progress = relayed(options.on_progress);
  return fit(own);
}

}  // namespace flatnet
