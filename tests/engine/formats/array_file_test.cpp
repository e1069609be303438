#include "formats/array.hpp"
#include "formats/npy.hpp"
#include "support/support.hpp"

using namespace support;
using namespace std::string_literals;

namespace {

struct Array {
  Shape shape;
  Values values;
};

/// Read so many rows at a time.
Array read_array(const std::filesystem::path& path, std::size_t block) {
  FileReader file(path);
  const ArrayFormat format = array_format(file).value();  // NOLINT(bugprone-unchecked-optional-access)
  ArrayReader reader(std::move(file), format);
  Array array{reader.shape(), {}};
  for (Tensor rows; (rows = reader.next(block)).rows() > 0;) {
    for (const double value : values(rows)) array.values.push_back(value);
  }
  return array;
}

/// From a plain file, or from one that gzip has hidden the size of.
Array read_bytes(const std::string& bytes, bool gzipped = false, std::size_t block = Range::to_end) {
  const Folder folder;
  folder.write("array", bytes);
  if (gzipped) REQUIRE(std::system(("gzip '" + (folder / "array").string() + "'").c_str()) == 0);
  return read_array(folder / (gzipped ? "array.gz" : "array"), block);
}

void check_array_refused(const std::string& bytes, const std::vector<std::string>& parts) {
  check_error([&] { read_bytes(bytes); }, parts);
  check_error([&] { read_bytes(bytes, true, 1); }, parts);
}

std::string npy(const std::string& type, const std::string& shape, const std::string& data) {
  const std::string header = "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + ", }\n";
  return "\x93NUMPY\x01\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string egb(const Values& numbers) {
  return "ENCOG-00" +
         std::string(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(double));
}

}  // namespace

TEST_CASE("IDX files are read big-endian, and checked against their header") {
  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02\x01\x02\x03\xff"s;
  CHECK(read_bytes(images).shape == Shape{1, 1, 2});
  check_equal(read_bytes(images, true, 1).values, {1, 2, 3, 255});
  check_equal(read_bytes("\0\0\x0b\x01\0\0\0\x01\xff\xfe"s).values, {-2});
  check_equal(read_bytes("\0\0\x0d\x01\0\0\0\x01\x3f\xc0\0\0"s).values, {1.5});
  check_array_refused(images.substr(0, 19), {"array", "4 bytes, but 3"});
  check_array_refused(images.substr(0, 18), {"4 bytes, but 2"});
  check_array_refused(images + "x", {"4 bytes, but more"});
  check_array_refused(images.substr(0, 9), {"cut short"});
  check_array_refused("\0\0\x08\x03"s + std::string(12, '\xff'), {"promises"});
  check_array_refused("\0\0\x07\x01\0\0\0\0"s, {"element type 7"});
}

TEST_CASE("arrays that NumPy wrote are read in any order and type") {
  // np.arange(-6, 18).reshape(3, 2, 4), as each file's name says.
  Values expected;
  for (int value = -6; value < 18; ++value) expected.push_back(value);
  for (const char* name : {"c_float32", "fortran_big_int16", "fortran_float16", "version2_big_float64"}) {
    INFO(std::string(name));
    const std::string bytes = read_file(std::filesystem::path(FLATNET_FIXTURES) / "npy" / (name + ".npy"s));
    for (const bool gzipped : {false, true}) {
      const Array array = read_bytes(bytes, gzipped, 2);
      CHECK(array.shape == Shape{1, 2, 4});
      check_equal(array.values, expected);
    }
    check_array_refused(bytes.substr(0, bytes.size() - 1), {"promises 3 rows"});
  }
  check_equal(read_bytes(npy("'|b1'", "(2,)", "\1\0"s)).values, {1, 0});
  check_equal(read_bytes(npy("'<u4'", "(1L, 1L)", "\xff\xff\xff\xff")).values, {4294967295.0});
  check_equal(read_bytes(npy("'<i8'", "(1,)", std::string(8, '\xff'))).values, {-1});
  check_equal(read_bytes(npy("'>f2'", "(4,)", "\0\1\x7b\xff\xfc\0\x7e\0"s)).values,
              {0x1p-24, 65504, -infinity, support::nan});
  CHECK(read_bytes(npy("'<f4'", "(0, 3)", "")).values.empty());
}

TEST_CASE("a bad .npy file gets an error that names the cause") {
  check_array_refused(npy("'|O'", "(1,)", "pickle"), {"'|O'"});
  check_array_refused(npy("'<U5'", "(1,)", "words"), {"text"});
  check_array_refused(npy("[('a', '<f4')]", "(1,)", "1234"), {"structured"});
  check_array_refused(npy("'<f4'", "()", "1234"), {"single number"});
  check_array_refused(npy("'<f4'", "(-1, 2)", ""), {"damaged"});
  check_array_refused(npy("'<f4'", "(4611686018427387904, 4)", ""), {"promises"});
  check_array_refused(npy("'<f4'", "(1, 4294967296, 4294967296)", ""), {"limit"});
  check_array_refused(npy("'<f4'", "(1,)", "").substr(0, 30), {"cut short"});
}

TEST_CASE("an array is written as NumPy writes it") {
  const Folder folder;
  NpyWriter writer(folder / "out.npy", DType::f32, 2);
  writer.write(tensor({1, 2}, {1, 2}));
  writer.write(tensor({3, 4, 5, 6}, {2, 2}));
  writer.commit();
  CHECK(folder.read("out.npy") == read_file(std::filesystem::path(FLATNET_FIXTURES) / "npy/one_to_six.npy"));
}

TEST_CASE("Encog's data files run to their end") {
  const std::string bytes = egb({2, 1, 0.5, 1.5, 7, 1, -1, -2, 8, 3});
  check_equal(read_bytes(bytes, true, 1).values, {0.5, 1.5, 7, 1, -1, -2, 8, 3});
  check_array_refused(bytes.substr(0, bytes.size() - 8), {"within row 2"});
  check_array_refused(egb({2.5, 1}), {"damaged"});
  check_array_refused(egb({1e18, 1}), {"damaged"});
  check_array_refused(egb({2}), {"cut short"});
}
