#pragma once

#include "commands.hpp"
#include "solve/solve_start.hpp"

namespace flatnet::cli {

/// The start of `solve`. The leader reads the terms' points, surveys them and deals them out, while the
/// others receive theirs.
TrainStart term_start(const Options& options);
std::vector<Term> receive_terms(const Options& options);

}  // namespace flatnet::cli
