// Turns the pending layers into a network. It drops unused layers, folds biases, normalisations and
// activations into their neighbours, and ties the layers that share weights. A *scaler* is a layer that
// applies an affine map to each channel.
#include "formats/onnx/pending_layers.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/pages.hpp"
#include "network/layers.hpp"
#include "network/origin.hpp"

namespace flatnet::onnx {
namespace {

/// The most channels for which one number in a file may become a scaler, which has weights for each channel.
constexpr std::size_t widest_scaler = std::size_t{1} << 20;

bool is_linear_matrix(const PendingLayer& each) {
  return has_matrix(each.layer.kind) && each.layer.activation == Activation();
}

/// Whether the shifts are small. With large ones, x * factor + shift cancels digits that (x - centre) *
/// factor keeps.
bool is_well_centred(const PendingLayer& each) {
  return std::ranges::all_of(each.affines, [](const Affine& affine) { return std::abs(affine.shift) <= 16; });
}

void give_bias(PendingLayer& matrix) {
  if (matrix.layer.bias) return;
  const std::size_t size = matrix.weights.size() + matrix.layer.units;
  std::vector<double> weights;
  reserve_pages(weights, size);
  drain_into(weights, std::move(matrix.weights));
  weights.resize(size);
  matrix.weights = std::move(weights);
  matrix.layer.bias = true;
}

bool shifts(const std::vector<Affine>& affines) {
  return std::ranges::any_of(affines, [](const Affine& affine) { return affine.shift != 0; });
}

/// Whether `layer` alone could learn every function that it can compute together with `map`.
bool absorbs(const PendingLayer& layer, const PendingLayer& map) {
  const bool masks =
      std::ranges::any_of(map.affines, [](const Affine& affine) { return affine.factor == 0; });
  return !masks && (!has_matrix(layer.layer.kind) || layer.layer.bias || !shifts(map.affines));
}

/// Whether `map` can be folded into `layer` without training anything that the file keeps fixed, or the
/// reverse.
bool trains_alike(const PendingLayer& layer, const PendingLayer& map) {
  if (!map.layer.frozen || layer.layer.frozen) return map.layer.frozen == layer.layer.frozen;
  return absorbs(layer, map);
}

/// Folds a scaler into the matrix before it.
void fold_after(PendingLayer& matrix, const PendingLayer& map) {
  const std::vector<Affine>& affines = map.affines;
  const bool is_bias = !matrix.layer.bias && !map.layer.frozen && !map.origin.shifts.name.empty();
  note_uses_folded(matrix, map, absorbs(matrix, map) && !is_bias);
  if (shifts(affines) || is_bias) give_bias(matrix);
  note_fold_after(matrix, map);
  const std::size_t biases = matrix.weights.size() - (matrix.layer.bias ? affines.size() : 0);
  for (std::size_t i = 0; i < matrix.weights.size(); ++i) {
    const Affine& affine = affines[i % affines.size()];
    matrix.weights[i] =
        static_cast<double>(matrix.weights[i] * affine.factor + (i < biases ? 0 : affine.shift));
  }
}

/// Folds a scaler into the matrix after it. That must not be a padded convolution, whose zeros would have to
/// be shifted too.
void fold_before(PendingLayer& matrix, const PendingLayer& scale) {
  const Geometry geometry = geometry_of(matrix.layer, scale.shape);
  note_uses_folded(matrix, scale, absorbs(matrix, scale));
  if (shifts(scale.affines)) give_bias(matrix);
  note_fold_before(matrix, scale);
  for (std::size_t row = 0; row < geometry.fan_in(); ++row) {
    for (std::size_t unit = 0; unit < geometry.filters; ++unit) {
      const std::size_t channel =
          matrix.layer.kind == LayerKind::dense
              ? row / scale.shape.pixels()
              : unit / geometry.group_filters() * geometry.group_channels() + row % geometry.group_channels();
      double& weight = matrix.weights[row * geometry.filters + unit];
      if (matrix.layer.bias) {
        matrix.weights[geometry.fan_in() * geometry.filters + unit] +=
            static_cast<double>(weight * scale.affines[channel].shift);
      }
      weight = static_cast<double>(weight * scale.affines[channel].factor);
    }
  }
}

/// Returns the dense layer that computes only these neighbouring units of another.
PendingLayer units_of(const PendingLayer& dense, const Dims& units) {
  const auto columns = [&](const std::vector<double>& matrix) {
    std::vector<double> kept;
    for (std::size_t row = 0; row < matrix.size(); row += dense.layer.units) {
      for (const std::size_t unit : units) kept.push_back(matrix[row + unit]);
    }
    return kept;
  };
  PendingLayer part = dense;
  part.layer.units = part.shape.channels = units.size();
  part.weights = columns(dense.weights);
  for (std::vector<double>* list : {&part.origin.gains, &part.origin.shift_gains, &part.origin.offsets})
    *list = list->size() == dense.layer.units ? columns(*list) : std::vector<double>();
  for (TensorOrigin* tensor : {&part.origin.factors, &part.origin.shifts}) {
    if (!tensor->name.empty()) *tensor = sliced(*tensor, tensor->dims.size() - 1, units[0], units.size());
  }
  return part;
}

class Simplifier {
 public:
  Simplifier(PendingLayers layers, std::size_t output, DType precision)
      : layers_(std::move(layers)), output_(output), precision_(precision) {}

