// scikit-learn's ColumnTransformer selects columns and then scales them. A frozen scaler must come first.
#include <algorithm>

#include "formats/onnx/composer.hpp"

namespace flatnet::onnx {

std::optional<std::vector<Composer::Column>> Composer::columns_of(std::size_t layer) {
  constexpr std::size_t widest_table = std::size_t{1} << 16;
  const DraftLayer& own = draft_[layer];
  const LayerKind kind = own.layer.kind;
  const bool passes = kind == LayerKind::input || kind == LayerKind::reshape || kind == LayerKind::concat ||
                      slices_.contains(layer) || (!own.lines.empty() && kind != LayerKind::layer_norm);
  if (!passes || own.shape.size() > widest_table || draft_[0].shape.pixels() > 1) return std::nullopt;
  std::vector<Column> fed;
  for (const std::size_t source : own.layer.sources) {
    const auto part = columns_of(source);
    if (!part) return std::nullopt;
    fed.insert(fed.end(), part->begin(), part->end());
  }
  const auto [start, step] =
      slices_.contains(layer) ? slices_.at(layer) : std::pair<std::size_t, std::size_t>{0, 1};
  std::vector<Column> columns(budget_.spend(own.shape.size()));
  for (std::size_t i = 0; i < columns.size(); ++i) {
    columns[i] = layer == 0 ? Column{i} : fed[start + i * step];
    if (!own.lines.empty())
      columns[i].line = own.lines[i * own.lines.size() / columns.size()].after(columns[i].line);
  }
  return columns;
}

std::size_t Composer::scale_before_selecting(std::size_t layer) {
  const auto is_scaler = [&](std::size_t source) {
    while (draft_[source].layer.kind == LayerKind::reshape) source = draft_[source].layer.sources[0];
    return !draft_[source].lines.empty();
  };
  if (std::ranges::none_of(draft_[layer].layer.sources, is_scaler)) return layer;
  const auto columns = columns_of(layer);
  if (!columns) return layer;
  std::vector<Line> lines(draft_[0].shape.size());
  std::vector<bool> taken(lines.size());
  Dims inputs;
  for (const Column& column : *columns) {
    if (taken[column.input]) return layer;
    taken[column.input] = true;
    lines[column.input] = column.line;
    inputs.push_back(column.input);
  }
  const Rows scaled = scale(stored_in_order(0, {lines.size()}), {lines.size()}, lines);
  const std::vector<Rows> runs = slices_of(scaled, 0, inputs);
  if (runs.size() == 1) return runs[0].layer;
  Layer joined{.kind = LayerKind::concat};
  for (const Rows& run : runs) joined.sources.push_back(reshaped(run.layer, {run.dims[0]}));
  return append({joined});
}

}  // namespace flatnet::onnx
