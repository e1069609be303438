// Prints the state of an exported stream, and the code that carries it from step to step. A step copies the
// memories and its inputs into one row, runs the network of one step on that row, and copies the results
// back.
#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "embed/parts.hpp"

namespace flatnet::embed {
namespace {

/// Where the state keeps a memory. One that is read more than a step later is a ring of its latest values.
struct StoredMemory {
  Memory memory;
  std::size_t place;  ///< In the row.
  std::size_t start;  ///< Among the state's values.
  std::size_t ring;   ///< Its number among the rings, or `none`.

  /// Returns element i of the value that this step reads and then replaces.
  [[nodiscard]] std::string oldest() const {
    if (ring == none) return fmt::format("state->values[{} + i]", start);
    return fmt::format("state->values[{} + state->oldest[{}] * {} + i]", start, ring, memory.width);
  }
};

std::string step_body(codegen::CodeText code, const Parts& parts, const Stepping& stepping,
                      std::span<const StoredMemory> memories) {
  const auto copy = [&](const std::string& from, const std::string& to, std::size_t count) {
    code.loop("i", count);
    code.line("{} = {};", to, from);
    code.close();
  };
  const auto in_row = [](std::size_t place) { return fmt::format("row[{} + i]", place); };
  code.line("{} row[{}];", parts.real, stepping.row_width());
  if (memories.empty()) code.line("(void)state;");
  for (const StoredMemory& each : memories) copy(each.oldest(), in_row(each.place), each.memory.width);
  copy("inputs[i]", in_row(stepping.step.memory_width), stepping.inputs());
  code.line("{}_advance({}row, row);", parts.name, code.is_opencl() ? "weights, " : "");
  for (const StoredMemory& each : memories) {
    copy(in_row(each.place), each.oldest(), each.memory.width);
    if (each.ring != none)
      code.line("if (++state->oldest[{0}] == {1}) state->oldest[{0}] = 0;", each.ring, each.memory.delay);
  }
  copy(in_row(stepping.step.memory_width), "outputs[i]", stepping.outputs());
  return code.text();
}

}  // namespace

StreamCode stream_code(const Parts& parts, const Stepping& stepping, codegen::Dialect dialect) {
  const DType type = stepping.step.network.precision();
  std::vector<StoredMemory> memories;
  std::size_t values = 0;
  std::size_t rings = 0;
  for (std::size_t place = 0; const Memory& memory : stepping.step.memories) {
    const std::size_t size = saturating_product({memory.width, memory.delay});
    if (size > limits::network_values - values)
      fail("the state of a stream is past the limit of {} values", limits::network_values);
    memories.push_back({memory, place, values, memory.delay > 1 ? rings++ : none});
    place += memory.width;
    values += size;
  }
  // C has no empty struct.
  values = std::max<std::size_t>(1, values);

  const codegen::CodeText empty(dialect, type);
  codegen::CodeText reset = empty;
  reset.loop("i", values);
  reset.line("state->values[i] = 0;");
  reset.close();
  for (std::size_t ring = 0; ring < rings; ++ring) reset.line("state->oldest[{}] = 0;", ring);

  std::string declarations = fmt::format("\n#define {0}_STEP_INPUTS {1}\n#define {0}_STEP_OUTPUTS {2}\n",
                                         parts.capitals, stepping.inputs(), stepping.outputs());
  // In OpenCL C a ring's position is as wide as a value, so the struct has no padding and a known size.
  const std::string_view position = type == DType::f64 ? "long" : empty.index();
  if (empty.is_opencl())
    declarations +=
        fmt::format("#define {}_STATE_BYTES {}\n", parts.capitals, (values + rings) * size_of(type));
  declarations += fmt::format(
      "\n/* What one stream remembers. A state whose bytes are all 0 is at its start. */\n"
      "typedef struct {{\n  {} values[{}];\n{}}} {}_state;\n",
      parts.real, values,
      rings > 0
          ? fmt::format("  {} oldest[{}]; /* The position in each long delay's ring. */\n", position, rings)
          : "",
      parts.name);
  return {std::move(declarations), reset.text(), step_body(empty, parts, stepping, memories)};
}

}  // namespace flatnet::embed
