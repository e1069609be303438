#include "table/model/held_out.hpp"

#include "flatnet/evaluator.hpp"

namespace flatnet::table {

HeldOutRows read_held_out(AllRows& rows, std::vector<bool> mask, const Network& network,
                          DatasetEncoder& encoder, std::vector<double> baseline) {
  const std::size_t most =
      std::max<std::size_t>(1000, (std::size_t{1} << 22) / std::min<std::size_t>(network.inputs(), 4096));
  AllRows some(rows, thinned(std::move(mask), std::min<std::size_t>(most, 100'000)));
  return {read_rows(some, encoder, nullptr, false).own, std::move(baseline), encoder.classes()};
}

void HeldOutScorer::add(const Network& network, const HeldOutRows& held) {
  const Evaluator evaluator(network, Device::host());
  const OutputSteps outputs(network);
  const Tensor constant = Tensor::from(held.baseline, {1, outputs.width}).to(network.precision());
  const Dataset& data = held.rows;
  const std::size_t rows = data.inputs.rows();
  const std::size_t most = 1 + (std::size_t{1} << 18) / network.outputs();
  for (std::size_t first = 0; first < rows; first += most) {
    const Range part{first, std::min(most, rows - first)};
    const Tensor weights = data.weights.defined() ? data.weights.view(part) : Tensor();
    own_.add(evaluator.run(data.inputs.view(part)), data.targets.view(part), weights);
    baseline_.add(constant.with_rows(std::vector<std::int64_t>(part.count * outputs.count))
                      .reshape({part.count, network.outputs()}),
                  data.targets.view(part), weights);
  }
}

HeldOutScore HeldOutScorer::result() const {
  if (own_.has_numbers()) return {own_.rows(), false, own_.r2(), baseline_.r2()};
  return {own_.rows(), true, own_.accuracy(), baseline_.accuracy(), own_.auc()};
}

}  // namespace flatnet::table
