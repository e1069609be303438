#pragma once

#include "flatnet/trainer.hpp"
#include "ranks/shard.hpp"

/// What a trainer refuses. Each throws an error that names the cause.
namespace flatnet {

void check_options(const Network& network, const TrainOptions& options);
void check_state(const TrainerState& state, std::size_t weights, std::size_t unknowns);
void check_data(const char* operation, const Network& network, const Dataset& data);
/// These two look at the values, of targets that hold classes and of inputs that go straight to an embedding.
void check_class_numbers(const char* operation, const Network& network, const Tensor& targets,
                         const Shard& shard);
void check_embedded_numbers(const char* operation, const Network& network, const Tensor& inputs,
                            const Shard& shard);

/// Ranks that differ in these would wait for each other for ever, or sum gradients that do not belong
/// together.
void check_ranks_agree(const char* operation, const Network& network, std::size_t members,
                       const TrainOptions& options, const TrainerState& state, const FitOptions& fit,
                       std::span<const Term> terms = {});

/// Throws unless this rank has the weights of the first.
void check_ranks_start_alike(Ranks& ranks, std::span<const double> weights);

}  // namespace flatnet
