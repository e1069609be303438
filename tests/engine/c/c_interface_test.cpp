#include <malloc.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <thread>

#include "core/basics.hpp"
#include "flatnet/flatnet.h"
#include "flatnet/stream.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

using CModel = std::shared_ptr<flatnet_model>;

CModel c_model(const Network& network, const char* device = "auto") {
  const Folder folder;
  save(network, folder / "model.flatnet");
  const std::string bytes = folder.read("model.flatnet");
  flatnet_model* loaded = nullptr;
  flatnet_model* moved = nullptr;
  REQUIRE(flatnet_load_bytes(bytes.data(), bytes.size(), &loaded) == FLATNET_OK);
  REQUIRE(flatnet_on_device(loaded, device, &moved) == FLATNET_OK);
  flatnet_free(loaded);
  return {moved, flatnet_free};
}

void check_status(int status, int expected, const std::string& cause) {
  const std::string message = flatnet_last_error();
  INFO(message);
  CHECK(status == expected);
  CHECK(message.find(cause) != std::string::npos);
}

/// An array of a random type, order of axes, directions, padding and alignment, in memory that is otherwise
/// marked.
class OddArray {
 public:
  OddArray(Random& random, std::array<std::size_t, 3> shape, const Values& content = {}) : shape_(shape) {
    array_.type = random.chance(0.5) ? FLATNET_F32 : FLATNET_F64;
    const auto cell = static_cast<std::size_t>(array_.type / 8);
    const bool is_packed = random.chance(0.15);
    std::size_t stride = random.chance(0.7) ? cell : is_packed ? cell + 3 : 2 * cell;
    std::size_t first = is_packed ? 1 : 0;
    for (const std::size_t axis :
         random.pick<std::array<std::size_t, 3>>({{2, 1, 0}, {0, 1, 2}, {1, 2, 0}})) {
      const bool backwards = random.chance(0.1);
      array_.shape[axis] = shape[axis];
      array_.strides[axis] = (backwards ? -1 : 1) * static_cast<std::ptrdiff_t>(stride);
      if (backwards) first += (shape[axis] - 1) * stride;
      stride *= shape[axis] + (random.chance(0.2) ? 1 : 0);
    }
    bytes_.assign(stride + 1, mark);
    array_.data = bytes_.data() + first;
    each_cell([&]<class T>(std::size_t index, char* place, T) {
      const auto value = static_cast<T>(content.empty() ? support::nan : content[index]);
      std::memcpy(place, &value, sizeof(T));
    });
  }

  [[nodiscard]] const flatnet_array* get() const { return &array_; }

  /// It checks that nothing between the cells was written.
  Values take() {
    Values all;
    each_cell([&]<class T>(std::size_t, char* place, T value) {
      std::memcpy(&value, place, sizeof(T));
      std::memset(place, mark, sizeof(T));
      all.push_back(value);
    });
    CHECK(bytes_ == std::vector<char>(bytes_.size(), mark));
    return all;
  }

 private:
  static constexpr char mark = 0x55;

  template <class Visit>
  void each_cell(const Visit& visit) {
    with_real(array_.type == FLATNET_F32 ? DType::f32 : DType::f64, [&](auto type) {
      for (std::size_t index = 0; index < shape_[0] * shape_[1] * shape_[2]; ++index) {
        const std::array at{index / shape_[2] / shape_[1], index / shape_[2] % shape_[1], index % shape_[2]};
        char* place = static_cast<char*>(array_.data);
        for (const std::size_t axis : {0, 1, 2})
          place += static_cast<std::ptrdiff_t>(at[axis]) * array_.strides[axis];
        visit(index, place, type);
      }
    });
  }

  std::array<std::size_t, 3> shape_;
  flatnet_array array_{};
  std::vector<char> bytes_;
};

