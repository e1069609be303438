// Guesses which axes of a graph's inputs are the rows and the steps. A file does not say so, and a recurrent
// model's input may be [rows, steps, values], [steps, rows, values] or a state of [layers, rows, values].
// The tokens of a set or a transformer are steps too.
#include <algorithm>

#include "formats/onnx/inputs.hpp"

namespace flatnet::onnx {
namespace {

/// For each axis of a value, which axis of an input it is, or `none`.
struct Trail {
  std::string input;
  Dims axes;

  bool operator==(const Trail&) const = default;
};

class AxisFollower {
 public:
  explicit AxisFollower(const Model& model) {
    for (const Port& input : model.inputs) trails_[input.name] = {input.name, in_order(input.dims.size())};
    for (const Port& input : model.inputs) {
      if (input.dims.size() == 3) token_widths_[input.name] = static_cast<double>(input.dims[2]);
    }
    for (const auto& [name, tensor] : model.initializers) constants_[name] = &tensor;
  }

  void follow(const Node& node) {
    if (node.op == "Constant" && !node.attributes.empty())
      constants_[node.outputs[0]] = &node.attributes.begin()->second;
    note_tokens(node);
    if (is_recurrent(node.op)) {
      const std::size_t rows = first_number(node, "layout") != 0 ? 0 : 1;
      note(node, 0, rows, 1 - rows);
      for (const std::size_t state : {5U, 6U}) note(node, state, rows, none);
    } else if (node.body) {
      follow_loop(node);
    } else if (const std::optional<Trail> trail = trail_after(node)) {
      for (const std::string& output : node.outputs) trails_[output] = *trail;
    }
  }

  std::map<std::string, InputAxes> found;
  std::set<std::string> with_tokens;

 private:
  static double first_number(const Node& node, const char* attribute) {
    const auto own = node.attributes.find(attribute);
    return own == node.attributes.end() || own->second.values.empty() ? 0 : own->second.values[0];
  }
  static std::size_t axis_among(double axis, std::size_t rank) {
    const double place = axis < 0 ? axis + static_cast<double>(rank) : axis;
    return place >= 0 && place < static_cast<double>(rank) ? static_cast<std::size_t>(place) : none;
  }

  [[nodiscard]] const Trail* trail_of(const Node& node, std::size_t input) const {
    const bool has =
        input < node.inputs.size() && !node.inputs[input].empty() && trails_.contains(node.inputs[input]);
    return has ? &trails_.at(node.inputs[input]) : nullptr;
  }
  [[nodiscard]] const Constant* constant_of(const Node& node, std::size_t input,
                                            const char* attribute = "") const {
    if (node.attributes.contains(attribute)) return &node.attributes.at(attribute);
    return input < node.inputs.size() && constants_.contains(node.inputs[input])
               ? constants_.at(node.inputs[input])
               : nullptr;
  }

  void note(const Node& node, std::size_t input, std::size_t rows, std::size_t time) {
    const Trail* const trail = trail_of(node, input);
    if (trail == nullptr) return;
    const auto source = [&](std::size_t axis) {
      return axis < trail->axes.size() ? trail->axes[axis] : none;
    };
    found.try_emplace(trail->input, InputAxes{source(rows), source(time)});
  }

  /// tf2onnx merges the tokens with the rows before a product.
  void note_tokens(const Node& node) {
    const Trail* const trail = trail_of(node, 0);
    if (trail == nullptr || !token_widths_.contains(trail->input) || trail->axes.size() != 3 ||
        trail->axes[2] != 2 || std::ranges::count(trail->axes, none) > 0)
      return;
    const Constant* const shape = node.op == "Reshape" ? constant_of(node, 1) : nullptr;
    if (is_among(node.op, {"Attention", "Einsum", "MatMul"}) ||
        (shape != nullptr && shape->values == std::vector{-1.0, token_widths_.at(trail->input)}))
      with_tokens.insert(trail->input);
  }

  /// A step of more than one axis is taken to start with the rows.
  void note_scanned(const Node& node, std::size_t input, double axis) {
    const Trail* const trail = trail_of(node, input);
    if (trail == nullptr) return;
    const std::size_t time = axis_among(axis, trail->axes.size());
    note(node, input, time != 0 ? 0 : trail->axes.size() > 2 ? 1 : none, time);
  }

