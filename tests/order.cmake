# Read by ctest. The tests that build many OpenCL programs start first, so that no core idles at the end.
set(long_tests ${flatnet_tests_TESTS})
list(FILTER long_tests INCLUDE REGEX "generated kernels|on OpenCL|table-driven|ranks")
if(long_tests)
  set_tests_properties(${long_tests} PROPERTIES COST 30)
endif()

# tools/test leaves these out unless it is asked, to keep CI within its time.
list(FILTER long_tests INCLUDE REGEX "oracle: (mean squared|binary|Huber)|in every schedule|sweep of geometries|whole set on OpenCL|gives up on ranks")
if(long_tests)
  set_tests_properties(${long_tests} PROPERTIES LABELS long)
endif()
