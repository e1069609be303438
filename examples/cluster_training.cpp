// Under mpirun, each rank makes its own rows of a curve, and together they learn all of it.
#include <cmath>
#include <flatnet/flatnet.hpp>
#include <flatnet/mpi.hpp>
#include <iostream>
#include <vector>

using namespace flatnet;

namespace {

Dataset sine_between(double low, double high, std::size_t rows) {
  std::vector<double> x;
  std::vector<double> y;
  for (std::size_t row = 0; row < rows; ++row) {
    x.push_back(std::lerp(low, high, static_cast<double>(row) / static_cast<double>(rows)));
    y.push_back(std::sin(3 * x.back()));
  }
  return {Tensor::from(x, {rows, 1}), Tensor::from(y, {rows, 1})};
}

}  // namespace

int main(int argc, char** argv) {
  const std::shared_ptr<Ranks> ranks = mpi::world();
  const double width = 2 / static_cast<double>(ranks->size());
  const double low = -1 + width * static_cast<double>(ranks->rank());
  const Dataset shard = sine_between(low, low + width, 1000 + 100 * ranks->rank());

  const Network network = Network::input(1).dense(32, "tanh").dense(1).build();
  Trainer trainer(
      network,
      {.optimizer = Adam{.rate = 0.03}, .batch = 256, .rate_decay = RateDecay::cosine, .ranks = ranks},
      ranks->own(Device::named(argc > 1 ? argv[1] : "auto")));
  trainer.fit(shard, {.epochs = 200});

  const double mse = Evaluator(trainer.network()).evaluate(sine_between(-1, 1, 500)).mse;
  if (ranks->rank() == 0) std::cout << "the mean squared error over the whole curve is " << mse << '\n';
  return mse < 0.002 ? 0 : 1;
}
