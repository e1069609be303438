# These tests count the allocations, locks and system calls of real-time calls. They replace malloc, as a sanitizer does.
if(FLATNET_SANITIZE)
  return()
endif()

add_library(watch OBJECT watch.c)
target_link_libraries(watch PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
add_library(quiet_streams OBJECT quiet_streams.c)

add_executable(write_models write_models.cpp)
target_link_libraries(write_models PRIVATE flatnet::flatnet)
add_test(NAME "the models for quiet streams are written" COMMAND write_models)
set_tests_properties("the models for quiet streams are written" PROPERTIES FIXTURES_SETUP quiet_models)

function(flatnet_quiet_test name program source)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE watch ${ARGN})
  # A library that is opened later must find the program's malloc and locks too.
  set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON)
  add_test(NAME "${name} takes no allocation, lock or system call" COMMAND ${program})
  set_tests_properties("${name} takes no allocation, lock or system call" PROPERTIES
    FIXTURES_REQUIRED quiet_models SKIP_RETURN_CODE 77 TIMEOUT 120)
endfunction()

flatnet_quiet_test("one row" quiet_rows quiet_rows.cpp flatnet::flatnet)
flatnet_quiet_test("a stream in C++" quiet_cpp from_cpp.cpp quiet_streams flatnet::flatnet)

flatnet_quiet_test("a stream in C" quiet_c from_c.c quiet_streams)
target_include_directories(quiet_c PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_compile_definitions(quiet_c PRIVATE FLATNET_LIBRARY="$<TARGET_FILE:flatnet>")
add_dependencies(quiet_c flatnet)

if(TARGET flatnet::fortran)
  flatnet_quiet_test("a stream in Fortran" quiet_fortran from_fortran.f90 quiet_streams flatnet::fortran)
  # Its main function is in C.
  set_target_properties(quiet_fortran PROPERTIES LINKER_LANGUAGE C)
endif()
