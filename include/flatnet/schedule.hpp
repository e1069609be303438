// Settings that force how a network's work is laid out on a device. They affect speed, and most programs
// leave them at their defaults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace flatnet {

/// How a network's layers become launches.
enum class Path : std::uint8_t {
  automatic,
  fused,    ///< A tile of rows goes through every layer in one launch.
  layered,  ///< A launch for each step, for wide layers and images.
  table,    ///< OpenCL only: one program interprets the network's arrays, whatever the widths.
};

/// Which kind of processor the OpenCL kernels are laid out for. Either runs on any OpenCL device.
enum class Style : std::uint8_t { automatic, cpu, gpu };

/// What multiplies matrices on OpenCL's layered path and in `ops::gemm`.
enum class Products : std::uint8_t { automatic, generated, clblast };

/// What a vector holds in a CPU's fused tile: neighbouring units of one row, or one unit of neighbouring
/// rows.
enum class Lanes : std::uint8_t { automatic, units, rows };

/// A field that is `automatic` or 0 is chosen from the device and the network. All schedules give the same
/// numbers within rounding. If every field is at its default, a schedule that `flatnet tune` has found is
/// used instead.
struct Schedule {
  Path path = Path::automatic;
  Style style = Style::automatic;
  Products products = Products::automatic;
  std::size_t launch_rows = 0;  ///< The most rows in one launch.
  std::size_t tile_rows = 0;    ///< The rows in a fused tile of `Lanes::units`.
  bool fuse = true;             ///< Whether biases, activations and pools merge into their neighbours.
  std::vector<std::size_t> host_layers{};  ///< Layers to run on the host. Implies the layered path.
  Lanes lanes = Lanes::automatic;
  std::size_t group_size = 0;  ///< The most work-items in a group of the GPU style.
  /// How much of a product's K dimension such a group stages at a time, at most.
  std::size_t slab_depth = 0;
  /// The most values of the gradient that each of its work-items keeps in registers. 1 keeps none.
  std::size_t held_values = 0;

  bool operator==(const Schedule&) const = default;
};

}  // namespace flatnet