  void follow_loop(const Node& node) {
    const std::size_t own = node.body->own_inputs;
    const Constant* const axes = constant_of(node, none, "scan_input_axes");
    const std::size_t scanned = axis_among(first_number(node, "num_scan_inputs"), own + 1);
    for (std::size_t i = 0; i < scanned && scanned != none; ++i)
      note_scanned(node, own - scanned + i, axes != nullptr && i < axes->values.size() ? axes->values[i] : 0);
    for (const Node& inner : node.body->nodes) {
      if (inner.op == "Gather") note_scanned(inner, 0, first_number(inner, "axis"));
    }
  }

  [[nodiscard]] std::optional<Trail> trail_after(const Node& node) const {
    const std::string& op = node.op;
    if (is_among(op, {"Einsum", "Flatten", "If", "Shape", "Size"}) || op.starts_with("Arg"))
      return std::nullopt;
    std::size_t input = 0;
    while (input < node.inputs.size() && trail_of(node, input) == nullptr) ++input;
    if (input == node.inputs.size()) return std::nullopt;
    Trail trail = *trail_of(node, input);
    Dims& axes = trail.axes;
    const auto at = [&](std::size_t axis) { return axes.begin() + static_cast<std::ptrdiff_t>(axis); };
    const Constant* const list = constant_of(node, 1, op == "Transpose" ? "perm" : "axes");
    const auto listed = [&](std::size_t rank) {
      Dims places;
      for (std::size_t i = 0; list != nullptr && i < std::min(list->values.size(), rank); ++i)
        places.push_back(axis_among(list->values[i], rank));
      std::erase(places, none);
      return places;
    };
    if (op == "Transpose") {
      axes = list != nullptr ? permuted(axes, listed(axes.size())) : Dims(axes.rbegin(), axes.rend());
    } else if (op == "Unsqueeze" && list != nullptr && axes.size() + list->values.size() <= 16) {
      Dims places = listed(axes.size() + list->values.size());
      std::ranges::sort(places);
      for (const std::size_t place : places) axes.insert(at(std::min(place, axes.size())), none);
    } else if (op == "Squeeze" || op.starts_with("Reduce")) {
      const bool keeps =
          op != "Squeeze" && (!node.attributes.contains("keepdims") || first_number(node, "keepdims") != 0);
      const Dims places = listed(axes.size());
      for (std::size_t axis = axes.size(); axis-- > 0 && !keeps;) {
        if (std::ranges::count(places, axis) > 0) axes.erase(at(axis));
      }
    } else if (op == "Gather" && input == 1) {
      if (axes.size() < 16) axes.push_back(none);
    } else if (op == "Gather" && list != nullptr && list->dims.empty()) {
      const std::size_t axis = axis_among(first_number(node, "axis"), axes.size());
      if (axis != none) axes.erase(at(axis));
    } else if (op == "Reshape") {
      return std::nullopt;
    } else if ((op.starts_with("Conv") || op.ends_with("Pool")) && axes.size() > 1) {
      axes[1] = none;
      // A transposed convolution also changes the lengths of the later axes.
      if (op == "ConvTranspose") std::fill(at(1), axes.end(), none);
    }
    return trail;
  }

  std::map<std::string, Trail> trails_;
  std::map<std::string, const Constant*> constants_;
  std::map<std::string, double> token_widths_;  ///< The last size of each input of three axes.
};

}  // namespace

std::map<std::string, InputAxes> guess_input_axes(const Model& model, const std::vector<const Node*>& nodes) {
  AxisFollower follower(model);
  for (const Node* node : nodes) follower.follow(*node);
  for (const std::string& name : follower.with_tokens) follower.found[name].has_tokens = true;
  return std::move(follower.found);
}

bool may_look_back(const Model& model) {
  const auto has = [&](std::string_view op) { return std::ranges::count(model.nodes, op, &Node::op) > 0; };
  const auto pads_unevenly = [](const Node& node) {
    const auto pads = node.attributes.find("pads");
    return node.op == "Conv" && pads != node.attributes.end() && !is_uniform(pads->second.values);
  };
  const auto has_axes = [&](std::size_t least, std::size_t most) {
    return std::ranges::any_of(model.inputs, [&](const Port& input) {
      return input.dims.size() >= least && input.dims.size() <= most;
    });
  };
  // Networks for images are often large, and are not worth a second import unless they pad and slice.
  if (has("Pad") && has("Slice")) return has_axes(3, none);
  return has_axes(3, 3) &&
         (has("Pad") || (has("Conv") && (has("Slice") || has("Concat"))) || (has("Slice") && has("Concat")) ||
          std::ranges::any_of(model.nodes, pads_unevenly));
}

}  // namespace flatnet::onnx
