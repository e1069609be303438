// The program's commands from end to end: their results, reports and errors.
#include <cmath>

#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;
using nlohmann::json;

TEST_CASE("the program lists devices, and works with no OpenCL platform") {
  const Shell shell;
  const json devices = shell.report("devices");
  CHECK(devices[0]["id"] == "host");
  CHECK(devices[1]["id"] == "opencl:0");
  CHECK(has(shell.flatnet("devices"), "auto prefers"));

  const std::string no_platform = "mkdir -p empty && OCL_ICD_VENDORS=$PWD/empty";
  save(line_network(), shell / "line");
  shell.write("one.csv", "1\n");
  CHECK(!has(shell.flatnet("devices", 0, no_platform), "opencl:0"));
  CHECK(has(shell.read("err"), "pocl-opencl-icd"));
  CHECK(shell.flatnet("predict line one.csv --raw", 0, no_platform) == "3\n");
  shell.flatnet("predict line one.csv", 1, no_platform + " FLATNET_DEVICE=gpu");
  CHECK(has(shell.read("err"), "no OpenCL platform"));
}

TEST_CASE("the program learns classes from a table and predicts their names") {
  const Shell shell;
  shell.flatnet("train boxes.csv --target kind --ignore price -o model");
  const json score = shell.report("score model boxes.csv");
  CHECK(score["rows"] == 300);
  CHECK(score["accuracy"] > 0.97);
  // Columns are found by name, and a class that looks like a formula stays text.
  shell.write("new.csv", "Height;note;width\n110;a;190\n190;b;110\n");
  shell.flatnet("predict model new.csv -o classes.csv");
  const std::string classes = shell.read("classes.csv");
  CHECK(classes.starts_with("kind,p_=tall,p_wide\nwide,"));
  CHECK(has(classes, "\n'=tall,"));
  shell.write("other.csv", "width,depth\n1,2\n");
  shell.refuses("predict model other.csv", 1, "no column 'height'");
  shell.write("round.csv", "width,height,kind\n1,2,round\n");
  shell.refuses("score model round.csv", 1, "line 2, column 'kind': 'round'");
}

TEST_CASE("the program regresses in the user's units") {
  const Shell shell;
  const json trained =
      shell.report("train boxes.csv --ignore kind --layers 8:tanh,1 --rate 0.02 --precision f64 -o model");
  const double mse = shell.report("score model boxes.csv")["mse"];
  // The prices vary by about 1000.
  CHECK(std::sqrt(mse) < 20);
  check_each({trained["loss"]}, {mse}, 0.01);
  shell.write("new.csv", "150,150\n");
  check_each(numbers_in(shell.flatnet("predict model new.csv --raw")), {51500}, 1e-3);
  check_each(numbers_in(shell.flatnet("predict model new.csv --jacobian")), {30, -20}, 0.1);
  CHECK(shell.flatnet("predict model new.csv").starts_with("price\n"));
}

TEST_CASE("columns are standardised, and a constant one has no effect") {
  const Shell shell;
  shell.write("rows.csv", "0,1,0.5\n0,2,0.7\n0,3,0.1\n");
  shell.flatnet("train rows.csv --layers 1 --epochs 1 -o model");
  for (const Way& way : {default_ways()[0], table_ways()[0]}) {
    const Evaluation result =
        Evaluator(load(shell / "model"), way.device, way.schedule)
            .evaluate({tensor({0, 1, 0, 2, 0, 3, 7, 2}, {4, 2})}, {.layer_values = true});
    check_each(values(result.layer_values.view({}, {2, 2})), {0, -1.2247, 0, 0, 0, 1.2247, 0, 0}, 1e-4);
  }
}

