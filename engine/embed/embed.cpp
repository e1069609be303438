#include "flatnet/embed.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "embed/row_code.hpp"
#include "expr/literal.hpp"
#include "expr/parse.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

/// What both languages' files are made of.
struct Parts {
  std::string capitals;
  std::string_view real;
  std::size_t scratch = 0;
  embed::RowCode body;

  Parts(const Network& network, std::string_view name, embed::Language language)
      : capitals(name), real(network.precision() == DType::f32 ? "float" : "double") {
    if (!expr::is_name(name) || name.size() > 64)
      fail("the name {} is not a C identifier of up to 64 letters", quote(name));
    for (char& letter : capitals) {
      if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
    }
    const DeviceInfo unlimited{.memory_bytes = none, .buffer_bytes = none};
    const Plan plan = make_plan(network.flat(), {}, unlimited,
                                {.path = Path::fused, .tile_rows = 1, .lanes = Lanes::units});
    for (const Slot& slot : plan.slots) scratch += slot.width;
    body = embed::row_code(plan, language);
  }

  [[nodiscard]] std::string sizes(const Network& network) const {
    return fmt::format("#define {0}_INPUTS {1}\n#define {0}_OUTPUTS {2}\n#define {0}_WEIGHTS {3}\n", capitals,
                       network.inputs(), network.outputs(), network.flat().weights.size());
  }
};

}  // namespace

std::string to_opencl_c(const Network& network, std::string_view name) {
  const DefaultVectorFloats floats;
  const Parts parts(network, name, embed::Language::opencl);
  // Past its stack, a CPU driver crashes without a word.
  if (parts.scratch > limits::embedded_values) {
    fail("a row of this network needs {} values of private memory; a function for a kernel may use {}",
         parts.scratch, limits::embedded_values);
  }
  return fmt::format(
      "/* A network from flatnet. A call evaluates one row, in {1} of private memory. */\n"
      "{2}{3}\nvoid {0}_run(global const {4}* weights, const {4}* inputs, {4}* outputs) {{\n{5}}}\n",
      name, bytes_text(parts.scratch * size_of(network.precision())),
      network.precision() == DType::f64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "",
      parts.sizes(network), parts.real, parts.body.text);
}

std::string to_c_header(const Network& network, std::string_view name) {
  const DefaultVectorFloats floats;
  const Parts parts(network, name, embed::Language::c);
  const std::vector<double>& weights = network.flat().weights;
  require_finite_weights(network.flat());
  std::string table;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    table +=
        fmt::format("{}{},", i % 6 == 0 ? "\n    " : " ", expr::literal(weights[i], network.precision()));
  }
  if (!table.empty())
    table = fmt::format("  static const {} weights[{}_WEIGHTS] = {{{}\n  }};\n", parts.real, parts.capitals,
                        table);
  return fmt::format(
      "/* A network from flatnet, in C99. A call evaluates one row, in {1} of stack. */\n"
      "#ifndef {2}_NETWORK_H\n#define {2}_NETWORK_H\n\n{3}{4}\n"
      "static inline void {0}_run(const {5}* inputs, {5}* outputs) {{\n{6}{7}}}\n\n#endif\n",
      name, bytes_text(parts.scratch * size_of(network.precision())), parts.capitals,
      parts.body.uses_math ? "#include <math.h>\n\n" : "", parts.sizes(network), parts.real, table,
      parts.body.text);
}

}  // namespace flatnet
