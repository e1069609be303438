// One libFuzzer target for each parser, chosen by FLATNET_FUZZ. Any input may be refused with an Error.
// Every other way out is a finding.
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "device_list.hpp"
#include "expr/activation.hpp"
#include "flatnet/flatnet.hpp"
#include "formats/dates.hpp"
#include "formats/encog.hpp"
#include "formats/json.hpp"
#include "formats/layer_spec.hpp"
#include "formats/model_file.hpp"
#include "formats/onnx/onnx.hpp"
#include "network/layers.hpp"
#include "network/row_formulas.hpp"
#include "table/columns/survey.hpp"
#include "table/model/lists.hpp"
#include "table/read/data_file.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::fuzz {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

/// The path of a file in memory that holds these bytes until the next call.
std::string file_of(std::string_view bytes) {
  static const int descriptor = memfd_create("input", 0);
  require(ftruncate(descriptor, 0) == 0 &&
          pwrite(descriptor, bytes.data(), bytes.size(), 0) == static_cast<ssize_t>(bytes.size()));
  return fmt::format("/proc/self/fd/{}", descriptor);
}

template <class Work>
void or_refuse(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    require(*error.what() != 0);
  }
}

/// Makes an archive of a header, a zero byte and data, with the length and the checksum that they need.
std::string sealed(std::string_view input) {
  std::string header(input.substr(0, input.find('\0')));
  const std::string_view data = input.substr(std::min(input.size(), header.size() + 1));
  or_refuse([&] {
    std::string covered;
    try {
      for (const auto& [key, value] :
           parse_json(header).at("__metadata__").get<std::map<std::string, std::string>>()) {
        if (key != "checksum") covered.append(key).append(1, '\0').append(value).append(1, '\0');
      }
    } catch (const nlohmann::json::exception&) {
      return;
    }
    covered += data;
    const std::string sum = fmt::format(
        "crc32:{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(covered.data()), covered.size()));
    if (const std::size_t place = header.find("crc32:"); place != std::string::npos)
      header.replace(place, sum.size(), sum);
  });
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.data(), length.size()).append(header).append(data);
}

bool is_small(const FlatNetwork& network) {
  std::size_t work = network.layer_index.back() + network.weights.size();
  for (std::size_t index = 1; index < network.layers.size(); ++index) {
    const Layer& layer = network.layers[index];
    if (!has_window(layer.kind)) continue;
    const Geometry geometry = geometry_of(layer, network.layer_shapes[layer.sources[0]]);
    work += geometry.down.padded() * geometry.across.padded() + geometry.taps() * network.layer_counts[index];
  }
  return work < 20000;
}

/// What a parser accepts must also run.
void use(const Network& network) {
  require(!network.summary().empty());
  if (!is_small(network.flat())) return;
  const Tensor rows = Tensor::zeros({3, network.inputs()}, network.precision());
  require(Evaluator(network, Device::host()).run(rows).columns() == network.outputs());
}

void formula(std::string_view input) {
  require(expr::compile({std::string(input), {{"a", 0.5}}}).reads_input(0));
}

/// A term's residual.
void residual(std::string_view input) {
  Network network = Network::input(2).dense(2, "tanh").build();
  network.set_labels({.inputs = {"x", "t"}, .targets = {"u", "v"}});
  const RowFormulas formulas =
      compile_formulas(network, {std::string(input)}, {"t", "x", "seen"}, {{"C", 1}});
  for (std::size_t place = 0; place < formulas.leaves.size(); ++place) {
    const RowFormulas::Leaf& leaf = formulas.leaves[place];
    const bool is_mean = leaf.kind == RowFormulas::Leaf::Kind::mean;
    require(leaf.index < (is_mean ? formulas.means() : 2) && leaf.by.size() <= 4 &&
            std::ranges::is_sorted(leaf.by));
    require(leaf.site == 0 || formulas.sites.at(leaf.site - 1).input_count() <= place);
  }
}

void model(std::string_view input) {
  or_refuse([&] { read_model("unsealed", std::string(input)); });
  const Network network = read_model("input", sealed(input));
  const std::string saved = model_bytes(network, "saved");
  try {
    require(model_bytes(read_model("saved", saved), "again") == saved);
  } catch (const Error&) {
    require(false);
  }
  use(network);
}

void checkpoint(std::string_view input) {
  const Checkpoint point = load_checkpoint(file_of(sealed(input)));
  if (!is_small(point.network.flat())) return;
  const auto zeros = [&](std::size_t columns) {
    return Tensor::zeros({5, columns}, point.network.precision());
  };
  Trainer(point.network, point.options, Device::host(), point.state)
      .fit({zeros(point.network.inputs()), zeros(point.network.outputs())}, {.epochs = 2});
}