  Network run(Origin origin, const FileParameters& parameters) {
    prune();
    for (const PendingLayer& each : layers_) ++uses_[name_of_weights(each)];
    rewrite(&Simplifier::skip_reshapes);
    rewrite(&Simplifier::reshape_input);
    rewrite(&Simplifier::find_scalers);
    rewrite(&Simplifier::fold_into_source);
    centre_scalers();
    rewrite(&Simplifier::fold_source);
    order_recurrences();
    unpack_projections();
    if (layers_.size() == 1) layers_.push_back({{.kind = LayerKind::activation, .sources = {0}}});
    tie_shared_weights(parameters);
    origin.notes = freeze_what_cannot_train(layers_, parameters);
    return network(std::move(origin));
  }

 private:
  [[nodiscard]] LayerKind kind(std::size_t index) const { return layers_[index].layer.kind; }
  [[nodiscard]] std::size_t source(std::size_t index) const { return layers_[index].layer.sources[0]; }
  [[nodiscard]] bool owns_source(std::size_t index) const { return readers_[source(index)] == 1; }

  static std::string name_of_weights(const PendingLayer& each) {
    const TensorOrigin& factors = each.origin.factors;
    if (!each.gate.empty()) return each.gate;
    return factors.whole == 0 ? factors.name : factors.name + "/" + std::to_string(factors.start);
  }

  /// Whether another layer has the same tensor as its factors. Only a bias is folded into such a layer, so
  /// that the two can still be tied.
  [[nodiscard]] bool is_used_again(const PendingLayer& each) const {
    const std::string name = name_of_weights(each);
    return !name.empty() && uses_.contains(name) && uses_.at(name) > 1;
  }

  /// Returns a layer that only passes on the values of another.
  [[nodiscard]] PendingLayer copy_of(std::size_t index) const {
    return {.layer = {.kind = LayerKind::flatten, .sources = {index}},
            .shape = {layers_[index].shape.size()},
            .steps = layers_[index].steps};
  }

  /// Makes the states remember the layers that now stand for those which they remembered.
  void rename_remembered(const std::vector<std::size_t>& renamed) {
    for (PendingLayer& each : layers_) each.layer.next = renamed[each.layer.next];
  }

