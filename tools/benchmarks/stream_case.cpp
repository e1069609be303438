// The case that runs one stream block by block, through C++ or C, for sequences.py.
#include "cases.hpp"
#include "flatnet/flatnet.h"

namespace flatnet::timer {
namespace {

/// A stream, as the calls of one language.
struct StreamCalls {
  std::function<void()> reset;
  std::function<void(std::span<const float> inputs, std::size_t steps, std::span<float> outputs)> run;
};

StreamCalls stream_in_cpp(const std::shared_ptr<Stream>& stream) {
  return {[=] { stream->reset(); }, [=](std::span<const float> inputs, std::size_t,
                                        std::span<float> outputs) { stream->run(inputs, outputs); }};
}

StreamCalls stream_in_c(const std::filesystem::path& file) {
  flatnet_model* loaded = nullptr;
  check(flatnet_load(file.c_str(), &loaded));
  const std::shared_ptr<flatnet_model> model(loaded, flatnet_free);
  flatnet_stream* made = nullptr;
  check(flatnet_stream_new(model.get(), nullptr, &made));
  const std::shared_ptr<flatnet_stream> stream(made, flatnet_stream_free);
  return {[model, stream] { flatnet_stream_reset(stream.get()); },
          [stream](std::span<const float> inputs, std::size_t steps, std::span<float> outputs) {
            check(flatnet_stream_f32(stream.get(), inputs.data(), steps, outputs.data()));
          }};
}

}  // namespace

Case stream_case(const std::string& language, std::size_t block, const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "model.flatnet";
  const auto stream = std::make_shared<Stream>(load(file));
  const std::size_t from = stream->inputs();
  const std::size_t to = stream->outputs();
  const Tensor inputs = read_floats(folder / "inputs", from);
  const std::size_t steps = inputs.rows();
  return [=, calls = language == "c" ? stream_in_c(file) : stream_in_cpp(stream),
          x = inputs.to_vector<float>(), y = std::vector<float>(steps * to)]() mutable {
    calls.reset();
    for (std::size_t first = 0; first < steps; first += block) {
      const std::size_t count = std::min(block, steps - first);
      calls.run(std::span(x).subspan(first * from, count * from), count,
                std::span(y).subspan(first * to, count * to));
    }
    return Tensor::over(y, {steps, to});
  };
}

}  // namespace flatnet::timer