void encog(std::string_view input) {
  if (is_encog(input)) use(import_encog(input));
}

/// The folder holds no weight files.
void onnx(std::string_view input) { use(import_onnx(std::string(input), "seeds/formula")); }

/// A table or an array. The first byte picks the options.
void data(std::string_view input) {
  if (input.empty()) return;
  const auto option = [&](int bit) { return (input[0] >> bit & 1) != 0; };
  CsvOptions options{{.skip_empty_rows = option(0)}};
  if (option(1)) options.format.header = option(2);
  options.answers_rows = options.fills_gaps = !option(1) && option(2);
  if (option(3)) options.format.decimal = option(4) ? ',' : '.';
  if (option(7)) options.format.encoding = "cp1252";
  table::DataFile file(file_of(input.substr(1)), options, true);
  const std::size_t most = option(5) ? 2 : 1000;
  for (table::Block block = file.next(most); block.rows() > 0; block = file.next(most)) {
    require(block.rows() <= most);
    if (file.columns() > 100000) return;
    const table::Columns all =
        file.all_but(file.is_sparse() ? table::Columns{file.columns() - 1} : table::Columns{});
    or_refuse(
        [&] { require(block.numbers(all, DType::f32, option(6)).size() == block.rows() * all.size()); });
    table::Survey survey{file.columns() - 1, true, table::Reservoir()};
    survey.add(block);
    require(survey.rows() == block.rows() && (!survey.fault.empty() || !survey.tallies.sorted().empty()));
    survey.settle();
  }
}

/// A date, an amount or any other cell.
void cell(std::string_view input) {
  for (const char* format : {"", "dmy", "%d %b %Y %H.%M %z"}) {
    for (const Time& time : read_times(input, format))
      require(time.is_span() ? std::isfinite(time.value) : std::abs(time.value) < 4e6);
  }
  std::ignore = resembles_time(input);
  if (const std::optional<double> number = parse_number(input, '.'); number && std::isfinite(*number))
    require(parse_number(table::spelled(input), '.') == number);
}

/// `--layers` and `--input-shape`, a line each.
void layers(std::string_view input) {
  const std::size_t end = std::min(input.find('\n'), input.size());
  const std::vector<LayerSpec> specs = split_layers(std::string(input.substr(end)));
  NetworkBuilder builder = Network::input(as_read_by(specs, parse_shape(std::string(input.substr(0, end)))));
  append_layers(builder, specs);
  require(builder.shape().size() > 0);
}

/// The lists of `--target` and its kin.
void columns(std::string_view input) {
  static const table::DataFile file(file_of("a,B,b,1-2,\"c,d\",7\n1,2,3,4,5,6\n"), {{.header = true}}, true);
  for (const std::size_t column : file.listed(std::string(input), "--target"))
    require(column < file.columns());
}

/// `--device`, `--freeze` and `--class-weights`. The text is also a class's name.
void lists(std::string_view input) {
  const std::string text(input);
  or_refuse([&] {
    const cli::DeviceList devices = cli::listed_devices(text);
    require(devices.shares.empty() || devices.shares.size() == devices.names.size());
  });
  or_refuse([&] {
    for (const std::size_t layer : table::listed_layers(text, 9)) require(layer < 9);
  });
  require(table::label_key(text) == table::label_key(table::spelled(text, std::nullopt)));
  for (const double weight : table::listed_weights(text, {"spam", "1", "a,b", "\u00e9", text}))
    require(std::isfinite(weight) && weight >= 0);
}

using Target = void (*)(std::string_view);

Target chosen() {
  const std::map<std::string_view, Target> targets{
      {"cell", cell},        {"formula", formula}, {"model", model},     {"checkpoint", checkpoint},
      {"encog", encog},      {"onnx", onnx},       {"table", data},      {"array", data},
      {"svmlight", data},    {"layers", layers},   {"columns", columns}, {"lists", lists},
      {"residual", residual}};
  const char* const name = std::getenv("FLATNET_FUZZ");
  if (name == nullptr || !targets.contains(name)) fail("set FLATNET_FUZZ to a target's name");
  return targets.at(name);
}

}  // namespace
}  // namespace flatnet::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  static const auto target = flatnet::fuzz::chosen();
  flatnet::fuzz::or_refuse([&] { target({bytes, size}); });
  return 0;
}
