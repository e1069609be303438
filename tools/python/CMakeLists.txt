find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

# The wheel's own copy of the engine. A wheel cannot hold the links that go with a version.
set_property(TARGET flatnet PROPERTY VERSION)
set_property(TARGET flatnet PROPERTY SOVERSION)
set_target_properties(flatnet PROPERTIES OUTPUT_NAME flatnet_python)

# nanobind compiles its own sources here, and their warnings are not ours to mend.
set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS
  native/fitting.cpp native/module.cpp native/networks.cpp native/options.cpp native/small_calls.cpp
  native/tables.cpp)
set_target_properties(_native PROPERTIES
  INSTALL_RPATH "$ORIGIN" COMPILE_WARNING_AS_ERROR ${FLATNET_WARNINGS_AS_ERRORS})
target_include_directories(_native PRIVATE "${PROJECT_SOURCE_DIR}/engine")
target_compile_definitions(_native PRIVATE FLATNET_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE flatnet fmt::fmt Python::NumPy)
install(TARGETS flatnet _native LIBRARY DESTINATION flatnet)
