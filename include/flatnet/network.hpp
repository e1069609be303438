// `Network`, a model's layers with their weights, and `NetworkBuilder`, which makes one layer by layer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <utility>
#include "flatnet/export.h"
#include "flatnet/flat_network.hpp"
#include "flatnet/labels.hpp"
#include "flatnet/origin.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

/// Maps the values of channel c to (value - subtract[c]) * multiply[c].
struct Scaling {
  std::vector<double> subtract;
  std::vector<double> multiply;
};

enum class Bias : bool { no, yes };

/// How a dense or convolution layer's weights are initialised: uniformly, with the variance of the named
/// method, and with biases of 0. `automatic` chooses by the activation.
enum class Start : std::uint8_t { automatic, glorot, he, lecun, zeros };

/// Named numbers that formulas may use beside a network's outputs.
using Unknowns = std::vector<std::pair<std::string, double>>;

/// The lowest and the highest value of each input in training. Both lists are empty if that is not known.
struct InputRange {
  std::vector<double> lowest{};
  std::vector<double> highest{};

  bool operator==(const InputRange&) const = default;
};

struct BuildOptions {
  DType precision = DType::f32;
  std::uint64_t seed = 1;          ///< Of the starting weights.
  Start start = Start::automatic;  ///< For the layers that have none of their own.
};

/// How a recurrent layer goes through its sequence.
struct Recurrence {
  bool reverse = false;  ///< From the last step to the first. The outputs keep the order of the inputs.
  bool bidirectional =
      false;  ///< Both ways, each with its own weights. A step has the forward outputs first.
  /// Names the layer, itself no sequence, whose values are the first state. By default the state starts at 0.
  /// An LSTM's state is h and then c. With two directions, the forward state comes first.
  std::string start{};
  /// Only where the current layer is no sequence: the steps to take. Each step then gets that layer's values.
  std::size_t steps = 0;
};

/// What each step of a sequence attends to.
struct Attention {
  bool causal = false;  ///< A step sees only itself and the earlier steps.
  /// Names a layer that has a value for each key, or for each query and key. A key is hidden where that value
  /// is 0.
  std::string mask{};
  /// Names another sequence, which gives the keys and the values. By default the sequence attends to itself.
  std::string context{};
};

class NetworkBuilder;

/// A checked `FlatNetwork` with its labels. It is a plain value in host memory. Evaluators and trainers keep
/// their own copy, which later changes do not reach.
class FLATNET_API Network {
 public:
  /// Starts a network of flat rows, or of images.
  static NetworkBuilder input(std::size_t width);
  static NetworkBuilder input(Shape shape);
  /// Starts a network whose rows are [step][value].
  static NetworkBuilder sequence(std::size_t steps, std::size_t values);

  /// `layers` starts with the input layer, and `weights` is as in `flat()`. Throws if they disagree.
  Network(Shape input, std::vector<Layer> layers, std::vector<double> weights, DType precision);

  [[nodiscard]] const FlatNetwork& flat() const { return flat_; }
  [[nodiscard]] const Labels& labels() const { return labels_; }
  [[nodiscard]] std::size_t inputs() const { return flat_.layer_counts.front(); }
  [[nodiscard]] std::size_t outputs() const { return flat_.layer_counts.back(); }
  [[nodiscard]] DType precision() const { return flat_.precision; }

  /// A name for each value, from the labels or else by number. The inputs that come from one column of a
  /// table are named as in `colour=red` and `age:gap`. A classifier's outputs are named as in `p_cat`.
  [[nodiscard]] std::vector<std::string> input_names() const;
  [[nodiscard]] std::vector<std::string> output_names() const;

  /// The first two throw if a weight or an unknown is too large for float32, or if a positive layer would get
  /// a negative weight. They then change nothing.
  void set_weights(std::vector<double> weights);  ///< All of them, which it rounds to the precision.
  void set_precision(DType precision);            ///< `f32` rounds the weights.
  void set_labels(Labels labels);                 ///< Throws if a list has the wrong length.

  /// Freezes exactly these layers, numbered as in `summary`, so that training leaves them as they are. Model
  /// files remember which layers are frozen.
  void set_frozen(const std::vector<std::size_t>& layers);
  /// Returns copies of a layer's weights, in float64 on the host. A dense or convolution layer has a matrix
  /// with a column for each unit, and then any biases as a row. An encoding has one matrix. Other layers have
  /// a row of factors or the like for each kind of weight.
  [[nodiscard]] std::vector<Tensor> layer_weights(std::size_t layer) const;
  void set_layer_weights(std::size_t layer, const std::vector<Tensor>& weights);
  /// Returns a builder with the layers up to this one and their weights, as for adding a new head. The inputs
  /// keep their labels.
  [[nodiscard]] NetworkBuilder up_to(std::size_t layer) const;

  /// Returns the unknowns that training has found. Model files keep them.
  [[nodiscard]] const Unknowns& unknowns() const { return unknowns_; }
  void set_unknowns(Unknowns unknowns);  ///< Throws unless the names are distinct and the values finite.

