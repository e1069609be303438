# A project of its own, since it needs Clang. Only the parsers are instrumented. The rest comes from the ordinary
# library, FLATNET_LIBRARY, whose copies of the parsers go unused.
cmake_minimum_required(VERSION 3.25)
project(flatnet_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")
include("${root}/cmake/unity.cmake")
find_package(fmt REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  "${root}/engine/expr/*.cpp" "${root}/engine/formats/*.cpp" "${root}/engine/network/*.cpp")
list(FILTER sources EXCLUDE REGEX "/(absent|export|files|history|write[a-z_]*)[.]cpp$")
foreach(source IN ITEMS read/block read/data_file read/spelling read/svmlight_rows columns/survey
                        columns/tallies model/lists)
  list(APPEND sources "${root}/engine/table/${source}.cpp")
endforeach()
list(APPEND sources "${root}/tools/cli/device_list.cpp")

add_executable(fuzz parsers.cpp ${sources})
flatnet_group_by_folder(fuzz)
target_include_directories(fuzz PRIVATE "${root}/include" "${root}/engine" "${root}/tools/cli")
target_compile_features(fuzz PRIVATE cxx_std_20)
target_compile_definitions(fuzz PRIVATE _GLIBCXX_ASSERTIONS)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE -O1 -g1 ${sanitizers})
target_link_options(fuzz PRIVATE ${sanitizers})
# The parsers use tensors, which bring in the devices and their libraries.
target_link_libraries(fuzz PRIVATE
  "${FLATNET_LIBRARY}" clblast fmt::fmt hwy onnx_proto OpenCL unistring ZLIB::ZLIB)
