#include "table/model/lists.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/fail.hpp"
#include "formats/numbers.hpp"
#include "formats/records.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {

std::vector<double> listed_weights(const std::string& list, const std::vector<std::string>& classes) {
  std::vector<double> weights(classes.size(), 1);
  const Records entries(list, ',', 1);
  for (std::size_t i = 0; i == 0 || i < entries.width(0); ++i) {
    const std::string_view entry = entries.size() == 1 ? entries.field(0, i) : "";
    const std::size_t equals = entry.rfind('=');
    const double weight = plain_number<double>(trimmed(entry.substr(equals + 1))).value_or(-1);
    if (equals == std::string_view::npos || !std::isfinite(weight) || weight < 0)
      fail<UsageError>("`class_weights` is {}; it must be 'balanced' or a list such as spam=5,ham=1",
                       quote(list));
    const std::string_view name = trimmed(entry.substr(0, equals));
    auto found = std::ranges::find(classes, name);
    if (found == classes.end())
      found =
          std::ranges::find(classes, spelled(name), [](const std::string& each) { return spelled(each); });
    if (found == classes.end()) {
      fail<UsageError>("`class_weights` names {}, but the classes are {}", quote(name),
                       quote(fmt::format("{}", fmt::join(classes, ", "))));
    }
    weights[static_cast<std::size_t>(found - classes.begin())] = weight;
  }
  return weights;
}

std::vector<std::size_t> listed_layers(const std::string& list, std::size_t layers) {
  std::vector<std::size_t> listed;
  if (list == "none") return listed;
  for (const auto part : std::views::split(list, ',')) {
    const std::string_view text(part.begin(), part.end());
    const std::size_t dash = text.find('-');
    const auto first = plain_number<std::size_t>(trimmed(text.substr(0, dash)));
    const auto last =
        dash == std::string_view::npos ? first : plain_number<std::size_t>(trimmed(text.substr(dash + 1)));
    if (!first || !last || *first > *last || *last >= layers)
      fail<UsageError>(
          "`freeze`: {} is not a layer's number up to {}, as the model's summary lists them, or a range of "
          "them",
          quote(text), layers - 1);
    for (std::size_t layer = *first; layer <= *last; ++layer) listed.push_back(layer);
  }
  return listed;
}

}  // namespace flatnet::table