  /// Training widens the range to take in its rows, unless those are sparse or have over 4,096 inputs. Model
  /// files keep the range.
  [[nodiscard]] const InputRange& input_range() const { return input_range_; }
  void set_input_range(InputRange range);  ///< Throws unless it is empty, or finite and complete.
  /// Whether an input of this row is NaN, or lies further outside its range than `margin` times the range's
  /// width. Throws if the network has no range.
  [[nodiscard]] bool is_outside(std::span<const float> row, double margin = 0) const;
  [[nodiscard]] bool is_outside(std::span<const double> row, double margin = 0) const;

  /// Empty unless it was imported from ONNX. Model files keep it.
  [[nodiscard]] const Origin& origin() const { return origin_; }
  void set_origin(Origin origin);  ///< Throws unless it fits the layers.
  /// The present weights as the imported file's own tensors. Throws if a layer that is not frozen has weights
  /// for which the file has no place.
  [[nodiscard]] std::vector<NamedWeights> named_weights() const;

  /// A table of the layers, for people.
  [[nodiscard]] std::string summary() const;

  /// For the engine's own use. The network needs `set_weights` before it can be computed or saved again.
  [[nodiscard]] std::vector<double> take_weights() { return std::move(flat_.weights); }
  /// Returns a copy that is as `take_weights` would leave this network.
  [[nodiscard]] Network without_weights() const;
  /// Like `take_weights`, for a part of the weights. The others can still be read.
  void discard_weights(Range part);

 private:
  Network() = default;

  FlatNetwork flat_;
  Labels labels_;
  Unknowns unknowns_;
  InputRange input_range_;
  Origin origin_;
};

/// Each call appends a layer that reads the current one, and throws if that layer is impossible.
class FLATNET_API NetworkBuilder {
 public:
  explicit NetworkBuilder(Shape input);

  /// The activation `"softmax"` appends a linear layer and a softmax layer.
  NetworkBuilder& dense(std::size_t units, const Activation& activation = {}, Bias bias = Bias::yes);
  NetworkBuilder& convolution(std::size_t filters, const Window& window, const Activation& activation = {},
                              std::size_t groups = 1, Bias bias = Bias::yes);
  /// Each input pixel adds a window to the result, and the stride is the distance between those windows. The
  /// padding is cut off the result. "Same" padding gives side * stride pixels.
  NetworkBuilder& transposed_convolution(std::size_t filters, const Window& window,
                                         const Activation& activation = {}, std::size_t groups = 1,
                                         Bias bias = Bias::yes, Pair output_padding = 0);
  NetworkBuilder& upsample(Pair factor, Interpolation how = Interpolation::nearest);
  NetworkBuilder& activation(const Activation& activation);
  NetworkBuilder& softmax(Axis axis = Axis::channels);
  NetworkBuilder& log_softmax(Axis axis = Axis::channels);
  NetworkBuilder& max_pool(const Window& window);
  NetworkBuilder& average_pool(const Window& window, CountPadding count = CountPadding::no);
  NetworkBuilder& global_max_pool();
  NetworkBuilder& global_average_pool();
  NetworkBuilder& flatten();
  NetworkBuilder& reshape(Shape shape);
  /// Channels x height x width becomes height x width x channels.
  NetworkBuilder& rotate();
  /// In training, zeroes this share of the values and divides the rest by 1 - rate.
  NetworkBuilder& dropout(double rate);
  /// Brings the whole row to mean 0 and variance 1, and then does as `scale_shift`. With an axis it does so
  /// for each line along that axis, with a factor and a shift for each place along it, as PyTorch's
  /// LayerNorm.
  NetworkBuilder& layer_norm(double epsilon = 1e-5, std::optional<Axis> axis = {});
  /// Like `layer_norm`, but it only divides by the root of the mean square, and has no shifts.
  NetworkBuilder& rms_norm(double epsilon = 1e-5, std::optional<Axis> axis = {});
  /// A trained factor and shift for each channel.
  NetworkBuilder& scale_shift();
  /// Appends a frozen scaling. If it is the last layer, training minimises the loss of the unscaled outputs.
  NetworkBuilder& scaling(const Scaling& scaling);
  /// Takes these places along an axis, counted from 0, in any order and as often as they are named.
  NetworkBuilder& select(const std::vector<std::size_t>& places, Axis axis = Axis::channels);
  /// The axis stays, with a length of 1. Without an axis it reduces a sequence's steps, or else the channels.
  NetworkBuilder& reduce(Reduce how, std::optional<Axis> axis = {});

  // These four encode the values at `places`, or without any the whole row. The other values follow the
  // features, unchanged and in order.

  /// Of 1 to 4 coordinates in [0, 1]. It gives [level][feature].
  NetworkBuilder& hash_grid(const HashGrid& grid = {}, const std::vector<std::size_t>& places = {});
  /// Looks up an entry for each whole number from 0, and gives [place][feature]. All the places share the
  /// same entries. Any other number gives NaN.
  NetworkBuilder& embedding(std::size_t entries, std::size_t features,
                            const std::vector<std::size_t>& places = {});
  /// The sine and the cosine of 2^k π x for each k below `count`, as [place][k][sine, cosine].
  NetworkBuilder& frequencies(std::size_t count, const std::vector<std::size_t>& places = {});
  /// `count` sines of 2π x B and then the cosines. B is frozen, and normal with this standard deviation.
  NetworkBuilder& fourier(std::size_t count, double scale = 1, const std::vector<std::size_t>& places = {});