void check_layouts(const char* device, unsigned turns) {
  const ChosenThreads threads(3);
  Random random(7);
  for (const auto& [inputs, outputs, type] :
       {std::tuple{5UL, 3UL, DType::f32}, {1, 4, DType::f64}, {150, 1, DType::f32}}) {
    const Problem problem = make_problem(perceptron({inputs, 6, outputs}, "tanh"), Loss::mean_squared, type,
                                         inputs == 150 ? 900 : 9000, random);
    const Values all_outputs = oracle::outputs(problem.network.flat(), problem.inputs);
    const Values all_slopes = oracle::jacobian(problem.network.flat(), problem.inputs);
    const CModel model = c_model(problem.network, device);
    for (unsigned turn = 0; turn < turns; ++turn) {
      CAPTURE(turn);
      const std::size_t rows = turn % 8 == 0 ? problem.rows() : random.pick<std::size_t>({1, 1, 2, 7, 130});
      const auto first = [&](const Values& all) {
        return Values(all.data(), all.data() + all.size() / problem.rows() * rows);
      };
      OddArray x(random, {rows, inputs, 1}, problem.inputs);
      OddArray y(random, {rows, outputs, 1});
      OddArray slopes(random, {rows, outputs, inputs});
      const bool with_slopes = random.chance(0.5);
      const auto call = rows == 1 && random.chance(0.7) ? flatnet_row_arrays : flatnet_predict_arrays;
      REQUIRE(call(model.get(), x.get(), y.get(), with_slopes ? slopes.get() : nullptr) == FLATNET_OK);
      // Every value is measured against the largest of all the rows.
      const auto check = [&](const Values& got, const Values& all) {
        const auto [lowest, highest] = std::ranges::minmax(all);
        check_each(got, first(all), 0, tolerance(DType::f32) * std::max(-lowest, highest));
      };
      check(y.take(), all_outputs);
      if (with_slopes) check(slopes.take(), all_slopes);
      check_equal(x.take(), first(problem.inputs));
    }
  }
}

using CStream = std::shared_ptr<flatnet_stream>;

/// The model is freed before the stream is used.
CStream c_stream(const Network& network, const flatnet_stream_options& options = {}) {
  flatnet_stream* stream = nullptr;
  REQUIRE(flatnet_stream_new(c_model(network).get(), &options, &stream) == FLATNET_OK);
  return {stream, flatnet_stream_free};
}

/// A step has 3 inputs and 2 outputs, and the state has 21 values.
Network c_causal_network(const BuildOptions& options = {}) {
  return Network::sequence(5, 3).causal_convolution(4, 2, "tanh", 3).lstm(6).dense(2).build(options);
}

/// Returns values that are exact in either precision.
Values c_samples(std::size_t count, Random& random) {
  Values samples(count);
  for (double& sample : samples) sample = random.pick<double>({-1, -0.375, 0, 0.25, 0.5, 1.125});
  return samples;
}

}  // namespace

TEST_CASE("C's streams give the bits of C++, and carry the same state") {
  Random random(11);
  for (const auto& [type, count, device] : {std::tuple{DType::f32, 1UL, "auto"},
                                            {DType::f64, 1UL, "host"},
                                            {DType::f32, 3UL, "host"},
                                            {DType::f32, 2UL, "opencl"}}) {
    INFO(count, " on ", std::string(device));
    const Network network = c_causal_network({.precision = type});
    Stream twin(network, {.count = count, .device = Device::named(device)});
    CStream stream = c_stream(network, {count, device, 0});
    std::array<std::size_t, 4> sizes{};
    REQUIRE(flatnet_stream_sizes(stream.get(), sizes.data(), &sizes[1], &sizes[2], &sizes[3]) == FLATNET_OK);
    CHECK(sizes == std::array<std::size_t, 4>{count, 3, 2, 21});
    const auto check_block = [&, streams = count]<class T>(int (*call)(flatnet_stream*, const T*, size_t, T*),
                                                           std::size_t steps) {
      const Values samples = c_samples(streams * steps * 3, random);
      const std::vector<T> x(samples.begin(), samples.end());
      std::vector<T> y(streams * steps * 2);
      std::vector<T> expected(y.size());
      twin.run(x, expected);
      REQUIRE(call(stream.get(), x.data(), steps, y.data()) == FLATNET_OK);
      CHECK(y == expected);
    };
    for (const std::size_t steps : {1, 0, 9}) check_block(flatnet_stream_f32, steps);
    twin.reset(count - 1);
    REQUIRE(flatnet_stream_reset_one(stream.get(), count - 1) == FLATNET_OK);
    check_block(flatnet_stream_f64, 7);

    Values state(count * 21);
    REQUIRE(flatnet_stream_get_state(stream.get(), state.data(), state.size()) == FLATNET_OK);
    CHECK(state == twin.state());
    const CStream earlier = std::exchange(stream, c_stream(network, {count, device, 0}));
    REQUIRE(flatnet_stream_take_state(stream.get(), earlier.get()) == FLATNET_OK);
    check_block(flatnet_stream_f32, 4);
    twin.set_state(state);
    REQUIRE(flatnet_stream_set_state(stream.get(), state.data(), state.size()) == FLATNET_OK);
    check_block(flatnet_stream_f64, 4);
    twin.reset();
    REQUIRE(flatnet_stream_reset(stream.get()) == FLATNET_OK);
    check_block(flatnet_stream_f32, 4);
  }
}