TEST_CASE("default settings fit a line, also through timestamps") {
  const Shell shell;
  for (const long origin : {0L, 1'700'000'000L}) {
    std::string table = "x,y\n";
    for (long x = 0; x < 100; ++x)
      table += std::to_string(origin + x) + "," + std::to_string(2 * x + 1) + "\n";
    shell.write("line.csv", table);
    shell.flatnet("train line.csv --layers 1 -o model");
    CHECK(shell.report("score model line.csv")["mse"] < 1e-3);
  }
  shell.refuses("train line.csv --loss binary-cross-entropy -o model", 1, "from 1 to 199");
}

TEST_CASE("targets are found by name or refused, never guessed wrong") {
  const Shell shell;
  shell.flatnet("train boxes.csv --ignore kind --target height,price --epochs 3 -o model");
  CHECK(shell.flatnet("score model boxes.csv --target price,height") ==
        shell.flatnet("score model boxes.csv"));

  shell.write("x.csv", "a;b\n1,5;2\n2,5;3\n3,5;1\n");
  shell.write("y.csv", "price\n10,5\n20,25\n31,75\n");
  shell.flatnet("train x.csv --labels y.csv --epochs 1 -o model");
  CHECK(shell.report("inspect model")["target_names"] == json{"price"});
  shell.write("y.csv", "id;price\n1;10\n2;20\n3;35\n");
  shell.flatnet("train x.csv --labels y.csv --target price --epochs 1 -o model");
  CHECK(shell.report("score model x.csv --labels y.csv")["rows"] == 3);

  shell.write("plain.csv", "1,0.1,5,5.5\n2,0.2,7,7.5\n3,0.3,9,9.5\n");
  shell.flatnet("train plain.csv --ignore 1 --epochs 1 -o model");
  CHECK(numbers_in(shell.flatnet("predict model plain.csv --raw")).size() == 3);
  shell.write("shifted.csv", "0.1,5,5.5\n");
  shell.refuses("predict model shifted.csv", 1, "takes 2 inputs");

  std::string prices = "area,price\n";
  for (int row = 0; row < 30; ++row) prices += std::to_string(row) + ",EUR" + std::to_string(row) + "\n";
  shell.write("prices.csv", prices);
  shell.refuses("train prices.csv -o model", 1, "--task classify");
  shell.write("constant.csv", "1,0\n2,0\n");
  shell.refuses("train constant.csv -o model", 1, "--target");
}

TEST_CASE("one seed gives one file, with or without a checkpoint on the way") {
  const Shell shell;
  const std::string train = "train boxes.csv --ignore kind --optimizer adam --rate-decay constant ";
  shell.flatnet(train + "--epochs 4 -o first");
  shell.flatnet(train + "--epochs 4 -o second");
  shell.flatnet(train + "--epochs 4 --seed 2 -o other");
  shell.flatnet(train + "--epochs 2 --checkpoint half -o unused");
  shell.flatnet("train boxes.csv --resume half --epochs 4 -o resumed");
  CHECK(shell.read("second") == shell.read("first"));
  CHECK(shell.read("resumed") == shell.read("first"));
  CHECK(shell.read("other") != shell.read("first"));
  for (const char* name : {"third", "fourth"})
    shell.flatnet(train + "--layers 4:tanh,1 --epochs 4 --device opencl -o " + name);
  CHECK(shell.read("fourth") == shell.read("third"));
  shell.flatnet("train boxes.csv --from first --optimizer irprop+ --epochs 100 -o tuned");
  CHECK(shell.report("score tuned boxes.csv")["mse"] < shell.report("score first boxes.csv")["mse"]);
}

TEST_CASE("a failed run overwrites nothing") {
  const Shell shell;
  shell.write("model", "precious");
  shell.refuses("train boxes.csv --ignore kind --optimizer sgd --rate 1e6 -o model", 1, "NaN");
  CHECK(shell.read("model") == "precious");
  shell.refuses("train boxes.csv --ignore kind -o ./boxes.csv", 2, "would replace an input");
  shell.refuses("train boxes.csv --ignore kind -o absent/model", 1, "cannot write");
}

TEST_CASE("misuse exits with 2 and failure with 1, each with its cause") {
  const Shell shell;
  const std::string train = "train boxes.csv -o model ";
  shell.refuses("", 2, "[SUBCOMMAND]");
  shell.refuses("train boxes.csv", 2, "--output");
  shell.refuses("trian boxes.csv", 2, "'trian'");
  shell.refuses(train + "--ignore kind --rate -1", 2, "rate is -1");
  shell.refuses(train + "--ignore kind --checkpoint ./model", 2, "replace the checkpoint");
  shell.refuses(train + "--epochs -1", 2, "whole number");
  shell.refuses(train + "--optimizer lion", 2, "lion");
  shell.refuses(train + "--ignore kind --momentum 0.5", 2, "no momentum");
  shell.refuses(train + "--ignore kind --layers 8:rleu,1", 2, "'rleu'");
  shell.refuses(train + "--ignore kind --layers 8,,1", 2, "entry 2");
  shell.refuses(train + "--ignore kind --layers conv4x3,1", 2, "--input-shape");
  shell.refuses(train + "--ignore kind --layers 8,2", 1, "2 outputs");
  shell.refuses(train + "--target colour", 1, "no column 'colour'");
  shell.refuses(train + "--device tpu", 1, "'tpu'");
  shell.refuses(train + "--target kind --task regress", 1, "line 2, column 'kind'");
  shell.refuses("score absent boxes.csv", 1, "No such file");
}

TEST_CASE("the program trains image layers on table rows and shows the plan") {
  const Shell shell;
  Random random(52);
  std::string table;
  for (std::size_t row = 0; row < 200; ++row) {
    // A bright line, across for class 0 and down for class 1.
    const std::size_t line = random.between(0, 5);
    for (std::size_t i = 0; i < 36; ++i)
      table +=
          std::to_string(((row % 2 == 0 ? i / 6 : i % 6) == line ? 200 : 0) + random.between(0, 50)) + ",";
    table += std::to_string(row % 2) + "\n";
  }
  shell.write("lines.csv", table);
  shell.flatnet(
      "train lines.csv --input-shape 6x6 --epochs 60 --rate 0.01 -o model "
      "--layers "
      "conv8x3:relu,maxpool2,conv8x3g8s1p1,layernorm:relu,scaleshift,globalavgpool,dropout0.1,2:softmax");
  CHECK(shell.report("score model lines.csv")["accuracy"] > 0.97);
  const std::string plan = shell.flatnet("inspect model --plan --device host");
  for (const char* part : {"8x3x3", "8 groups", "max_pool + relu", "convolution + bias", "of scratch"})
    CHECK_MESSAGE(has(plan, part), plan);
  shell.refuses("train lines.csv --input-shape 6x6 --layers maxpool4,maxpool4,2:softmax -o model", 2,
                "entry 2");
  shell.flatnet(
      "train lines.csv --input-shape 6x6 --epochs 1 -o model --layers 'rmsnorm(axis=width),2:softmax'");
  CHECK(has(shell.flatnet("inspect model"), "along the width"));
  shell.refuses("train lines.csv --input-shape 6x6 --layers 'layernorm(axis=depth),2:softmax' -o model", 2,
                "depth");
  shell.refuses("train lines.csv --input-shape 5x5 -o model", 1, "36 input columns");
}

TEST_CASE("the program reads gzipped IDX, shows its source and times a model") {
  using namespace std::string_literals;
  const Shell shell;
  shell.write("images", "\0\0\x08\x03\0\0\0\x02\0\0\0\x02\0\0\0\x02\xff\0\0\0\0\0\0\xff"s);
  shell.write("labels", "\0\0\x08\x01\0\0\0\x02\x02\x00"s);
  shell.flatnet("train images.gz --labels labels --layers 3:softmax --rate 0.1 --epochs 50 -o model", 0,
                "gzip images &&");
  CHECK(shell.report("score model images.gz --labels labels")["accuracy"] == 1);
  CHECK(shell.report("inspect model")["classes"] == json{"0", "1", "2"});
  CHECK(has(shell.flatnet("inspect model --source"), "#define ACTIVATION(x)"));
  CHECK(has(shell.flatnet("inspect model --graph"), "store[outputs]"));
  CHECK(has(shell.report("inspect model --graph --train")["graph"], "contract[gradient"));
  CHECK(shell.report("bench model --rows 64 --train --batch 32")["rows_per_second"] > 0);
  shell.write("cut.gz", shell.read("images.gz").substr(0, 25));
  shell.refuses("predict model cut.gz", 1, "cut short");
}

TEST_CASE("an output whose name promises another format is refused") {
  const Shell shell;
  save(line_network(), shell / "line");
  shell.write("rows.csv", "1,3\n2,5\n");
  const std::string predict = "predict line rows.csv --ignore 2 --raw -o ";
  const std::string train = "train rows.csv --from line --epochs 1 ";
  for (const auto& [command, name] :
       std::vector<std::pair<std::string, std::string>>{{predict, "x.csv.gz"},
                                                        {predict, "x.npy.GZ"},
                                                        {predict, "x.xlsx"},
                                                        {"convert line ", "x.onnx.gz"},
                                                        {train + "-o ", "x.pt"},
                                                        {train + "-o model --curve ", "x.png"},
                                                        {train + "-o model --log ", "x.tsv"},
                                                        {train + "-o model --checkpoint ", "x.onnx"}}) {
    shell.refuses(command + name, 2, "cannot write " + name + ": flatnet writes the");
    CHECK(!std::filesystem::exists(shell / name));
  }
  shell.refuses(train + "-o model --log -", 2, "standard output");
  shell.flatnet(predict + "x.txt");
  CHECK(shell.read("x.txt") == "3\n5\n");
}

TEST_CASE("an option that would have no effect is refused") {
  const Shell shell;
  const std::string train = "train boxes.csv --ignore kind --epochs 1 -o model ";
  shell.refuses(train + "--loss mse --huber-delta 3", 2, "--loss huber");
  shell.refuses(train + "--validation 0.2 --validation-labels boxes.csv", 2, "not a share");
  shell.refuses(train + "--categorical price", 2, "--task classify");
  shell.flatnet(train + "--loss huber --huber-delta 3 --checkpoint point");
  CHECK(load_checkpoint(shell / "point").options.huber_delta == 3);
  shell.refuses("predict model boxes.csv --ignore width", 1, "'width', which is one of the model's inputs");
  shell.refuses("predict model boxes.csv --classes a,a", 1, "two classes have the name 'a'");
  shell.refuses("predict model boxes.csv --classes a,", 1, "empty name");

  using namespace std::string_literals;
  shell.write("images", "\0\0\x08\x03\0\0\0\x02\0\0\0\x02\0\0\0\x03"s + "abcdefghijkl");
  shell.write("labels", "0.5\n1.5\n");
  shell.refuses("train images --labels labels --input-shape 3x2 -o model", 1, "images in images are");
}

TEST_CASE("a target is never one of the inputs, but for an autoencoder") {
  const Shell shell;
  shell.flatnet("train boxes.csv --ignore kind --epochs 1 -o model");
  for (const std::string command : {"score model boxes.csv", "train boxes.csv --from model -o tuned"})
    shell.refuses(command + " --target Width", 1,
                  "--target lists 'width', which is one of the model's inputs");
  Network same = line_network();
  same.set_labels({.inputs = {"x"}, .targets = {"x"}});
  save(same, shell / "same");
  shell.write("rows.csv", "x\n1\n");
  CHECK(shell.report("score same rows.csv --target x")["mse"] == 4);
}

TEST_CASE("a model that is trained further on another target remembers that one") {
  const Shell shell;
  const std::string rows = "red,1,3.5,10.5\nblue,2,5.5,20.5\nred,3,7.5,40.5\n";
  for (const std::string header : {"colour,x,old,new\n", ""}) {
    shell.write("rows.csv", header + rows);
    shell.flatnet("train rows.csv --target 3 --ignore 4 --epochs 1 -o first");
    shell.flatnet("train rows.csv --from first --target 4 --ignore 3 --epochs 1 -o second");
    CHECK(shell.flatnet("score second rows.csv") ==
          shell.flatnet("score second rows.csv --target 4 --ignore 3"));
    CHECK(load(shell / "second").labels().inputs == load(shell / "first").labels().inputs);
    CHECK(load(shell / "second").labels().categories == load(shell / "first").labels().categories);
  }
}
