#include "shared_start.hpp"

#include "job.hpp"
#include "outputs.hpp"
#include "term_start.hpp"

namespace flatnet::cli {
namespace {

TrainStart from_files(Options options) {
  if (!options.terms.empty()) return term_start(options);
  TrainStart start = train_start(options);
  // A checkpoint names further files that the run reads.
  options.validation = start.point.notes["validation"];
  options.validation_labels = start.point.notes["validation_labels"];
  options.step_weights = start.point.notes["step_weights"];
  options.validation_step_weights = start.point.notes["validation_step_weights"];
  if (!options.resume.empty()) check_train_outputs(options);
  return start;
}

TrainStart from_leader(const Options& options) {
  Ranks& ranks = *options.ranks;
  if (!options.terms.empty()) {
    std::vector<Term> terms = receive_terms(options);
    return {receive_checkpoint(ranks), {}, {}, 0, std::move(terms)};
  }
  const TrainRows data{RowDistributor(&ranks).receive()};
  const TrainRows validation{RowDistributor(&ranks).receive()};
  return {receive_checkpoint(ranks), data, validation};
}

}  // namespace

TrainStart shared_start(const Options& options) {
  if (!options.ranks) return from_files(options);
  TrainStart start = leads(options) ? from_files(options) : from_leader(options);
  if (leads(options)) send_checkpoint(*options.ranks, start.point);
  std::string epochs = std::to_string(start.epochs);
  options.ranks->broadcast(epochs);
  start.epochs = std::stoull(epochs);
  start.point.options.ranks = options.ranks;
  start.point.options.sharding = Sharding::in_turn;
  return start;
}

}  // namespace flatnet::cli