TEST_CASE("C's streams take arrays of any layout") {
  Random random(12);
  const Network network = c_causal_network();
  for (const std::size_t count : {1, 3}) {
    Stream twin(network, {.count = count});
    const CStream stream = c_stream(network, {count, nullptr, 0});
    // Turns [stream][step][value] into [step][value][stream].
    const auto streams_last = [&](const Values& values) {
      Values turned(values.size());
      const std::size_t each = values.size() / count;
      for (std::size_t i = 0; i < values.size(); ++i) turned[i % each * count + i / each] = values[i];
      return turned;
    };
    for (unsigned turn = 0; turn < 40; ++turn) {
      const auto steps = random.pick<std::size_t>({1, 2, 7, 150});
      const Values samples = c_samples(count * steps * 3, random);
      Values expected(count * steps * 2);
      twin.run(samples, expected);
      OddArray x(random, {steps, 3, count}, streams_last(samples));
      OddArray y(random, {steps, 2, count});
      REQUIRE(flatnet_stream_arrays(stream.get(), x.get(), y.get()) == FLATNET_OK);
      check_each(y.take(), streams_last(expected), 0, tolerance(DType::f32));
      check_equal(x.take(), streams_last(samples));
    }
  }
}

TEST_CASE("C's streams may write over their inputs, but not over those of later steps") {
  const CStream stream = c_stream(Network::sequence(4, 1).delay(1).build());
  std::vector<float> stereo(402);
  std::iota(stereo.begin(), stereo.end(), 1.0F);
  const auto channel = [&](std::size_t first) {
    return flatnet_array{&stereo[first], FLATNET_F32, {200, 1}, {8}};
  };
  const flatnet_array left = channel(0);
  const flatnet_array right = channel(1);
  const flatnet_array later = channel(2);
  check_status(flatnet_stream_arrays(stream.get(), &left, &later), FLATNET_BAD_ARGUMENT, "later steps");
  check_status(flatnet_stream_f32(stream.get(), stereo.data(), 9, &stereo[1]), FLATNET_BAD_ARGUMENT,
               "overlap");
  REQUIRE(flatnet_stream_arrays(stream.get(), &left, &right) == FLATNET_OK);
  REQUIRE(flatnet_stream_arrays(stream.get(), &left, &left) == FLATNET_OK);
  CHECK(std::pair(stereo[0], stereo[1]) == std::pair(399.0F, 0.0F));
  for (std::size_t i = 2; i < 400; ++i) CHECK(stereo[i] == static_cast<float>(i - 1 - i % 2));
}

TEST_CASE("C's streams flush denormals only if asked") {
  for (const int flushes : {0, 1}) {
    const CStream stream = c_stream(Network::input(1).activation("x / 2").build(), {0, nullptr, flushes});
    float value = 0x1p-126F;
    REQUIRE(flatnet_stream_f32(stream.get(), &value, 1, &value) == FLATNET_OK);
    CHECK(value == (flushes == 0 ? 0x1p-127F : 0));
  }
}

TEST_CASE("C refuses the rows of a model that is only for streams") {
  const CModel model = c_model(Network::sequence(1, 1).rnn(1).build());
  std::array<double, 2> values{};
  flatnet_trainer* trainer = nullptr;
  check_status(flatnet_predict_f64(model.get(), values.data(), 2, values.data()), FLATNET_BAD_ARGUMENT,
               "needs a stream");
  check_status(flatnet_row_f64(model.get(), values.data(), values.data(), nullptr), FLATNET_BAD_ARGUMENT,
               "needs a stream");
  check_status(flatnet_trainer_new(model.get(), nullptr, &trainer), FLATNET_BAD_ARGUMENT, "needs a stream");
}

