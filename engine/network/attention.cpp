// The builder's attention, which is four dense layers around an `attention` layer, and its matrix product.
#include <cmath>

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "flatnet/network.hpp"
#include "network/layers.hpp"

namespace flatnet {

NetworkBuilder& NetworkBuilder::attention(std::size_t heads, const Attention& how) {
  const DefaultVectorFloats floats;
  const std::size_t width = shape().channels;
  const std::size_t context = how.context.empty() ? current_ : named(how.context);
  for (const Shape source : {shape(), shapes_[context]}) {
    if (source.steps == 0 || source.pixels() > 1)
      fail("attention: it needs a sequence of flat steps, but reads the shape {}", to_string(source));
  }
  if (heads == 0 || width % heads != 0)
    fail("attention: {} heads cannot share the {} values of a step", heads, width);
  const std::size_t head_width = width / heads;
  // An error leaves the builder as it was.
  NetworkBuilder changed = *this;
  Layer layer{.kind = LayerKind::attention,
              .groups = heads,
              .scale = 1 / std::sqrt(static_cast<double>(head_width)),
              .causal = how.causal};
  for (const std::size_t source : {current_, context, context})
    layer.sources.push_back(
        changed.push({.kind = LayerKind::dense, .sources = {source}, .units = width}).current_);
  if (!how.mask.empty()) {
    // The logarithm is 0 for a key that is seen, and minus infinity for a hidden one.
    changed.push({.kind = LayerKind::formula,
                  .sources = {named(how.mask)},
                  .formula = "log(seen != 0)",
                  .names = {"seen"}});
    layer.sources.push_back(changed.current_);
  }
  return *this = std::move(changed.push(std::move(layer)).dense(width));
}

NetworkBuilder& NetworkBuilder::transformer(std::size_t heads, std::size_t inside,
                                            const Activation& activation, const Attention& how) {
  NetworkBuilder changed = *this;
  changed.attention(heads, how).append({.kind = LayerKind::add, .sources = {current_}}).layer_norm();
  const std::size_t attended = changed.current_;
  changed.dense(inside, activation)
      .dense(shape().channels)
      .append({.kind = LayerKind::add, .sources = {attended}})
      .layer_norm();
  return *this = std::move(changed);
}

NetworkBuilder& NetworkBuilder::matmul(const std::string& name) {
  const Shape left = shape();
  const Shape right = shapes_[named(name)];
  if (left.channels != right.channels || left.width != right.height)
    fail("matmul: cannot multiply the matrices {} and {}, as batches x rows x columns", to_string(left),
         to_string(right));
  return append({.kind = LayerKind::matmul,
                 .sources = {named(name)},
                 .shape = {left.channels, left.height, right.width}});
}

}  // namespace flatnet
