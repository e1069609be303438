# OpenCL drivers that misbehave on purpose, and the tests that run under them.
foreach(library faulty_driver whole_buffers)
  add_library(${library} MODULE ${library}.cpp)
  target_compile_definitions(${library} PRIVATE CL_TARGET_OPENCL_VERSION=120)
  target_include_directories(${library} PRIVATE ${OpenCL_INCLUDE_DIRS})
  target_link_libraries(${library} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
add_library(crashing_driver MODULE crashing_driver.cpp)
# They stand for other people's code, and get loaded into programs that have no sanitizer.
foreach(driver IN ITEMS faulty_driver crashing_driver whole_buffers)
  target_compile_options(${driver} PRIVATE -fno-sanitize=all)
  target_link_options(${driver} PRIVATE -fno-sanitize=all)
endforeach()

target_compile_definitions(flatnet_tests PRIVATE
  FLATNET_FAULTY_DRIVER="$<TARGET_FILE:faulty_driver>" FLATNET_CRASHING_DRIVER="$<TARGET_FILE:crashing_driver>")
if(XBYAK_INCLUDE_DIR)
  target_include_directories(flatnet_tests SYSTEM PRIVATE "${XBYAK_INCLUDE_DIR}")
endif()
find_package(CLBlast REQUIRED)
target_link_libraries(flatnet_tests PRIVATE clblast ZLIB::ZLIB)
add_dependencies(flatnet_tests faulty_driver crashing_driver whole_buffers)

foreach(suite "failing calls" "small devices" "busy GPU" "program cache")
  add_test(NAME "under a faulty driver: ${suite}"
           COMMAND env "LD_PRELOAD=$<TARGET_FILE:faulty_driver>" $<TARGET_FILE:flatnet_tests> "--test-suite=${suite}" --no-skip)
  set_tests_properties("under a faulty driver: ${suite}" PROPERTIES
    FAIL_REGULAR_EXPRESSION "test cases: +0 " ENVIRONMENT_MODIFICATION "ASAN_OPTIONS=string_append::verify_asan_link_order=0")
endforeach()

add_test(NAME "a product is whole under parameters that CLBlast would launch wrongly"
         COMMAND flatnet_tests "--test-case=a product is whole under*" --no-skip)
set_tests_properties("a product is whole under parameters that CLBlast would launch wrongly" PROPERTIES
  FAIL_REGULAR_EXPRESSION "test cases: +0 ")
