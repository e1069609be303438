// The program on tables and arrays as people have them.
#include <cmath>

#include "formats/npy.hpp"
#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;
using nlohmann::json;

namespace {

/// The price is 2 * size, and 10 more if red or 30 more if blue.
std::string toys(int rows) {
  const std::vector<std::pair<std::string, int>> colours{{"red", 10}, {"\"green, dark\"", 0}, {"blue", 30}};
  std::string table = "id,colour,size,price\n";
  for (int row = 0; row < rows; ++row) {
    const auto& [colour, extra] = colours[row % 3];
    table += "T" + std::to_string(row) + "," + colour + "," + std::to_string(row % 10) + "," +
             std::to_string(2 * (row % 10) + extra) + "\n";
  }
  return table;
}

void write_npy(const std::filesystem::path& path, const Values& numbers, Extent extent) {
  NpyWriter writer(path, DType::f64, extent.columns);
  writer.write(tensor(numbers, extent, DType::f64));
  writer.commit();
}

/// As an import gives it: no column names, and the outputs x and -x, before any last layer.
Network signs(NetworkBuilder& builder, const std::vector<std::string>& classes) {
  Network network = builder.build();
  network.set_weights({1, -1});
  network.set_labels({.classes = classes});
  return network;
}

}  // namespace

TEST_CASE("text inputs become categories that the model remembers") {
  const Shell shell;
  shell.write("toys.csv", toys(90));
  shell.flatnet("train toys.csv --ignore id --layers 1 -o model");
  CHECK(shell.report("inspect model")["categories"] == json{"blue", "green, dark", "red", ""});
  for (const char* table :
       {"size;COLOUR\n4;red\n0,5;green, dark\n", "red,4\n\"green, dark\",0.5\n",
        "a,red,4,0\nb,\"green, dark\",0.5,0\n", "price,size,colour\n,4,red\n,0.5,\"green, dark\"\n"}) {
    shell.write("new.csv", table);
    check_each(numbers_in(shell.flatnet("predict model - --raw <new.csv")), {18, 1}, 1e-3);
  }
  shell.write("new.csv", "colour,size\nred,1\npink,2\n");
  shell.refuses("predict model new.csv --strict", 1,
                "line 3, column 'colour': 'pink' is none of the model's 3 categories");
  shell.write("new.csv", "colour,size\n,1\n");
  shell.refuses("predict model new.csv --strict", 1, "missing value");

  shell.flatnet("train toys.csv --ignore id --categorical size --epochs 1 -o model");
  CHECK(shell.report("inspect model")["inputs"] == 13);
}

TEST_CASE("labels that differ only in case are one, unless they are declared") {
  const Shell shell;
  shell.write("pets.csv", "size,fur,kind\n1,red,cat\n2,red,cat\n3,Red,Cat\n4,a,dog\n5,A,dog\n");
  shell.flatnet("train pets.csv -o model");
  CHECK(has(shell.read("err"), "reading 'Red' as 'red'"));
  CHECK(shell.report("inspect model")["categories"] == json{"", "A", "a", "red"});
  CHECK(shell.report("score model pets.csv")["confusion"] == json::parse("[[3, 0], [0, 2]]"));
  shell.flatnet("train pets.csv --categorical fur --task classify -o model");
  CHECK(shell.report("inspect model")["inputs"] == 5);
  CHECK(shell.report("inspect model")["classes"] == json{"Cat", "cat", "dog"});
  shell.write("new.csv", "size,fur\n1,RED\n");
  shell.refuses("predict model new.csv --strict", 1, "'RED' is none");
  shell.write("pets.csv", "size,kind\n1,cat\n2,cat.\n3,dog\n4,cat\n");
  shell.flatnet("train pets.csv --epochs 1 -o model");
  CHECK(shell.report("inspect model")["classes"] == json{"cat", "dog"});
  shell.write("pets.csv", "size,kind,note\n1,cat,ok\n2,dog,ok\n");
  shell.refuses("train pets.csv -o model", 1, "'note' in pets.csv holds only one class");
}

