#include <numeric>

#include "formats/idx.hpp"
#include "formats/table.hpp"
#include "support/support.hpp"

using namespace support;
using namespace std::string_literals;
using Names = std::vector<std::string>;

namespace {

Values cells(const std::string& text, const TableOptions& options = {}) {
  const Table table(text, "data.csv", options);
  std::vector<std::size_t> columns(table.columns());
  std::iota(columns.begin(), columns.end(), 0);
  return values(table.numbers(columns, DType::f64, true));
}

void check_refused(const std::string& text, const Names& parts) {
  check_error([&] { cells(text); }, parts);
}

}  // namespace

TEST_CASE("a byte order mark, quotes and CRLF are read as written") {
  const std::string text = "\xEF\xBB\xBF\"a,x\",b\r\n1,2\r\n3,4";
  CHECK(Table(text, "data.csv").names() == Names{"a,x", "b"});
  check_equal(cells(text), {1, 2, 3, 4});
  check_equal(cells("\xEF\xBB\xBF"
                    "1,2\n3,4\n"),
              {1, 2, 3, 4});
  check_equal(cells("5\n6\n"), {5, 6});
  check_equal(cells("x\n5\n"), {5});
}

TEST_CASE("tables as people save them give the same numbers") {
  for (const char* text :
       {"a,b\n1.5,-2\n3,4000\n", "a\tb\n1.5\t-2\n3\t4000\n", "a;b\n1,5;-2\n3;4.000\n", "a|b\n1.5|-2\n3|4e3\n",
        "a b\n  1.5   -2\n3 4000\n", "a, b\r 1.5 , \u22122\r+3,\"4,000\"\r", "a,b\n\"1,5\",-2\n3,4 000\n",
        "sep=;\na;b\n1.5;-2\n3;4000\n",
        "My data\n\nExported today, at noon, by hand\na,b\n1.5,-2\n\n,\n3,4000\n\n",
        "My data,\na,b\n1.5,-2\n3,4000\n", "a,b,,\n1.5,-2,,\n3,4000,,\n", "a,b\n1.5,-2,\n3,4000,\n",
        ",a,b\n0,1.5,-2\n1,3,4000\n", "# a,b\n1.5,-2\n# a note\n3,4000\n",
        "# run 1\n# a b\n1.5 -2\n3 4000\n# end\n",
        "# a 5\" disk, old\na\tb\n1.5\t-2\n3\t4000\n# end, really"}) {
    INFO(std::string(text));
    CHECK(Table(text, "data.csv").names() == Names{"a", "b"});
    check_equal(cells(text), {1.5, -2, 3, 4000});
  }
}

TEST_CASE("a bad or ambiguous table gets a message with the line and the fix") {
  check_refused("a,b\n1,\n3,4\n", {"data.csv, line 2", "column 'b'", "missing"});
  check_refused("1,\n3,4\n", {"line 1", "missing"});
  check_refused("a,b\n\"1\",2\n\n3,x4\n", {"line 4", "'x4' is not a number"});
  check_refused("a,b\n1,2\n3\n5,6\n", {"line 3 has 1 fields", "have 2"});
  check_refused("a,b\n1,2\n3,4,5\n5,6\n", {"line 3 has 3 fields"});
  check_refused("a,b,c\n1,2\n3,4\n", {"line 1 has 3 fields"});
  check_refused("a,b\n1,2\n\"3,4\n5,6\n", {"line 3", "quote"});
  check_refused("a,b\n1,nan\n", {"line 2", "finite"});
  check_refused("1,x\n3,4\n", {"line 1", "--header"});
  check_refused("0,1,2\n0.5,1.5,2\n", {"line 1", "--header"});
  check_refused("a;b\n1,234;5\n", {"line 2", "'1,234'", "--decimal"});
  check_refused("a;b\n1,5;1\n2.5;1\n", {"'2.5'", "decimal mark"});
  check_refused("day;a\n31.12;1,500\n", {"'1,500'", "--decimal"});
  check_refused("price\n10,5\n20,25\n", {"decimal commas"});
  check_refused("a,b,c\n1,2,3\n#N/A,4\n5,6,7\n", {"line 3 has 2"});
  check_refused("1;2\n1,2\n3,4\n", {"line 1"});
  check_refused("None,None\n1,2\n", {"line 1", "'None'"});
  check_equal(cells(",0,1\n0,5.5,6\n"), {5.5, 6});
  check_refused("\n\n", {"empty"});
  check_refused(
      "\xFF\xFE"
      "a\0,\0b\0"s,
      {"UTF-8"});
  check_refused(
      "gr\xF6\xDF"
      "e,b\n1,2\n",
      {"line 1", "UTF-8"});
  check_equal(cells("a;b\n1,234;5\n", {.decimal = ','}), {1.234, 5});
  check_equal(cells("id,2019\n3,4\n", {.header = true}), {3, 4});
  check_error(
      [] {
        static_cast<void>(
            Table("1e300\n", "data.csv").numbers(std::vector<std::size_t>{0}, DType::f32, false));
      },
      {"float32"});
}

TEST_CASE("IDX files are read big-endian, and checked against their header") {
  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02\x01\x02\x03\xff"s;
  const IdxArray array = parse_idx(images, "images", DType::f32);
  CHECK(array.shape == Shape{1, 1, 2});
  check_equal(values(array.values), {1, 2, 3, 255});
  check_equal(values(parse_idx("\0\0\x0b\x01\0\0\0\x01\xff\xfe"s, "shorts", DType::f32).values), {-2});
  check_equal(values(parse_idx("\0\0\x0d\x01\0\0\0\x01\x3f\xc0\0\0"s, "floats", DType::f64).values), {1.5});
  check_error([&] { parse_idx(images.substr(0, 19), "images", DType::f32); }, {"images", "4 bytes, but 3"});
  check_error([&] { parse_idx(images.substr(0, 9), "images", DType::f32); }, {"cut short"});
  check_error([] { parse_idx("\0\0\x08\x03"s + std::string(12, '\xff'), "huge", DType::f32); }, {"promises"});
  check_error([] { parse_idx("\0\0\x07\x01\0\0\0\0"s, "odd", DType::f32); }, {"element type 7"});
}
