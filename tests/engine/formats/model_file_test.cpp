#include <cmath>
#include <nlohmann/json.hpp>

#include "core/basics.hpp"
#include "formats/file.hpp"
#include "formats/safetensors.hpp"
#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

Network every_kind(DType type) {
  NetworkBuilder builder = Network::input({2, 6, 6});
  builder.scaling({{1, 2}, {0.1, 0.2}})
      .convolution(4, {{3, 2}, {1, 2}, {1, 0, 2, 1}, {2, 1}}, {"a * x", {{"a", 0.1}}}, 2, Bias::no)
      .name("a");
  builder.softmax(Axis::width).add("a").concat("a").layer_norm(1e-3).max_pool({.size = 2, .ceil = true});
  builder.average_pool({.size = 2, .stride = 1, .padding = Padding::same_lower()}, CountPadding::yes)
      .scale_shift()
      .flatten();
  Network network = builder.dropout(0.1).activation("gelu").dense(2, "softmax").build({type, 3});
  network.set_labels({.targets = {"größe, \"x\""}, .classes = {"no", "yes\n"}});
  return network;
}

/// Saves a line network whose metadata differs in one entry, with a right checksum.
void save_altered(const std::filesystem::path& path, const std::string& key, const std::string& value) {
  save(line_network(), path);
  Archive archive = parse_archive(read_file(path));
  archive.metadata[key] = value;
  write_archive(archive, path);
}

}  // namespace

TEST_CASE("a model file keeps every layer, weight and label") {
  const Folder folder;
  for (const DType type : {DType::f32, DType::f64}) {
    const Network network = every_kind(type);
    save(network, folder / "model");
    const Network loaded = load(folder / "model");
    CHECK(loaded.flat().layers == network.flat().layers);
    CHECK(loaded.flat().layer_shapes == network.flat().layer_shapes);
    CHECK(loaded.flat().weights == network.flat().weights);
    CHECK(loaded.labels() == network.labels());
    CHECK(loaded.precision() == type);
  }
}

