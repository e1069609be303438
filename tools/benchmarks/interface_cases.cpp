// The cases that do the same work through the C++, C and Fortran interfaces, for interfaces.py.
#include "cases.hpp"
#include "flatnet/flatnet.h"

// fortran_cases.f90 defines these. They are weak, since a build may have no Fortran compiler.
extern "C" {
[[gnu::weak]] void fortran_load(const char* path, int length, int batch);
[[gnu::weak]] void fortran_by_row(const float* x, float* y, int rows);
[[gnu::weak]] void fortran_jacobian_by_row(const float* x, float* y, float* slopes, int rows);
[[gnu::weak]] void fortran_batch(const float* x, float* y, int rows);
[[gnu::weak]] void fortran_doubles(const double* x, double* y, int rows);
[[gnu::weak]] void fortran_columns(const float* x, float* y, int rows);
[[gnu::weak]] void fortran_jacobians(const float* x, float* y, float* slopes, int rows);
[[gnu::weak]] void fortran_fit(const float* x, const float* targets, int rows);
[[gnu::weak]] void fortran_own_step(const float* x, float* y, const float* deltas, int rows);
}

namespace flatnet::timer {
namespace {

using Works = std::map<std::string, std::function<void()>>;

constexpr std::size_t training_batch = 256;

/// The caller's arrays. Every work but `fit` leaves outputs in one of them.
struct Arrays {
  std::filesystem::path file;
  std::size_t rows, inputs, outputs;
  std::vector<float> x, targets, by_column, y, slopes;
  std::vector<double> wide_x, wide_y;

  Arrays(const std::filesystem::path& folder, std::size_t count, const std::string& work)
      : file(folder / "model.flatnet"), rows(count) {
    const Network network = load(file);
    inputs = network.inputs();
    outputs = network.outputs();
    const Tensor all = read_floats(folder / "inputs", inputs).view({0, rows});
    x = all.to_vector<float>();
    targets = read_floats(folder / "targets", outputs).view({0, rows}).to_vector<float>();
    y.resize(targets.size());
    if (work == "columns") by_column = ops::transpose(all).to_vector<float>();
    if (work.starts_with("jacobian")) slopes.resize(y.size() * inputs);
    if (work == "doubles") wide_x = all.to_vector<double>(), wide_y.resize(y.size());
  }