TEST_CASE("C's streams report null pointers and wrong sizes") {
  const auto refused = [](int status, const char* cause) {
    check_status(status, FLATNET_BAD_ARGUMENT, cause);
  };
  const CModel model = c_model(c_causal_network());
  const CStream owned = c_stream(c_causal_network());
  flatnet_stream* const stream = owned.get();
  flatnet_stream* made = stream;
  refused(flatnet_stream_new(nullptr, nullptr, &made), "`model` is a null");
  CHECK(made == nullptr);
  refused(flatnet_stream_new(model.get(), nullptr, nullptr), "`stream` is a null");
  for (const auto& [options, cause] :
       {std::pair{flatnet_stream_options{SIZE_MAX, nullptr, 0}, "`count` is -1"},
        {{1, "abacus", 0}, "abacus"},
        {{2, nullptr, 1}, "flush"}})
    refused(flatnet_stream_new(model.get(), &options, &made), cause);
  const CModel backwards = c_model(Network::sequence(4, 1).rnn(2, "tanh", {.reverse = true}).build());
  check_status(flatnet_stream_new(backwards.get(), nullptr, &made), FLATNET_FAILED, "cannot be streamed");

  Values x(21);
  Values y(21);
  refused(flatnet_stream_f64(nullptr, x.data(), 1, y.data()), "flatnet_stream_f64: `stream` is a null");
  refused(flatnet_stream_f64(stream, nullptr, 1, y.data()), "`inputs` is a null");
  refused(flatnet_stream_f64(stream, x.data(), 1, nullptr), "`outputs` is a null");
  refused(flatnet_stream_f64(stream, x.data(), SIZE_MAX, y.data()), "`steps` is -1");
  const flatnet_array from = flatnet_rows_f64(x.data(), 4, 3);
  const flatnet_array to = flatnet_rows_f64(y.data(), 3, 2);
  refused(flatnet_stream_arrays(stream, &from, &to), "3 step(s) of 2 value(s) for 1 stream(s), but 4 of 2");
  refused(flatnet_stream_arrays(stream, &to, &to), "the inputs are");
  refused(flatnet_stream_arrays(stream, &from, nullptr), "`outputs` is a null");
  refused(flatnet_stream_reset(nullptr), "`stream` is a null");
  refused(flatnet_stream_reset_one(stream, 1), "1 past the last of 1 stream");
  refused(flatnet_stream_reset_one(stream, SIZE_MAX), "1 before the first of 1 stream");
  refused(flatnet_stream_sizes(nullptr, nullptr, nullptr, nullptr, nullptr), "`stream` is a null");
  refused(flatnet_stream_get_state(stream, x.data(), 20), "21 values, not 20");
  refused(flatnet_stream_set_state(stream, nullptr, 21), "`state` is a null");
  refused(flatnet_stream_take_state(stream, nullptr), "`other` is a null");
  refused(flatnet_stream_take_state(stream, c_stream(line_network()).get()), "differ");
  flatnet_stream_free(nullptr);
}

// A sanitizer has an allocator of its own.
TEST_CASE("a C model holds its weights once, and packs them once more for its rows" *
          doctest::skip(FLATNET_SANITIZED)) {
  const Network network = perceptron({48, 256, 128, 64, 12}, "tanh").build();
  const auto in_weights = [&] {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<double>(heap.uordblks + heap.hblkhd) /
           static_cast<double>(sizeof(float) * network.flat().weights.size());
  };
  std::vector<float> row(48);
  const double before = in_weights();
  const CModel model = c_model(network);
  CHECK(in_weights() - before > 0.9);
  CHECK(in_weights() - before < 1.5);
  REQUIRE(flatnet_row_f32(model.get(), row.data(), row.data(), nullptr) == FLATNET_OK);
  CHECK(in_weights() - before < 2.9);
}

TEST_CASE("C tells a model's steps") {
  const auto steps_of = [](const NetworkBuilder& builder) {
    std::pair<std::size_t, std::size_t> steps{9, 9};
    REQUIRE(flatnet_steps(c_model(builder.build()).get(), &steps.first, &steps.second) == FLATNET_OK);
    return steps;
  };
  CHECK(steps_of(Network::input(3).dense(2)) == std::pair(0UL, 0UL));
  CHECK(steps_of(Network::sequence(5, 3).gru(2)) == std::pair(5UL, 5UL));
  CHECK(steps_of(Network::sequence(5, 3).gru(2).last()) == std::pair(5UL, 0UL));
  check_status(flatnet_steps(nullptr, nullptr, nullptr), FLATNET_BAD_ARGUMENT, "`model` is a null");
}

