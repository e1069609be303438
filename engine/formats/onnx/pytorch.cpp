#include "formats/onnx/pytorch.hpp"

#include <algorithm>
#include <ranges>

#include "core/fail.hpp"

namespace flatnet::onnx {
namespace {

using Texts = std::vector<std::string>;

/// Returns the pieces of a text that start after `opening` and end before one of `closings`.
Texts pieces_of(std::string_view text, char opening, std::string_view closings) {
  Texts pieces;
  for (std::size_t at = text.find(opening); at != std::string_view::npos;) {
    const std::size_t end = std::min(text.find_first_of(closings, at + 1), text.size());
    pieces.emplace_back(text.substr(at + 1, end - at - 1));
    at = text.find(opening, end + 1);
  }
  return pieces;
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

/// Whether a value's name shows that it only rearranges another. The exporter names a value after its
/// operation, as in permute_2, and names the results of its own steps like val_3.
bool names_a_move(const std::string& name) {
  return is_among(name.substr(0, name.find_last_not_of("_0123456789") + 1),
                  {"_to_copy", "_unsafe_view", "clone", "getitem", "numpy_t", "permute", "reshape", "select",
                   "slice", "split", "squeeze", "t", "transpose", "type_as", "unsqueeze", "val", "view"});
}

/// Whether a name is that of a module's attribute, and not one that an exporter has made up.
bool names_attribute(const std::string& name) {
  return name.find_first_of(":/") == std::string::npos &&
         name.find_first_not_of("0123456789") != std::string::npos;
}

/// Whether a name suggests a buffer that standardises data, as x_mean does.
bool names_statistic(const std::string& name) {
  const std::string words = fmt::format("_{}_", last_part(name));
  return std::ranges::any_of(Texts{"_max_", "_mean_", "_min_", "_mu_", "_sigma_", "_std_", "_var_"},
                             [&](const std::string& word) { return words.find(word) != std::string::npos; });
}

/// Whether the older exporter's node `later` is another call of the module of the node `first`. It numbers
/// the later calls of a module, so that /rnn/GRU is followed by /rnn_1/GRU.
bool repeats_call(std::string_view first, std::string_view later) {
  for (std::size_t end = first.find('/'); end != std::string_view::npos; end = first.find('/')) {
    if (!later.starts_with(first.substr(0, end))) return false;
    later.remove_prefix(end);
    if (later.starts_with('_'))
      later.remove_prefix(std::min(later.find_first_not_of("0123456789", 1), later.size()));
    if (!later.starts_with('/')) return false;
    later.remove_prefix(1);
    first.remove_prefix(end + 1);
  }
  return first == later;
}

class Restorer {
 public:
  Restorer(Model& model, Budget& budget) : model_(model), budget_(budget) {}

  void read_signature(std::string_view text) {
    for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
      end = std::min(text.find('\n', start), text.size());
      const std::string_view line = text.substr(start, end - start);
      const Texts quoted = pieces_of(line, '\'', "'");
      if (quoted.empty()) continue;
      const bool is_parameter = line.find(": PARAMETER target=") != std::string_view::npos;
      (is_parameter ? model_.parameters : model_.buffers).insert(quoted[0]);
      of_module_.insert(quoted[0]);
      tensors_[std::string(line.substr(0, line.find(':')))] = quoted[0];
    }
  }

  void read_fold(const std::string& name, const std::string& list) {
    if (!model_.initializers.contains(name) || tensors_.empty() || of_module_.contains(name)) return;
    // Whole numbers come from a parameter's shape, and not from its values.
    if (model_.initializers.at(name).type == Type::integer) return;
    Provenance provenance{.constrained = !names_a_move(name)};
    for (const std::string& source : pieces_of(list, '\'', "'")) {
      if (model_.parameters.contains(source)) {
        provenance.tensors.insert(source);
      } else if (!names_a_move(source)) {
        provenance.constrained = true;
      }
    }
    if (provenance.tensors.empty()) {
      model_.buffers.insert(name);
    } else {
      model_.folded[name] = std::move(provenance);
    }
  }

  /// Gives a node back its own tensors. The newer exporter points all the readers of equal tensors at one of
  /// them, but each node's traced call still names its own.
  void undo_merges(Node& node) {
    Texts arguments = pieces_of(node.traced_call, '%', " ,)]");
    if (arguments.size() < 2) return;
    // The first name is that of the call's result.
    arguments.erase(arguments.begin());
    Texts lost;
    for (std::string& argument : arguments) {
      const auto tensor = tensors_.find(argument);
      if (tensor == tensors_.end()) continue;
      argument = tensor->second;
      if (std::ranges::none_of(node.inputs, [&](const std::string& input) { return holds(input, argument); }))
        lost.push_back(argument);
    }
    std::vector<std::string*> merged;
    for (std::string& input : node.inputs) {
      if (!model_.initializers.contains(input) ||
          (!of_module_.contains(input) && !model_.folded.contains(input)))
        continue;
      const auto is_held = [&](const std::string& argument) { return holds(input, argument); };
      // One node may read a merged tensor twice, as its own and in place of another.
      const bool is_read_before = std::ranges::find(node.inputs, input)->data() != input.data();
      if (std::ranges::none_of(arguments, is_held) || is_read_before) merged.push_back(&input);
    }
    for (std::size_t i = 0; i < merged.size(); ++i) {
      const auto is_alike = [&](const std::string& name) {
        return last_part(name) == last_part(tensor_in(*merged[i]));
      };
      const auto own = lost.size() == merged.size() ? lost.begin() + static_cast<std::ptrdiff_t>(i)
                                                    : std::ranges::find_if(lost, is_alike);
      if (own != lost.end()) {
        split_off(*merged[i], *own);
      } else if (is_filler(node, *merged[i])) {
        const std::string name = *merged[i] + "/constant";
        copy(*merged[i], name);
        model_.buffers.insert(*merged[i] = name);
      }
    }
  }

  /// The newer exporter reorders the gates of a recurrent layer's tensors in advance, with indices that it
  /// may have merged with any equal constant. A tensor that is itself an argument of the call was only moved.
  void free_gates(const Node& node) {
    std::set<std::string> arguments;
    for (const std::string& argument : pieces_of(node.traced_call, '%', " ,)]")) {
      if (tensors_.contains(argument)) arguments.insert(tensors_.at(argument));
    }
    for (auto& [name, provenance] : model_.folded) {
      budget_.spend(1);
      if (name.starts_with("val_") && std::ranges::includes(arguments, provenance.tensors))
        provenance.constrained = false;
    }
  }

  /// Finds the older exporter's unnamed matrices that belong to a copy of another layer, as in a new
  /// TransformerEncoder. Such a layer's bias is a renamed tensor too, and no other layer reads it.
  void find_cloned_layers() {
    std::map<std::string, const Node*> producers;
    std::map<std::string, std::size_t> readers;
    for (const Node& node : model_.nodes) {
      for (const std::string& output : node.outputs) producers[output] = &node;
      for (const std::string& input : node.inputs) ++readers[input];
    }
    const auto producer = [&](const Node& node, std::size_t input, std::string_view op) -> const Node* {
      const auto found = node.inputs.size() == 2 ? producers.find(node.inputs[input]) : producers.end();
      return found != producers.end() && found->second->op == op ? found->second : nullptr;
    };
    for (const Node& node : model_.nodes) {
      const Node* const product = node.op == "Add" ? producer(node, 1, "MatMul") : nullptr;
      if (product != nullptr && product->inputs.size() == 2 && producer(node, 0, "Identity") != nullptr &&
          names_parameter(node.inputs[0]) && readers[node.inputs[0]] == 1)
        of_cloned_layers_.insert(product->inputs[1]);
    }
  }

  /// The newer exporter takes the size of a gate from the shape of the first state. So it lists a learnt
  /// first state among the sources of the gates' tensors, which really hold only the call's last list of
  /// arguments.
  void forget_first_state(const Node& node, const std::vector<Node>& earlier) {
    const Texts lists = pieces_of(node.traced_call, '[', "]");
    if (lists.empty() || node.inputs.size() < 3) return;
    std::set<std::string> weights;
    for (const std::string& argument : pieces_of(lists.back(), '%', " ,")) {
      if (!tensors_.contains(argument)) return;
      weights.insert(tensors_.at(argument));
    }
    const auto gates = std::span(node.inputs).first(std::min<std::size_t>(node.inputs.size(), 4)).subspan(1);
    std::set<std::string> sources(gates.begin(), gates.end());
    budget_.spend(earlier.size());
    for (const Node& each : std::views::reverse(earlier)) {
      if (!each.outputs.empty() && sources.contains(each.outputs[0]))
        sources.insert(each.inputs.begin(), each.inputs.end());
    }
    for (const std::string& source : sources) {
      const auto folded = model_.folded.find(source);
      if (folded == model_.folded.end()) continue;
      std::set<std::string> own = folded->second.tensors;
      std::erase_if(own, [&](const std::string& tensor) { return !weights.contains(tensor); });
      if (!own.empty()) folded->second.tensors = std::move(own);
    }
  }

  /// The older exporter reorders a recurrent layer's tensors anew for each call, and then stores equal
  /// results once. This points a later call of a module at the tensors of its first, and gives any other
  /// module copies.
  void sort_out_calls(Node& node, const std::vector<Node>& earlier) {
    const auto stored = [&](const std::string& name) {
      return aliases_.contains(name) ? aliases_.at(name) : name;
    };
    const std::size_t end = std::min<std::size_t>(node.inputs.size(), 4);
    budget_.spend(earlier.size());
    const auto first = std::ranges::find_if(earlier, [&](const Node& each) {
      bool is_same = each.op == node.op && each.inputs.size() >= end && repeats_call(each.name, node.name);
      for (std::size_t i = 1; i < end && is_same; ++i)
        is_same = stored(each.inputs[i]) == stored(node.inputs[i]);
      return is_same;
    });
    if (first != earlier.end()) node.first_call = first->name;
    for (std::size_t i = 1; i < end; ++i) {
      std::string& input = node.inputs[i];
      if (first != earlier.end()) {
        input = first->inputs[i];
      } else if (aliases_.contains(input)) {
        const std::string tensor = aliases_.at(input);
        input += "/own";
        copy(tensor, input);
        aliases_[input] = tensor;
      }
    }
  }

  /// The older exporter stores equal tensors once, and gives each of the others its name by an Identity node.
  /// If this is such a node, this replaces it by a copy of the tensor and returns true.
  bool undo_renaming(const Node& node, bool by_pytorch) {
    if (node.op != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1 || node.in_branch ||
        !model_.initializers.contains(node.inputs[0]) || model_.initializers.contains(node.outputs[0]))
      return false;
    const std::string& name = node.outputs[0];
    // A matrix that was transposed in advance for each of its uses has lost its name at all of them.
    const bool are_unnamed = name.starts_with("onnx::") && node.inputs[0].starts_with("onnx::") &&
                             !of_cloned_layers_.contains(name);
    if (are_unnamed) aliases_[name] = node.inputs[0];
    const bool is_exporters = by_pytorch && node.name.starts_with("Identity_") && !are_unnamed;
    if (!names_parameter(name) && !is_exporters) return false;
    copy(node.inputs[0], name);
    return true;
  }

  /// Finds the parameters by their names, which are all that the older exporter leaves to go by.
  void read_names() {
    // The newer exporter's notes may have been stripped. It names nodes in another way.
    const bool is_older = std::ranges::any_of(model_.nodes, [](const Node& node) {
      return node.name.starts_with('/') || node.name.starts_with(node.op + "_");
    });
    for (const auto& [name, tensor] : model_.initializers) {
      if (names_parameter(name)) {
        model_.parameters.insert(name);
      } else if (is_older && names_attribute(name) && !names_statistic(name) &&
                 !looks_like_mask(tensor.values)) {
        model_.likely_parameters.insert(name);
      }
      // A plain linear layer keeps its weights' names, so weights with this name were computed from others.
      if (name.starts_with("onnx::Gemm_")) model_.folded[name] = {{name}, true};
    }
  }

 private:
  static bool names_parameter(const std::string& name) {
    return name.ends_with("weight") || name.ends_with("bias");
  }

  /// Returns the name of the module's tensor that an initialiser is, or was computed from.
  [[nodiscard]] const std::string& tensor_in(const std::string& name) const {
    const auto folded = model_.folded.find(name);
    return folded == model_.folded.end() ? name : *folded->second.tensors.begin();
  }
  [[nodiscard]] bool holds(const std::string& name, const std::string& argument) const {
    const auto folded = model_.folded.find(name);
    return name == argument || (folded != model_.folded.end() && folded->second.tensors.contains(argument));
  }

  /// Whether an input may be the ones or zeros that the exporter gives a normalisation without weights. They
  /// may have been merged with a real tensor.
  [[nodiscard]] bool is_filler(const Node& node, const std::string& input) const {
    return node.op.ends_with("Normalization") && is_uniform(model_.initializers.at(input).values);
  }

  void copy(const std::string& from, const std::string& to) {
    Constant tensor = model_.initializers.at(from);
    budget_.spend(tensor.values.size());
    tensor.origin.name = to;
    model_.initializers.emplace(to, std::move(tensor));
  }

  /// Points a node's input at a copy of its tensor, which stands for the module's tensor `own`.
  void split_off(std::string& input, const std::string& own) {
    const bool is_same_form = !model_.folded.contains(input);
    const std::string name = is_same_form ? own : fmt::format("{}/{}", input, own);
    if (const auto earlier = model_.initializers.find(name); earlier == model_.initializers.end()) {
      copy(input, name);
    } else if (earlier->second.values != model_.initializers.at(input).values ||
               earlier->second.dims != model_.initializers.at(input).dims) {
      return;
    }
    if (!is_same_form && model_.buffers.contains(own)) model_.buffers.insert(name);
    if (!is_same_form && !model_.buffers.contains(own))
      model_.folded[name] = {{own}, model_.folded.at(input).constrained};
    input = name;
  }

  Model& model_;
  Budget& budget_;
  std::set<std::string> of_module_;  ///< The names of the module's parameters and buffers.
  std::set<std::string> of_cloned_layers_;
  std::map<std::string, std::string> tensors_;  ///< The module's name for each argument of the traced calls.
  std::map<std::string, std::string> aliases_;  ///< The stored tensor that each unnamed one is equal to.
};

}  // namespace

std::string module_layer_name(const Node& node, const std::string& kind) {
  const std::string& name = node.first_call.empty() ? node.name : node.first_call;
  const std::size_t own = name.rfind("/" + node.op);
  if (own == std::string::npos || !name.starts_with('/')) return {};
  std::string path;
  std::string previous;
  for (std::size_t start = 1; start < own;) {
    const std::size_t end = name.find('/', start);
    const std::string part = name.substr(start, end - start);
    // A container's member repeats the container's name, as in /layers/layers.0.
    path += (part.starts_with(previous + ".") ? part.substr(previous.size() + 1) : part) + ".";
    previous = part;
    start = end + 1;
  }
  const std::string number = name.substr(own + 1 + node.op.size());
  return fmt::format("{}{}_l{}", path, kind, number.empty() ? "0" : number.substr(1));
}

void restore_module_tensors(Model& model, const ExporterNotes& notes, Budget& budget) {
  Restorer restorer(model, budget);
  restorer.read_signature(notes.signature);
  for (const auto& [name, list] : notes.folded_from) restorer.read_fold(name, list);
  const bool by_pytorch = notes.producer == "pytorch";
  if (by_pytorch) restorer.find_cloned_layers();
  std::vector<Node> kept;
  for (Node& node : model.nodes) {
    if (is_recurrent(node.op)) {
      restorer.forget_first_state(node, kept);
      restorer.free_gates(node);
      if (by_pytorch && notes.signature.empty()) restorer.sort_out_calls(node, kept);
    }
    if (!notes.signature.empty()) restorer.undo_merges(node);
    if (!restorer.undo_renaming(node, by_pytorch)) kept.push_back(std::move(node));
  }
  model.nodes = std::move(kept);
  if (by_pytorch && notes.signature.empty()) restorer.read_names();
}

}  // namespace flatnet::onnx
