// Lays a graph's inputs out as a network's input row, its states and its constants.
#pragma once

#include "formats/onnx/call.hpp"

namespace flatnet::onnx {

/// The axes of an input that reach a recurrent operator or a loop as its rows and as its steps, if any do.
struct InputAxes {
  std::size_t rows = none;
  std::size_t time = none;
  bool has_tokens = false;  ///< It has three axes, and a product works along the last.
};

/// Follows the axes of each input through the nodes, by the input's name. The result is only a guess at what
/// the graph means. The import checks each node whatever the guess is, so a bad one cannot give wrong values.
std::map<std::string, InputAxes> guess_input_axes(const Model& model, const std::vector<const Node*>& nodes);

/// Whether the first input could be [tokens, rows, features], since its count of tokens would then be known.
bool may_start_with_tokens(const Model& model, const LoadOptions& options);

/// Whether a graph has the nodes of a delay or a causal convolution, so that its input may be a window of
/// [rows, steps, values] although no recurrent operator says so.
bool may_look_back(const Model& model);

class Inputs {
 public:
  /// Leaves among the model's inputs only those that make up the network's input row.
  Inputs(Model& model, const std::vector<const Node*>& nodes, const LoadOptions& options, bool has_attention,
         bool tokens_first);

  /// Takes the axis after the rows to be the steps. It throws if the steps are known, or cannot be there.
  void assume_window();
  /// The batch size in the file's shapes, or 0 if it is dynamic.
  [[nodiscard]] std::size_t batch() const { return batch_; }
  /// The shape of the network's input. Several inputs of the graph lie side by side in one row.
  [[nodiscard]] Shape shape() const;
  /// Makes each input of the graph a value that nodes can read, and returns the ports of those in the row.
  std::vector<flatnet::Port> bind(Context& context);
  /// Makes each state remember its output, once all the nodes are imported.
  void feed_states_back(Context& context) const;

 private:
  struct Input {
    Port port;
    InputAxes axes{};
    Dims dims{};  ///< As one row sees it.
    Rows state{};
  };

  void find_rows(Input& input, bool leads);
  void bind_constant(Context& context, const Port& port) const;
  [[nodiscard]] bool is_window() const;

  const LoadOptions& options_;
  std::size_t batch_ = 0;
  bool is_recurrent_ = false;
  bool has_attention_;
  std::vector<Input> row_;
  std::vector<Input> states_;
  std::vector<Port> constants_;
};

}  // namespace flatnet::onnx
