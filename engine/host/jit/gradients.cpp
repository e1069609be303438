#include "host/jit/gradients.hpp"

#include "host/jit/slot_views.hpp"
#include "schedule/tuning.hpp"

namespace flatnet::host::jit {
namespace {

class GradientWriter {
 public:
  GradientWriter(Kernel& kernel, const GradientAddresses& places, std::size_t tile_lanes)
      : kernel_(kernel), places_(places), lanes_(kernel.target().lanes), tile_lanes_(tile_lanes) {}

  /// Adds each channel's sum over all rows and pixels to its weight's gradient, as for a bias.
  void channel_sums(Address values, std::size_t width, Range weights) {
    kernel_.repeat(
        width / weights.count, {{values, weights.count * tile_lanes_}}, [&](const Addresses& pixel) {
          const Cursors by_channel{{pixel[0], tile_lanes_}, {places_.gradient + weights.start, 1}};
          kernel_.for_chunks(weights.count, lanes_, by_channel, [&](const Addresses& at, std::size_t count) {
            const std::vector<Id> masks = load_unit(places_.row_mask);
            add_to(at[1], count, lane_sums(count, [&](std::size_t unit) {
                     return sum_of(masked(at[0] + unit * tile_lanes_, masks));
                   }));
          });
        });
  }

  /// Adds x times the transposed deltas to the gradient. The deltas are transposed first, so that the product
  /// has units in its lanes and the rows as its K dimension.
  void dense(Address x, Address deltas, const ir::Contract& contract) {
    const std::size_t inputs = contract.geometry.channels;
    const std::size_t units = contract.geometry.filters;
    const std::size_t transposed = transposed_units(units, lanes_);
    const Address sums = places_.gradient + contract.weights;
    if (transposed < units)
      last_units(x, inputs, deltas + transposed * tile_lanes_, units - transposed,
                 {sums + transposed, units});
    if (transposed == 0) return;
    const std::size_t stride = round_up(transposed, lanes_);
    write_transpose(kernel_, {deltas, tile_lanes_}, {places_.spare, stride}, transposed, tile_lanes_);
    expr::Graph graph;
    const std::vector<expr::Id> operands = graph.inputs(2);
    const expr::Program addition = graph.program({graph.apply(expr::Op::add, operands[0], operands[1])});
    write_product(kernel_, {.rows = inputs,
                            .columns = transposed,
                            .depth_argument = places_.rows_argument,
                            .left = x,
                            .left_row_step = tile_lanes_,
                            .right = places_.spare,
                            .right_step = stride,
                            .epilogue = &addition,
                            .extra_inputs = {{sums, units}},
                            .results = {sums},
                            .result_row_step = units});
  }

 private:
  /// Loads the vectors that hold one unit of all the tile's rows.
  std::vector<Id> load_unit(Address unit) {
    std::vector<Id> vectors;
    for (std::size_t row = 0; row < tile_lanes_; row += lanes_) vectors.push_back(kernel_.load(unit + row));
    return vectors;
  }

  math::Traced masked(Address unit, const std::vector<Id>& masks) {
    return bit_and(kernel_.traced(masks), kernel_.traced(load_unit(unit)));
  }

  math::Traced vector_of(const math::Traced& vectors, std::size_t index) {
    return kernel_.traced(vectors.id(kernel_.trace(), index));
  }

  math::Traced sum_of(const math::Traced& vectors) {
    math::Traced sum = vector_of(vectors, 0);
    for (std::size_t v = 1; v < vectors.size(); ++v) sum = sum + vector_of(vectors, v);
    return sum;
  }

  /// Returns a vector whose lane k is the sum of the lanes of `vector(k)`, for each k below `count`.
  template <class MakeVector>
  math::Traced lane_sums(std::size_t count, const MakeVector& vector) {
    return kernel_.traced(kernel_.reduce_lanes(
        count, [&](std::size_t k) { return vector(k).id(kernel_.trace()); }, expr::Op::add));
  }

  void add_to(Address sums, std::size_t count, const math::Traced& addend) {
    kernel_.store((addend + kernel_.traced(kernel_.load(sums, count))).id(kernel_.trace()), sums, count);
  }

  /// Adds the gradient of the last few units, which would not fill a vector if they were transposed. Each of
  /// their weights is summed across the lanes instead.
  void last_units(Address x, std::size_t inputs, Address deltas, std::size_t units, Cursor sums) {
    kernel_.for_chunks(
        inputs, lanes_ / units, {{x, tile_lanes_}, sums}, [&](const Addresses& at, std::size_t count) {
          const std::vector<Id> masks = load_unit(places_.row_mask);
          std::vector<math::Traced> by_unit(units);
          for (std::size_t unit = 0; unit < units; ++unit)
            by_unit[unit] = masked(deltas + unit * tile_lanes_, masks);
          math::Traced input;
          const math::Traced totals = lane_sums(count * units, [&](std::size_t weight) {
            if (weight % units == 0) input = masked(at[0] + weight / units * tile_lanes_, masks);
            const math::Traced& delta = by_unit[weight % units];
            math::Traced sum = vector_of(input, 0) * vector_of(delta, 0);
            for (std::size_t v = 1; v < input.size(); ++v)
              sum = mul_add(vector_of(input, v), vector_of(delta, v), sum);
            return sum;
          });
          if (sums.step == units) return add_to(at[1], count * units, totals);
          kernel_.store(totals.id(kernel_.trace()), places_.spare);
          Address each = places_.spare;
          each.padded = false;
          for (std::size_t k = 0; k < count; ++k)
            add_to(at[1] + k * sums.step, units, kernel_.traced(kernel_.load(each + k * units, units)));
        });
  }

  Kernel& kernel_;
  const GradientAddresses& places_;
  std::size_t lanes_;
  std::size_t tile_lanes_;
};

}  // namespace

void write_gradient(Kernel& kernel, const Step& step, const Addresses& slots, const GradientAddresses& places,
                    std::size_t tile_lanes) {
  GradientWriter writer(kernel, places, tile_lanes);
  if (step.product() != nullptr) return writer.dense(slots[0], slots[1], step.product()->contract);
  writer.channel_sums(slots[0], step.in[0].width, step.gradient_range());
}

}  // namespace flatnet::host::jit
