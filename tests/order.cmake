# Read by ctest. The tests that build many OpenCL programs start first, so that no core idles at the end.
set(costly ${flatnet_tests_TESTS} ${long_tests})
list(FILTER costly INCLUDE REGEX "generated kernels|on OpenCL|table-driven|ranks")
if(costly)
  set_tests_properties(${costly} PROPERTIES COST 30)
endif()
