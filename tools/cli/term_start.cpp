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

Term as_term(const TermOption& term, Points points) {
  return {term.residuals, std::move(points), term.weight, term.squared};
}

Term distribute_term(const TermOption& term, const Checkpoint& point, const Options& options,
                     equations::PointSurvey& survey, uLong& checksum) {
  const Unknowns unknowns = merged_unknowns(point.options.unknowns, point.network);
  add_to_checksum(checksum, term.squared ? "" : "signed");
  if (!term.box.sides.empty()) {
    // Every rank draws a box's points itself.
    survey.add(survey.terms.size(), as_term(term, term.box), point.network, unknowns);
    add_to_checksum(checksum,
                    fmt::format("{} {} {}", term.file, fmt::join(term.residuals, ";"), term.weight));
    return as_term(term, term.box);
  }
  PointFile file(term.file, options, point.network, term.residuals, unknowns);
  RowDistributor distributor(options.ranks.get());
  const std::size_t place = survey.terms.size();
  for (Tensor block = file.next(); block.defined(); block = file.next()) {
    survey.add(place, as_term(term, {block, file.names()}), point.network, unknowns);
    add_to_checksum(checksum, bytes_of(block));
    distributor.distribute({block, {}});
  }
  if (survey.terms.size() == place) fail("{} has no points", printable(term.file));
  if (options.resume.empty() ? !options.no_scaling : equations::is_scaled(point.notes)) {
    const std::vector<double> further = equations::further_points(survey, survey.terms[place]);
    if (!further.empty())
      distributor.distribute(
          {survey.terms[place].as_points(point.network, further).values.to(point.network.precision()), {}});
  }
  add_to_checksum(checksum, fmt::format("{} {}", fmt::join(term.residuals, ";"), term.weight));
  const Tensor own = distributor.finish(false).inputs;
  std::string names = nlohmann::json(file.names()).dump();
  if (options.ranks) options.ranks->broadcast(names);
  return as_term(term, {own, file.names()});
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
    if (!term.box.sides.empty()) {
      terms.push_back(as_term(term, term.box));
      continue;
    }
    const Tensor own = RowDistributor(options.ranks.get()).receive().inputs;
    std::string names;
    options.ranks->broadcast(names);
    terms.push_back(as_term(term, {own, nlohmann::json::parse(names)}));
  }
  return terms;
}

}  // namespace flatnet::cli
