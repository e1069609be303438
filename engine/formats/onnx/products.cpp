// MatMul, Gemm and Einsum. A product with one matrix of weights becomes a dense layer or a convolution. A
// product of two computed matrices becomes a matmul layer, or a part of attention. Any other becomes an
// element-wise product and a sum.
#include <algorithm>

#include "core/fail.hpp"
#include "formats/onnx/scores.hpp"

namespace flatnet::onnx {
namespace {

/// Multiplies x along an axis by a matrix of [input][unit], which comes from the node's input number
/// `weights`.
Rows multiply(const Call& call, const Rows& x, std::size_t axis, Constant matrix, std::size_t weights) {
  if (axis == call.rows_axis && !call.one_row()) mixes_rows();
  if (matrix.dims[0] != x.dims[axis])
    fail("its weights {} do not fit {} inputs", dims_text(matrix.dims), x.dims[axis]);
  return call.builder.product(call.builder.as_tokens(x, {axis}), axis, std::move(matrix.values),
                              {.fixed = call.is_fixed(weights), .origin = {.factors = matrix.origin}});
}

Constant matrix_of(const Call& call, std::size_t input, bool transposed) {
  Constant matrix = call.take_constant(input);
  matrix.require_known();
  if (transposed) return transpose(std::move(matrix), {1, 0}, call.budget);
  return matrix;
}

/// An operand of Einsum, or a partial result, with a letter for each axis.
struct Factor {
  Value value;
  std::string letters;
  std::size_t input = 0;

  [[nodiscard]] bool is_constant() const { return std::holds_alternative<Shared>(value); }
  [[nodiscard]] const Dims& dims() const {
    if (const Scores* scores = scores_in(value)) return scores->dims;
    return is_constant() ? std::get<Shared>(value)->dims : std::get<Rows>(value).dims;
  }
  [[nodiscard]] bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  /// Returns the length of a letter's axis, or 1 if there is none.
  [[nodiscard]] std::size_t side(char letter) const { return has(letter) ? dims()[letters.find(letter)] : 1; }
  [[nodiscard]] Dims sides(const std::string& some) const {
    Dims result;
    for (const char letter : some) result.push_back(side(letter));
    return result;
  }
  /// Returns its letters that are not among these.
  [[nodiscard]] std::string letters_but(const std::string& others) const {
    std::string result = letters;
    std::erase_if(result, [&](char letter) { return others.find(letter) != std::string::npos; });
    return result;
  }
};

/// Evaluates an Einsum by multiplying its operands from left to right.
class Contraction {
 public:
  explicit Contraction(Call& call) : call_(call) {}

  Value run(const std::vector<std::string>& operands, const std::string& result) {
    std::vector<Factor> factors;
    factors.reserve(operands.size());
    for (std::size_t input = 0; input < operands.size(); ++input)
      factors.push_back(factor_of(input, operands[input]));
    if (rows_letter_ != 0) check_rows_stay_apart(factors, result);
    if (const std::optional<Value> part = as_part_of_attention(factors, result)) {
      call_.rows_axis = rows_letter_ == 0 ? 0 : result.find(rows_letter_);
      return *part;
    }
    for (Factor& factor : factors) {
      if (scores_in(factor.value) != nullptr) factor.value = call_.rows(factor.input);
    }
    std::ranges::partition(factors, [](const Factor& factor) { return !factor.is_constant(); });
    // A letter that only one factor has is summed first, which saves work.
    for (Factor& factor : factors) {
      std::string needed = result;
      for (const Factor& other : factors) needed += &other == &factor ? "" : other.letters;
      factor = summed(factor, needed);
    }
    Factor total = factors[0];
    for (std::size_t next = 1; next < factors.size(); ++next) {
      std::string needed = result;
      for (const Factor& later : std::span(factors).subspan(next + 1)) needed += later.letters;
      total = product(total, factors[next], needed);
    }
    total = summed(total, result);
    if (!std::ranges::is_permutation(total.letters, result)) fail("its equation does not fit its inputs");
    call_.rows_axis = rows_letter_ == 0 ? 0 : result.find(rows_letter_);
    return arranged(total, result);
  }

