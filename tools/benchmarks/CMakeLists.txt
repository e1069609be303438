add_executable(flatnet_timer timer.cpp network_cases.cpp tensor_cases.cpp)
target_include_directories(flatnet_timer PRIVATE "${PROJECT_SOURCE_DIR}/engine")
target_link_libraries(flatnet_timer PRIVATE flatnet::flatnet)
flatnet_group_by_folder(flatnet_timer)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(without_avx512 MODULE without_avx512.cpp)
  target_link_libraries(without_avx512 PRIVATE ${CMAKE_DL_LIBS})
endif()
