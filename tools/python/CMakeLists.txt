find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# The wheel's own copy of the engine. A wheel cannot hold the links that go with a version.
set_property(TARGET flatnet PROPERTY VERSION)
set_property(TARGET flatnet PROPERTY SOVERSION)
set_target_properties(flatnet PROPERTIES OUTPUT_NAME flatnet_python)

# nanobind compiles its own sources here, and their warnings are not ours to mend.
set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS
  native/fitting.cpp native/module.cpp native/networks.cpp native/options.cpp native/small_calls.cpp
  native/tables.cpp)
set_target_properties(_native PROPERTIES
  INSTALL_RPATH "$ORIGIN" COMPILE_WARNING_AS_ERROR ${FLATNET_WARNINGS_AS_ERRORS})
target_include_directories(_native PRIVATE "${PROJECT_SOURCE_DIR}/engine")
# Debian's python3-numpy puts NumPy 1's headers among Python's own, where they would hide those of the build.
target_include_directories(_native SYSTEM BEFORE PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_definitions(_native PRIVATE FLATNET_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE flatnet fmt::fmt Python::NumPy)
set_target_properties(flatnet_cli PROPERTIES INSTALL_RPATH "$ORIGIN/..")
# With a RUNPATH, the loader would ignore the interpreter's own RPATH. In a conda environment it would then load the
# system's older C++ runtime, and the packages that are imported later would fail on that.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
install(TARGETS flatnet _native LIBRARY DESTINATION flatnet)
install(TARGETS flatnet_cli RUNTIME DESTINATION flatnet/bin)
install(FILES _flatnet_program.py DESTINATION .)
