find_package(doctest REQUIRED)
find_package(OpenCL REQUIRED)
include("${doctest_DIR}/doctest.cmake")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS engine/*.cpp cli/*.cpp support/*.cpp)
if(NOT FLATNET_HAS_ONNX)
  list(FILTER sources EXCLUDE REGEX "/formats/onnx/[^/]*$")
endif()
if(NOT TARGET flatnet::mpi)
  list(FILTER sources EXCLUDE REGEX "/engine/mpi/[^/]*$")
endif()
list(JOIN FLATNET_MPIRUN " " mpirun)
add_executable(flatnet_tests ${sources})
target_include_directories(flatnet_tests PRIVATE .)
target_compile_definitions(flatnet_tests PRIVATE
  "${FLATNET_HIGHWAY_DEFINITIONS}"
  CL_TARGET_OPENCL_VERSION=120
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS
  FLATNET_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
  FLATNET_SANITIZED=$<IF:$<BOOL:${FLATNET_SANITIZE}>,true,false>
  FLATNET_HAS_ONNX=$<IF:$<BOOL:${FLATNET_HAS_ONNX}>,true,false>
  FLATNET_MPIRUN="${mpirun}"
  FLATNET_PROGRAM="$<TARGET_FILE:flatnet_cli>")
# The tests' own code takes longer to optimise than to run, but for the oracle.
target_compile_options(flatnet_tests PRIVATE -O0)
flatnet_optimize_group(flatnet_tests support -Og)
target_link_libraries(flatnet_tests PRIVATE
  flatnet_objects doctest::doctest fmt::fmt hwy::hwy nlohmann_json::nlohmann_json OpenCL::OpenCL Threads::Threads
  ${CMAKE_DL_LIBS})
if(NOT FLATNET_SANITIZE STREQUAL "thread")
  add_dependencies(flatnet_tests flatnet_cli)
endif()

set(locales "${CMAKE_CURRENT_BINARY_DIR}/locales")
file(MAKE_DIRECTORY "${locales}")
add_test(NAME "a comma locale is made" COMMAND localedef -i de_DE -f UTF-8 "${locales}/de_DE.UTF-8")
set_tests_properties("a comma locale is made" PROPERTIES FIXTURES_SETUP locale)
set(test_properties ENVIRONMENT "LOCPATH=${locales}" FIXTURES_REQUIRED locale)
doctest_discover_tests(flatnet_tests TEST_SPEC * --test-suite-exclude=long PROPERTIES ${test_properties})
# A test that is too long for CI says so with `doctest::test_suite("long")`. tools/test leaves those out.
doctest_discover_tests(flatnet_tests TEST_SPEC * --test-suite=long TEST_LIST long_tests
  PROPERTIES ${test_properties} LABELS long)
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${CMAKE_CURRENT_SOURCE_DIR}/order.cmake")

add_subdirectory(drivers)
if(FLATNET_SANITIZE STREQUAL "thread")
  get_target_property(sources flatnet_tests SOURCES)
  list(FILTER sources INCLUDE REGEX "_test[.]cpp$")
  list(FILTER sources EXCLUDE REGEX "/(callers|c_interface)_test[.]cpp$")
  set_source_files_properties(${sources} PROPERTIES HEADER_FILE_ONLY ON)
endif()
# support.cpp holds doctest itself.
flatnet_group_by_folder(flatnet_tests APART "/support/support[.]cpp$")
# A unit for each of the tests' many small folders would spend minutes on the same headers.
get_target_property(sources flatnet_tests SOURCES)
list(FILTER sources INCLUDE REGEX "_test[.]cpp$")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP tests)
list(FILTER sources INCLUDE REGEX "/(core|formats|cli|mpi)/")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP files_and_processes)

add_test(NAME "an outside project uses the installed package" COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/package/run" "${PROJECT_BINARY_DIR}")
if(TARGET flatnet::fortran)
  set(fortran_compiler "${CMAKE_Fortran_COMPILER}")
endif()
list(JOIN FLATNET_SANITIZER_FLAGS " " sanitizer_flags)
set_tests_properties("an outside project uses the installed package" PROPERTIES
  ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${sanitizer_flags};CC=${CMAKE_C_COMPILER};CFLAGS=${sanitizer_flags};FC=${fortran_compiler}")

add_test(NAME "two PoCL contexts are live at once" COMMAND flatnet_tests "--test-case=evaluators come and go*")
set_tests_properties("two PoCL contexts are live at once" PROPERTIES
  ENVIRONMENT "POCL_DEVICES=pthread pthread" PASS_REGULAR_EXPRESSION "1 passed \\| 0 failed")

if(FLATNET_HAS_ONNX)
  separate_arguments(compiler_flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
  add_test(NAME "the manual's commands and snippets run" COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/manual/run"
           $<TARGET_FILE:flatnet_cli> $<TARGET_FILE:flatnet> "${CMAKE_CXX_COMPILER}" ${compiler_flags})
  # It runs benchmarks, and otherwise what the other tests do.
  set_tests_properties("the manual's commands and snippets run" PROPERTIES LABELS "long;unsanitized" COST 40
    ENVIRONMENT "FC=${fortran_compiler}")
endif()

# tests/fuzz takes from this whatever it does not compile itself.
add_library(flatnet_archive STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:flatnet_objects>)

add_executable(static_engine programs/static_engine.cpp)
target_link_libraries(static_engine PRIVATE flatnet::flatnet)
add_test(NAME "a program with a static engine exits cleanly"
         COMMAND sh -ec "for run in $(seq 20); do \"$0\"; done" $<TARGET_FILE:static_engine>)

add_executable(forking_program programs/forking_program.cpp)
target_link_libraries(forking_program PRIVATE flatnet::flatnet)
add_test(NAME "a forked child is refused its parent's OpenCL, and exits" COMMAND forking_program)

add_subdirectory(programs/real_time)

add_executable(many_cpus programs/many_cpus.cpp)
target_link_libraries(many_cpus PRIVATE flatnet_objects)
add_test(NAME "a machine may have over 1,024 CPUs" COMMAND many_cpus)

add_test(NAME "the library exports only its own symbols" COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/exports"
         $<TARGET_FILE:flatnet>)

find_package(OpenMP REQUIRED COMPONENTS CXX)
add_executable(openmp_program programs/openmp_program.cpp)
target_link_libraries(openmp_program PRIVATE flatnet::flatnet OpenMP::OpenMP_CXX)
add_test(NAME "a program's own OpenMP settings are obeyed" COMMAND env OMP_NUM_THREADS=2 OMP_PROC_BIND=true $<TARGET_FILE:openmp_program>)

if(TARGET flatnet::mpi)
  add_executable(calls_a_command programs/calls_a_command.cpp)
  target_link_libraries(calls_a_command PRIVATE MPI::MPI_CXX)
  target_compile_definitions(flatnet_tests PRIVATE FLATNET_CALLS_A_COMMAND="$<TARGET_FILE:calls_a_command>")
  add_dependencies(flatnet_tests calls_a_command)

  add_executable(own_communicator programs/own_communicator.cpp)
  target_link_libraries(own_communicator PRIVATE flatnet::mpi)
  add_test(NAME "a program may run MPI itself" COMMAND ${FLATNET_MPIRUN} -n 3 $<TARGET_FILE:own_communicator>)

  add_executable(crowded_ranks programs/crowded_ranks.cpp)
  target_include_directories(crowded_ranks PRIVATE "${PROJECT_SOURCE_DIR}/engine")
  target_link_libraries(crowded_ranks PRIVATE flatnet::mpi)
  add_test(NAME "ranks that share a core do not yield it"
           COMMAND ${FLATNET_MPIRUN} --host localhost:1 -n 3 $<TARGET_FILE:crowded_ranks>)

  add_test(NAME "the MPI library exports only its own symbols"
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/exports" $<TARGET_FILE:flatnet_mpi>)
endif()

add_test(NAME "Fashion-MNIST is learnt" COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/fashion_mnist" $<TARGET_FILE:flatnet_cli>)
set_tests_properties("Fashion-MNIST is learnt" PROPERTIES RUN_SERIAL ON)
