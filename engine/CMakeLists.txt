find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLBlast REQUIRED)
find_package(Iconv REQUIRED)
find_package(OpenCL REQUIRED)
find_library(UNISTRING_LIBRARY unistring REQUIRED)
# ONNX's package needs protobuf's targets to exist already. A newer one looks for protobuf's own package, which
# clashes with the targets of CMake's module.
set(CMAKE_FIND_PACKAGE_PREFER_CONFIG ON)
find_package(Protobuf QUIET)
if(Protobuf_FOUND)
  find_package(ONNX QUIET)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/engine/mpi/[^/]*$|/core/platform/[^/]*/[^/]*$")
# Each operating system implements the headers of core/platform in a folder of its own.
string(TOLOWER "core/platform/${CMAKE_SYSTEM_NAME}" platform_folder)
file(GLOB platform_sources CONFIGURE_DEPENDS "${platform_folder}/*.cpp")
if(NOT platform_sources)
  message(FATAL_ERROR "flatnet has not been ported to ${CMAKE_SYSTEM_NAME}: there is no engine/${platform_folder}")
endif()
list(APPEND sources ${platform_sources})
if(ONNX_FOUND)
  list(FILTER sources EXCLUDE REGEX "/formats/onnx/absent[.]cpp$")
else()
  message(NOTICE "ONNX or protobuf was not found, so flatnet will not read or write ONNX files")
  list(FILTER sources EXCLUDE REGEX "/formats/onnx/[^/]*$")
  list(APPEND sources formats/onnx/absent.cpp)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64")
  find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h REQUIRED)
  list(FILTER sources EXCLUDE REGEX "/host/jit/absent[.]cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/host/jit/x86_[^/]*$")
endif()
file(GLOB kernels CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cl/*.cl")
add_custom_command(
  OUTPUT kernel_files.cpp
  COMMAND "${CMAKE_COMMAND}" "-DSOURCE_DIR=${PROJECT_SOURCE_DIR}/cl" -DOUTPUT=kernel_files.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
  DEPENDS ${kernels} "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
  VERBATIM)

# The tests link these objects themselves, since they also reach what the library hides.
add_library(flatnet_objects OBJECT ${sources} kernel_files.cpp)
set_target_properties(flatnet_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(flatnet_objects PUBLIC "${PROJECT_SOURCE_DIR}/include" .)
if(XBYAK_INCLUDE_DIR)
  target_include_directories(flatnet_objects SYSTEM PRIVATE "${XBYAK_INCLUDE_DIR}")
endif()
target_compile_definitions(flatnet_objects PRIVATE
  CL_TARGET_OPENCL_VERSION=120 BOOST_COMPUTE_THREAD_SAFE BOOST_COMPUTE_HAVE_THREAD_LOCAL
  "${FLATNET_HIGHWAY_DEFINITIONS}" FLATNET_VERSION="${PROJECT_VERSION}")
# The kernels ask for a fused multiply-add where they want one, and compensated sums must not get one.
target_compile_options(flatnet_objects PRIVATE -ffp-contract=off -fno-semantic-interposition)
# A switch must name every kind, so that a new one cannot be taken for another.
target_compile_options(flatnet_objects PRIVATE -Werror=switch-enum)
target_link_libraries(flatnet_objects PRIVATE
  Boost::headers clblast OpenCL::OpenCL fmt::fmt hwy::hwy nlohmann_json::nlohmann_json Threads::Threads
  Iconv::Iconv ZLIB::ZLIB "${UNISTRING_LIBRARY}" ${CMAKE_DL_LIBS})
# The library is never unloaded, since its worker threads outlive a `dlclose`.
target_link_options(flatnet_objects PRIVATE LINKER:-z,nodelete)
# Highway includes each of its files again for every instruction set, and Boost.Compute's names stay in its own files.
flatnet_group_by_folder(flatnet_objects APART "/host/simd/|/opencl/(runtime|device_info)[.]cpp$|^kernel_files")
list(FILTER sources INCLUDE REGEX "/host/simd/")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND hwy_VERSION VERSION_LESS 1.0.4)
  # This Highway marks its NEON code as needing AES, and g++ then cannot inline it into std::array. No kernel uses AES.
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -march=armv8-a+crypto)
endif()
if(FLATNET_SANITIZE STREQUAL "address")
  # UBSan's checks of pointers keep every vector in memory, which takes minutes to compile. ASan checks the accesses.
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS
    "-Og;-fno-sanitize=null,alignment,object-size,pointer-overflow,vptr")
  flatnet_optimize_group(flatnet_objects host -Og)
elseif(NOT FLATNET_SANITIZE)
  # Translating a graph takes milliseconds, and optimising the code that does it takes minutes.
  flatnet_optimize_group(flatnet_objects onnx -O1)
endif()
if(ONNX_FOUND)
  target_link_libraries(flatnet_objects PRIVATE
    $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto> protobuf::libprotobuf)
endif()

# Shared, so that a user's project needs none of the libraries above to build.
add_library(flatnet SHARED)
add_library(flatnet::flatnet ALIAS flatnet)
flatnet_shared_library(flatnet)
target_compile_features(flatnet PUBLIC cxx_std_20)
target_include_directories(flatnet
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(flatnet PRIVATE $<BUILD_INTERFACE:flatnet_objects>)
# Its workers outlive a `dlclose`.
target_link_options(flatnet PRIVATE LINKER:-z,nodelete)
# Otherwise the loader would look for each function of another library at its first call, which may be a real-time one.
target_link_options(flatnet PRIVATE LINKER:-z,now)
set(FLATNET_HAS_ONNX "${ONNX_FOUND}" PARENT_SCOPE)