  /// Drops the layers that the output does not need, and counts the readers of the rest. The output is then
  /// the last layer, and no state remembers it.
  void prune() {
    std::vector<std::size_t> readers(layers_.size());
    std::vector<std::size_t> waiting{output_};
    bool is_last = true;
    while (!waiting.empty()) {
      const std::size_t index = waiting.back();
      waiting.pop_back();
      if (readers[index]++ > 0) continue;
      const Layer& layer = layers_[index].layer;
      waiting.insert(waiting.end(), layer.sources.begin(), layer.sources.end());
      if (layer.kind != LayerKind::state) continue;
      waiting.push_back(layer.next);
      is_last = is_last && std::max(index, layer.next) < output_;
    }
    if (!is_last) {
      layers_.push_back(copy_of(output_));
      readers.push_back(1);
    }
    std::vector<std::size_t> renamed(layers_.size());
    PendingLayers kept;
    readers_.clear();
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      if (readers[index] == 0) continue;
      renamed[index] = kept.size();
      kept.push_back(std::move(layers_[index]));
      for (std::size_t& each : kept.back().layer.sources) each = renamed[each];
      readers_.push_back(readers[index]);
    }
    layers_ = std::move(kept);
    rename_remembered(renamed);
    output_ = layers_.size() - 1;
  }

  /// A state must remember a later layer, so one that remembers an earlier layer or itself gets a copy.
  void order_recurrences() {
    for (std::size_t index = 0; index <= output_; ++index) {
      if (kind(index) != LayerKind::state || layers_[index].layer.next > index) continue;
      layers_.push_back(copy_of(layers_[index].layer.next));
      layers_[index].layer.next = layers_.size() - 1;
    }
    prune();
  }

  /// Applies a rule to each layer. The rule returns true if the layer's source now computes the same values,
  /// and the layer is then removed.
  void rewrite(bool (Simplifier::*rule)(std::size_t)) {
    std::vector<std::size_t> stands_for(layers_.size());
    for (std::size_t index = 1; index < layers_.size(); ++index) {
      for (std::size_t& each : layers_[index].layer.sources) each = stands_for[each];
      stands_for[index] = (this->*rule)(index) ? source(index) : index;
      if (stands_for[index] != index) readers_[source(index)] += readers_[index] - 1;
    }
    rename_remembered(stands_for);
    output_ = stands_for[output_];
    prune();
  }

  bool skip_reshapes(std::size_t index) {
    const bool reshape = kind(index) == LayerKind::reshape;
    if ((reshape || kind(index) == LayerKind::dense) && kind(source(index)) == LayerKind::reshape)
      layers_[index].layer.sources[0] = source(source(index));
    return reshape && (index == output_ || layers_[index].shape == layers_[source(index)].shape);
  }

  bool reshape_input(std::size_t index) {
    if (index != 1 || kind(index) != LayerKind::reshape || !owns_source(index)) return false;
    layers_[0].shape = layers_[index].shape;
    return true;
  }

  /// Turns an activation that is an affine map into a scaler, if it is at the input, at the output or beside
  /// a scaler.
  bool find_scalers(std::size_t index) {
    const auto convert = [&](PendingLayer& each) {
      if (each.layer.kind != LayerKind::activation || each.affines.empty() ||
          each.shape.channels > widest_scaler)
        return;
      each.layer = {.kind = LayerKind::scale_shift, .sources = each.layer.sources, .frozen = true};
      each.affines.resize(each.shape.channels, Affine(each.affines[0]));
    };
    if ((source(index) == 0 && owns_source(index)) || index == output_ ||
        (kind(source(index)) == LayerKind::scale_shift && owns_source(index))) {
      convert(layers_[index]);
    }
    if (kind(index) == LayerKind::scale_shift && owns_source(index)) convert(layers_[source(index)]);
    return false;
  }

  /// Whether this layer and all after it only scale the network's outputs.
  [[nodiscard]] bool scales_output(std::size_t index) const {
    for (; index <= output_; ++index) {
      if (kind(index) != LayerKind::scale_shift || layers_[index].folds) return false;
    }
    return true;
  }

