# Read by ctest. The tests that build many OpenCL programs start first, so that no core idles at the end.
set(long_tests ${flatnet_tests_TESTS})
list(FILTER long_tests INCLUDE REGEX "generated kernels|on OpenCL|table-driven|ranks")
if(long_tests)
  set_tests_properties(${long_tests} PROPERTIES COST 30)
endif()

# tools/test leaves these out unless it is asked, to keep CI within its time.
set(long_tests ${flatnet_tests_TESTS})
set(patterns
  "generated kernels match the oracle: " "in every schedule" "sweep of geometries.*OpenCL" "listed geometries.*OpenCL"
  "whole set on OpenCL" "gives up on ranks" "tiny work-groups" "equal layers share their functions"
  "steps match the oracle on every path" "both modes on OpenCL" "table-driven path and share its builds"
  "any graph.*(table-driven|a GPU's)" "with spills and held sums$" "a step split into launches" "general layers.*OpenCL"
  "layer values and Jacobians" "products, reshapes, rotations" "thousands of evaluators" "own formula trains on the table"
  "per-channel layers and softmax axes" "a root of what is never negative" "images large enough to pass")
list(JOIN patterns "|" pattern)
list(FILTER long_tests INCLUDE REGEX "${pattern}")
if(long_tests)
  set_tests_properties(${long_tests} PROPERTIES LABELS long)
endif()