TEST_CASE("C's load options reach the loader, and refuse a name twice") {
  const auto refused = [](int status, const char* cause) {
    check_status(status, FLATNET_BAD_ARGUMENT, cause);
  };
  flatnet_load_options* options = nullptr;
  REQUIRE(flatnet_load_options_new(&options) == FLATNET_OK);
  const std::shared_ptr<flatnet_load_options> owned(options, flatnet_load_options_free);
  const Folder folder;
  save(line_network(), folder / "line.flatnet");
  const std::string bytes = folder.read("line.flatnet");
  flatnet_model* model = nullptr;
  REQUIRE(flatnet_load_with((folder / "line.flatnet").c_str(), options, &model) == FLATNET_OK);
  flatnet_free(model);
  REQUIRE(flatnet_load_options_output(options, "y") == FLATNET_OK);
  CHECK(flatnet_load_with((folder / "line.flatnet").c_str(), options, &model) != FLATNET_OK);
  check_status(flatnet_load_bytes_with(bytes.data(), bytes.size(), options, &model), FLATNET_BAD_ARGUMENT,
               "ONNX");

  const std::size_t size = 576;
  const double rate = 16000;
  REQUIRE(flatnet_load_options_state(options, "h", "next_h") == FLATNET_OK);
  REQUIRE(flatnet_load_options_shape(options, "x", &size, 1) == FLATNET_OK);
  REQUIRE(flatnet_load_options_constant(options, "rate", &rate, 1) == FLATNET_OK);
  refused(flatnet_load_options_output(options, "y"), "already");
  refused(flatnet_load_options_state(options, "h", "other"), "already");
  refused(flatnet_load_options_shape(options, "x", nullptr, 0), "already");
  refused(flatnet_load_options_constant(options, "rate", &rate, 1), "already");
  refused(flatnet_load_options_state(options, "c", nullptr), "`output` is a null");
  refused(flatnet_load_options_shape(options, "z", nullptr, 1), "`sizes` is a null");
  refused(flatnet_load_options_constant(options, "z", &rate, SIZE_MAX), "`count` is -1");
  refused(flatnet_load_options_output(nullptr, "y"), "`options` is a null");
}

TEST_CASE("C takes arrays of any layout on the host") { check_layouts("host", 48); }

TEST_CASE("C takes arrays of any layout on OpenCL") { check_layouts("opencl", 6); }

TEST_CASE("C gives the bits of C++, also where the results replace the inputs") {
  Random random(3);
  const Problem problem =
      make_problem(perceptron({4, 20, 6}, "gelu"), Loss::mean_squared, DType::f32, 20000, random);
  const CModel model = c_model(problem.network);
  const Values expected = run(Evaluator(problem.network), problem.inputs);
  Values wide = problem.inputs;
  wide.resize(expected.size());
  REQUIRE(flatnet_predict_f64(model.get(), wide.data(), problem.rows(), wide.data()) == FLATNET_OK);
  check_equal(wide, expected);
  const std::vector<float> x(problem.inputs.begin(), problem.inputs.end());
  std::vector<float> y(expected.size());
  std::vector<float> slopes(4 * y.size());
  REQUIRE(flatnet_jacobian_f32(model.get(), x.data(), problem.rows(), y.data(), slopes.data()) == FLATNET_OK);
  CHECK(slopes == Evaluator(problem.network).jacobian(problem.dataset().inputs).to_vector<float>());
  CHECK(flatnet_predict_f32(model.get(), nullptr, 0, nullptr) == FLATNET_OK);
}

TEST_CASE("C's inputs and results may be fields of one structure") {
  struct Cell {
    float x, y, slope;
  };
  std::vector<Cell> cells{{1, 0, 0}, {2, 0, 0}, {3, 0, 0}};
  const auto field = [](float* first) {
    return flatnet_array{first, FLATNET_F32, {3, 1, 1}, {sizeof(Cell)}};
  };
  const std::array fields{field(&cells[0].x), field(&cells[0].y), field(&cells[0].slope)};
  REQUIRE(flatnet_predict_arrays(c_model(line_network()).get(), fields.data(), &fields[1], &fields[2]) ==
          FLATNET_OK);
  for (const Cell& cell : cells) CHECK(std::pair(cell.y, cell.slope) == std::pair(2 * cell.x + 1, 2.0F));
}

