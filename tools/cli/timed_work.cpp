#include "timed_work.hpp"

#include "internal.hpp"
#include "job.hpp"

namespace flatnet::cli {

Network network_to_time(const Options& options) {
  if (!options.model.empty()) return shared_model(options);
  if (options.layers.empty()) fail<UsageError>("give a MODEL, or --layers with --input-shape");
  const std::vector<LayerSpec> layers = split_layers(options.layers);
  NetworkBuilder builder = Network::input(as_read_by(layers, parse_shape(options.input_shape)));
  append_layers(builder, layers);
  return builder.build({options.precision.value_or(DType::f32)});
}

Tensor random_rows(Extent extent, DType type, const Device& device) {
  const Tensor rows = Tensor::uninitialized(extent, type);
  with_real(type, [&]<class T>(T) {
    T* const values = rows.matrix().row<T>();
    for (std::size_t i = 0; i < rows.size(); ++i)
      values[i] = static_cast<T>(2 * random::uniform(extent.columns, i) - 1);
  });
  return rows.size() * size_of(type) <= device.info().buffer_bytes ? rows.to(device) : rows;
}

}  // namespace flatnet::cli
