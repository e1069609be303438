# Compiles a target's sources as one unit for each folder, since most of a file's cost is its headers. Names
# that are local to a file must therefore differ within a folder. -DCMAKE_UNITY_BUILD=OFF compiles file by file.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(group_sources ON)
else()
  set(group_sources ${CMAKE_UNITY_BUILD})
endif()

# Sources that match the pattern after APART stay on their own.
function(flatnet_group_by_folder target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" APART "")
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${group_sources} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  if(arg_APART)
    list(FILTER sources EXCLUDE REGEX "${arg_APART}")
  endif()
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE folder)
    cmake_path(GET folder PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${group}")
  endforeach()
endfunction()

# Sets the optimisation of one folder's unit. A source with options of its own would leave its unit.
function(flatnet_optimize_group target group level)
  set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${group}_cxx.cxx"
    PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:${level}>")
endfunction()