TEST_CASE("with --strict, a column that only looks like categories is refused") {
  const Shell shell;
  const auto refuses = [&](const std::string& table, const std::string& options, const std::string& cause) {
    shell.write("toys.csv", table);
    shell.refuses("train toys.csv --strict -o model " + options, 1, cause);
  };
  refuses(toys(90), "", "column 'id': 'T0' is one of 90 different values");
  refuses(toys(2500), "", "more than 1000");
  refuses(toys(30) + "x,red,N/A,1\n", "--ignore id", "line 32, column 'size': 'N/A' is a missing value");
  refuses(toys(30) + "x,red,1O,1\n", "--ignore id", "line 32, column 'size': '1O' is not a plain number");
  refuses(toys(1500) + "x,red,1O,1\n", "--ignore id", "line 1502, column 'size': '1O'");
  refuses("cost,y\n$5,1\n$5,2\n$7,3\n$7,4\n", "", "'$5' is not a plain number");
  refuses("x,y\nNA,1\nNA,2\nNA,3\n7,4\n", "", "missing value");
}

TEST_CASE("an empty row is left out of training with a word, and stops predict") {
  const Shell shell;
  save(line_network(), shell / "line");
  shell.write("gap.csv", "x,y\n1,3\n,\n2,5\n,\n");
  CHECK(shell.report("score line gap.csv")["rows"] == 2);
  CHECK(has(shell.read("err"), "left out 1 row(s) in which every cell is empty, the first on line 3"));
  shell.refuses("predict line gap.csv --ignore y", 1, "line 3");
  CHECK(shell.flatnet("predict line gap.csv --ignore y --raw --skip-empty-rows") == "3\n5\n");
}

TEST_CASE("predict answers every row of a file, and says how it read the doubtful ones") {
  const Shell shell;
  Network network = line_network();
  network.set_labels({.inputs = {"# of rooms"}, .readings = {{.fill = 10}}});
  save(network, shell / "line");
  const auto answers = [&](const std::string& text, const std::string& options = "") {
    shell.write("new.csv", text);
    return shell.flatnet("predict line new.csv --raw " + options);
  };
  CHECK(answers("# of rooms,b\n1,0\n,\n2,0\n,\n\n") == "3\n21\n5\n21\n");
  CHECK(has(shell.read("err"), "answered 2 row(s) in which every cell is empty, the first on line 3"));
  CHECK(answers("# of rooms,b\n1,0\n,\n2,0\n,\n", "--skip-empty-rows") == "3\n5\n");
  CHECK(answers("# of rooms\n1\n\n2\n") == "3\n21\n5\n");
  CHECK(answers("film,# of rooms\nUp,1\n# 1 fan,2\n") == "3\n5\n");
  CHECK(has(shell.read("err"), "kept 1 row(s) that start like a comment"));
  CHECK(answers("id,# of rooms\n7,1\n# 8,2\n") == "3\n");
  CHECK(has(shell.read("err"), "left out 1 comment(s) as wide as a row, the first on line 3"));
  CHECK(answers("# of rooms,b\n1,0\n,\n", "--strict") == "3\n");
  CHECK(has(shell.read("err"), "left out 1 row(s)"));
  // A model that learnt from such a file has the name without its mark.
  network.set_labels({.inputs = {"of rooms"}});
  save(network, shell / "line");
  CHECK(answers("b,# of rooms\n0,4\n") == "9\n");
}

TEST_CASE("score gives RMSE and R squared, or a confusion matrix, as worked out on paper") {
  const Shell shell;
  save(line_network(), shell / "line");
  // The outputs are 1, 3, 5, 7, so the squared errors are 1, 0, 0, 9. The targets' squares about 4.5 are 53.
  shell.write("rows.csv", "x,y\n0,0\n1,3\n2,5\n3,10\n");
  const json numbers = shell.report("score line rows.csv");
  check_each({numbers["mse"], numbers["rmse"], numbers["r2"]}, {2.5, std::sqrt(2.5), 1 - 10.0 / 53}, 1e-12);

  save(signs(Network::input(1).dense(2, {}, Bias::no).log_softmax(), {"up", "down"}), shell / "signs");
  shell.write("rows.csv", "1,up\n2,up\n-1,up\n-2,down\n");
  const json classes = shell.report("score signs rows.csv");
  CHECK(classes["accuracy"] == 0.75);
  CHECK(classes["recall"] == json{2.0 / 3, 1});
  CHECK(classes["auc"] == 1);
  CHECK(classes["confusion"] == json::parse("[[2, 1], [0, 1]]"));
  CHECK(shell.flatnet("score signs rows.csv")
            .ends_with("actual \\ predicted  up  down  recall\n"
                       "up                   2     1   0.667\n"
                       "down                 0     1   1.000\n"));
  CHECK(shell.flatnet("predict signs rows.csv --ignore 2")
            .starts_with("class,log_p_up,log_p_down\nup,-0.1269"));
  shell.flatnet("train rows.csv --from signs --epochs 2 -o tuned");
}