 private:
  Factor factor_of(std::size_t input, const std::string& letters) {
    const std::size_t rows_axis = call_.rows_axis_of(input);
    const bool needs_rows = call_.has_rows(input) && scores_in(call_.value(input)) == nullptr;
    Factor factor{needs_rows ? call_.rows(input) : call_.value(input), letters, input};
    if (factor.is_constant()) call_.weights(input).require_known();
    if (letters.size() != factor.dims().size()) fail("its equation does not fit its inputs");
    if (std::set(letters.begin(), letters.end()).size() < letters.size()) fail("it takes a diagonal");
    if (factor.is_constant() || call_.one_row()) return factor;
    if (rows_letter_ != 0 && (rows_letter_ != letters[rows_axis] || rows_share_ != factor.dims()[rows_axis]))
      mixes_rows();
    rows_letter_ = letters[rows_axis];
    rows_share_ = factor.dims()[rows_axis];
    return factor;
  }

  /// It also cuts a constant down to one row's part, if an exporter has repeated that for a fixed batch.
  void check_rows_stay_apart(std::vector<Factor>& factors, const std::string& result) const {
    if (result.find(rows_letter_) == std::string::npos) mixes_rows();
    for (Factor& factor : factors) {
      if (!factor.is_constant() || factor.side(rows_letter_) == 1) continue;
      const Shared own =
          call_.for_one_row(std::get<Shared>(factor.value), factor.letters.find(rows_letter_), rows_share_);
      if (!own->per_row) fail("it has a different constant for each row");
      factor.value = own;
    }
  }

  /// Returns the product as scores, if it is the first of attention, or as attention's result.
  std::optional<Value> as_part_of_attention(const std::vector<Factor>& factors, const std::string& result) {
    if (factors.size() != 2 || std::set(result.begin(), result.end()).size() < result.size())
      return std::nullopt;
    for (std::size_t first = 0; first < 2; ++first) {
      const Factor& a = factors[first];
      const Factor& b = factors[1 - first];
      if (!std::holds_alternative<Rows>(b.value)) continue;
      if (const Scores* weights = scores_in(a.value)) return weighted(a, *weights, b, result);
      if (a.is_constant() || !call_.context.score_products.contains(call_.node.outputs[0])) continue;
      if (std::optional<Value> scores = as_scores(a, b, result)) return scores;
    }
    return std::nullopt;
  }

  std::optional<Value> as_scores(const Factor& queries, const Factor& keys, const std::string& result) {
    const std::string depth = queries.letters_but(result);
    if (result.size() < 2 || depth.size() != 1 || keys.letters_but(result) != depth ||
        queries.sides(depth) != keys.sides(depth) || call_.type_of_input(0).type == Type::integer)
      return std::nullopt;
    const std::string heads = result.substr(0, result.size() - 2);
    const char query = result[heads.size()];
    const char key = result.back();
    const auto is_known = [&](char letter) { return queries.has(letter) || keys.has(letter); };
    if (queries.has(key) || keys.has(query) || !std::ranges::all_of(result, is_known)) return std::nullopt;
    return share(scores_of(call_.builder, std::get<Rows>(arranged(queries, heads + query + depth)),
                           std::get<Rows>(arranged(keys, heads + key + depth))));
  }

  std::optional<Value> weighted(const Factor& own, const Scores& weights, const Factor& values,
                                const std::string& result) {
    if (weights.stage < Scores::Stage::weights || !weights.ends_in_tokens()) return std::nullopt;
    const std::string heads = own.letters.substr(0, own.letters.size() - 2);
    const char query = own.letters[heads.size()];
    const char key = own.letters.back();
    const std::string feature = values.letters_but(own.letters);
    const std::string letters = heads + query + feature;
    const auto fits = [&](char head) {
      return values.side(head) == 1 || values.side(head) == own.side(head);
    };
    if (feature.size() != 1 || values.has(query) || values.side(key) != own.side(key) ||
        !std::ranges::is_permutation(letters, result) || !std::ranges::all_of(heads, fits))
      return std::nullopt;
    const Rows all = weigh_values(call_, weights, std::get<Rows>(arranged(values, heads + key + feature)));
    return arranged({all, letters}, result);
  }

  [[nodiscard]] Value reshaped(const Value& value, const Dims& dims) const {
    if (const auto* x = std::get_if<Rows>(&value)) return call_.builder.reshape(*x, dims);
    return share(onnx::reshaped(*std::get<Shared>(value), dims));
  }

