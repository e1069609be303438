#include "train/unknowns.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"

namespace flatnet {

Unknowns merged_unknowns(Unknowns given, const Network& network) {
  for (const auto& [name, value] : network.unknowns()) {
    const auto known = std::ranges::find(given, name, &Unknowns::value_type::first);
    if (known == given.end()) {
      given.emplace_back(name, value);
    } else {
      known->second = value;
    }
  }
  return given;
}

double unknown_scale(double size) { return std::isnormal(size) ? std::ldexp(1.0, std::ilogb(size)) : 1; }

bool decays_weights(const Optimizer& optimizer) {
  const auto* const adam = std::get_if<AdamW>(&optimizer);
  return adam != nullptr && adam->decay > 0;
}

void check_unknowns_do_not_decay(const Optimizer& optimizer, const Unknowns& unknowns) {
  if (decays_weights(optimizer) && !unknowns.empty())
    fail("weight decay would pull the unknowns towards 0; use Adam");
}

void check_unknowns_are_used(const char* operation, const Unknowns& unknowns, std::size_t count,
                             const LossParts& parts) {
  std::vector<bool> used(unknowns.size());
  for (const LossPart& part : parts.training) {
    if (!part.residuals || part.weight == 0) continue;
    for (const RowFormulas::Leaf& leaf : part.residuals->leaves) {
      if (leaf.kind == RowFormulas::Leaf::Kind::unknown) used[leaf.index] = true;
    }
  }
  for (std::size_t k = 0; k < count; ++k) {
    if (!used[k])
      fail<UsageError>("{}: no term uses the unknown {}, so training cannot find it", operation,
                       quote(unknowns[k].first));
  }
}

std::shared_ptr<const RowFormulas> with_scaled_unknowns(std::shared_ptr<const RowFormulas> formulas,
                                                        std::span<const double> scales) {
  if (std::ranges::all_of(scales, [](double scale) { return scale == 1; })) return formulas;
  expr::Graph graph;
  std::vector<expr::Id> values = graph.inputs(formulas->leaves.size());
  for (std::size_t k = 0; k < values.size(); ++k) {
    const RowFormulas::Leaf& leaf = formulas->leaves[k];
    if (leaf.kind == RowFormulas::Leaf::Kind::unknown)
      values[k] = graph.apply(expr::Op::multiply, graph.constant(scales[leaf.index]), values[k]);
  }
  auto scaled = std::make_shared<RowFormulas>(*formulas);
  replace_leaves(*scaled, graph, values);
  return scaled;
}

}  // namespace flatnet