TEST_CASE("a model that ends in logits is trained further by cross-entropy, and keeps its form") {
  const Shell shell;
  save(signs(Network::input(1).dense(2, {}, Bias::no), {}), shell / "logits");
  shell.write("rows.csv", "kind,x\nup,1\n");
  const std::string train = "train rows.csv --target kind --from logits --epochs 1 -o tuned";
  shell.refuses(train, 1, "--classes");
  check_each({shell.report(train + " --classes up,down")["loss"]}, {std::log1p(std::exp(-2))}, 1e-6);
  CHECK(load(shell / "tuned").flat().layers == load(shell / "logits").flat().layers);
  CHECK(shell.flatnet("predict tuned rows.csv").starts_with("kind,score_up,score_down\nup,1.001"));

  shell.flatnet("convert tuned wide --precision f64");
  CHECK(load(shell / "wide").precision() == DType::f64);
  CHECK(load(shell / "wide").flat().weights == load(shell / "tuned").flat().weights);
  shell.refuses("convert tuned tuned", 2, "replace an input");
}

TEST_CASE("a single logit that is given class names decides at 0") {
  const Shell shell;
  save(line_network(), shell / "logit");
  shell.write("rows.csv", "x,kind\n-0.4,yes\n-0.6,no\n");
  CHECK(shell.report("score logit rows.csv --classes no,yes")["accuracy"] == 1);
  shell.flatnet("train rows.csv --from logit --classes no,yes --epochs 1 -o tuned");
  CHECK(shell.flatnet("predict tuned rows.csv").starts_with("kind,p_yes\nyes,0.54"));
}

TEST_CASE("a sigmoid before a last change of shape gets no second one") {
  const Shell shell;
  save(Network::input(1).activation("sigmoid").flatten().dropout(0.5).build(), shell / "flat");
  save(Network::input({1, 1, 2}).activation("sigmoid").global_max_pool().build(), shell / "pooled");
  CHECK(shell.flatnet("predict flat - --classes no,yes", 0, "echo -1 |")
            .starts_with("class,p_yes\nno,0.26894"));
  CHECK(shell.flatnet("predict pooled - --classes no,yes", 0, "echo -1,-2 |")
            .starts_with("class,p_yes\nno,0.26894"));
}

TEST_CASE("a single output with classes that is trained as a logit decides as one") {
  const Shell shell;
  Network network = line_network();
  network.set_labels({.classes = {"no", "yes"}});
  save(network, shell / "linear");
  shell.write("rows.csv", "x,kind\n-0.4,yes\n-0.6,no\n");
  shell.flatnet("train rows.csv --from linear --loss binary-cross-entropy --epochs 1 -o tuned");
  CHECK(shell.report("score tuned rows.csv")["accuracy"] == 1);
}

TEST_CASE("names and labels are the same in every Unicode form and case") {
  const Shell shell;
  shell.write("mixed.csv",
              "gr\u00f6\u00dfe,y\nK\u00f6ln,caf\u00e9\nKo\u0308ln,cafe\u0301\n\u00c9vry,tea\n\u00c9vry,tea\n"
              "\u00e9vry,\uff54\uff45\uff41\n");
  shell.flatnet("train mixed.csv --class-weights cafe\u0301=2 --epochs 1 -o model");
  CHECK(shell.report("inspect model")["categories"] == json{"K\u00f6ln", "\u00c9vry"});
  CHECK(shell.report("inspect model")["classes"] == json{"caf\u00e9", "tea"});

  // A model's own names may have separate accents, and even be twins.
  Network network = Network::input(3).dense(1, {}, Bias::no).build();
  network.set_weights({1, 2, 3});
  network.set_labels({.inputs = std::vector<std::string>(3, "cite\u0301"),
                      .categories = {"Ko\u0308ln", "\u00c9vry", "E\u0301vry"}});
  save(network, shell / "model");
  shell.write("new.csv", "CIT\u00c9\nK\u00f6ln\nK\u00d6LN\n\u00c9vry\nE\u0301vry\n");
  CHECK(shell.flatnet("predict model new.csv --raw") == "1\n1\n2\n3\n");
}

