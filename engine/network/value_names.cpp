#include "core/names.hpp"
#include "flatnet/network.hpp"
#include "network/endings.hpp"
#include "network/features.hpp"
#include "network/origin.hpp"

namespace flatnet {

std::vector<std::string> Network::input_names() const {
  std::vector<std::string> all = labels_.inputs;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!labels_.categories.empty() && !labels_.categories[i].empty()) {
      all[i] += "=" + labels_.categories[i];
    } else if (!labels_.readings.empty() && !holds_number(labels_.readings[i].kind)) {
      all[i] += fmt::format(":{}", names::of(names::readings, labels_.readings[i].kind));
    }
  }
  while (all.size() < inputs()) all.push_back(fmt::format("input_{}", all.size() + 1));
  return all;
}

std::vector<std::string> Network::output_names() const {
  std::vector<std::string> all;
  if (labels_.classes.empty()) {
    all = labels_.targets.empty() ? imported_output_names(*this) : labels_.targets;
  } else {
    const Ending ending = ending_of(*this);
    std::string prefix = ending == Ending::log_softmax ? "log_p_" : "score_";
    if (ending == Ending::softmax || ending == Ending::sigmoid) prefix = "p_";
    for (const std::string& label : std::span(labels_.classes).last(outputs())) all.push_back(prefix + label);
  }
  while (all.size() < outputs()) all.push_back(fmt::format("output_{}", all.size() + 1));
  return all;
}

}  // namespace flatnet