  /// Returns the factor with these axes in this order. An axis that it lacks gets a length of 1.
  [[nodiscard]] Value arranged(const Factor& factor, const std::string& letters) const {
    Dims axes;
    Dims dims;
    for (const char letter : letters) {
      if (factor.has(letter)) axes.push_back(factor.letters.find(letter));
      dims.push_back(factor.has(letter) ? factor.dims()[axes.back()] : 1);
    }
    if (!factor.is_constant()) return reshaped(transpose(std::get<Rows>(factor.value), axes), dims);
    return reshaped(share(transpose(*std::get<Shared>(factor.value), axes, call_.budget)), dims);
  }

  /// Sums the factor over the letters that are not `needed`.
  [[nodiscard]] Factor summed(const Factor& factor, const std::string& needed) const {
    Factor result{{}, "", factor.input};
    Dims axes;
    Dims dims;
    for (std::size_t axis = 0; axis < factor.letters.size(); ++axis) {
      if (needed.find(factor.letters[axis]) == std::string::npos) {
        axes.push_back(axis);
        continue;
      }
      result.letters += factor.letters[axis];
      dims.push_back(factor.dims()[axis]);
    }
    if (axes.empty()) return factor;
    result.value =
        reshaped(factor.is_constant()
                     ? Value(share(reduce(*std::get<Shared>(factor.value), axes, Reduce::sum, call_.budget)))
                     : call_.builder.reduce(std::get<Rows>(factor.value), axes, Reduce::sum),
                 dims);
    return result;
  }

  /// Returns the product as one layer, if every letter that x shares with the weights is summed over.
  std::optional<Factor> as_layer(const Factor& x, const Factor& weights, const std::string& needed) {
    std::string kept;
    std::string inputs;
    std::string units;
    for (const char letter : x.letters) (weights.has(letter) ? inputs : kept) += letter;
    for (const char letter : weights.letters) units += x.has(letter) ? "" : std::string(1, letter);
    if (inputs.empty() || inputs.find_first_of(needed) != std::string::npos ||
        x.sides(inputs) != weights.sides(inputs))
      return std::nullopt;
    Dims dims = x.sides(kept);
    const Dims unit_dims = weights.sides(units);
    dims.push_back(count(x.sides(inputs)));
    Constant matrix =
        onnx::reshaped(*constant_in(arranged(weights, inputs + units)), {dims.back(), count(unit_dims)});
    call_.rows_axis = kept.find(rows_letter_);
    const Rows result = multiply(call_, std::get<Rows>(reshaped(arranged(x, kept + inputs), dims)),
                                 kept.size(), std::move(matrix), weights.input);
    dims.pop_back();
    dims.insert(dims.end(), unit_dims.begin(), unit_dims.end());
    return Factor{reshaped(result, dims), kept + units};
  }

  /// Returns the product of two computed factors as one layer, if it is of matrices. A product with a vector
  /// is no larger than its operands, so it is left to fuse with its neighbours.
  std::optional<Factor> as_matmul(const Factor& a, const Factor& b, const std::string& needed) {
    std::string batches;
    std::string rows;
    std::string depth;
    for (const char letter : a.letters) {
      const bool is_kept = needed.find(letter) != std::string::npos;
      if (a.side(letter) == b.side(letter) && b.has(letter)) {
        (is_kept ? batches : depth) += letter;
      } else if (b.side(letter) == 1) {
        rows += letter;
      } else if (a.side(letter) != 1) {
        return std::nullopt;
      }
    }
    const std::string columns = b.letters_but(batches + rows + depth);
    if (count(a.sides(rows)) == 1 || count(b.sides(columns)) == 1 || count(a.sides(depth)) == 1)
      return std::nullopt;
    const auto as_matrices = [&](const Factor& factor, const std::string& down, const std::string& across) {
      Dims dims = factor.sides(batches);
      dims.insert(dims.end(), {count(factor.sides(down)), count(factor.sides(across))});
      const std::string order = batches + down + across;
      return std::get<Rows>(reshaped(arranged(factor, order + factor.letters_but(order)), dims));
    };
    Dims dims = a.sides(batches + rows);
    std::ranges::copy(b.sides(columns), std::back_inserter(dims));
    return Factor{
        reshaped(call_.builder.matmul(as_matrices(a, rows, depth), as_matrices(b, depth, columns)), dims),
        batches + rows + columns};
  }

