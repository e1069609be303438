#include "embed/parts.hpp"

#include "core/fail.hpp"
#include "expr/parse.hpp"
#include "network/step_network.hpp"

namespace flatnet::embed {
namespace {

Function planned(const Network& network, std::string_view name, std::string parameters, Purpose purpose) {
  const DeviceInfo unlimited{.memory_bytes = none, .buffer_bytes = none};
  Function function{name, std::move(parameters),
                    make_plan(network.flat(), {task_for(purpose)}, unlimited,
                              {.path = Path::fused, .tile_rows = 1, .lanes = Lanes::units})};
  for (const Slot& slot : function.plan.slots) function.values += slot.width;
  return function;
}

}  // namespace

Parts::Parts(const Network& network, std::string_view given_name)
    : name(given_name), capitals(given_name), real(network.precision() == DType::f32 ? "float" : "double") {
  if (!expr::is_name(name) || name.size() > 64)
    fail("the name {} is not a C identifier of up to 64 letters", quote(name));
  for (char& letter : capitals) {
    if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
  }
  sizes = fmt::format("#define {0}_INPUTS {1}\n#define {0}_OUTPUTS {2}\n#define {0}_WEIGHTS {3}\n", capitals,
                      network.inputs(), network.outputs(), network.flat().weights.size());
  const std::string arrays = fmt::format("const {0}* inputs, {0}* outputs", real);
  if (!has_state_but_no_window(network.flat())) {
    row_functions.push_back(planned(network, "run", arrays, Purpose::outputs));
    row_functions.push_back(
        planned(network, "jacobian", fmt::format("{}, {}* jacobian", arrays, real), Purpose::jacobian));
  }
  if (network.flat().layer_shapes[0].steps == 0) return;
  std::optional<StepNetwork> step;
  try {
    step = step_network(network);
  } catch (const Error& error) {
    why_no_step = fmt::format("\n/* There is no step function, since {}. */\n", error.what());
    return;
  }
  Function advance = planned(step->network, "advance", arrays, Purpose::outputs);
  stepping = Stepping{std::move(*step), std::move(advance)};
}

}  // namespace flatnet::embed
