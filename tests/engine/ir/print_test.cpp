#include "ir/print.hpp"

#include <set>

#include "network/delay_lines.hpp"
#include "schedule/plan.hpp"
#include "support/networks.hpp"

using namespace support;

TEST_CASE("a printed graph has a line for each node") {
  const Network network = Network::input(3).dense(4, "tanh").build();
  CHECK(describe_graph(network.flat(), {}) ==
        R"(%0 = load[inputs] : 3                                             # load
%1 = contract[forward, 3 -> 4, weights 0..12](%0) : 4             # layer 1, dense
%2 = parameter[weights 12..16] : 4                                # layer 1, bias
%3 = map[%1 + %2] : 4                                             # layer 1, bias
%4 = map[tanh(%3)] : 4                                            # layer 1, tanh
%5 = store[outputs](%4) : 0                                       # store
)");
}

TEST_CASE("a printed graph names shared subexpressions, and cuts long lists short") {
  ir::Graph graph;
  const ir::Value x = graph.add(ir::Constant{{1, 2, 3, 4, 5, 6, 7, 8, 9.5}}, {}, 9);
  const ir::Value y = graph.detach(graph.map("(x - 1) ^ 2", {{"x", x}}));
  graph.slice(graph.select(y, {1, 9}, {8, 0, 0}), {1, 3}, {1, 2});
  CHECK(to_string(graph) == R"(%0 = constant[{1, 2, 3, 4, 5, 6, 7, 8, ...}] : 9
%1 = map[t2 = %0 - 1; t2 * t2] : 9
%2 = map[%1, detached] : 9
%3 = gather[1x9x1, {0, 1, 2, 3}, {8, 0, 0}](%2) : 3
%4 = copy[{1x2 from 1 step 3 to 0 step 2}](%3) : 2
)");
}

TEST_CASE("a printed graph names every primitive") {
  const Network image = Network::input(Shape{2, 6, 6})
                            .convolution(3, Window{3, 1, Padding::same()}, "relu")
                            .max_pool(Window{2})
                            .average_pool(Window{2, 1}, CountPadding::yes)
                            .dropout(0.25)
                            .flatten()
                            .select({3, 1, 1})
                            .layer_norm()
                            .dense(2, "gelu")
                            .build();
  const Network grid = Network::input(2).hash_grid({.levels = 2, .table = 256}).dense(1).build();
  std::string text = describe_graph(Network::sequence(3, 1).rnn(2).build().flat(), {});
  text += describe_graph(with_steps_as_rows(Network::sequence(3, 1).delay(2).build().flat()), {});
  text += describe_graph(Network::sequence(3, 2).attention(1).build().flat(), {});
  for (const Purpose purpose : {Purpose::training, Purpose::jacobian})
    text +=
        describe_graph(image.flat(), {task_for(purpose)}) + describe_graph(grid.flat(), {task_for(purpose)});

  std::set<std::string> primitives;
  for (std::size_t line = 0; line < text.size(); line = text.find('\n', line) + 1) {
    const std::size_t name = text.find(" = ", line) + 3;
    primitives.insert(text.substr(name, text.find('[', name) - name));
  }
  CHECK(primitives.size() == std::variant_size_v<ir::Primitive>);
  for (const std::string part :
       {"load[targets]",
        "load[direction]",
        "scalar[loss_scale]",
        "mask[rate 0.25, 4x3]",
        "store[losses]",
        "store[derivatives, 2 step 1]",
        "reduction[sum, 1x3x1]",
        "gate(",
        "gelu_slope(",
        "contract[transposed",
        "contract[gradient, 2x6x6 -> 3x6x6, window 3x3, stride 1x1",
        "stride 1x1, dilation 1x1, padding 1+1 x 1+1, groups 1",
        "pool[max",
        "pool[winners",
        "pool[pick_transposed",
        "pool[average_transposed",
        "counts padding",
        "corners[{256 entries, 256 entries hashed}]",
        "lookup[products",
        "scan[previous, 3 steps, forward, of %",
        "lookup[scatter, 2 bags of 4, entries {0..256, 256..512}, weights 0..1024]"}) {
    CAPTURE(part);
    CHECK(text.find(part) != std::string::npos);
  }
}