  Value elementwise_product(const Value& a, const Value& b, bool fixed) {
    LayerBuilder& builder = call_.builder;
    if (const auto* other = std::get_if<Rows>(&b))
      return builder.combine("a * b", {std::get<Rows>(a), *other});
    const Constant& factors = *std::get<Shared>(b);
    if (const auto* x = std::get_if<Rows>(&a))
      return builder.scale(*x, factors.dims, affines_of(factors, times), {.folds = true, .fixed = fixed});
    const Dims dims = broadcast_dims(std::get<Shared>(a)->dims, factors.dims);
    Constant result = broadcast(*std::get<Shared>(a), dims, call_.budget);
    const std::vector<std::uint32_t> places = broadcast_places(factors.dims, dims, call_.budget);
    for (std::size_t i = 0; i < places.size(); ++i) result.values[i] *= factors.values[places[i]];
    return share(std::move(result));
  }

  Factor product(const Factor& a, const Factor& b, const std::string& needed) {
    if (!a.is_constant() && b.is_constant()) {
      if (const std::optional<Factor> layer = as_layer(a, b, needed)) return summed(*layer, needed);
    }
    if (!b.is_constant()) {
      if (const std::optional<Factor> layer = as_matmul(a, b, needed)) return summed(*layer, needed);
    }
    std::string letters = a.letters;
    for (const char letter : b.letters) letters += a.has(letter) ? "" : std::string(1, letter);
    return summed(
        {elementwise_product(arranged(a, letters), arranged(b, letters), call_.is_fixed(b.input)), letters},
        needed);
  }

