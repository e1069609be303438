// Prepares a run of `flatnet solve` from the terms' files of points.
#pragma once

#include "commands.hpp"
#include "internal.hpp"

namespace flatnet::cli {

/// The leader calls `term_start`, which reads the terms' points, surveys them and distributes them. Meanwhile
/// each other rank calls `receive_terms`.
TrainStart term_start(const Options& options);
std::vector<Term> receive_terms(const Options& options);

}  // namespace flatnet::cli
