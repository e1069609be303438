#include "layers/layer_type.hpp"

#include "core/fail.hpp"

namespace flatnet {

const std::vector<LayerType>& all_layer_types() {
  // Never destroyed, so that a static object's destructor can still plan.
  static const auto& all = *[] {
    auto* const types = new std::vector<LayerType>;
    for (LayerType next; !(next = layer_types::make(static_cast<LayerKind>(types->size()))).name.empty();)
      types->push_back(next);
    return types;
  }();
  return all;
}

const LayerType& type_of(LayerKind kind) {
  const auto index = static_cast<std::size_t>(kind);
  if (index >= all_layer_types().size()) fail("there is no kind of layer with the number {}", index);
  return all_layer_types()[index];
}

LayerKind layer_kind_named(std::string_view name) {
  const auto found = std::ranges::find(all_layer_types(), name, &LayerType::name);
  if (found == all_layer_types().end()) fail("unknown kind {}", quote(name));
  return static_cast<LayerKind>(found - all_layer_types().begin());
}

std::size_t& side_of(Shape& shape, Axis axis) {
  switch (axis) {
    case Axis::channels: return shape.channels;
    case Axis::height: return shape.height;
    case Axis::width: return shape.width;
  }
  fail("there is no axis with the number {}", static_cast<int>(axis));
}

ir::AxisView view_along(Shape shape, Axis axis) {
  const std::size_t length = side_of(shape, axis);
  const std::size_t inner =
      axis == Axis::channels ? 1 : shape.channels * (axis == Axis::height ? shape.width : 1);
  return {shape.size() / length / inner, length, inner};
}

}  // namespace flatnet
