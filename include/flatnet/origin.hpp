// What an imported network remembers of its ONNX file, so that trained weights can go back under their names.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace flatnet {

/// An input or an output of an imported graph. Several lie side by side in a row.
struct Port {
  std::string name;
  std::vector<std::int64_t> dims{};  ///< -1 stands for the rows.
  std::int64_t element = 1;          ///< ONNX's code for its type.
  std::size_t size = 0;              ///< Its values in a row.

  bool operator==(const Port&) const = default;
};

/// A tensor of an imported file, and how a layer stores it.
struct TensorOrigin {
  std::string name{};  ///< Empty if there is none.
  std::vector<std::size_t> dims{};
  std::vector<std::size_t> axes{};  ///< The order in which the layer stores the axes, if it differs.
  /// Unless `whole` is 0, this is only a slice of the named tensor, as the keys' rows are of PyTorch's
  /// in_proj_weight. The tensor is `whole` long in `axis`, and the slice starts there at `start`.
  std::size_t whole = 0;
  std::size_t axis = 0;
  std::size_t start = 0;
  /// If above 1, the first axis counts as two in `axes`: the group, and the place within the group.
  std::size_t groups = 1;

  bool operator==(const TensorOrigin&) const = default;
};

/// A block of a recurrent operator's tensor, which has a line of `columns` values for each unit of one gate.
/// The gate's dense layer holds the block transposed, from its row `row` on. Its biases count as its last
/// row.
struct TensorBlock {
  std::string name{};
  std::vector<std::size_t> dims{};  ///< Those of the whole tensor.
  std::size_t start = 0;            ///< Where the block starts among the tensor's values.
  std::size_t columns = 1;
  std::size_t row = 0;
  /// Empty, unless the layer's bias is the sum of two tensors. The block is then half of it, plus these.
  std::vector<double> offsets{};

  bool operator==(const TensorBlock&) const = default;
};

/// How a layer's weights follow from a file's factors M and shifts t, once its neighbours are folded in. It
/// computes
///     (x * input_factors + input_shifts) M * gains + t * shift_gains + offsets,
/// where M is a matrix or has a factor for each channel. An empty list changes nothing.
struct LayerOrigin {
  std::size_t layer = 0;
  TensorOrigin factors{};
  TensorOrigin shifts{};
  std::vector<double> input_factors{};
  std::vector<double> input_shifts{};
  std::vector<double> gains{};
  std::vector<double> shift_gains{};
  std::vector<double> offsets{};
  std::vector<TensorBlock> blocks{};  ///< A gate of a recurrent cell has these in place of all the above.

  bool operator==(const LayerOrigin&) const = default;
};

/// What a network remembers of the ONNX file that it came from.
struct Origin {
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::vector<LayerOrigin> layers{};
  std::vector<std::string> tensors{};  ///< The names of all the file's weights, used or not.
  /// A sentence for each place where training cannot follow the file. `Network::summary` shows them too.
  std::vector<std::string> notes{};

  bool operator==(const Origin&) const = default;
};

/// A tensor under its name and in its shape in that file.
struct NamedWeights {
  std::string name;
  std::vector<std::size_t> dims;
  std::vector<double> values;
};

}  // namespace flatnet