  [[nodiscard]] Strided columns(std::vector<float>& values) const {
    return {values.data(),
            DType::f32,
            {rows, values.size() / rows, 1},
            {4, static_cast<std::ptrdiff_t>(4 * rows), 0}};
  }
};

Works through_cpp(Arrays& a) {
  const Network network = load(a.file);
  const Evaluator batches(network);
  const RowEvaluator single(network);
  const auto workspace = std::make_shared<RowEvaluator::Workspace>(single.workspace());
  const auto trainer = std::make_shared<Trainer>(network, TrainOptions{.batch = training_batch});
  const Tensor x = Tensor::over(a.x, {a.rows, a.inputs});
  const Tensor y = Tensor::over(a.y, {a.rows, a.outputs});
  const Tensor targets = Tensor::over(a.targets, y.extent());
  const auto by_row = [=, &a] {
    const std::size_t width = a.slopes.size() / a.rows;
    for (std::size_t row = 0; row < a.rows; ++row)
      single.run(std::span(&a.x[row * a.inputs], a.inputs), std::span(&a.y[row * a.outputs], a.outputs),
                 *workspace, std::span(a.slopes).subspan(row * width, width));
  };
  return {{"load", [&a] { Evaluator(load(a.file)).run(a.x, a.y); }},
          {"by-row", by_row},
          {"jacobian-by-row", by_row},
          {"batch", [=, &a] { batches.run(a.x, a.y); }},
          {"doubles", [=, &a] { batches.run(a.wide_x, a.wide_y); }},
          {"columns", [=, &a] { batches.run_strided(a.columns(a.by_column), a.columns(a.y)); }},
          {"jacobians",
           [=, &a] {
             batches.run_with_jacobian(x, {y, Tensor::over(a.slopes, {a.rows, a.inputs * a.outputs})});
           }},
          {"fit", [=] { trainer->fit({x, targets}, {.epochs = 1}); }},
          {"own-step", [=] {
             trainer->forward(x, y);
             trainer->backward(x, targets);
             trainer->step();
           }}};
}

/// Returns the works for the features that C and Fortran lack. The model's inputs are x0, x1 and so on, and
/// its outputs u0, u1 and so on.
Works through_cpp_alone(Arrays& a) {
  const Network network = load(a.file);
  const Evaluator evaluator(network);
  const Tensor x = Tensor::over(a.x, {a.rows, a.inputs});
  const auto trainer = std::make_shared<Trainer>(network, TrainOptions{.batch = training_batch});
  const auto population = std::make_shared<Population>(std::vector(8, network));
  std::vector<std::int64_t> offsets{0};
  std::vector<std::int32_t> columns;
  std::vector<float> non_zeros;
  const auto table = std::make_shared<Table>();
  for (std::size_t element = 0; element < a.x.size(); ++element) {
    if (a.x[element] > 1)
      columns.push_back(static_cast<std::int32_t>(element % a.inputs)), non_zeros.push_back(a.x[element]);
    if ((element + 1) % a.inputs == 0) offsets.push_back(static_cast<std::int64_t>(columns.size()));
  }
  for (std::size_t column = 0; column < a.inputs; ++column)
    table->add_numbers(network.labels().inputs[column], x.view({}, {column, 1}).to_vector<double>());
  TableSettings settings;
  settings.layers = "32:relu,1";
  settings.epochs = 1;
  settings.given.validation_share = true;
  return {{"formula", [=] { std::ignore = evaluator.evaluate({"d(u0,x0) + d(u1,x1)"}, {x}); }},
          {"term", [=] { trainer->fit({Term{{"d(u0,x0) + d(u1,x1)"}, {x}}}, {.epochs = 1}); }},
          {"population", [=] { population->run(x); }},
          {"sparse",
           [=, &a] { std::ignore = evaluator.run(Tensor::sparse({a.inputs, offsets, columns}, non_zeros)); }},
          {"table",
           [=, encoder = TableEncoder(network)] { std::ignore = evaluator.run(encoder.encode(*table)); }},
          {"train", [=] { train(*table, settings); }}};
}

Works through_c(Arrays& a) {
  const auto loaded = [&a] {
    flatnet_model* model = nullptr;
    check(flatnet_load(a.file.c_str(), &model));
    return std::shared_ptr<flatnet_model>(model, flatnet_free);
  };
  const auto model = loaded();
  flatnet_train_options options{};
  options.batch = training_batch;
  flatnet_trainer* made = nullptr;
  check(flatnet_trainer_new(model.get(), &options, &made));
  const std::shared_ptr<flatnet_trainer> trainer(made, flatnet_trainer_free);
  const flatnet_array x = flatnet_rows_f32(a.x.data(), a.rows, a.inputs);
  const flatnet_array y = flatnet_rows_f32(a.y.data(), a.rows, a.outputs);
  const flatnet_array targets = flatnet_rows_f32(a.targets.data(), a.rows, a.outputs);
  const auto step = static_cast<std::ptrdiff_t>(4 * a.rows);
  const flatnet_array tall_x{a.by_column.data(), FLATNET_F32, {a.rows, a.inputs}, {4, step}};
  const flatnet_array tall_y{a.y.data(), FLATNET_F32, {a.rows, a.outputs}, {4, step}};
  const auto by_row = [=, &a] {
    const std::size_t width = a.slopes.size() / a.rows;
    for (std::size_t row = 0; row < a.rows; ++row)
      check(flatnet_row_f32(model.get(), &a.x[row * a.inputs], &a.y[row * a.outputs],
                            width == 0 ? nullptr : &a.slopes[row * width]));
  };
  return {{"load", [=, &a] { check(flatnet_predict_f32(loaded().get(), a.x.data(), a.rows, a.y.data())); }},
          {"by-row", by_row},
          {"jacobian-by-row", by_row},
          {"batch", [=, &a] { check(flatnet_predict_f32(model.get(), a.x.data(), a.rows, a.y.data())); }},
          {"doubles",
           [=, &a] { check(flatnet_predict_f64(model.get(), a.wide_x.data(), a.rows, a.wide_y.data())); }},
          {"columns", [=] { check(flatnet_predict_arrays(model.get(), &tall_x, &tall_y, nullptr)); }},
          {"jacobians",
           [=, &a] {
             check(flatnet_jacobian_f32(model.get(), a.x.data(), a.rows, a.y.data(), a.slopes.data()));
           }},
          {"fit", [=] { check(flatnet_fit(trainer.get(), &x, &targets, 1, nullptr)); }},
          {"own-step", [=] {
             check(flatnet_forward(trainer.get(), &x, &y));
             check(flatnet_backward(trainer.get(), &x, &targets, nullptr));
             check(flatnet_step(trainer.get()));
           }}};
}

/// The Fortran module holds one model, so only the most recently prepared Fortran case may run.
Works through_fortran(Arrays& a) {
  if (fortran_load == nullptr) throw Error("this build has no Fortran");
  const auto open = [&a](int batch) {
    fortran_load(a.file.c_str(), static_cast<int>(a.file.native().size()), batch);
  };
  open(training_batch);
  const auto rows = static_cast<int>(a.rows);
  const auto batch = [=, &a] { fortran_batch(a.x.data(), a.y.data(), rows); };
  return {{"load", [=] { open(0), batch(); }},
          {"by-row", [=, &a] { fortran_by_row(a.x.data(), a.y.data(), rows); }},
          {"jacobian-by-row",
           [=, &a] { fortran_jacobian_by_row(a.x.data(), a.y.data(), a.slopes.data(), rows); }},
          {"batch", batch},
          {"doubles", [=, &a] { fortran_doubles(a.wide_x.data(), a.wide_y.data(), rows); }},
          {"columns", [=, &a] { fortran_columns(a.by_column.data(), a.y.data(), rows); }},
          {"jacobians", [=, &a] { fortran_jacobians(a.x.data(), a.y.data(), a.slopes.data(), rows); }},
          {"fit", [=, &a] { fortran_fit(a.x.data(), a.targets.data(), rows); }},
          {"own-step", [=, &a] { fortran_own_step(a.x.data(), a.y.data(), a.targets.data(), rows); }}};
}

}  // namespace

void check(int status) {
  if (status != FLATNET_OK) throw Error(flatnet_last_error());
}

Case interface_case(const std::vector<std::string>& parts, const std::filesystem::path& folder) {
  const std::string& work = parts.at(1);
  const auto arrays = std::make_shared<Arrays>(folder, std::stoul(parts.at(2)), work);
  const std::map<std::string, Works (*)(Arrays&)> languages{
      {"c++", through_cpp}, {"c++-alone", through_cpp_alone}, {"c", through_c}, {"fortran", through_fortran}};
  const auto through = languages.at(parts[0]);
  return [arrays, run = through(*arrays).at(work), calls = std::stoul(parts.at(3))] {
    for (std::size_t call = 0; call < calls; ++call) run();
    const Extent extent{arrays->rows, arrays->outputs};
    return arrays->wide_y.empty() ? Tensor::over(arrays->y, extent) : Tensor::over(arrays->wide_y, extent);
  };
}

}  // namespace flatnet::timer
