// The sizes at which the planner chooses differently. The numbers that follow from a device's properties are
// in `Tuning`.
#pragma once

#include <cstddef>

namespace flatnet::thresholds {

inline constexpr std::size_t kibibyte = 1024;
inline constexpr std::size_t mebibyte = 1024 * kibibyte;

// Fusion

/// A longer formula would no longer keep its values in registers, or in the first-level cache on the host.
inline constexpr std::size_t fused_nodes = 256;
/// How many steps are searched for one that can take a map, from the first at which its operands exist.
inline constexpr std::size_t fusion_reach = 4;

// Sequences

/// On a CPU, a batch of up to so many rows works on whole sequences if it has no recurrence. A longer batch
/// fills the lanes with its rows, and a loop then keeps each step in the cache.
inline constexpr std::size_t few_windows = 8;
/// Any batch does so if a loop would keep more values than this for a row, since a tile then overflows the
/// cache.
inline constexpr std::size_t looped_values = 8192;
inline constexpr std::size_t looped_training_values = 2048;
/// For fewer steps, a generated loop is faster even on one row.
inline constexpr std::size_t whole_sequence_steps = 8;
/// The longest K dimension that the host sums in one pass.
inline constexpr std::size_t pass_depth = 1024;
/// The host sums a slice of up to this many elements without compensation for rounding.
inline constexpr std::size_t longest_plain_sum = 256;

// Paths

/// Each group of a CPU's fused path reads all the weights for every tile, and has its own gradient of them.
inline constexpr std::size_t fused_cpu_weights = std::size_t{1} << 20;
/// More weights are repaid if a row has so many operations for each, as it has with convolutions.
inline constexpr double fused_flops_per_weight = 8;
/// The widest layer that a GPU fuses when it evaluates.
inline constexpr std::size_t fused_gpu_units = 128;
/// A wider layer's gradient no longer fits a group's registers.
inline constexpr std::size_t fused_gpu_training_units = 64;
inline constexpr std::size_t fused_gpu_least_rows = 16;
/// The list of a fused kernel's calls must fit a GPU's constant memory.
inline constexpr std::size_t fused_gpu_steps = 512;
/// The narrowest product that the host multiplies in blocks in training.
inline constexpr std::size_t blocked_side = 64;
/// The indexes that fit the 64 KiB of constant memory which every OpenCL device has, with some to spare.
inline constexpr std::size_t constant_indexes = 12 * kibibyte;

/// Lookup entries of up to so many features are too short for vectors of their own.
inline constexpr std::size_t narrow_features = 4;

// Launches

/// The scratch of one call. A CPU's is small, to stay near its caches.
inline constexpr std::size_t cpu_scratch_bytes = 32 * mebibyte;
inline constexpr std::size_t gpu_scratch_bytes = 256 * mebibyte;
/// The work for each compute unit that even a weak GPU finishes well within a display watchdog's two seconds.
inline constexpr double launch_flops = 5e8;
/// The interpreter takes about so many times as long as generated code.
inline constexpr double interpreter_slowness = 10;

/// Rows on the host pass to a GPU in pieces of about this size. A job below the least size is copied in one
/// blocking call. A piece above the greatest size would pin too much memory.
inline constexpr std::size_t streamed_bytes = 4 * mebibyte;
inline constexpr std::size_t least_streamed_bytes = 256 * kibibyte;
inline constexpr std::size_t most_streamed_bytes = 32 * mebibyte;

// Tiles

inline constexpr std::size_t cpu_tile_rows = 48;
/// A gradient, and weights that overflow the nearer caches, are visited once for each tile, so such plans get
/// a longer tile.
inline constexpr std::size_t cpu_long_tile_rows = 96;
inline constexpr std::size_t cached_weight_bytes = 256 * kibibyte;
inline constexpr std::size_t most_tile_rows = 4096;
inline constexpr std::size_t cpu_tile_bytes = 8 * mebibyte;
/// A tile of whole sequences has many rows for its products even with one window, so it can be this small.
inline constexpr std::size_t sequence_tile_bytes = 512 * kibibyte;
/// A shorter row is not worth a call of its own for each step.
inline constexpr std::size_t by_row_width = 1024;

// A row in each lane

/// The layout is chosen only up to so many values in a row of the whole network.
inline constexpr std::size_t lane_network_values = 4096;
/// A wider layer fills its own vectors well. It is the widest in a loop over time on OpenCL.
inline constexpr std::size_t lane_units = 128;
/// The widest layers in a loop on the host, and in one with a short batch.
inline constexpr std::size_t wide_lane_units = 256;
inline constexpr std::size_t lane_units_for_few_windows = 80;
/// A very long window would make this layout's tile, which cannot shrink, larger than this.
inline constexpr std::size_t lane_tile_values = 64 * mebibyte;
/// Transposing one input of a wide row takes as long as so many operations more than reading it in place.
inline constexpr double transposing_flops = 12;
/// With fewer rows for each group, packing the weights for the other layout would take much of a training
/// step.
inline constexpr std::size_t short_batch_rows = 512;
/// Up to this many weights, or above this share of padding, the layout pays for any batch.
inline constexpr std::size_t lane_training_weights = 4096;
inline constexpr double lane_padded_share = 0.05;

// Few rows of many weights

/// From this size, a dense layer's single row leaves out the weights of its zero inputs.
inline constexpr std::size_t skipping_weight_bytes = 32 * kibibyte;
/// From this size, the weights of all the dense layers overflow a core's cache, and the threads share them.
inline constexpr std::size_t shared_weight_bytes = 512 * kibibyte;
inline constexpr std::size_t shared_rows_per_thread = 16;
/// The fewest weights of a layer that are worth a thread of their own in training.
inline constexpr std::size_t owned_weights = 8 * kibibyte;
/// In training, the layered path passes values between the cores, and the fused path passes weights. The
/// layered path is faster from so many weights for each value of a batch.
inline constexpr std::size_t layered_weights_per_value = 3;

// Sharing the work

/// Gradient copies are worth memory only up to a point: each is read and cleared at every step.
inline constexpr std::size_t gradient_copy_bytes = 64 * mebibyte;
inline constexpr std::size_t gradient_chunks = 128;
/// With spare parts a faster core takes more of them. Each part has a gradient copy, which must then be
/// small.
inline constexpr std::size_t parts_per_group = 4;
inline constexpr std::size_t spare_part_gradient_bytes = 64 * kibibyte;
inline constexpr std::size_t spare_part_rows = 512;
/// The work that is worth waking a thread for.
inline constexpr double thread_flops = 5e5;
/// A call with less work may be faster on one thread all the same, if the cores are far apart or asleep.
inline constexpr double brief_call_flops = 5e7;
/// The same for separate rows, whose threads meet only once and not after each step.
inline constexpr double brief_rows_flops = brief_call_flops / 8;
/// The least `Step::row_work` that repays handing part of one image to another core: a few microseconds.
inline constexpr std::size_t image_share_work = 50000;
/// This replaces `thread_flops` for OpenCL on a CPU, where one group could take many training steps in one
/// launch, and several groups need up to three launches for each step.
inline constexpr double cpu_launches_flops = 3e6;
/// A group's work must repay passing its gradient copy between cores. It takes so many operations for each
/// weight and each byte of a vector.
inline constexpr std::size_t copy_flops = 2;

// A GPU's groups

inline constexpr std::size_t gpu_group_size = 256;
/// More would leave room for only one group on a compute unit.
inline constexpr std::size_t gpu_local_bytes = 48 * kibibyte;
inline constexpr std::size_t slab_depth = 64;
/// A fused tile with more steps runs them from a list, so that the driver compiles each kind of step once.
inline constexpr std::size_t written_out_steps = 64;
inline constexpr std::size_t gpu_tile_rows = 256;
/// The time to move one value between a tile and global scratch, in the unit of `block_cost`.
inline constexpr double spill_cost = 0.25;
/// The rows for which blocks are shaped where the batch is not known.
inline constexpr std::size_t typical_gpu_rows = 4096;
/// Below this batch, a part of the rows must repay its own copy of the gradient. From it on, the parts fill
/// the device.
inline constexpr std::size_t large_batch_rows = 1024;
inline constexpr std::size_t small_batch_part_rows = 32;
inline constexpr std::size_t large_batch_part_rows = 16;
/// The work that one compute unit does in the time of a launch.
inline constexpr double one_group_flops = 1e6;

// A GPU's layered launches

/// The widest rows that one group takes through several steps, with a product among the steps and without
/// one.
inline constexpr std::size_t chained_product_width = 512;
inline constexpr std::size_t chained_width = 16384;
/// Every device allows so many tiles of rows along the grid's second axis.
inline constexpr std::size_t launch_tiles = 32768;
/// These keep a kernel's arguments within the 1024 bytes that every device allows.
inline constexpr std::size_t launch_steps = 32;
inline constexpr std::size_t launch_slots = 56;
inline constexpr std::size_t launch_gradient_steps = 16;
/// Chunks of a gradient up to this many values in all take less time than the launch that merges them.
inline constexpr std::size_t free_chunk_values = 128 * kibibyte;

}  // namespace flatnet::thresholds
