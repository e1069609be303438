// PyTorch's exporters merge tensors that are only equal, and work out constants such as softplus(W) in
// advance. They leave enough notes in the file to tell what the module had.
#pragma once

#include "formats/onnx/model.hpp"

namespace flatnet::onnx {

/// What the exporter has written beside the graph. The older exporter gives only its name.
struct ExporterNotes {
  std::string producer{};
  /// A line for each of the module's tensors, such as: b_mean: BUFFER target='mean'.
  std::string signature{};
  /// For each initialiser that was computed in advance, its sources, such as: ['l.weight', 'mask'].
  std::map<std::string, std::string> folded_from{};
};

/// Gives merged tensors their own names again, and fills in the model's parameters, buffers and folded
/// tensors.
void restore_module_tensors(Model& model, const ExporterNotes& notes, Budget& budget);

/// Returns the module's name for a `kind` of tensor, such as weight_ih, of a recurrent node of the older
/// exporter, or "". That exporter keeps only the node's name: /rnn/LSTM_1 has rnn.weight_ih_l1.
std::string module_layer_name(const Node& node, const std::string& kind);

}  // namespace flatnet::onnx
