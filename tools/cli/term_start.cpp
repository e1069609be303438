#include "term_start.hpp"

#include <fmt/ranges.h>

#include <zlib.h>

#include <nlohmann/json.hpp>

#include "job.hpp"
#include "point_file.hpp"

namespace flatnet::cli {
namespace {

void add_to_checksum(uLong& checksum, std::string_view bytes) {
  checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

Term distribute_term(const TermOption& term, const Checkpoint& point, const Options& options,
                     equations::PointSurvey& survey, uLong& checksum) {
  const Unknowns unknowns = merged_unknowns(point.options.unknowns, point.network);
  PointFile file(term.file, options, point.network, term.residuals, unknowns);
  RowDistributor distributor(options.ranks.get());
  const std::size_t place = survey.terms.size();
  for (Tensor block = file.next(); block.defined(); block = file.next()) {
    survey.add(place, {term.residuals, {block, file.names()}, term.weight}, point.network, unknowns);
    add_to_checksum(checksum, bytes_of(block));
    distributor.distribute({block, {}});
  }
  if (survey.terms.size() == place) fail("{} has no points", printable(term.file));
  if (options.resume.empty() ? !options.no_scaling : equations::is_scaled(point.notes)) {
    const std::vector<double> further = equations::further_points(survey, survey.terms[place]);
    if (!further.empty())
      distributor.distribute({Tensor::from(further, {further.size(), 1}).to(point.network.precision()), {}});
  }
  add_to_checksum(checksum, fmt::format("{} {}", fmt::join(term.residuals, ";"), term.weight));
  const Tensor own = distributor.finish(false).inputs;
  std::string names = nlohmann::json(file.names()).dump();
  if (options.ranks) options.ranks->broadcast(names);
  return {term.residuals, {own, file.names()}, term.weight};
}

TrainStart without_terms(const Options& options) {
  if (!options.resume.empty()) return resumed_start(options);
  std::optional<Network> from;
  if (!options.from.empty()) from = load_model(options.from, options);
  return {{equations::outline(options, options.inputs, options.outputs, from),
           {.unknowns = options.training.unknowns},
           {}},
          {}};
}

}  // namespace

TrainStart term_start(const Options& options) {
  TrainStart start = without_terms(options);
  const auto survey = std::make_shared<equations::PointSurvey>(start.point.network.inputs());
  uLong checksum = 0;
  std::vector<Term> terms;
  terms.reserve(options.terms.size());
  for (const TermOption& term : options.terms)
    terms.push_back(distribute_term(term, start.point, options, *survey, checksum));
  if (options.resume.empty())
    start = equations::solve_start(options, std::move(start.point.network), options.from.empty(), *survey);
  keep_to_same_rows(start.point, fmt::format("{:08x}", checksum), options);
  start.terms = std::move(terms);
  start.point_survey = survey;
  return start;
}

std::vector<Term> receive_terms(const Options& options) {
  std::vector<Term> terms;
  for (const TermOption& term : options.terms) {
    const Tensor own = RowDistributor(options.ranks.get()).receive().inputs;
    std::string names;
    options.ranks->broadcast(names);
    terms.push_back({term.residuals, {own, nlohmann::json::parse(names)}, term.weight});
  }
  return terms;
}

}  // namespace flatnet::cli
