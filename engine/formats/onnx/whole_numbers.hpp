// flatnet holds integers as reals, which count exactly only up to 2^24 or 2^53. These functions make sure
// that every integer of a graph is exact, or else that all results which depend on it are NaN.
#pragma once

#include "formats/onnx/call.hpp"

namespace flatnet::onnx {

/// Returns how many values an integer type has, such as 256 for int8.
double range_of(std::int64_t code);
/// Returns the least magnitude at which one real can stand for several integers.
inline double exact_limit(DType precision) { return precision == DType::f32 ? 0x1p24 : 0x1p53; }

/// Throws at a whole number that the network's precision would round.
void require_exact(const LayerBuilder& builder, const Constant& constant);
/// Returns a constant's value after a cast to an integer type. Throws if it cannot be exact.
double cast_to_whole(double value, ElementType from, ElementType to);
/// Throws if an element-wise operator needs digits of its constant operands that a double has lost.
void require_exact_operands(const std::string& op, const std::array<double, 3>& operands);
/// Returns the result of an element-wise operator on integer constants. `real` is its result in doubles.
double fold_whole(const std::string& op, const std::array<double, 3>& operands, double real,
                  std::int64_t code);

/// The formula of a cast to whole numbers, which have no -0.
inline constexpr const char* truncated = "abs(x) < 1 ? 0 : x < 0 ? -floor(-x) : floor(x)";
/// Replaces each value that is too large to be exact by NaN.
Rows exact_or_nan(LayerBuilder& builder, const Rows& x);
/// Returns a result of arithmetic as an integer type holds it: wrapped round, or NaN where a real cannot be
/// exact.
Rows keep_whole(LayerBuilder& builder, const Rows& x, ElementType element);
/// Whether a cast between these types of whole numbers changes no value.
bool keeps_values(ElementType from, ElementType to);

Exactness exactness_of_input(ElementType element);
/// Before a node is imported, replaces the operands that are too large for its operator by NaN.
void check_whole_operands(Call& call);
/// Returns the node's first result, wrapped round as its type requires, and NaN wherever it might be wrong.
Value exact_result(const Call& call, Value result, ElementType element);
/// Returns the exactness of one of the node's results, which must be in the context already.
Exactness exactness_of_result(const Call& call, const std::string& name);
Exactness exactness_of(const Constant& constant, DType precision);

}  // namespace flatnet::onnx
