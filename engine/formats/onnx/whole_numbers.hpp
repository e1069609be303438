// flatnet holds whole numbers as reals, which count exactly only up to 2^24 or 2^53. These functions see to
// it that every whole number of a graph is exact, or else makes all that depends on it NaN.
#pragma once

#include "formats/onnx/call.hpp"

namespace flatnet::onnx {

/// The count of values that a type of whole numbers has.
double range_of(std::int64_t code);
/// The least magnitude at which a real can stand for several whole numbers.
inline double exact_limit(DType precision) { return precision == DType::f32 ? 0x1p24 : 0x1p53; }

/// Throws at a whole number that the network's precision would round.
void require_exact(const Composer& composer, const Constant& constant);
/// A constant's value after a cast to whole numbers. Throws if it cannot be exact.
double cast_to_whole(double value, Element from, Element to);
/// Throws if a double has rounded the constant operands of a cell-wise operator by too much for it.
void require_exact_operands(const std::string& op, const std::array<double, 3>& cells);
/// The result of a cell-wise operator on whole constants, given its result in doubles.
double fold_whole(const std::string& op, const std::array<double, 3>& cells, double real, std::int64_t code);

/// The formula of a cast to whole numbers, which have no -0.
inline constexpr const char* truncated = "abs(x) < 1 ? 0 : x < 0 ? -floor(-x) : floor(x)";
/// NaN in the place of each value that is too large to be exact.
Rows exact_or_nan(Composer& composer, const Rows& x);
/// As a type of whole numbers holds the result of arithmetic: wrapped round, or NaN where a real cannot be
/// exact.
Rows keep_whole(Composer& composer, const Rows& x, Element element);
/// Whether a cast between these types of whole numbers changes no value.
bool keeps_values(Element from, Element to);

Exactness exactness_of_input(Element element);
/// Before a node runs, this makes NaN of the operands that are too large for it.
void check_whole_operands(Call& call);
/// The node's first result, wrapped round as its type has it, and NaN wherever it might be wrong.
Value exact_result(const Call& call, Value result, Element element);
/// What is known of one of the node's results, which the context holds already.
Exactness exactness_of_result(const Call& call, const std::string& name);
Exactness exactness_of(const Constant& constant, DType precision);

}  // namespace flatnet::onnx
