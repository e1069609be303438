#include "network/endings.hpp"
#include "support/networks.hpp"

using namespace support;

TEST_CASE("a layer's or a population's weight that float32 cannot hold is refused") {
  const auto wide = [](const Values& cells) { return tensor(cells, {1, cells.size()}, DType::f64); };
  Network line = line_network();
  check_error([&] { line.set_layer_weights(1, {wide({5}), wide({1e50})}); }, {"1e+50", "float32"});
  CHECK(line.flat().weights == Values{2, 1});
  Population one({line}, Device::host());
  check_error([&] { one.set_weights(wide({5, 1e50})); }, {"1e+50", "float32"});
  check_error([&] { Population(line, wide({5, 1e50}), Device::host()); }, {"1e+50", "float32"});
  CHECK(values(one.weights()) == Values{2, 1});
}

TEST_CASE("the sigmoid that class names add leaves the unknowns") {
  Network line = line_network();
  line.set_unknowns({{"k", 3}});
  CHECK(with_labels(line, {.classes = {"no", "yes"}}).unknowns() == line.unknowns());
}