  bool fold_into_source(std::size_t index) {
    if (!owns_source(index)) return false;
    PendingLayer& own = layers_[index];
    PendingLayer& before = layers_[source(index)];
    if (kind(index) == LayerKind::activation && is_linear_matrix(before)) {
      before.layer.activation = own.layer.activation;
      return true;
    }
    if (kind(index) == LayerKind::activation && own.layer.activation.text == "log(x)" &&
        before.layer.kind == LayerKind::softmax) {
      before.layer.kind = LayerKind::log_softmax;
      return true;
    }
    if (kind(index) == LayerKind::dense && own.folds && is_linear_matrix(before) &&
        before.layer.kind == LayerKind::dense && before.layer.units == 1) {
      std::vector<double> weights;
      for (const double weight : before.weights) {
        for (const double factor : own.weights) weights.push_back(weight * factor);
      }
      before.weights = std::move(weights);
      before.layer.units = own.layer.units;
      before.shape = own.shape;
      before.origin = {};
      return true;
    }
    if (kind(index) != LayerKind::scale_shift) return false;
    const bool is_bias = own.origin.factors.name.empty() && !own.origin.shifts.name.empty() &&
                         before.origin.shifts.name.empty();
    if ((is_used_again(before) && !is_bias) || !before.gate.empty()) return false;
    // An `rms_norm` has no place for shifts.
    if (before.layer.kind == LayerKind::rms_norm &&
        (!own.folds || shifts(own.affines) || !own.origin.shifts.name.empty()))
      return false;
    if (before.layer.kind == LayerKind::scale_shift || is_norm(before.layer.kind)) {
      if (!trains_alike(before, own) && !trains_alike(own, before)) return false;
      before.layer.frozen &= own.layer.frozen;
      note_fold_after(before, own);
      note_uses_folded(before, own, false);
      for (std::size_t c = 0; c < own.affines.size(); ++c)
        before.affines[c] = own.affines[c].after(before.affines[c]);
      return true;
    }
    if (!is_linear_matrix(before) || scales_output(index) || !trains_alike(before, own)) return false;
    fold_after(before, own);
    return true;
  }

  /// Returns the x at which the map is 0, rounded to the network's precision, or 0 if there is no such x.
  [[nodiscard]] double centre(const Affine& affine) const {
    const long double exact = -affine.shift / affine.factor;
    const double rounded = precision_ == DType::f32 ? static_cast<float>(exact) : static_cast<double>(exact);
    return std::isfinite(rounded) && rounded != 0 ? rounded : 0;
  }

  /// Splits a scaler so that it subtracts its centre first, if it scales the data or the outputs or has large
  /// shifts. The rest of the map, which may be only the centre's rounding error, goes into a second layer.
  void centre_scalers() {
    PendingLayers result;
    std::vector<std::size_t> renamed(layers_.size());
    // These layers still hold the data: some of its columns, or a function of each.
    std::vector<bool> is_data(layers_.size(), true);
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      PendingLayer each = std::move(layers_[index]);
      const LayerKind own = each.layer.kind;
      const bool of_data =
          std::ranges::all_of(each.layer.sources, [&](std::size_t read) { return is_data[read]; });
      is_data[index] =
          of_data && (index == 0 || flatnet::type_of(own).effect == Effect::moves ||
                      own == LayerKind::select || own == LayerKind::concat || own == LayerKind::activation);
      for (std::size_t& read : each.layer.sources) read = renamed[read];
      const bool last =
          index == output_ && !each.folds && std::ranges::all_of(each.affines, [&](const Affine& affine) {
            return affine.shift == 0 || centre(affine) != 0;
          });
      const bool frozen = index == 1 || (of_data && !each.folds) || last;
      if (each.layer.kind == LayerKind::scale_shift && (frozen || !is_well_centred(each))) {
        // Without a centre, what is left over is the whole shift, and no rounding error.
        const bool lacks_centre = std::ranges::any_of(
            each.affines, [&](const Affine& affine) { return affine.shift != 0 && centre(affine) == 0; });
        result.push_back(split_off_centre(each, frozen));
        each.layer.sources = {result.size() - 1};
        const auto matters = [&](const Affine& affine) {
          return std::abs(affine.shift) > (precision_ == DType::f32 ? 0x1p-22 : 0x1p-50);
        };
        if (!frozen || lacks_centre || (!last && std::ranges::any_of(each.affines, matters)))
          result.push_back(std::move(each));
      } else {
        result.push_back(std::move(each));
      }
      renamed[index] = result.size() - 1;
    }
    layers_ = std::move(result);
    rename_remembered(renamed);
    output_ = layers_.size() - 1;
    prune();
  }