TEST_CASE("C reports null pointers, wrong sizes and missing files") {
  const CModel owned = c_model(perceptron({2, 3}).build());
  flatnet_model* model = owned.get();
  check_status(flatnet_load("/no/such.onnx", &model), FLATNET_FAILED,
               "flatnet_load: cannot read /no/such.onnx");
  CHECK(model == nullptr);
  check_status(flatnet_load_bytes("words", 5, &model), FLATNET_FAILED, "in memory");
  check_status(flatnet_load_bytes("words", -1, &model), FLATNET_FAILED, "4 GiB");
  check_status(flatnet_on_device(owned.get(), "abacus", &model), FLATNET_BAD_ARGUMENT, "abacus");
  model = owned.get();

  std::array<float, 12> room{};
  float* const y = room.data();
  const flatnet_array two = flatnet_rows_f32(y, 1, 2);
  const flatnet_array three = flatnet_rows_f32(y + 2, 1, 3);
  flatnet_trainer* trainer = nullptr;
  REQUIRE(flatnet_trainer_new(model, nullptr, &trainer) == FLATNET_OK);
  const std::shared_ptr<flatnet_trainer> kept(trainer, flatnet_trainer_free);
  flatnet_model* other = nullptr;
  flatnet_trainer* second = nullptr;
  const char* name = nullptr;
  const auto null = [](int status) { check_status(status, FLATNET_BAD_ARGUMENT, "null pointer"); };
  null(flatnet_create(2, nullptr, FLATNET_F32, 1, &other));
  null(flatnet_load(nullptr, &other));
  null(flatnet_load("net.onnx", nullptr));
  null(flatnet_load_bytes(nullptr, 9, &other));
  null(flatnet_on_device(model, nullptr, &other));
  null(flatnet_save(nullptr, "net.onnx"));
  null(flatnet_save(model, nullptr));
  null(flatnet_sizes(nullptr, nullptr, nullptr));
  null(flatnet_precision(model, nullptr));
  null(flatnet_input_name(nullptr, 0, &name));
  null(flatnet_output_name(model, 0, nullptr));
  null(flatnet_predict_f32(nullptr, y, 1, y));
  null(flatnet_predict_f32(model, nullptr, 1, y));
  null(flatnet_predict_f32(model, y, 1, nullptr));
  null(flatnet_jacobian_f32(model, y, 1, y, nullptr));
  null(flatnet_row_f64(nullptr, nullptr, nullptr, nullptr));
  null(flatnet_row_f32(model, y, nullptr, nullptr));
  null(flatnet_predict_arrays(model, &two, nullptr, nullptr));
  null(flatnet_row_arrays(model, nullptr, &three, nullptr));
  null(flatnet_trainer_new(nullptr, nullptr, &second));
  null(flatnet_trainer_model(nullptr, &other));
  null(flatnet_fit(trainer, &two, nullptr, 1, nullptr));
  null(flatnet_forward(nullptr, &two, &three));
  null(flatnet_backward(trainer, &two, nullptr, nullptr));
  null(flatnet_step(nullptr));
  flatnet_free(nullptr);
  flatnet_trainer_free(nullptr);

  const auto wrong = [](int status, const std::string& cause) {
    check_status(status, FLATNET_BAD_ARGUMENT, cause);
  };
  wrong(flatnet_predict_arrays(model, &three, &three, nullptr),
        "the inputs are 1 rows of 3, but 1 rows of 2 are needed");
  wrong(flatnet_row_arrays(model, &two, &three, &three), "1 rows of 3x2");
  wrong(flatnet_predict_f32(model, y, -1, y), "past any memory");
  wrong(flatnet_jacobian_f32(model, y, 1, y, y), "overlap");
  wrong(flatnet_input_name(model, 2, &name), "outside the model's 2 inputs");
  wrong(flatnet_fit(trainer, &two, &two, 1, nullptr), "the targets are");
  wrong(flatnet_fit(trainer, &two, &three, -1, nullptr), "`epochs` is -1");
  wrong(flatnet_jacobian_f32(model, y, 1, y + 1, y), "overlap");
  wrong(flatnet_row_f32(model, y, y + 1, y), "overlap");
  wrong(flatnet_create(0, "1", FLATNET_F32, 1, &other), "flatnet_create");
  const flatnet_array rows = flatnet_rows_f32(y, 2, 2);
  const flatnet_array crowded{y + 4, FLATNET_F32, {2, 3}, {4, 4}};
  wrong(flatnet_predict_arrays(model, &rows, &crowded, nullptr), "overlap each other");
  flatnet_array odd = three;
  odd.strides[1] = 0;
  wrong(flatnet_predict_arrays(model, &two, &odd, nullptr), "overlap each other");
  odd.type = 0;
  wrong(flatnet_predict_arrays(model, &two, &odd, nullptr), "FLATNET_F32");
  flatnet_train_options options{};
  options.optimizer = "luck";
  wrong(flatnet_trainer_new(model, &options, &second), "luck");
  options.optimizer = "sgd";
  options.rate = -1;
  wrong(flatnet_trainer_new(model, &options, &second), "rate");
  options.rate = 1e30;
  REQUIRE(flatnet_trainer_new(model, &options, &second) == FLATNET_OK);
  room.fill(5);
  check_status(flatnet_fit(second, &two, &three, 9, nullptr), FLATNET_DIVERGED, "flatnet_fit");
  flatnet_trainer_free(second);
  room.fill(NAN);
  check_status(flatnet_backward(trainer, &two, &three, nullptr), FLATNET_DIVERGED, "nothing was added");
  // Only the slopes are checked, so inputs of NaN still spoil the weights.
  std::fill_n(y + 2, 3, 1.0F);
  REQUIRE(flatnet_backward(trainer, &two, &three, nullptr) == FLATNET_OK);
  REQUIRE(flatnet_step(trainer) == FLATNET_OK);
  check_status(flatnet_trainer_model(trainer, &other), FLATNET_DIVERGED, "NaN");
}

