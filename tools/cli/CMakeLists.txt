find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(flatnet_cli ${sources})
file(RELATIVE_PATH library_from_program "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(flatnet_cli PROPERTIES OUTPUT_NAME flatnet INSTALL_RPATH "$ORIGIN/${library_from_program}")
target_include_directories(flatnet_cli PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/engine")
target_compile_definitions(flatnet_cli PRIVATE FLATNET_VERSION="${PROJECT_VERSION}"
  FLATNET_MPI_LIBRARY="libflatnet_mpi.so.${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}")
target_link_libraries(flatnet_cli PRIVATE flatnet::flatnet CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
flatnet_group_by_folder(flatnet_cli)
if(NOT FLATNET_SANITIZE)
  # This folder only declares the options, which CLI11 makes slow to optimise.
  flatnet_optimize_group(flatnet_cli arguments -Og)
endif()
# The program loads it only under mpirun, so that it starts without MPI being installed.
if(TARGET flatnet_mpi)
  add_dependencies(flatnet_cli flatnet_mpi)
endif()