  /// Returns a layer that subtracts the centres, and leaves in `rest` what remains to be done.
  PendingLayer split_off_centre(PendingLayer& rest, bool frozen) const {
    PendingLayer first = rest;
    first.origin = {};
    first.uses.clear();
    first.layer.frozen = true;
    if (frozen) {
      first.layer.kind = LayerKind::scaling;
      rest.origin = {};
      rest.uses.clear();
    } else {
      rest.origin.input_shifts.resize(rest.affines.size(), 0);
    }
    for (std::size_t c = 0; c < rest.affines.size(); ++c) {
      const Affine affine = rest.affines[c];
      if (!frozen) rest.origin.input_shifts[c] += centre(affine) * entry_or(rest.origin.input_factors, c, 1);
      first.affines[c] = {frozen ? affine.factor : 1, -centre(affine)};
      rest.affines[c] = {frozen ? 1 : affine.factor, affine.shift + centre(affine) * affine.factor};
    }
    return first;
  }

  /// Folds a scaler into the matrix that reads it. It returns false, since the matrix stays.
  bool fold_source(std::size_t index) {
    const PendingLayer& before = layers_[source(index)];
    // The rest of a scaler that `centre_scalers` has split is not worth a layer.
    const bool ends_scaler = before.layer.frozen && kind(before.layer.sources[0]) == LayerKind::scaling;
    if (!has_matrix(kind(index)) || before.layer.kind != LayerKind::scale_shift || !owns_source(index) ||
        !is_well_centred(before) || (!trains_alike(layers_[index], before) && !ends_scaler) ||
        is_used_again(layers_[index]) || is_used_again(before) || !layers_[index].gate.empty()) {
      return false;
    }
    // A transposed convolution's outputs have unequal numbers of taps, so no bias could stand for a shift.
    if (kind(index) == LayerKind::transposed_convolution) return false;
    const Geometry geometry = geometry_of(layers_[index].layer, before.shape);
    if (geometry.down.padded() > geometry.down.input || geometry.across.padded() > geometry.across.input)
      return false;
    fold_before(layers_[index], before);
    layers_[index].layer.sources = before.layer.sources;
    return false;
  }

  /// Returns the layers that read a dense layer, if they are slices for attention that share out its units.
  [[nodiscard]] std::vector<std::size_t> slices_of_projection(std::size_t dense) const {
    const PendingLayer& own = layers_[dense];
    const LayerOrigin& origin = own.origin;
    const auto can_slice = [&](const TensorOrigin& tensor) {
      return tensor.name.empty() || (!tensor.dims.empty() && stored_dims(tensor).back() == own.layer.units);
    };
    if (kind(dense) != LayerKind::dense || is_used_again(own) || !own.gate.empty() ||
        !can_slice(origin.factors) || !can_slice(origin.shifts))
      return {};
    std::vector<std::size_t> slices;
    Dims units;
    bool attends = false;
    for (std::size_t index = dense + 1; index < layers_.size(); ++index) {
      const Layer& layer = layers_[index].layer;
      attends =
          attends || (layer.kind == LayerKind::attention && std::ranges::count(slices, layer.sources[2]) > 0);
      if (layer.kind != LayerKind::select || layer.sources[0] != dense) continue;
      if (layer.axis != Axis::channels || !is_run(layer.places)) return {};
      slices.push_back(index);
      units.insert(units.end(), layer.places.begin(), layer.places.end());
    }
    std::ranges::sort(units);
    if (!attends || slices.size() != readers_[dense] || units != in_order(own.layer.units)) return {};
    return slices;
  }