TEST_CASE("C names a model's values") {
  Network network = Network::input(4).dense(2, "softmax").build({DType::f64});
  using enum Reading::Kind;
  network.set_labels({.inputs = {"age", "age", "town", "town"},
                      .classes = {"cat", "dog"},
                      .categories = {"", "", "Ely", "York"},
                      .readings = {{number}, {gap}, {category}, {category}}});
  const CModel model = c_model(network);
  std::size_t inputs = 0;
  int type = 0;
  REQUIRE(flatnet_sizes(model.get(), &inputs, nullptr) == FLATNET_OK);
  REQUIRE(flatnet_precision(model.get(), &type) == FLATNET_OK);
  CHECK(type == FLATNET_F64);
  std::vector<const char*> names(inputs + 1);
  for (std::size_t i = 0; i < inputs; ++i) flatnet_input_name(model.get(), i, &names[i]);
  flatnet_output_name(model.get(), 1, &names.back());
  CHECK(std::vector<std::string>(names.begin(), names.end()) ==
        std::vector<std::string>{"age", "age:gap", "town=Ely", "town=York", "p_dog"});
}

TEST_CASE("C trains as the oracle does, with its own loss or with the caller's") {
  Random random(5);
  const Problem problem =
      make_problem(perceptron({3, 8, 2}, "tanh"), Loss::mean_squared, DType::f64, 20, random);
  const Values expected = oracle_steps(problem, Sgd{.rate = 0.05}, 3);
  const flatnet_array x = flatnet_rows_f64(problem.inputs.data(), 20, 3);
  for (const bool own_loss : {false, true}) {
    flatnet_train_options options{};
    options.optimizer = "sgd";
    options.rate = 0.05;
    flatnet_trainer* trainer = nullptr;
    REQUIRE(flatnet_trainer_new(c_model(problem.network).get(), &options, &trainer) == FLATNET_OK);
    for (int step = 0; step < 3; ++step) {
      Values y = problem.targets;
      Values dx(60);
      const flatnet_array outputs = flatnet_rows_f64(y.data(), 20, 2);
      const flatnet_array slopes = flatnet_rows_f64(dx.data(), 20, 3);
      if (!own_loss) {
        REQUIRE(flatnet_fit(trainer, &x, &outputs, 1, nullptr) == FLATNET_OK);
        continue;
      }
      REQUIRE(flatnet_forward(trainer, &x, &outputs) == FLATNET_OK);
      for (std::size_t i = 0; i < y.size(); ++i) y[i] = 2 * (y[i] - problem.targets[i]) / 40;
      REQUIRE(flatnet_backward(trainer, &x, &outputs, &slopes) == FLATNET_OK);
      if (step == 0)
        check_close(dx, oracle::pull_back(problem.network.flat(), problem.inputs, y).inputs,
                    tolerance(DType::f64));
      REQUIRE(flatnet_step(trainer) == FLATNET_OK);
    }
    flatnet_model* trained = nullptr;
    const Folder folder;
    REQUIRE(flatnet_trainer_model(trainer, &trained) == FLATNET_OK);
    flatnet_trainer_free(trainer);
    REQUIRE(flatnet_save(trained, (folder / "trained.flatnet").c_str()) == FLATNET_OK);
    flatnet_free(trained);
    check_close(load(folder / "trained.flatnet").flat().weights, expected, tolerance(DType::f64));
  }
}

