#include <cmath>
#include <fstream>

#include "support/cases.hpp"
#include "support/onnx_graph.hpp"

using namespace support;
namespace fs = std::filesystem;

namespace {

const fs::path fixtures = fs::path(FLATNET_FIXTURES) / "onnx";

std::string bytes_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

TEST_CASE("files from PyTorch, Keras and scikit-learn give ONNX Runtime's outputs") {
  for (const fs::path& folder : folders_in(fixtures)) {
    INFO(folder.filename().string());
    const Network network = load(folder / "model.onnx");
    CHECK(case_error(network, folder, Device::host()) <= (network.precision() == DType::f32 ? 1e-5 : 1e-13));
  }
}

TEST_CASE("slices and broadcasts of an imported network run on OpenCL") {
  for (const char* name : {"dynamo_slices", "legacy_squeeze_excite"})
    CHECK(case_error(load(fixtures / name / "model.onnx"), fixtures / name, opencl_devices().front()) <=
          1e-5);
}

TEST_CASE("derivatives pass through slices and broadcasts") {
  constexpr double step = 1e-6;
  for (const char* name : {"dynamo_slices", "dynamo_row_statistics"}) {
    Network network = load(fixtures / name / "model.onnx");
    network.set_precision(DType::f64);
    Values row = read_numbers(fixtures / name / "input.csv");
    row.resize(network.inputs());
    const Evaluator host(network, Device::host());
    Values slopes(network.outputs() * row.size());
    for (std::size_t input = 0; input < row.size(); ++input) {
      Values pair = row;
      pair.insert(pair.end(), row.begin(), row.end());
      pair[input] += step;
      pair[row.size() + input] -= step;
      const Values both = run(host, pair);
      for (std::size_t output = 0; output < network.outputs(); ++output)
        slopes[output * row.size() + input] = (both[output] - both[network.outputs() + output]) / (2 * step);
    }
    const Tensor inputs = tensor(row, {1, row.size()}, DType::f64);
    check_close(values(host.jacobian(inputs)), slopes, 1e-7);
    const Device opencl = opencl_devices().front();
    if (name == std::string_view("dynamo_slices") && supports(opencl, DType::f64))
      check_close(values(Evaluator(network, opencl).jacobian(inputs)), slopes, 1e-7);
  }
}

TEST_CASE("an imported network is as lean as one built by hand") {
  const std::string mlp =
      "scaling dense:gelu dense:silu dense:leaky_relu(slope=0.2) dense:selu dense:elu dense:softplus "
      "layer_norm dense softmax";
  const std::map<std::string, std::string> outlines{
      {"dynamo_mlp", mlp},
      {"legacy_mlp", mlp},
      {"legacy_float64", "scaling dense:tanh dense"},
      {"keras_conv1d",
       "rotate reshape convolution:tanh max_pool convolution:relu max_pool dense log_softmax"},
      {"keras_grey", "convolution:relu convolution average_pool dense:sigmoid"},
      {"sklearn_binary", "scaling dense:sigmoid dense softmax"},
      {"sklearn_logistic", "scaling dense softmax"},
      {"sklearn_text_classes", "scaling dense:relu dense softmax"}};
  for (const auto& [name, expected] : outlines)
    CHECK(outline(load(fixtures / name / "model.onnx")) == expected);
  const std::string columns = outline(load(fixtures / "sklearn_columns/model.onnx"));
  CHECK(columns.find("scaling") < columns.find("dense"));
  CHECK(columns.find("scale_shift") == std::string::npos);
}

TEST_CASE("a classifier keeps its classes and columns, and trains further with cross-entropy") {
  using Texts = std::vector<std::string>;
  CHECK(load(fixtures / "sklearn_text_classes/model.onnx").labels().classes == Texts{"a", "b c", "d"});
  CHECK(load(fixtures / "sklearn_data_frame/model.onnx").labels().inputs == Texts{"a", "b", "c", "d"});
  const Network binary = load(fixtures / "sklearn_binary/model.onnx");
  CHECK(binary.labels().classes == Texts{"3", "7"});
  Values row = read_numbers(fixtures / "sklearn_binary/input.csv");
  row.resize(4);
  const Dataset data{tensor(row, {1, 4}), tensor({0, 1}, {1, 2})};
  Trainer trainer(binary, {}, Device::host());
  const double loss = trainer.gradient(data).loss;
  check_close({loss}, {-std::log(read_numbers(fixtures / "sklearn_binary/expected.csv")[1])}, 1e-5);
  CHECK(trainer.fit(data, {.epochs = 5}).loss < loss);
}

TEST_CASE("Gemm's attributes, and its bias that is left out") {
  Graph plain({any, 2});
  plain("Gemm", {"x", plain.reals({2, 3}, {1, 2, 3, 4, 5, 6}), plain.reals({3}, {10, 20, 30})});
  plain.check_on_every_device({1, 2}, {19, 32, 45});
  Graph scaled({any, 2});
  scaled("Gemm", {"x", scaled.reals({2, 3}, {1, 2, 3, 4, 5, 6}), scaled.reals({3}, {10, 20, 30})},
         {{"alpha", onnx::scalar(2, Type::f32)}, {"beta", onnx::scalar(0.5, Type::f32)}});
  scaled.check_on_every_device({1, 2}, {23, 34, 45});
  CHECK(outline(scaled.network()) == "dense");
  for (const bool transposed : {false, true}) {
    Graph bare({1, 2});
    bare("Gemm", {"x", bare.reals({2, 2}, {1, 2, 3, 4})},
         transposed ? onnx::Attributes{{"transB", whole(1)}} : onnx::Attributes());
    bare.check_on_every_device({1, 2, 0, 1}, transposed ? Values{5, 11, 2, 4} : Values{7, 10, 3, 4});
  }
}

TEST_CASE("a window's attributes put its padding and its last place where ONNX has them") {
  for (const auto& [mode, expected] :
       {std::pair("SAME_UPPER", Values{6, 7}), std::pair("SAME_LOWER", Values{3, 9})}) {
    Graph same({any, 1, 4});
    same("Conv", {"x", same.reals({1, 1, 3}, {1, 1, 1})},
         {{"strides", onnx::list({2})}, {"auto_pad", onnx::text(mode)}});
    same.check_on_every_device({1, 2, 3, 4}, expected);
  }
  const onnx::Constant pads = onnx::list({1, 1});
  one_node({any, 1, 5}, "MaxPool",
           {{"kernel_shape", onnx::list({2})},
            {"strides", onnx::list({2})},
            {"pads", pads},
            {"ceil_mode", whole(1)}})
      .check_on_every_device({1, 2, 3, 4, 5}, {1, 3, 5});
  for (const int counted : {0, 1}) {
    one_node({any, 1, 3}, "AveragePool",
             {{"kernel_shape", onnx::list({3})}, {"pads", pads}, {"count_include_pad", whole(counted)}})
        .check_on_every_device({1, 2, 3}, counted == 1 ? Values{1, 2, 5.0 / 3} : Values{1.5, 2, 2.5});
  }
}

TEST_CASE("scalers keep the digits of badly centred data") {
  for (const Type type : {Type::f32, Type::f64}) {
    const double centre = type == Type::f32 ? 1e6 : 1e14;
    const double share = type == Type::f32 ? 1e-6 : 1e-14;
    Graph standard({any, 2}, type);
    const std::string centred = standard("Sub", {"x", standard.reals({2}, {centre, -centre})});
    const std::string scaled = standard("Div", {centred, standard.reals({2}, {3, 7})});
    standard("Tanh", {standard("MatMul", {scaled, standard.reals({2, 1}, {1, 1})})});
    CHECK(outline(standard.network()) == "scaling dense:tanh");
    check_close(standard.outputs({centre + 0.25, 1 - centre}), {std::tanh(0.25 / 3 + 1.0 / 7)}, share);
    Graph inner({any, 2}, type);
    const std::string moved = inner("Sub", {inner("Abs", {"x"}), inner.reals({2}, {centre, centre})});
    inner("Tanh", {inner("Div", {moved, inner.reals({2}, {3, 7})})});
    check_close(inner.outputs({centre + 0.25, 1 - centre}), {std::tanh(0.25 / 3), std::tanh(-1.0 / 7)},
                share);
  }
  // The line crosses 0 at a third of a million, which float32 does not hold.
  Graph min_max({any, 1});
  const std::string shifted =
      min_max("Add", {min_max("Mul", {"x", min_max.number(3)}), min_max.number(-1e6)});
  min_max("MatMul", {shifted, min_max.reals({1, 1}, {1})});
  CHECK(outline(min_max.network()) == "scaling dense");
  check_close(min_max.outputs({333333.5}), {0.5}, 1e-6);
}

TEST_CASE("a scaler at the output is frozen, but a bias is not") {
  Graph graph({any, 1});
  const std::string sums =
      graph("Add", {graph("MatMul", {"x", graph.reals({1, 1}, {2})}), graph.reals({1}, {1})});
  CHECK(outline(graph.network()) == "dense");
  graph("Add", {graph("Mul", {sums, graph.number(40)}), graph.number(500)});
  CHECK(outline(graph.network()) == "dense scaling");
  check_equal(graph.network().flat().weights, {2, 1, -12.5, 40});
}

TEST_CASE("every order of three axes is imported") {
  std::array<std::size_t, 3> order{0, 1, 2};
  const std::array<std::size_t, 3> sizes{2, 3, 4};
  const std::array<std::size_t, 3> strides{12, 4, 1};
  Values inputs(24);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = static_cast<double>(i);
  do {
    Values expected;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::size_t plane = sizes[order[1]] * sizes[order[2]];
      expected.push_back(
          inputs[i / plane * strides[order[0]] + i % plane / sizes[order[2]] * strides[order[1]] +
                 i % sizes[order[2]] * strides[order[2]]]);
    }
    Values axes{0};
    for (const std::size_t axis : order) axes.push_back(static_cast<double>(axis + 1));
    check_equal(one_node({any, 2, 3, 4}, "Transpose", {{"perm", onnx::list(axes)}}).outputs(inputs),
                expected);
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("a slice does not let NaN in from the values that it leaves out") {
  Graph graph({any, 5});
  graph("Slice", {"x", graph.integers({1}), graph.integers({9}), graph.integers({1}), graph.integers({2})});
  check_equal(graph.outputs({support::nan, -2, infinity, -infinity, support::nan}), {-2, -infinity});
}

TEST_CASE("explicit zeros win a max pool of negatives, and merge into a convolution") {
  Graph pooled({any, 1, 2});
  const std::string padded = pooled("Pad", {"x", pooled.integers({0, 0, 1, 0, 0, 0})});
  Graph convolved = pooled;
  pooled("MaxPool", {padded}, {{"kernel_shape", onnx::list({2})}});
  check_equal(pooled.outputs({-3, -2}), {0, -2});
  convolved("Conv", {padded, convolved.reals({1, 1, 2}, {10, 1})});
  CHECK(outline(convolved.network()) == "convolution");
  check_equal(convolved.outputs({1, 2}), {1, 12});
}

TEST_CASE("a chain of cell-wise nodes that is too long for one formula is split") {
  Graph graph({any, 1}, Type::f64);
  std::string x = "x";
  double expected = 0.3;
  for (int step = 0; step < 100; ++step) {
    x = graph("Mul", {graph("Cos", {x}), graph("Add", {x, graph.number(1)})});
    expected = std::cos(expected) * (expected + 1);
  }
  check_close(graph.outputs({0.3}), {expected}, 1e-12);
}

TEST_CASE("nodes that mix rows are declined by name") {
  for (const std::int64_t rows : {any, std::int64_t{4}}) {
    one_node({rows, 4}, "Softmax", {{"axis", whole(0)}}).check_declined({"Softmax node 'n0'", "mixes rows"});
    one_node({rows, 4}, "ReduceMean").check_declined({"ReduceMean node", "mixes rows"});
    Graph interleaved = one_node({rows, 4}, "Transpose");
    interleaved("Reshape", {"n0", interleaved.integers({-1})});
    interleaved.check_declined({"Reshape node", "mixes rows"});
    one_node({rows, 4}, "Flatten", {{"axis", whole(0)}}).check_declined({"Flatten node", "mixes rows"});
    one_node({rows, 4}, "Reshape", {}, {-1, 8}).check_declined({"Reshape node", "mixes rows"});
    one_node({rows, 4}, "Reshape", {}, {1, -1}).check_declined({"Reshape node", "mixes rows"});
    one_node({rows, 4}, "Gather", {}, {0}).check_declined({"Gather node", "mixes rows"});
    one_node({rows, 4}, "Pad", {}, {1, 0, 0, 0}).check_declined({"Pad node", "mixes rows"});
    Graph outer({rows, 1});
    outer("Add", {"x", outer("Squeeze", {"x", outer.integers({1})})});
    outer.check_declined({"Add node 'n1'", "mixes rows"});
    Graph varied({rows, 1});
    varied("Mul", {"x", varied.reals({4, 1}, {1, 2, 3, 4})});
    varied.check_declined({"Mul node", "each row"});
  }
  one_node({1, 4}, "Softmax", {{"axis", whole(0)}}).check_declined({"mixes rows"});
  Graph counted({any, 2});
  counted("Div", {"x", counted("Cast", {counted("Shape", {"x"})}, {{"to", whole(1)}})});
  counted.check_declined({"Div node", "count of rows"});
}

TEST_CASE("what flatnet cannot compute is declined with its cause") {
  one_node({any, 4}, "Det").check_declined({"Det node 'n0'"});

  one_node({any, 4}, "Cast", {{"to", whole(10)}}).check_declined({"Cast node", "float16"});
  one_node({any, any}, "Relu").check_declined({"'x'", "open size"});
  one_node({any, 1, 2, 2, 2}, "MaxPool", {{"kernel_shape", onnx::list({1, 1, 1})}})
      .check_declined({"3-dimensional"});
  one_node({any, 4}, "BatchNormalization", {{"training_mode", whole(1)}}).check_declined({"training mode"});
  Graph foreign = one_node({any, 4}, "Relu");
  foreign.model.nodes[0].domain = "com.example";
  foreign.check_declined({"Relu node", "com.example"});
  Graph halved({any, 2}, Type::integer);
  halved("Pow", {"x", halved.number(2)});
  halved.check_declined({"Pow node", "whole numbers"});
}

TEST_CASE("a layer that is used twice is imported, as is an unrolled recurrent network") {
  Graph graph({any, 2});
  const std::string weight = graph.reals({1, 1}, {3});
  Graph twice = graph;
  twice.model.inputs[0].dims = {any, 1};
  twice("MatMul", {twice("Relu", {twice("MatMul", {"x", weight})}), weight});
  check_equal(twice.outputs({2}), {18});
  const auto step = [&](double at) {
    return graph("Gather", {"x", graph.integers({at})}, {{"axis", whole(1)}});
  };
  const std::string state = graph("Tanh", {graph("MatMul", {step(0), weight})});
  graph("MatMul", {graph("Add", {state, step(1)}), weight});
  check_equal(graph.outputs({0, 2}), {6});
}

TEST_CASE("a small file cannot make the import large") {
  Graph filled({any, 1});
  filled("Add", {"x", filled("ConstantOfShape", {filled.integers({1e8})})});
  filled.check_declined({"ConstantOfShape node", "far more values"});
  Graph doubled({any, 1});
  std::string list = doubled.reals({1}, {1});
  for (int step = 0; step < 60; ++step) list = doubled("Concat", {list, list}, {{"axis", whole(0)}});
  doubled("Add", {"x", list});
  doubled.check_declined({"Concat node", "far more values"});
  one_node({any, 1}, "Pad", {{"mode", onnx::text("edge")}}, {0, 0, 0, 1e7})
      .check_declined({"Pad node", "far more values"});
  Graph lying({any, 1});
  lying("MatMul", {"x", lying.reals({1, 1 << 27}, {1})});
  lying.check_declined({"tensor 'c0'", "4 bytes"});
}

TEST_CASE("external weights come only from the model's folder") {
  const Folder outer;
  fs::create_directory(outer / "in");
  const std::string model = bytes_of(fixtures / "dynamo_mlp/model.onnx");
  const std::string weights = bytes_of(fixtures / "dynamo_mlp/model.onnx.data");
  const auto load_from = [&](std::string location) {
    // The same length, so that the message around it stays valid.
    const std::string old = "model.onnx.data";
    location.insert(location.find('/'), old.size() - location.size(), '/');
    std::string bytes = model;
    for (std::size_t at = 0; (at = bytes.find(old)) != std::string::npos;)
      bytes.replace(at, old.size(), location);
    outer.write("in/model", bytes);
    return load(outer / "in/model");
  };
  outer.write("weights", weights);
  outer.write("in/weights", weights);
  CHECK(load_from("./weights").flat().weights == load(fixtures / "dynamo_mlp/model.onnx").flat().weights);
  check_error([&] { load_from("../weights"); }, {"outside the model's folder"});
  check_error([&] { load_from("/weights"); }, {"outside the model's folder"});
  fs::create_symlink(outer / "weights", outer / "in/link");
  check_error([&] { load_from("./link"); }, {"outside the model's folder"});
  fs::create_directory_symlink(outer.path(), outer / "in/up");
  check_error([&] { load_from("up/weights"); }, {"outside the model's folder"});
  check_error([&] { load_from("./absent"); }, {"absent", "beside it"});
  outer.write("in/weights", weights.substr(0, weights.size() - 1));
  check_error([&] { load_from("./weights"); }, {"which has only"});
}

TEST_CASE("a damaged ONNX file is an error or a network, never a crash") {
  const Folder folder;
  const std::string sound = bytes_of(fixtures / "legacy_padding/model.onnx");
  for (std::size_t size = 1; size < sound.size(); size += 97) {
    folder.write("cut.onnx", sound.substr(0, size));
    check_error([&] { load(folder / "cut.onnx"); }, {"cut.onnx", "cut short"});
  }
  Random random(1);
  std::size_t refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = sound;
    bytes[random.between(0, bytes.size() - 1)] = static_cast<char>(random.between(0, 12));
    try {
      import_onnx(bytes, folder.path());
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("a norm and a standard deviation have the slope 0 where they are 0") {
  const onnx::Attributes along_row{{"axes", onnx::list({1})}};
  Graph norm({any, 2});
  norm("ReduceL2", {"x"}, along_row);
  Graph deviation({any, 2});
  const std::string centred = deviation("Sub", {"x", deviation("ReduceMean", {"x"}, along_row)});
  const std::string variance = deviation("ReduceMean", {deviation("Mul", {centred, centred})}, along_row);
  deviation("Sqrt", {deviation("Mul", {variance, deviation.number(4)})});
  for (const Way& way : default_ways()) {
    INFO(way.name);
    const auto slopes = [&](const Graph& graph, const Values& rows) {
      return values(Evaluator(graph.network(), way.device).jacobian(tensor(rows, {2, 2})));
    };
    check_each(slopes(norm, {0, 0, 3, 4}), {0, 0, 0.6, 0.8}, 1e-6);
    check_each(slopes(deviation, {5, 5, 1, 3}), {0, 0, -1, 1}, 1e-6);
  }
}

TEST_CASE("large weights are transposed right, and may have several readers") {
  Random random(12);
  for (const auto& [inputs, units] : {std::pair<std::size_t, std::size_t>(1, 37), {35, 1}, {601, 1003}}) {
    const Values weights = random.integers(units * inputs);
    const Values x = random.integers(inputs);
    Values sums(units);
    for (std::size_t i = 0; i < weights.size(); ++i) sums[i / inputs] += weights[i] * x[i % inputs];
    Graph graph({any, static_cast<std::int64_t>(inputs)});
    const std::string matrix = graph.reals({units, inputs}, weights);
    const std::string once = graph("Gemm", {"x", matrix}, {{"transB", whole(1)}});
    check_equal(graph.outputs(x), sums);
    graph("Add", {once, graph("MatMul", {"x", graph("Transpose", {graph("Identity", {matrix})})})});
    for (double& sum : sums) sum *= 2;
    check_equal(graph.outputs(x), sums);
  }
}
