# Writes OUTPUT, a C++ file that holds the text of every kernel file in SOURCE_DIR.
file(GLOB kernels RELATIVE "${SOURCE_DIR}" "${SOURCE_DIR}/*.cl")
set(entries "")
foreach(kernel IN LISTS kernels)
  file(READ "${SOURCE_DIR}/${kernel}" text)
  string(APPEND entries "  if (file == \"${kernel}\") return R\"flatnet_cl(${text})flatnet_cl\";\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"core/fail.hpp\"
#include \"codegen/opencl_library.hpp\"

std::string_view flatnet::codegen::kernel_file(std::string_view file) {
${entries}  fail(\"there is no kernel file {}\", file);
}
")
