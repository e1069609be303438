// Follows the file's parameters through the nodes. `freezing.cpp` then judges the finished layers.
#include <algorithm>

#include "formats/onnx/call.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

const Provenance* provenance_of(const Call& call, std::size_t input) {
  const auto found = call.context.provenances.find(call.has(input) ? call.node.inputs[input] : "");
  return found == call.context.provenances.end() ? nullptr : &found->second;
}

/// Whether this operand of a sum or a product can give the result any values, whatever the other one is.
bool keeps_result_free(const Call& call, std::size_t input, std::size_t size) {
  const Provenance* const own = provenance_of(call, input);
  const Provenance* const other = provenance_of(call, 1 - input);
  if (own == nullptr || own->constrained || own->size != size) return false;
  const auto is_in_other = [&](const std::string& name) { return other->tensors.contains(name); };
  if (other != nullptr && std::ranges::any_of(own->tensors, is_in_other)) return false;
  if (call.node.op == "Add" || call.node.op == "Sub") return true;
  const auto has_zero = [&](std::size_t which) {
    return std::ranges::count(call.constant_or_null(which)->values, 0.0) > 0;
  };
  // Most files do not tell a mask from a parameter, so of two tensors either may be the mask.
  const bool masks = has_zero(1 - input) || (other != nullptr && other->size == size && has_zero(input));
  return !masks && (call.node.op == "Mul" || input == 0);
}

/// Whether the node only rearranges parameters, and takes none of their values twice.
bool takes_each_once(const Call& call, const Constant& result) {
  const std::string& op = call.node.op;
  if (op == "Concat") {
    std::set<std::string> seen;
    for (std::size_t input = 0; input < call.node.inputs.size(); ++input) {
      const Provenance* const part = provenance_of(call, input);
      const auto is_new = [&](const std::string& name) { return seen.insert(name).second; };
      if (part == nullptr || !std::ranges::all_of(part->tensors, is_new)) return false;
    }
    return true;
  }
  if (op.starts_with("Gather")) {
    const std::vector<double>& places = call.constant_or_null(1)->values;
    if (std::set(places.begin(), places.end()).size() < places.size()) return false;
  }
  const Provenance* const source = provenance_of(call, 0);
  return (only_moves(op) || is_among(op, {"Cast", "CastLike", "Neg"})) && source != nullptr &&
         result.values.size() <= source->size && (result.type == Type::f32 || result.type == Type::f64);
}

}  // namespace

void start_provenance(Context& context, const std::string& name, const Constant& tensor) {
  const Model& model = context.model;
  const auto folded = model.folded.find(name);
  const bool is_declared = model.parameters.contains(name);
  if (folded != model.folded.end()) {
    context.provenances[name] = folded->second;
  } else if (context.trainable.contains(name) && (tensor.type == Type::f32 || tensor.type == Type::f64) &&
             (is_declared || !tensor.dims.empty())) {
    context.provenances[name] = {{name}};
    if (!is_declared && !model.keeps_equal_tensors && is_uniform(tensor.values))
      context.file_parameters.maybe_merged.insert(name);
  } else {
    return;
  }
  context.provenances[name].size = tensor.values.size();
}

void follow_provenance(const Call& call, const std::string& name, const Constant& result) {
  if (call.node.op == "Constant") return start_provenance(call.context, name, result);
  const std::size_t size = result.values.size();
  for (std::size_t input = 0; input < 2 && is_among(call.node.op, {"Add", "Div", "Mul", "Sub"}); ++input) {
    if (!keeps_result_free(call, input, size)) continue;
    call.context.provenances[name] = *provenance_of(call, input);
    return;
  }
  Provenance all{.size = size};
  for (std::size_t input = 0; input < inputs_with_values(call.node); ++input) {
    if (const Provenance* const own = provenance_of(call, input)) {
      call.budget.spend(own->tensors.size());
      all.tensors.insert(own->tensors.begin(), own->tensors.end());
      all.constrained = all.constrained || own->constrained;
    }
  }
  if (all.tensors.empty()) return;
  if (result.origin.whole > 0) all.slice = result.origin;
  all.constrained = all.constrained || !takes_each_once(call, result);
  call.context.provenances[name] = std::move(all);
}

void note_parameter_uses(const Call& call, std::size_t first_layer) {
  using enum ParameterUse::Kind;
  FileParameters& parameters = call.context.file_parameters;
  for (std::size_t input = 0; input < inputs_with_values(call.node); ++input) {
    const Provenance* const provenance = provenance_of(call, input);
    if (provenance == nullptr) continue;
    const std::size_t place = call.context.parameter_places++;
    bool is_weight = false;
    for (std::size_t layer = first_layer; layer < call.builder.size(); ++layer) {
      const PendingLayer& own = call.builder[layer];
      // A norm holds parameters only once the scalers after it have been folded into it.
      if (!is_trained(own.layer) || own.layer.kind == LayerKind::activation || is_norm(own.layer.kind) ||
          (own.weights.empty() && own.affines.empty()))
        continue;
      is_weight = true;
      const bool repeats = own.layer.kind == LayerKind::scale_shift && own.affines.size() > provenance->size;
      const bool stands_alone = !own.folds && is_among(call.node.op, {"Add", "Div", "Mul", "Sub"});
      call.budget.spend(provenance->tensors.size());
      for (const std::string& tensor : provenance->tensors)
        call.builder.add_use(layer, {tensor, place,
                                     provenance->constrained ? constrained
                                     : repeats               ? repeated
                                                             : direct,
                                     provenance->slice, stands_alone});
    }
    parameters.read.insert(provenance->tensors.begin(), provenance->tensors.end());
    if (!is_weight) parameters.read_as_fixed.insert(provenance->tensors.begin(), provenance->tensors.end());
  }
}

}  // namespace flatnet::onnx
