// `flatnet convert` writes a model in another format or precision.
#include "commands.hpp"
#include "outputs.hpp"

namespace flatnet::cli {

void convert(const Options& options) {
  check_output(Output::model, options.output, {options.model});
  save(load_model(options.model, options), options.output);
}

}  // namespace flatnet::cli
