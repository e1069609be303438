// `solve` and `evaluate`, and the options of `train` that control it.
#include <fmt/format.h>

#include "support/shell.hpp"

using namespace support;

namespace {

/// With C = 2, u = exp(-t / 50) solves it, over a range that needs scaling.
struct Decay : Shell {
  Decay() {
    std::string inside = "note,t\n";
    for (int t = 0; t <= 100; t += 2) inside += fmt::format("some words,{}\n", t);
    write("inside.csv", inside);
    write("seen.csv", fmt::format("seen,t\n1,0\n{},50\n", std::exp(-1)));
  }

  const std::string terms = "solve --term inside.csv '100*d(u,t) + C*u' --term seen.csv 'u - seen' 10 -q ";
  const std::string fresh = terms + "--inputs t --outputs u --layers 8:tanh,1 --unknown C=1 ";
};

}  // namespace

TEST_CASE("solve finds a solution and its constant, and evaluate gives its derivatives") {
  const Decay shell;
  const nlohmann::json report =
      shell.report(shell.fresh + "--epochs 600 --log log.csv --curve curve.svg -o u.flatnet");
  check_each({report["unknown_C"]}, {2}, 1e-4);
  CHECK(shell.read("log.csv").starts_with("epoch,loss,term_1,term_2\n"));
  CHECK(has(shell.read("curve.svg"), "term 2"));
  shell.write("at.csv", "t\n25\n");
  const std::string header = "u,\"d(u,t)\",C\n";
  const std::string table = shell.flatnet("evaluate u.flatnet at.csv u 'd(u,t)' C");
  REQUIRE(table.starts_with(header));
  check_each(numbers_in(table.substr(header.size())), {std::exp(-0.5), -std::exp(-0.5) / 50, 2}, 1e-3);
  check_each(numbers_in(shell.flatnet("evaluate u.flatnet at.csv --raw -- '-u'")), {-std::exp(-0.5)}, 1e-3);
}

TEST_CASE("solve resumes with the same bits, and only on the same terms") {
  const Decay shell;
  shell.flatnet(shell.fresh + "--epochs 20 -o whole.flatnet");
  shell.flatnet(shell.fresh + "--epochs 8 --checkpoint run.ckpt -o half.flatnet");
  shell.refuses(shell.terms + "--term seen.csv u --resume run.ckpt -o rest.flatnet", 1, "differ");
  shell.flatnet(shell.terms + "--resume run.ckpt --epochs 20 -o rest.flatnet");
  CHECK(shell.read("rest.flatnet") == shell.read("whole.flatnet"));
}

TEST_CASE("solve --from goes on with the learnt constant, and says plainly when it is stuck") {
  const Decay shell;
  CHECK(shell.report(shell.fresh + "--optimizer adam --epochs 5 -o first.flatnet")["stop"] == "epochs");
  check_each({shell.report(shell.terms + "--from first.flatnet --epochs 400 -o u.flatnet")["unknown_C"]}, {2},
             1e-4);
  const nlohmann::json line =
      shell.report(shell.terms + "--inputs t --outputs u --layers 1 --unknown C=1 -o u.flatnet");
  CHECK(line["stop"] == "stuck");
  CHECK(!line.contains("converged"));
  CHECK(has(shell.read("err"), "stuck on a large loss"));
}

TEST_CASE("Ctrl-C without --checkpoint keeps the run in a new file, and harms no older one") {
  const Shell shell;
  for (const char* name : {"m.flatnet", "m.interrupted.ckpt"}) shell.write(name, "precious");
  const std::string train = "train boxes.csv --ignore kind -q ";
  // The log's first lines show that training has begun.
  shell.write("press.sh", "\"$@\" & until [ -s log.csv ]; do sleep 0.01; done; kill -TERM $!; wait $!");
  shell.flatnet(train +
                    "--layers 8:tanh,1 --validation 0 --epochs 100000000 --rate-decay constant --log log.csv "
                    "-o m.flatnet",
                143, "sh press.sh");
  CHECK(has(shell.read("err"), "--resume m.interrupted-2.ckpt"));
  for (const char* name : {"m.flatnet", "m.interrupted.ckpt"}) CHECK(shell.read(name) == "precious");
  const std::string epochs =
      fmt::format("--epochs {} ", load_checkpoint(shell / "m.interrupted-2.ckpt").state.epochs + 2);
  shell.flatnet(train + epochs + "--resume m.interrupted-2.ckpt -o resumed.flatnet");
  shell.flatnet(train + epochs + "--layers 8:tanh,1 --validation 0 --rate-decay constant -o whole.flatnet");
  CHECK(shell.read("resumed.flatnet") == shell.read("whole.flatnet"));
}

