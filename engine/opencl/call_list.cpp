#include "opencl/call_list.hpp"

#include <fmt/args.h>
#include <fmt/format.h>

#include <algorithm>

namespace flatnet::opencl {
namespace {

/// Fewer repeated calls are not worth a program that is harder to read.
constexpr std::size_t least_repeats = 4;

template <class Number>
std::string filled(const Call& call, const Number& number_at) {
  fmt::dynamic_format_arg_store<fmt::format_context> numbers;
  for (std::size_t k = 0; k < call.numbers.size(); ++k) numbers.push_back(number_at(k));
  return fmt::vformat(call.pattern, numbers);
}

}  // namespace

std::string call_list(Source& source, const std::string& table, const std::vector<Call>& calls,
                      const std::string& indent, const std::string& after) {
  std::vector<Call> cases;
  std::string rows;
  std::size_t width = 0;
  for (const Call& call : calls) {
    auto known = std::ranges::find(cases, call.pattern, &Call::pattern);
    if (known == cases.end()) known = cases.insert(known, call);
    rows += fmt::format("\n    {{{}, {}}},", known - cases.begin(), fmt::join(call.numbers, ", "));
    width = std::max(width, 1 + call.numbers.size());
  }
  const auto line = [&](const std::string& text) { return text.empty() ? text : indent + text + "\n"; };
  std::string text;
  if (calls.size() < cases.size() + least_repeats) {
    for (const Call& call : calls)
      text += line(filled(call, [&](std::size_t k) { return call.numbers[k]; })) + line(after);
    return text;
  }
  source.append(fmt::format("\nconstant int {}[][{}] = {{{}\n}};\n", table, width, rows));
  text = line("ROLLED") + line(fmt::format("for (int call = 0; call < {}; ++call) {{", calls.size())) +
         line(fmt::format("  constant int* at = {}[call];", table));
  for (std::size_t index = 0; index < cases.size(); ++index) {
    const std::string call = filled(cases[index], [](std::size_t k) { return fmt::format("at[{}]", 1 + k); });
    text += line(fmt::format("  {}if (at[0] == {}) {}", index == 0 ? "" : "else ", index, call));
  }
  return text + line(after.empty() ? after : "  " + after) + line("}");
}

}  // namespace flatnet::opencl
