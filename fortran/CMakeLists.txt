# The module's source is installed too, since a .mod file suits only the compiler that made it.
install(FILES flatnet.f90 DESTINATION "${CMAKE_INSTALL_DATADIR}/flatnet")
if(NOT CMAKE_Fortran_COMPILER_LOADED)
  return()
endif()

add_library(flatnet_fortran STATIC flatnet.f90)
add_library(flatnet::fortran ALIAS flatnet_fortran)
set_target_properties(flatnet_fortran PROPERTIES
  POSITION_INDEPENDENT_CODE ON Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/modules")
target_include_directories(flatnet_fortran INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/modules")
target_link_libraries(flatnet_fortran PUBLIC flatnet::flatnet)
# Scripts such as tools/demo build only the program, and `cmake --install` must work after them.
add_dependencies(flatnet_cli flatnet_fortran)
install(TARGETS flatnet_fortran)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/modules/flatnet.mod" DESTINATION "${CMAKE_INSTALL_LIBDIR}/flatnet/fortran")
flatnet_install_pkg_config(flatnet-fortran)
