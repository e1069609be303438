#include "opencl/call_list.hpp"

#include <fmt/args.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

namespace flatnet::opencl {
namespace {

/// A loop that saves fewer calls than this is not worth a program that is harder to read.
constexpr std::size_t least_repeats = 4;

template <class Number>
std::string filled(const Call& call, const Number& number_at) {
  fmt::dynamic_format_arg_store<fmt::format_context> numbers;
  for (std::size_t k = 0; k < call.numbers.size(); ++k) numbers.push_back(number_at(k));
  return fmt::vformat(call.pattern, numbers);
}

std::string written_out(const Call& call) {
  return filled(call, [&](std::size_t k) { return call.numbers[k]; });
}

struct Repeat {
  std::size_t period = 1;
  std::size_t iterations = 1;
};

/// Returns the repeating sequence at the start of `calls` whose loop would save the most calls.
Repeat longest_repeat(std::span<const Call> calls) {
  constexpr std::size_t longest_period = 32;
  Repeat best;
  for (std::size_t period = 1; period <= std::min(longest_period, calls.size() / 2); ++period) {
    std::size_t end = period;
    while (end < calls.size() && calls[end].pattern == calls[end - period].pattern) ++end;
    if ((end / period - 1) * period > (best.iterations - 1) * best.period) best = {period, end / period};
  }
  return best;
}

}  // namespace

std::string call_list(Source& source, const std::string& name, const std::vector<Call>& calls,
                      const std::string& indent) {
  std::vector<Call> cases;
  std::string rows;
  std::size_t width = 0;
  for (const Call& call : calls) {
    auto known = std::ranges::find(cases, call.pattern, &Call::pattern);
    if (known == cases.end()) known = cases.insert(known, call);
    rows += fmt::format("\n    {{{}, {}}},", known - cases.begin(), fmt::join(call.numbers, ", "));
    width = std::max(width, 1 + call.numbers.size());
  }
  const auto line = [&](const std::string& text) { return indent + text + "\n"; };
  std::string text;
  if (calls.size() < cases.size() + least_repeats) {
    for (const Call& call : calls) text += line(written_out(call));
    return text;
  }
  source.append(fmt::format("\nconstant int {}[][{}] = {{{}\n}};\n", name, width, rows));
  text = line("ROLLED") + line(fmt::format("for (int call = 0; call < {}; ++call) {{", calls.size())) +
         line(fmt::format("  constant int* at = {}[call];", name));
  for (std::size_t index = 0; index < cases.size(); ++index) {
    const std::string call = filled(cases[index], [](std::size_t k) { return fmt::format("at[{}]", 1 + k); });
    text += line(fmt::format("  {}if (at[0] == {}) {}", index == 0 ? "" : "else ", index, call));
  }
  return text + line("}");
}

std::string periodic_calls(Source& source, const std::string& name, const std::vector<Call>& calls,
                           const std::string& indent) {
  std::string text;
  for (std::size_t start = 0; start < calls.size();) {
    const auto [period, iterations] = longest_repeat(std::span(calls).subspan(start));
    if (iterations == 1) {
      text += indent + written_out(calls[start++]) + "\n";
      continue;
    }
    const std::string array = fmt::format("{}_{}", name, start);
    text += fmt::format(
        "{0}ROLLED\n{0}for (int iteration = 0; iteration < {1}; ++iteration) {{\n{0}  constant int* at = "
        "{2}[iteration];\n",
        indent, iterations, array);
    std::size_t width = 0;
    for (const Call& call : std::span(calls).subspan(start, period)) {
      text += fmt::format("{}  {}\n", indent,
                          filled(call, [&](std::size_t k) { return fmt::format("at[{}]", width + k); }));
      width += call.numbers.size();
    }
    text += fmt::format("{0}  ITERATION_BARRIER;\n{0}}}\n", indent);
    std::string rows;
    for (std::size_t iteration = 0; iteration < iterations; ++iteration) {
      rows += "\n    {";
      for (const std::size_t end = start + period; start < end; ++start)
        rows += fmt::format("{}, ", fmt::join(calls[start].numbers, ", "));
      rows += "},";
    }
    source.append(fmt::format("\nconstant int {}[][{}] = {{{}\n}};\n", array, width, rows));
  }
  return text;
}

}  // namespace flatnet::opencl
