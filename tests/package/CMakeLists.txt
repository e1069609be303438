cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

find_package(flatnet 0.1 REQUIRED)
add_executable(outside ../../examples/batch_evaluation.cpp)
target_link_libraries(outside PRIVATE flatnet::flatnet)