TEST_CASE("a first row of categories in another spelling is not taken for a header") {
  const Shell shell;
  shell.write("rows.csv", "K\u00f6ln,big,1.5\nYork,tiny,2.5\nK\u00f6ln,tiny,3.5\nYork,big,4.5\n");
  shell.flatnet("train rows.csv --epochs 1 -o model");
  shell.write("plain.csv", "K\u00f6ln,big\nYork,tiny\n");
  shell.write("other.csv", "Ko\u0308ln,BIG\nYork,tiny\n");
  CHECK(numbers_in(shell.flatnet("predict model other.csv --raw")).size() == 2);
  CHECK(shell.flatnet("predict model other.csv") == shell.flatnet("predict model plain.csv"));
}

TEST_CASE("columns that have moved are found or refused") {
  const Shell shell;
  shell.write("rows.csv", "1,5,0.5\n2,3,1.5\n");
  shell.write("wider.csv", "7,1,5,0.5\n8,2,3,1.5\n");
  shell.flatnet("train rows.csv --epochs 1 -o model");
  for (const char* command :
       {"predict model wider.csv", "predict model wider.csv --ignore 1", "score model wider.csv --ignore 1"})
    shell.refuses(command, 1, "has 4 columns, but the training data had 3");
  CHECK(shell.flatnet("predict model wider.csv --ignore 1,4") == shell.flatnet("predict model rows.csv"));
  CHECK(shell.flatnet("score model wider.csv --ignore 1 --target 4") ==
        shell.flatnet("score model rows.csv"));

  shell.write("rows.csv", "column height,column width,load\n1,5,0.5\n2,3,1.5\n");
  shell.write("turned.csv", "column width,column height\n5,1\n3,2\n");
  shell.flatnet("train rows.csv --epochs 1 -o model");
  CHECK(shell.flatnet("predict model turned.csv") == shell.flatnet("predict model rows.csv --ignore load"));

  save(line_network(), shell / "line");
  shell.write("rows.csv", "Unnamed: 0,x,y\n0,1,3\n1,2,5\n");
  CHECK(shell.report("score line rows.csv")["mse"] == 0);
}

TEST_CASE("the program trains on arrays and Encog's files, and writes arrays") {
  const Shell shell;
  write_npy(shell / "xy.npy", {0, 1, 1, 3, 2, 5, 4.5, 10}, {4, 2});
  write_npy(shell / "x.npy", {0, 1, 2, 4.5}, {4, 1});
  write_npy(shell / "y.npy", {1, 3, 5, 10}, {4, 1});
  for (const char* data : {"xy.npy", "x.npy --labels y.npy"}) {
    shell.flatnet(std::string("train --layers 1 -o model ") + data);
    CHECK(shell.report(std::string("score model ") + data)["rmse"] < 1e-3);
  }
  save(line_network(), shell / "line");
  shell.flatnet("predict line - --precision f64 -o out.npy", 0, "cat x.npy |");
  CHECK(shell.read("out.npy") == shell.read("y.npy"));

  // One input and one ideal. At x = 0 the ideals 1 and 5 have the significances 3 and 1.
  const Values numbers{1, 1, 0, 1, 3, 0, 5, 1};
  shell.write("rows.egb",
              "ENCOG-00" + std::string(reinterpret_cast<const char*>(numbers.data()), 8 * numbers.size()));
  shell.flatnet("train rows.egb --layers 1 -o model");
  check_each(numbers_in(shell.flatnet("predict model rows.egb --raw")), {2, 2}, 1e-3);
  CHECK(shell.report("score line rows.egb")["mse"] == 8);
}

