// Implements the public `train`, which goes from a raw table to a finished model in one call.
#include "core/float_environment.hpp"
#include "table/model/train_start.hpp"

namespace flatnet {
namespace {

TableModel train_on_source(table::RunSettings options, const Device& device, FitOptions fit) {
  const DefaultVectorFloats floats;
  options.interrupt = fit.interrupt;
  table::mark_changed_as_given(options, fit);
  table::check_all_apply(options);
  table::TrainStart start = table::train_start(options);
  Trainer trainer(std::move(start.point.network), start.point.options, device);
  fit.epochs = start.epochs;
  if (options.has_validation_rows()) fit.validation = start.validation.own;
  if (trainer.fit(start.data.own, fit).stop == Stop::interrupted) return {trainer.network(), std::nullopt};
  const Network model = table::finished_model(trainer.network(), start.point.notes);
  return {model, table::held_out_score(start, model, options)};
}

}  // namespace

TableModel train(const Table& table, const TableSettings& settings, const Device& device,
                 const FitOptions& fit) {
  return train_on_source({settings, &table}, device, fit);
}

TableModel train(const std::filesystem::path& file, const TableSettings& settings, const Device& device,
                 const FitOptions& fit) {
  return train_on_source({settings, nullptr, file.string()}, device, fit);
}

}  // namespace flatnet