TEST_CASE("brackets, quotes and backslashes in a label stay text") {
  const Folder folder;
  Network network = line_network();
  network.set_labels({.inputs = {R"(\"[[[[[[[[[[\)"}, .targets = {R"({{{{{{{{{{")"}});
  save(network, folder / "model");
  CHECK(load(folder / "model").labels() == network.labels());
}

TEST_CASE("files of format version 1 open whole") {
  const std::filesystem::path fixtures = FLATNET_FIXTURES;
  const Network stored = load(fixtures / "every_kind_v1.flatnet");
  CHECK(stored.flat().layers == every_kind(DType::f32).flat().layers);
  CHECK(stored.labels() == every_kind(DType::f32).labels());
  Values inputs(stored.inputs());
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = static_cast<double>(i % 7);
  check_each(run(Evaluator(stored), inputs), {0.47887, 0.52113}, tolerance(DType::f32));
  const Checkpoint checkpoint = load_checkpoint(fixtures / "line_v1.checkpoint");
  CHECK(std::get<Sgd>(checkpoint.options.optimizer).momentum == 0.5);
  CHECK(checkpoint.state.steps == 1);
  check_equal(checkpoint.state.moments, {6, 6, 0, 0});
  check_equal(checkpoint.network.flat().weights, {0.5, -0.5});
}

TEST_CASE("files of format version 2 open whole") {
  const std::filesystem::path fixtures = FLATNET_FIXTURES;
  // Squares, reshapes to 2x1x2, rotates and takes the log-softmax: of 1, 9, 4 and 16.
  const Network stored = load(fixtures / "categories_v2.flatnet");
  CHECK(stored.labels() == Labels{{"size", "colour", "colour", "age"},
                                  {"kind"},
                                  {"a", "b", "c", "d"},
                                  {"", "red", "grün", ""},
                                  {"id", "size", "colour", "age", "kind"}});
  check_each(run(Evaluator(stored), {1, 2, 3, 4}), {-15.000918, -7.000918, -12.000918, -0.000918}, 1e-6,
             1e-6);

  // In its second epoch, after 4 steps of 65536 rows.
  const Checkpoint point = load_checkpoint(fixtures / "line_v2.checkpoint");
  CHECK(point.options.clip_norm == 0.5);
  CHECK(point.options.class_weights == Values{1, 3});
  CHECK(point.options.validation_share == 0.25);
  CHECK(point.options.patience == 7);
  CHECK(point.state.steps == 9);
  CHECK(point.state.place.steps == 4);
  CHECK(point.state.place.rows == 300000);
  CHECK(point.state.best_epoch == 1);
  REQUIRE(point.state.history.size() == 1);
  CHECK(point.state.history[0].validation_loss == point.state.best_loss);
  // Every step was clipped, and moved the bias by 0.5 / 16.
  check_equal(point.network.flat().weights, {2, 4 - 5.0 / 32});
  check_equal(point.state.latest_weights, {2, 4 - 9.0 / 32});
  check_each({point.state.best_loss}, {std::pow(4 - 5.0 / 32, 2)}, 1e-12);
  CHECK(point.notes == Notes{{"data", "zeros"}});
}

TEST_CASE("files of format version 3 open whole") {
  const std::filesystem::path fixtures = FLATNET_FIXTURES;
  // Takes 1, 7 and 1 to a mean square of 1 and doubles them. Then it adds 3 times the smallest input.
  const Network stored = load(fixtures / "general_v3.flatnet");
  const double unit = 2 / std::sqrt(17 + 8.0);
  check_each(run(Evaluator(stored), {7, -2, 1}), {unit - 6, 7 * unit - 6, unit - 6}, 1e-6);
  const Checkpoint point = load_checkpoint(fixtures / "line_v3.checkpoint");
  CHECK(point.state.steps == 2);
  CHECK(point.state.threads == 2);
  CHECK(point.state.ranks == 1);
  CHECK(point.state.decay_start == 1);
  check_equal(point.network.flat().weights, {2, 0.25});
}

TEST_CASE("files of format version 4 open whole") {
  const std::filesystem::path fixtures = FLATNET_FIXTURES;
  // It adds twice the way to the days since 31 January 2024. Its ways were from 1,5 km to 4 km.
  const Network stored = load(fixtures / "readings_v4.flatnet");
  std::string notes;
  const Tensor row = TableEncoder(stored).encode({{"day", "01.02.2024"}, {"way", "1.000 km"}},
                                                 [&](const std::string& note) { notes += note; });
  check_each(values(Evaluator(stored).run(row)), {2001}, 1e-9);
  CHECK(has(notes, "far outside"));
  // The line 2x + 1, with a slope of 2 at x = 3 waiting for a step at the rate 0.25.
  const Checkpoint point = load_checkpoint(fixtures / "line_v4.checkpoint");
  Trainer trainer(point.network, point.options, Device::host(), point.state);
  trainer.step();
  check_equal(trainer.network().flat().weights, {0.5, 0.5});
}

TEST_CASE("a file of format version 4 with every layer of sequences opens whole") {
  const Network stored = load(std::filesystem::path(FLATNET_FIXTURES) / "sequences_v4.flatnet");
  using enum LayerKind;
  for (const LayerKind kind : {state, delay, last_step, join_steps, split_steps})
    CHECK(std::ranges::count(stored.flat().layers, kind, &Layer::kind) > 0);
  // The oracle gave these numbers when the file was written.
  check_each(run(Evaluator(stored), {1, -2, 0.5, 3, -1, 0, 2, 1}), {0.66145455, 0.77162762},
             tolerance(DType::f32));
}

TEST_CASE("a model file with an impossible sequence is refused with its cause") {
  const Folder folder;
  // Layers 1 and 2 are the states h and c, which remember layers 9 and 8. Layers 10 to 13 follow the cell.
  save(Network::sequence(4, 2).lstm(3).delay(2).reshape({.channels = 6, .steps = 2}).build(),
       folder / "good");
  const auto check = [&](std::size_t layer, const char* key, const nlohmann::json& value,
                         const std::vector<std::string>& parts) {
    Archive archive = parse_archive(folder.read("good"));
    nlohmann::json layers = nlohmann::json::parse(archive.metadata["layers"]);
    layers[layer][key] = value;
    if (value.is_null()) layers[layer].erase(key);
    archive.metadata["layers"] = layers.dump();
    write_archive(archive, folder / "bad");
    INFO(layers[layer].dump());
    check_error([&] { load(folder / "bad"); }, parts);
  };
  for (const std::size_t next : {std::size_t{0}, std::size_t{1}, std::size_t{13}, std::size_t{1} << 40, none})
    check(1, "next", next, {"layer 1 (state)", "must come after it"});
  check(1, "next", 3, {"layer 1 (state)", "remembers layer 3"});
  check(1, "next", -1, {"where a count belongs"});
  check(1, "next", nullptr, {"damaged", "next"});
  check(1, "steps", 5, {"layer 1 (state)", "5 steps"});
  check(10, "steps", 0, {"layer 10 (delay)", "at least 1 step"});
  check(10, "steps", 1.5, {"where a count belongs"});
  for (const std::size_t steps : {std::size_t{0}, std::size_t{5}, none})
    check(12, "steps", steps, {"layer 12 (split_steps)", "cannot split"});
  check(2, "reverse", true, {"layers 1 (state) and 2 (state)", "opposite directions"});
  check(2, "reverse", "yes", {"damaged"});
  // The state would remember a sequence that is made of the cell's own results at all the steps.
  save(Network::sequence(4, 2).lstm(3).reshape({.channels = 3, .steps = 4}).build(), folder / "good");
  check(1, "next", 11, {"layer 10 (join_steps)", "recurrence of layer 1"});
}

TEST_CASE("a model file is laid out as safetensors") {
  const Folder folder;
  save(line_network(), folder / "model");
  const std::string bytes = folder.read("model");
  const std::size_t length =
      static_cast<unsigned char>(bytes[0]) + 256U * static_cast<unsigned char>(bytes[1]);
  CHECK(nlohmann::json::parse(bytes.substr(8, length))["weights"].dump() ==
        R"({"data_offsets":[0,8],"dtype":"F32","shape":[2]})");
  CHECK(bytes.substr(8 + length) == std::string("\x00\x00\x00\x40\x00\x00\x80\x3f", 8));
}

TEST_CASE("no cut or changed byte gives a different model") {
  const Folder folder;
  save(line_network(), folder / "good");
  const std::string bytes = folder.read("good");
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    folder.write("bad", bytes.substr(0, at));
    check_error([&] { load(folder / "bad"); }, {"cannot load", "bad"});
    std::string changed = bytes;
    changed[at] = static_cast<char>(changed[at] ^ 1);
    folder.write("bad", changed);
    INFO("byte ", at);
    check_error([&] { load(folder / "bad"); }, {"cannot load"});
  }
}

TEST_CASE("a bad model file gets an error that names the cause") {
  const Folder folder;
  const auto check_altered = [&](const std::string& key, const std::string& value, const std::string& cause) {
    save_altered(folder / "model", key, value);
    check_error([&] { load(folder / "model"); }, {"model", cause});
  };
  const auto dense = [](const std::string& source, const std::string& units, const std::string& activation) {
    return R"([{"kind":"input","sources":[]},{"kind":"dense","bias":true,"parameters":{},"sources":[)" +
           source + R"(],"units":)" + units + R"(,"activation":")" + activation + R"("}])";
  };
  check_altered("version", "5", "version is '5'");
  check_altered("input", "[1,-1,1]", "where a count belongs");
  check_altered("layers", dense("5", "1", "relu"), "reads layer 5");
  check_altered("layers", dense("0", "3", "relu"), "6 weights");
  check_altered("layers", dense("0", "99999999999", "relu"), "more than");
  check_altered("layers", dense("0", "1", "x; evil()"), "expected an operator");
  check_altered("layers", R"([{"kind":"lstm"}])", "'lstm'");
  check_altered("layers", std::string(100000, '['), "nested");
  check_error([&] { load(folder / "absent"); }, {"absent", "No such file"});
  check_error([&] { load(folder.path()); }, {"directory"});
  folder.write("table.csv", "a,b,c\n1,2,3\n");
  check_error([&] { load(folder / "table.csv"); }, {"not a flatnet model"});
  save(line_network(), folder / "model");
  check_error([&] { load_checkpoint(folder / "model"); }, {"not a checkpoint"});
}

TEST_CASE("a failed save leaves the old file and no other") {
  const Folder folder;
  save(line_network(), folder / "model");
  const std::string before = folder.read("model");
  for (const char* name : {"model", "model.h", "model.weights"})
    check_error([&] { save(line_network(support::nan), folder / name); }, {"NaN"});
  check_error([&] { save(line_network(), folder / "no" / "model"); }, {"cannot write", "No such file"});
  FileWriter(folder / "model").write("abandoned");
  CHECK(folder.read("model") == before);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a model file keeps a norm's axis, and the lack of one") {
  const Folder folder;
  const Network network = Network::input({2, 3, 4})
                              .layer_norm(0.1, Axis::channels)
                              .rms_norm(0.1, Axis::width)
                              .layer_norm()
                              .build();
  save(network, folder / "model");
  CHECK(load(folder / "model").flat().layers == network.flat().layers);
}
