// The cases that evaluate, differentiate and train a network through the C++ API.
#include <sstream>

#include "cases.hpp"

namespace flatnet::timer {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// Reads a schedule such as style=gpu,group_size=128.
Schedule schedule_of(const std::string& text) {
  Schedule schedule;
  const std::map<std::string, std::size_t*> counts{{"tile_rows", &schedule.tile_rows},
                                                   {"group_size", &schedule.group_size},
                                                   {"slab_depth", &schedule.slab_depth},
                                                   {"held_values", &schedule.held_values}};
  for (const std::string& field : split(text, ',')) {
    const std::vector<std::string> sides = split(field, '=');
    if (field == "style=gpu") {
      schedule.style = Style::gpu;
    } else if (field == "path=fused" || field == "path=layered") {
      schedule.path = sides[1] == "fused" ? Path::fused : Path::layered;
    } else {
      *counts.at(sides.at(0)) = std::stoul(sides.at(1));
    }
  }
  return schedule;
}

/// Builds the network of images.py, which is named `images`, the `lstm` of gpu_cases.py, or a dense network
/// with a name like 8-16-1-tanh.
Network network_named(const std::string& name) {
  if (name == "lstm") return Network::sequence(32, 16).lstm(64).last().dense(4).build();
  if (name == "images") {
    const Window same{.size = 3, .padding = Padding::same()};
    NetworkBuilder builder = Network::input({1, 28, 28});
    builder.convolution(32, same, "relu").max_pool({2}).convolution(64, same, "relu").max_pool({2});
    return builder.dense(128, "relu").dense(10, "softmax").build();
  }
  const std::vector<std::string> parts = split(name, '-');
  NetworkBuilder builder = Network::input(std::stoul(parts.at(0)));
  for (std::size_t i = 1; i + 1 < parts.size(); ++i)
    builder.dense(std::stoul(parts[i]), i + 2 < parts.size() ? parts.back() : "linear");
  return builder.build();
}

/// Returns a case that evaluates one row at a time. Its result is the outputs, or the Jacobians.
Case row_by_row(const Network& network, const Tensor& inputs, bool jacobians) {
  const RowEvaluator evaluator(network);
  const auto workspace = std::make_shared<RowEvaluator::Workspace>(evaluator.workspace());
  const std::size_t rows = inputs.rows();
  const std::size_t from = network.inputs();
  const std::size_t to = network.outputs();
  const std::size_t slopes = jacobians ? from * to : 0;
  return [=, x = inputs.to_vector<float>(), y = std::vector<float>(rows * to),
          dy = std::vector<float>(rows * slopes)]() mutable {
    for (std::size_t row = 0; row < rows; ++row) {
      evaluator.run(std::span(x).subspan(row * from, from), std::span(y).subspan(row * to, to), *workspace,
                    std::span(dy).subspan(row * slopes, slopes));
    }
    return jacobians ? Tensor::over(dy, {rows, slopes}) : Tensor::over(y, {rows, to});
  };
}

}  // namespace

Case network_case(const std::string& name, const std::filesystem::path& folder, const Device& device) {
  const std::vector<std::string> parts = split(name, ':');
  const std::string& work = parts.at(0);
  if (work.starts_with("c++") || work == "c" || work == "fortran") return interface_case(parts, folder);
  if (work == "blocks") return stream_case(parts.at(1), std::stoul(parts.at(2)), folder);
  const Range rows{0, std::stoul(parts.at(2))};
  const Schedule schedule = schedule_of(parts.size() > 4 ? parts[4] : "");
  Network network = network_named(parts[1]);
  const Tensor weights = read_floats(folder / "weights", network.flat().weights.size());
  network.set_weights(weights.view({0, 1}).to_vector<double>());
  const Device chosen = device.is_auto() ? Evaluator(network).device(rows.count) : device;
  const Device home = work == "stream" ? Device::host() : chosen;
  const Tensor inputs = read_floats(folder / "inputs", network.inputs()).view(rows).to(home);
  const Tensor outputs = Tensor::zeros({weights.rows() * rows.count, network.outputs()}, DType::f32, home);

  if (work == "train") {
    const Dataset data{inputs, read_floats(folder / "targets", network.outputs()).view(rows).to(home)};
    const auto trainer = std::make_shared<Trainer>(
        network, TrainOptions{.batch = std::stoul(parts.at(3)), .shuffle = false, .schedule = schedule},
        device);
    return [=] { return Tensor::from(std::vector{trainer->fit(data, {.epochs = 1}).loss}, {1, 1}); };
  }
  if (work == "gram")
    return
        [=, out = Tensor()]() mutable { return out = ops::gemm(inputs, inputs, {.transpose_a = true}, out); };
  if (work == "population") {
    return [=, population = std::make_shared<Population>(network, weights, device)] {
      return population->run(inputs, Rows::shared, outputs);
    };
  }
  if (work.starts_with("kernel")) return kernel_case(network, inputs, outputs, work == "kernel-rows");
  if (work == "row" || work == "row-jacobian") return row_by_row(network, inputs, work != "row");
  const Evaluator evaluator(network, device, schedule);
  if (work == "jacobian" || work == "one-core-jacobian") {
    return [=, into = evaluator.run_with_jacobian(inputs)] {
      const ThreadLimit limit(work == "jacobian" ? thread_count() : 1);
      return evaluator.run_with_jacobian(inputs, into).derivatives;
    };
  }
  return [=] {
    evaluator.run(inputs, outputs);
    return Tensor(outputs);
  };
}

}  // namespace flatnet::timer