  Call& call_;
  char rows_letter_ = 0;
  std::size_t rows_share_ = 1;
};

/// Returns letters for the last `axes` broadcast axes. They are control characters, which no equation has.
std::string broadcast_letters(std::size_t axes) {
  std::string letters;
  for (std::size_t axis = axes; axis > 0; --axis) letters += static_cast<char>(axis);
  return letters;
}

Value einsum(Call& call) {
  std::string equation = call.text("equation", "");
  std::erase(equation, ' ');
  const std::size_t arrow = std::min(equation.find("->"), equation.size());
  std::vector<std::string> operands(1);
  for (const char letter : equation.substr(0, arrow)) {
    if (letter == ',') operands.emplace_back();
    if (letter != ',') operands.back() += letter;
  }
  if (operands.size() != call.node.inputs.size()) fail("its equation does not fit its inputs");
  std::size_t broadcast_axes = 0;
  std::map<char, std::size_t> uses;
  for (std::size_t input = 0; input < operands.size(); ++input) {
    std::string& letters = operands[input];
    for (const char letter : letters) uses[letter] += letter == '.' ? 2 : 1;
    const std::size_t dots = letters.find("...");
    if (dots == std::string::npos) continue;
    const std::size_t axes = std::max(call.dims(input).size() + 3, letters.size()) - letters.size();
    letters.replace(dots, 3, broadcast_letters(axes));
    broadcast_axes = std::max(broadcast_axes, axes);
  }
  std::string result = arrow < equation.size() ? equation.substr(arrow + 2) : "...";
  for (const auto& [letter, times] : uses)
    result += arrow == equation.size() && times == 1 ? std::string(1, letter) : "";
  if (const std::size_t dots = result.find("..."); dots != std::string::npos)
    result.replace(dots, 3, broadcast_letters(broadcast_axes));
  return Contraction(call).run(operands, result);
}

Value matmul(Call& call) {
  const std::size_t left = call.dims(0).size();
  const std::size_t right = call.dims(1).size();
  if (left == 0 || right == 0) fail("an operand has no axes");
  if (call.has_rows(0) && !call.has_rows(1) && right == 2) {
    call.follow_rows();
    return multiply(call, call.rows(0), left - 1, matrix_of(call, 1, false), 1);
  }
  if (call.dims(0).back() != call.dims(1)[right == 1 ? 0 : right - 2] && !call.has_rows(1))
    fail("its weights {} do not fit {} inputs", dims_text(call.dims(1)), call.dims(0).back());
  const auto outer = [](std::size_t rank) { return broadcast_letters(std::max<std::size_t>(rank, 2) - 2); };
  return Contraction(call).run(
      {left == 1 ? "k" : outer(left) + "mk", right == 1 ? "k" : outer(right) + "kn"},
      outer(std::max(left, right)) + (left == 1 ? "" : "m") + (right == 1 ? "" : "n"));
}

/// Whether a Gemm multiplies an unrolled cell's first state, which is a plain constant of zeros if the batch
/// size is fixed. Folding that product would freeze the weights that the later steps share with it.
bool reads_first_state(const Call& call) {
  const Constant* const first = call.constant_or_null(0);
  const std::string& weights = call.node.inputs[1];
  return first != nullptr && first->dims.size() == 2 && first->dims[0] == call.context.batch &&
         is_uniform(first->values) && first->values[0] == 0 && call.integer("transA", 0) == 0 &&
         call.context.provenances.contains(weights) && call.context.readers.at(weights) > 1;
}

/// Returns the result of a Gemm without its bias.
Value gemm_product(Call& call) {
  const std::array is_transposed{call.integer("transA", 0) != 0, call.integer("transB", 0) != 0};
  const double alpha = call.real("alpha", 1);
  const bool right_has_rows = call.has_rows(1);
  const bool left_has_rows = call.has_rows(0) || (!right_has_rows && reads_first_state(call));
  if (left_has_rows == right_has_rows) {
    const Value result =
        Contraction(call).run({is_transposed[0] ? "km" : "mk", is_transposed[1] ? "nk" : "kn"}, "mn");
    if (const auto* x = std::get_if<Rows>(&result)) return call.builder.map(*x, "c * x", alpha);
    Constant scaled = *std::get<Shared>(result);
    for (double& value : scaled.values) value *= alpha;
    return share(std::move(scaled));
  }
  const std::size_t weights = left_has_rows ? 1 : 0;
  call.follow_rows(1 - weights);
  Rows x = call.as_rows(1 - weights);
  // MATLAB's exporter leaves an image's axes to be flattened here.
  if (x.rank() > 2 && weights == 1 && call.rows_axis == 0)
    x = call.builder.reshape(x, {x.dims[0], count(x.dims) / x.dims[0]});
  if (x.rank() != 2 || call.dims(weights).size() != 2) fail("its operands must be matrices");
  if (is_transposed[1 - weights]) {
    x = transpose(x, {1, 0});
    call.rows_axis = call.one_row() ? 0 : 1 - call.rows_axis;
  }
  Constant matrix = matrix_of(call, weights, is_transposed[weights] == (weights == 1));
  for (double& weight : matrix.values) weight *= alpha;
  if (alpha != 1) matrix.origin = {};
  return multiply(call, x, weights, std::move(matrix), weights);
}

Value gemm(Call& call) {
  Value product = gemm_product(call);
  const double beta = call.real("beta", 1);
  if (!call.has(2) || beta == 0) return product;
  if (call.has_rows(2)) {
    if (!std::holds_alternative<Rows>(product)) fail("only its bias is computed");
    const Rows& x = std::get<Rows>(product);
    const Rows other = call.rows(2);
    if (!call.one_row() && (other.rank() != 2 || call.rows_axis_of(2) != call.rows_axis ||
                            other.dims[call.rows_axis] != x.dims[call.rows_axis]))
      mixes_rows();
    return call.builder.combine("a + b", {x, call.builder.map(other, "c * x", beta)});
  }
  Constant bias = call.weights(2);
  for (double& each : bias.values) each *= beta;
  if (beta != 1) bias.origin = {};
  if (const auto* x = std::get_if<Rows>(&product))
    return scale_and_shift(call, *x, nullptr, &bias, call.is_fixed(2));
  Constant sums = *std::get<Shared>(product);
  const std::vector<std::uint32_t> places = broadcast_places(bias.dims, sums.dims, call.budget);
  for (std::size_t i = 0; i < places.size(); ++i) sums.values[i] += bias.values[places[i]];
  return share(std::move(sums));
}

}  // namespace

void add_products(Operators& operators) {
  operators.insert({{"MatMul", matmul}, {"Gemm", gemm}, {"Einsum", einsum}});
}

}  // namespace flatnet::onnx