  // On a sequence the layers above work on each step, but `flatten`, `reshape` and `reduce` take in the whole
  // of it, as the global pools do if its steps are flat. The recurrent layers compute what PyTorch's do. Each
  // appends a few ordinary layers, with a dense layer for each gate that reads [the step's values, h].

  /// The gates are in the order input, forget, candidate, output.
  NetworkBuilder& lstm(std::size_t units, const Recurrence& how = {});
  /// The dense layers are the reset gate, the update gate, and the candidate's parts from the values and from
  /// h.
  NetworkBuilder& gru(std::size_t units, const Recurrence& how = {});
  NetworkBuilder& rnn(std::size_t units, const Activation& activation = "tanh", const Recurrence& how = {});
  /// Copies in the layers and the weights of a cell, which maps [a step's values, state] to [the step's
  /// outputs, next state]. If the cell gives only the next state, that is the output too. If the cell reads
  /// only the state, it starts at the current layer, and is rolled out for `how.steps`.
  NetworkBuilder& scan(const Network& cell, std::size_t state, const Recurrence& how = {});
  /// Each step's outputs depend on `size` steps, `dilation` apart, that end at this step. The weights are
  /// [tap][value][filter], with the earliest tap first.
  NetworkBuilder& causal_convolution(std::size_t filters, std::size_t size, const Activation& activation = {},
                                     std::size_t dilation = 1, Bias bias = Bias::yes);
  /// The values of so many steps earlier, or 0 before the sequence began.
  NetworkBuilder& delay(std::size_t steps = 1);
  /// These two take one step of a sequence. A reversed recurrence ends at the first.
  NetworkBuilder& last();
  NetworkBuilder& first();

  /// Multi-head attention, as PyTorch's `MultiheadAttention` computes it. It appends dense layers for the
  /// queries, the keys and the values, an `attention` layer, and a dense layer for the result, all as wide as
  /// the current layer.
  NetworkBuilder& attention(std::size_t heads, const Attention& how = {});
  /// One layer of an encoder, as PyTorch's default `TransformerEncoderLayer` without dropout. It has
  /// attention, and then a dense layer of `inside` units with one back to the width. Each of these two parts
  /// is added to its own input, and followed by a layer norm.
  NetworkBuilder& transformer(std::size_t heads, std::size_t inside, const Activation& activation = "relu",
                              const Attention& how = {});

  /// Any layer. It reads the current one, and then its own `sources`.
  NetworkBuilder& append(Layer layer);

  /// Chooses the starting weights of the latest dense or convolution layer.
  NetworkBuilder& start(Start how);
  /// Keeps the matrix of the latest dense or convolution layer from being negative, as convex and monotone
  /// networks need.
  NetworkBuilder& positive();
  /// Makes the latest layer that has weights use those of a named layer, which must be of the same kind and
  /// size. The activations may differ.
  NetworkBuilder& tie(const std::string& name);

  /// Gives the current layer a new name, for the calls below. The input is named `"input"`.
  NetworkBuilder& name(const std::string& name);
  /// Makes a named layer the current one, to start a branch.
  NetworkBuilder& from(const std::string& name);
  /// These two work element by element, on the current layer and a named one of the same shape.
  NetworkBuilder& add(const std::string& name);
  NetworkBuilder& multiply(const std::string& name);
  /// The matrix product with the named layer. Each channel of the two layers is a matrix of height x width.
  NetworkBuilder& matmul(const std::string& name);
  /// The current layer's channels, then the named layer's.
  NetworkBuilder& concat(const std::string& name);
  /// An element-wise formula in the names of layers, such as `"x * (1 - x) * u"`. Unless a layer has that
  /// name, `x` is the current layer. An axis of length 1 is broadcast to fit the other layers.
  NetworkBuilder& formula(const Activation& formula);

  /// The shape of the current layer.
  [[nodiscard]] Shape shape() const { return shapes_[current_]; }
  /// The current layer is the output. Throws if another leads nowhere, or if the network is too large.
  [[nodiscard]] Network build(const BuildOptions& options = {}) const;

 private:
  friend class Network;
  friend class CellWriter;

  NetworkBuilder& push(Layer layer);
  NetworkBuilder& append_activated(Layer layer, const Activation& activation);
  [[nodiscard]] std::size_t latest_matrix(const char* operation) const;
  [[nodiscard]] std::size_t named(const std::string& name) const;

  std::vector<Layer> layers_;
  std::vector<Shape> shapes_;
  std::map<std::string, std::size_t> names_;
  std::map<std::size_t, std::vector<double>> given_weights_;
  std::map<std::size_t, Start> starts_;
  Labels labels_;
  InputRange input_range_;
  std::size_t current_ = 0;
};

}  // namespace flatnet