  /// Gives the queries, the keys and the values a dense layer each, if the file computes them in one and then
  /// slices that.
  void unpack_projections() {
    for (std::size_t dense = 1; dense < layers_.size(); ++dense) {
      for (const std::size_t index : slices_of_projection(dense))
        layers_[index] = units_of(layers_[dense], layers_[index].layer.places);
    }
    prune();
  }

  /// Ties the layers that come from one tensor of the file, if their weights are still equal after the folds.
  void tie_shared_weights(const FileParameters& parameters) {
    std::vector<Shape> shapes;
    std::map<std::string, std::size_t> owners;
    for (PendingLayer& each : layers_) {
      shapes.push_back(each.shape);
      const bool may_be_merged = parameters.maybe_merged.contains(each.origin.factors.name) &&
                                 each.weights.size() + each.affines.size() > 1;
      if (!is_used_again(each) || may_be_merged) continue;
      const auto [place, is_new] = owners.try_emplace(name_of_weights(each), shapes.size() - 1);
      const PendingLayer& owner = layers_[place->second];
      if (is_new || owner.origin != each.origin || owner.weights != each.weights ||
          owner.affines != each.affines || !can_share_weights(owner.layer, each.layer, shapes))
        continue;
      each = {.layer = each.layer, .shape = each.shape, .steps = each.steps};
      each.layer.tied = place->second;
    }
  }

  Network network(Origin origin) {
    std::vector<Layer> finished;
    std::vector<double> weights;
    std::size_t most = 0;
    for (const PendingLayer& each : layers_) most += each.weights.size() + 2 * each.affines.size();
    reserve_pages(weights, most);
    for (PendingLayer& each : layers_) {
      const std::size_t start = weights.size();
      drain_into(weights, std::move(each.weights));
      if (each.layer.kind == LayerKind::scaling) {
        each.layer.frozen = false;
        for (const Affine& affine : each.affines) weights.push_back(static_cast<double>(-affine.shift));
        for (const Affine& affine : each.affines) weights.push_back(static_cast<double>(affine.factor));
      } else if (each.layer.kind != LayerKind::activation) {
        for (const Affine& affine : each.affines) weights.push_back(static_cast<double>(affine.factor));
        if (each.layer.kind == LayerKind::rms_norm) each.affines.clear();
        for (const Affine& affine : each.affines) weights.push_back(static_cast<double>(affine.shift));
      }
      const bool is_named =
          !(each.origin.factors.name + each.origin.shifts.name).empty() || !each.origin.blocks.empty();
      if (weights.size() > start && is_named) {
        origin.layers.push_back(
            finished_origin(each, layers_[each.layer.sources[0]].shape, std::span(weights).subspan(start)));
        origin.layers.back().layer = finished.size();
      }
      finished.push_back(std::move(each.layer));
    }
    Network result(layers_[0].whole_shape(), std::move(finished), std::move(weights), precision_);
    require_finite_weights(result.flat());
    result.set_origin(std::move(origin));
    return result;
  }

  PendingLayers layers_;
  std::size_t output_;
  DType precision_;
  std::vector<std::size_t> readers_;
  /// How many layers have each of the file's tensors as their factors.
  std::map<std::string, std::size_t> uses_;
};

}  // namespace

Network simplify(PendingLayers layers, std::size_t output, DType precision, Origin origin,
                 const FileParameters& parameters) {
  return Simplifier(std::move(layers), output, precision).run(std::move(origin), parameters);
}

}  // namespace flatnet::onnx