TEST_CASE("solve names what is wrong") {
  const Decay shell;
  shell.refuses(shell.terms + "-o u.flatnet", 2, "--inputs");
  shell.refuses(shell.terms + "--inputs t --outputs u -o u.flatnet", 1, "'C'");
  shell.refuses(shell.fresh + "--unknown k -o u.flatnet", 2, "NAME=VALUE");
  shell.refuses(shell.fresh + "--batch 8 -o u.flatnet", 2, "all the rows");
  shell.refuses(shell.fresh + "--log seen.csv -o u.flatnet", 2, "replace an input");
}

TEST_CASE("train puts a new head on frozen layers, and says when it has converged") {
  const Shell shell;
  shell.flatnet(
      "train boxes.csv --ignore kind --layers 8:tanh,1 --epochs 3 --start lecun --warmup 5 --rate-decay step "
      "--decay-epochs 1 -q -o price.flatnet");
  const std::string head =
      "train boxes.csv --from price.flatnet --keep-layers 2 --freeze 1-2 -q -o new.flatnet ";
  shell.flatnet(head + "--ignore price --target kind --layers 2:softmax --optimizer l-bfgs --epochs 30");
  CHECK(shell.report("score new.flatnet boxes.csv --ignore price")["accuracy"] > 0.95);
  check_equal(values(load(shell / "new.flatnet").layer_weights(2)[0]),
              values(load(shell / "price.flatnet").layer_weights(2)[0]));
  shell.refuses(head + "--layers 1 --target height", 1, "'height' is one of the model's inputs");
  shell.refuses("train boxes.csv --from price.flatnet --ignore kind --freeze 9 -o new.flatnet", 2,
                "--freeze");
  CHECK(shell.report(
            "train boxes.csv --ignore kind --layers 1 --optimizer levenberg-marquardt -q -o line.flatnet")
            ["converged"] == true);
}

TEST_CASE("solve draws points in boxes, and resumes within a round or at its end with the same bits") {
  const Shell shell;
  const std::string terms = "solve -q --term t=0:2,points=64 'd(u,t) + u*sin(9*t)' --term t=0 'u - 1' ";
  const std::string fresh = terms + "--inputs t --outputs u --layers 8:tanh,8:tanh,1 ";
  shell.flatnet(fresh + "--epochs 520 -o whole.flatnet");
  for (const char* epochs : {"250", "300"}) {
    shell.flatnet(fresh + "--checkpoint run.ckpt -o half.flatnet --epochs " + epochs);
    shell.flatnet(terms + "--resume run.ckpt --epochs 520 -o rest.flatnet");
    CHECK(shell.read("rest.flatnet") == shell.read("whole.flatnet"));
  }
  shell.write("at.csv", "t\n2\n");
  check_each(numbers_in(shell.flatnet("evaluate whole.flatnet at.csv --raw u")),
             {std::exp((std::cos(18) - 1) / 9)}, 1e-3);
  shell.refuses("solve --term t=0:1:2 u --inputs t --outputs u -o u.flatnet", 2, "neither a file nor a box");
}

TEST_CASE("solve minimises a signed term, and evaluate takes a mean over a whole long file") {
  const Shell shell;
  const nlohmann::json report = shell.report(
      "solve -q --signed-term x=0:1 '0.5*d(u,x)^2 - u' --term x=0 u --inputs x --outputs u --layers 8:tanh,1 "
      "-o u.flatnet");
  check_each({report["term_1"]}, {-1.0 / 6}, 1e-4);
  std::string rows = "x\n";
  for (int row = 0; row < 300000; ++row) rows += row < 200000 ? "1\n" : "4\n";
  shell.write("long.csv", rows);
  CHECK(shell.flatnet("evaluate u.flatnet long.csv --raw 'mean(x)'").starts_with("2\n2\n"));
}
