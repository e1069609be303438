#include "formats/encog_text.hpp"

#include <algorithm>
#include <limits>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "formats/encog.hpp"
#include "formats/numbers.hpp"

namespace flatnet {
namespace {

std::string_view bare(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
  return text.substr(0, text.find_last_not_of(blank) + 1);
}

/// Takes the text up to a separator off the front.
std::string_view cut(std::string_view& text, std::string_view separators) {
  const std::string_view first = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return bare(first);
}

std::string_view next_line(std::string_view& text) {
  while (!text.empty()) {
    const std::string_view line = cut(text, "\n");
    if (!line.empty() && !line.starts_with("//")) return line;
  }
  return {};
}

std::string_view start_of(std::string_view bytes) {
  return bare(bytes.starts_with("\xEF\xBB\xBF") ? bytes.substr(3) : bytes);
}

/// Calls `visit` with each entry of a list, which may run over several lines.
template <class Visit>
void for_each_entry(std::string_view list, const Visit& visit) {
  for (std::string_view line; !(line = next_line(list)).empty();) {
    while (!line.empty()) visit(cut(line, ","));
  }
}

/// Takes the lines between `##double#<length>` and `##end` off the front of the text.
std::string_view large_array(std::string_view& text, std::string_view key) {
  const bool starts = next_line(text).starts_with("##double#");
  const std::size_t end = text.find("##end");
  if (!starts || end == std::string_view::npos) fail("its list {} is damaged or cut short", quote(key));
  const std::string_view list = text.substr(0, end);
  text.remove_prefix(end);
  next_line(text);
  return list;
}

}  // namespace

bool is_encog(std::string_view bytes) {
  const std::string_view start = start_of(bytes.substr(0, 1024));
  return start.starts_with("encog,") ||
         (start.starts_with('<') && start.find("<encogVersion>") != start.npos);
}

double encog_number(std::string_view text, std::string_view where) {
  const auto value = text == "?" ? std::numeric_limits<double>::quiet_NaN() : plain_number<double>(text);
  if (!value) fail("{} has {} where a number belongs", where, quote(text));
  return *value;
}

EncogText::EncogText(std::string_view bytes) {
  std::string_view text = start_of(bytes);
  read_header(next_line(text));
  std::string_view section;
  for (std::string_view line; !(line = next_line(text)).empty();) {
    if (line.starts_with('[')) {
      section = line;
    } else if (section == "[BASIC:NETWORK]") {
      const std::string_view key = cut(line, "=");
      if (!values_.emplace(key, bare(line).starts_with("##") ? large_array(text, key) : bare(line)).second)
        fail("it gives {} twice", quote(key));
      if (values_.size() > 1024) fail("it is damaged: its network has more than 1024 keys");
    } else if (section == "[BASIC:ACTIVATION]") {
      if (activations_.size() == limits::layers) fail("a network has at most {} layers", limits::layers);
      Fields& fields = activations_.emplace_back();
      while (!line.empty() && fields.size() < 8) fields.push_back(cut(line, ","));
    }
  }
}

void EncogText::read_header(std::string_view line) {
  if (cut(line, ",") != "encog") fail("it is in the XML format of Encog 2; flatnet reads that of Encog 3");
  if (const std::string_view kind = cut(line, ","); kind != "BasicNetwork")
    fail("it holds an Encog {}, and flatnet reads only a BasicNetwork", quote(kind));
  cut(line, ",");
  version_ = cut(line, ",");
  if (const std::string_view version = cut(line, ","); version != "1")
    fail("its file version is {}, and flatnet reads version 1", quote(version));
}

std::string_view EncogText::word(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) fail("it is damaged or cut short: it has no {}", key);
  return found->second;
}

std::string_view EncogText::list(std::string_view key, std::size_t size) const {
  std::size_t entries = 0;
  for_each_entry(word(key), [&](std::string_view /*entry*/) { ++entries; });
  if (entries != size) fail("it is damaged: {} has {} entries, and needs {}", key, entries, size);
  return word(key);
}

std::vector<std::size_t> EncogText::counts(std::string_view key, std::size_t size) const {
  std::vector<std::size_t> values;
  for_each_entry(list(key, size), [&](std::string_view entry) {
    const auto value = plain_number<std::size_t>(entry);
    if (!value || *value > limits::weights)
      fail("{} has {} where a count up to {} belongs", key, quote(entry), limits::weights);
    values.push_back(*value);
  });
  return values;
}

std::vector<double> EncogText::reals(std::string_view key, std::size_t size) const {
  std::vector<double> values;
  for_each_entry(list(key, size),
                 [&](std::string_view entry) { values.push_back(encog_number(entry, key)); });
  return values;
}

}  // namespace flatnet