TEST_CASE("rows stream through in blocks, and a late fault leaves no file") {
  const Shell shell;
  save(line_network(), shell / "line");
  shell.flatnet("predict line - --raw -o out.csv", 0, "seq 100000 |");
  CHECK(shell
            .flatnet("score line - --labels out.csv --json", 0,
                     "seq 3 2 200001 | cmp - out.csv && seq 100000 |")
            .starts_with("{\n  \"rows\": 100000,\n  \"mse\": 0.0,"));
  shell.flatnet("score line - --labels out.csv", 1, "seq 32768 |");
  CHECK(has(shell.read("err"), "standard input has 32768 rows, but out.csv has 100000"));

  const auto files = [&] { return std::distance(std::filesystem::directory_iterator(shell.path()), {}); };
  const auto before = files();
  for (const char* name : {"late.csv", "late.npy"}) {
    shell.flatnet(std::string("predict line - -o ") + name, 1, "(seq 100000; echo oops) |");
    CHECK(has(shell.read("err"), "line 100001"));
  }
  shell.flatnet("predict line - -o endless.csv", 130, "yes 1 | timeout --preserve-status -s INT 0.3");
  CHECK(files() == before);
  shell.flatnet("train - -o model", 1, "yes 1,2 | head -c 35000000 | gzip -9 >bomb && <bomb");
  CHECK(has(shell.read("err"), "unpack it first"));
}

TEST_CASE("predict carries columns along, as text") {
  const Shell shell;
  save(line_network(), shell / "line");
  shell.write("rows.csv", "id,x,note\n007,1,\"a,b\"\n008,2,=1+1\n");
  CHECK(shell.flatnet("predict line rows.csv --keep note,id") ==
        "note,id,output_1\n\"a,b\",007,3\n'=1+1,008,5\n");
  shell.refuses("predict line rows.csv --keep note,id -o out.npy", 2, "--keep");
}

TEST_CASE("the program and the library train one model, and the program names settings as flags") {
  const Shell shell;
  shell.write("toys.csv", toys(60) + "x,,,5\ny,red,1,\n");
  const json report = shell.report("train toys.csv --device host -o model");
  CHECK(has(shell.read("err"), "'id' is left out"));
  CHECK(has(shell.read("err"), "--categorical keeps it"));
  const TableModel own = train(shell / "toys.csv", {}, Device::host());
  CHECK(load(shell / "model").flat().weights == own.network.flat().weights);
  CHECK(load(shell / "model").labels() == own.network.labels());
  CHECK(report["held_out_r2"] == own.held_out.value_or(HeldOutScore()).score);
  CHECK(report["held_out_rows"] == 61);
  shell.write("new.csv", "size,colour\n,pink\n");
  const Tensor row = TableEncoder(own.network).encode({{"colour", "pink"}, {"size", ""}});
  check_each(numbers_in(shell.flatnet("predict model new.csv --raw")),
             values(Evaluator(own.network).run(row)), 1e-6);
  CHECK(has(shell.read("err"), "1 value(s) that the model has not learnt, such as 'pink'"));
}

TEST_CASE("an index of dates is an input, and further training keeps a log scale") {
  const Shell shell;
  shell.write("days.csv", ",note,y\n2024-01-01,a;1,10\n2024-01-02,a;1,100\n2024-01-03,b;1,1000.5\n");
  shell.flatnet("train days.csv --log-scale y --epochs 1 -o model");
  CHECK(shell.report("inspect model")["readings"] == json{"days", "category", "category"});
  shell.flatnet("train days.csv --from model --epochs 1 --checkpoint point -o tuned");
  CHECK(has(load_checkpoint(shell / "point").options.loss_formula, "log(t)"));
  save(line_network(), shell / "line");
  shell.write("shares.csv", "x\n13.5%\n");
  shell.refuses("predict line shares.csv", 1, "not a plain number");
}

TEST_CASE("a model of a table with decimal commas does not take a thousands separator for a point") {
  const Shell shell;
  shell.write("ledger.csv", "count;sum\n1.500;3.000,0\n800;1.600,0\n2.250;4.500,0\n");
  shell.flatnet("train ledger.csv --layers 1 --optimizer bfgs -o model");
  shell.write("new.csv", "count\n1.250\n");
  shell.refuses("predict model new.csv", 1, "--decimal");
  check_each(numbers_in(shell.flatnet("predict model new.csv --raw --decimal ,")), {2500}, 1e-3);
  shell.write("points.csv", "count\n1.250\n1000.5\n");
  check_each({numbers_in(shell.flatnet("predict model points.csv --raw")).at(1)}, {2001}, 1e-3);
  shell.write("latin.csv", "count\n12 \x80\n");
  shell.refuses("predict model latin.csv", 1, "'12 ?' is not UTF-8 text");
}