TEST_CASE("many threads share C's handles, and each keeps its own message") {
  const Problem problem = tangled(3, 4, DType::f32, 50);
  const Values expected = oracle::outputs(problem.network.flat(), problem.inputs);
  const CModel model = c_model(problem.network, "host");
  flatnet_trainer* trainer = nullptr;
  REQUIRE(flatnet_trainer_new(model.get(), nullptr, &trainer) == FLATNET_OK);
  const flatnet_array x = flatnet_rows_f64(problem.inputs.data(), 50, 3);
  const flatnet_array targets = flatnet_rows_f64(problem.targets.data(), 50, 4);
  // The second wave of threads inherits the workspaces of the first.
  for (int wave = 0; wave < 2; ++wave) {
    std::vector<Values> results(9, Values(expected.size()));
    std::vector<std::string> messages(results.size());
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (std::size_t t = 0; t < results.size(); ++t) {
      threads.emplace_back([&, t] {
        flatnet_model* missing = nullptr;
        flatnet_load(fmt::format("/missing/{}", t).c_str(), &missing);
        flatnet_fit(trainer, &x, &targets, 1, nullptr);
        if (t % 3 == 0) flatnet_predict_f64(model.get(), problem.inputs.data(), 50, results[t].data());
        for (std::size_t row = 0; t % 3 != 0 && row < 5000; ++row)
          flatnet_row_f64(model.get(), &problem.inputs[row % 50 * 3], &results[t][row % 50 * 4], nullptr);
        messages[t] = flatnet_last_error();
      });
    }
    threads.clear();
    for (std::size_t t = 0; t < results.size(); ++t) {
      check_close(results[t], expected, tolerance(DType::f32));
      CHECK(messages[t].find(fmt::format("/missing/{}", t)) != std::string::npos);
    }
  }
  flatnet_trainer_free(trainer);
}

TEST_CASE("C reads and sets weights, and tells which rows lie outside the training range") {
  Network network = line_network(2, 1);
  int outside = 7;
  const double far = 9;
  check_status(flatnet_outside_f64(c_model(network).get(), &far, 0, &outside), FLATNET_FAILED,
               "does not know");
  network.set_input_range({{0}, {4}});
  const CModel model = c_model(network);
  std::array<double, 2> weights{};
  check_status(flatnet_get_weights(model.get(), weights.data(), 3), FLATNET_BAD_ARGUMENT, "has 2 weights");
  REQUIRE(flatnet_get_weights(model.get(), weights.data(), 2) == FLATNET_OK);
  CHECK(weights == std::array{2.0, 1.0});
  flatnet_model* changed = nullptr;
  weights = {support::nan, 0};
  check_status(flatnet_with_weights(model.get(), weights.data(), 2, &changed), FLATNET_BAD_ARGUMENT, "NaN");
  weights = {-3, 5};
  REQUIRE(flatnet_with_weights(model.get(), weights.data(), 2, &changed) == FLATNET_OK);
  const CModel owner(changed, flatnet_free);
  double y = 0;
  REQUIRE(flatnet_row_f64(changed, &far, &y, nullptr) == FLATNET_OK);
  CHECK(y == -22);
  REQUIRE(flatnet_outside_f64(changed, &far, 1, &outside) == FLATNET_OK);
  CHECK(outside == 1);
  REQUIRE(flatnet_outside_f64(changed, &far, 1.5, &outside) == FLATNET_OK);
  CHECK(outside == 0);
}
