// Checks of the rows that a caller gives to an evaluator, a trainer or a population. Each throws an error
// whose message starts with `operation`, the name of the public call.
#pragma once

#include "flatnet/network.hpp"
#include "ranks/shard.hpp"

namespace flatnet {

/// Returns a tensor's extent for a message, or "missing" if the tensor is undefined.
std::string extent_text(const Tensor& tensor);

void check_inputs(const char* operation, const Network& network, const Tensor& inputs);
/// Checks a tensor that must have the outputs' extent. `role` names the tensor in the message.
void check_outputs(const char* operation, const char* role, const Network& network, const Tensor& inputs,
                   const Tensor& outputs);
/// Checks the extent and the type of a tensor that the caller gave to receive a result.
void check_result(const char* operation, const char* role, const Tensor& result, Extent needed, DType type);
/// Checks the extents of the inputs, the targets and the row weights, but not their values.
void check_data(const char* operation, const Network& network, const Dataset& data);

/// Returns the data with 0 in place of the targets of each step of a sequence that has the weight 0. Padding
/// may hold anything there, such as NaN or the class -100. The data must have passed `check_data`.
Dataset with_padding_cleared(const Network& network, Dataset data);
/// If the targets are class numbers, checks that each number stands for an output.
void check_class_numbers(const char* operation, const Network& network, const Tensor& targets,
                         const Shard& shard);
/// Checks that each input which goes straight to an embedding is the number of one of its entries.
void check_embedded_numbers(const char* operation, const Network& network, const Tensor& inputs,
                            const Shard& shard);

}  // namespace flatnet
