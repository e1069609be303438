#pragma once

#include "flatnet/trainer.hpp"

namespace flatnet::cli {

/// Whether the rows are enough to hold some out, and the work is little enough to do several times.
bool suits_decay_search(const Network& network, std::size_t rows);

/// How much weight decay suits a small table depends on its noise, so this tries some on held-out rows. It
/// returns `options`' AdamW with the best.
AdamW search_decay(const Network& network, const Dataset& data, TrainOptions options, std::size_t epochs);

}  // namespace flatnet::cli
