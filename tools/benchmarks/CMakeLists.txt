add_executable(flatnet_timer timer.cpp network_cases.cpp tensor_cases.cpp)
target_include_directories(flatnet_timer PRIVATE "${PROJECT_SOURCE_DIR}/engine")
target_link_libraries(flatnet_timer PRIVATE flatnet::flatnet)
flatnet_group_by_folder(flatnet_timer)
