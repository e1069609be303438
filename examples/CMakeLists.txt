# Each example checks its own result, and takes a device's name as its argument.
foreach(example IN ITEMS batch_evaluation training custom_activation standardise convolution)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE flatnet::flatnet)
  foreach(device IN ITEMS host opencl)
    add_test(NAME "example ${example} on ${device}" COMMAND ${example} ${device})
  endforeach()
endforeach()
