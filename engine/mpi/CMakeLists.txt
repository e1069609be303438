add_library(flatnet_mpi SHARED mpi.cpp)
add_library(flatnet::mpi ALIAS flatnet_mpi)
flatnet_shared_library(flatnet_mpi)
set_target_properties(flatnet_mpi PROPERTIES
  EXPORT_NAME mpi
  # Beside libflatnet, where the program looks for it.
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/engine"
  INSTALL_RPATH "$ORIGIN")
target_include_directories(flatnet_mpi PRIVATE ..)
target_link_libraries(flatnet_mpi PUBLIC flatnet::flatnet MPI::MPI_CXX)
