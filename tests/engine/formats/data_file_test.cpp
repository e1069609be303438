#include <fmt/chrono.h>
#include <numeric>

#include "formats/dates.hpp"
#include "support/support.hpp"
#include "table/read/block.hpp"

using namespace support;
using namespace std::string_literals;
using Names = std::vector<std::string>;

namespace {

CsvReader reader_of(const std::string& text, const CsvOptions& options = {}) {
  const Folder folder;
  folder.write("data.csv", text);
  return CsvReader(FileReader(folder / "data.csv"), options);
}

Names names_in(const std::string& text, const CsvOptions& options = {}) {
  const CsvLayout layout = reader_of(text, options).layout();
  return layout.has_header ? layout.names : Names{};
}

/// Read so many rows at a time.
Values cells(const std::string& text, const CsvOptions& options = {}, std::size_t block = Range::to_end,
             DType type = DType::f64) {
  CsvReader reader = reader_of(text, options);
  std::vector<std::size_t> columns(reader.layout().names.size());
  std::iota(columns.begin(), columns.end(), 0);
  Values all;
  for (CsvRows rows; (rows = reader.next(block)).rows() > 0;) {
    const Values own = values(table::Block(rows).numbers(columns, type, true));
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

std::string times(int count, const std::string& text) {
  std::string all;
  for (int time = 0; time < count; ++time) all += text;
  return all;
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit & 255);
    bytes += static_cast<char>(big_endian ? unit & 255 : unit >> 8);
  }
  return bytes;
}

/// The first cell of each row, read a row at a time.
Names first_cells(const std::string& text, const CsvOptions& options = {}) {
  CsvReader reader = reader_of(text, options);
  Names found;
  for (CsvRows rows; (rows = reader.next(1)).rows() > 0;) {
    REQUIRE(rows.rows() == 1);
    found.emplace_back(rows.text(0, 0));
  }
  return found;
}

void check_refused(const std::string& text, const Names& parts) {
  check_error([&] { cells(text); }, parts);
}

}  // namespace

TEST_CASE("a byte order mark, quotes and CRLF are read as written") {
  const std::string text = "\xEF\xBB\xBF\"a,x\",b\r\n1,2\r\n3,4";
  CHECK(names_in(text) == Names{"a,x", "b"});
  check_equal(cells(text), {1, 2, 3, 4});
  check_equal(cells("\xEF\xBB\xBF"
                    "1,2\n3,4\n"),
              {1, 2, 3, 4});
  check_equal(cells("5\n6\n"), {5, 6});
  check_equal(cells("x\n5\n"), {5});
}

TEST_CASE("tables as people save them give the same numbers") {
  for (const char* text : {"a,b\n1.5,-2\n3,4000\n",
                           "a\tb\n1.5\t-2\n3\t4000\n",
                           "a;b\n1,5;-2\n3;4.000\n",
                           "a|b\n1.5|-2\n3|4e3\n",
                           "a b\n  1.5   -2\n3 4000\n",
                           "a, b\r 1.5 , \u22122\r+3,\"4,000\"\r",
                           "a,b\n\"1,5\",-2\n3,4 000\n",
                           "sep=;\na;b\n1.5;-2\n3;4000\n",
                           "My data\n\nExported today, at noon, by hand\na,b\n1.5,-2\n\n3,4000\n,\n\n,\n",
                           "My data,\n,\na,b\n1.5,-2\n3,4000\n",
                           ",a,b\nMazda,1.5,-2\nFiat,3,4000\n",
                           "My data,\na,b\n1.5,-2\n3,4000\n",
                           "a,b,,\n1.5,-2,,\n3,4000,,\n",
                           "a,b\n1.5,-2,\n3,4000,\n",
                           ",a,b\n0,1.5,-2\n1,3,4000\n",
                           "# a,b\n1.5,-2\n# a note\n3,4000\n",
                           "# run 1\n# a b\n1.5 -2\n3 4000\n# end\n",
                           "% run 1\n% a b\n1.5 -2\n3 4000\n",
                           "a b\n1.5D0 -0.2d+01\n3 4.0D+03\n",
                           "a,b\nm,kg/s\n1.5,-2\n3,4000\n",
                           "a,b\n[m],\n1.5,-2\n3,4000\n",
                           "\"a\" \"b\"\n\"1\" 1.5 -2\n\"7\" 3 4000\n",
                           "a\tb\nMazda\t1.5\t-2\nFiat\t3\t4000\n",
                           "a,b\n1.5%,-$2\n3 %,\"$4,000\"\n",
                           "a;b\n1,5 €;(2 €)\n3 €;4.000 €\n",
                           "# a 5\" disk, old\na\tb\n1.5\t-2\n3\t4000\n# end, really"}) {
    INFO(std::string(text));
    CHECK(names_in(text) == Names{"a", "b"});
    check_equal(cells(text), {1.5, -2, 3, 4000});
    check_equal(cells(text, {}, 1), {1.5, -2, 3, 4000});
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
  check_refused("1,x\n3,4\n", {"line 1", "`header`"});
  check_refused("0,1,2\n0.5,1.5,2\n", {"line 1", "`header`"});
  check_refused("a;b\n1,234;5\n", {"line 2", "'1,234'", "`decimal`"});
  check_refused("a;b\n1,5;1\n2.5;1\n", {"'2.5'", "decimal mark"});
  check_refused("day;a\n31.12;1,500\n", {"'1,500'", "`decimal`"});
  check_refused("price\n10,5\n20,25\n", {"decimal commas"});
  check_refused("a,b,c\n1,2,3\n#N/A,4\n5,6,7\n", {"line 3 has 2"});
  check_refused("1;2\n1,2\n3,4\n", {"line 1"});
  check_refused("None,None\n1,2\n", {"line 1", "'None'"});
  check_equal(cells(",0,1\n0,5.5,6\n"), {5.5, 6});
  check_refused("\n\n", {"empty"});
  check_refused("a\0,\0b\0"s, {"UTF-8"});
  check_refused("a,b\n1,2\n####,3\n", {"line 3", "'####'"});
  check_refused(
      "gr\xF6\xDF"
      "e,b\n1,2\n",
      {"line 1", "UTF-8"});
  check_equal(cells("a;b\n1,234;5\n", {{.decimal = ','}}), {1.234, 5});
  check_equal(cells("id,2019\n3,4\n", {{.header = true}}), {3, 4});
  check_error([] { cells("1e300\n", {}, 1, DType::f32); }, {"float32"});
}

TEST_CASE("UTF-16 is read in either byte order, across any boundary") {
  std::u16string text = u"\uFEFFgröße\t\U0001F600\r\n";
  for (int row = 0; row < 30000; ++row) text += u"1,5\t\u22122\r\n";
  for (const bool big_endian : {false, true}) {
    const std::string bytes = utf16(text, big_endian);
    CHECK(names_in(bytes) == Names{"größe", "\U0001F600"});
    const Values all = cells(bytes, {}, 7000);
    CHECK(std::ranges::count(all, 1.5) == 30000);
    CHECK(std::ranges::count(all, -2) == 30000);
    check_refused(bytes.substr(0, bytes.size() - 1), {"UTF-16", "cut short"});
  }
}

TEST_CASE("a first row that counts from 0 is pandas' header only where that is plain") {
  CHECK(names_in("0,1\n" + times(8, "0.5,1.5\n")) == Names{"0", "1"});
  CHECK(names_in("0,1,2\n" + times(3, "5,1.0,cat\n")) == Names{"0", "1", "2"});
  CHECK(names_in("0,1,kind\n" + times(8, "5,1,cat\n")) == Names{"0", "1", "kind"});
  CHECK(names_in("0,1\n5,7\n", {.known_names = {"0", "1"}}) == Names{"0", "1"});
  check_refused("0,1\n5,7\n2,9\n", {"line 1", "`header`"});
  check_refused("0\n0.5\n0.25\n", {"line 1", "`header`"});
  check_equal(cells("0,1\n1,3\n2,5\n"), {0, 1, 1, 3, 2, 5});
  check_equal(cells("0,1\n"), {0, 1});
  check_equal(cells("0\n4\n1\n"), {0, 4, 1});
}

TEST_CASE("a header is told from a first row of text") {
  const std::string rows = times(5, "red;small\nblue;big\n");
  CHECK(names_in("colour;size\n" + rows) == Names{"colour", "size"});
  CHECK(names_in(rows).empty());
  CHECK(names_in("red,small\nblue,big\n", {.known_values = {"red", "blue"}}).empty());
  CHECK(names_in("Weights\nkilos\n1\n2\n") == Names{"kilos"});
  check_error([&] { names_in("green;small\n" + rows); }, {"line 1", "`header`"});
  check_error([] { names_in("2019,kind\n" + times(8, "5,cat\n")); }, {"line 1", "`header`"});
}

TEST_CASE("a row of bare delimiters among the rows is never dropped unnoticed") {
  const std::string text = "a,b\n1,2\n,\n,\n3,4\n,\n";
  check_refused(text, {"line 3", "`skip_empty_rows`"});
  check_refused("a\n1\n\"\"\n2\n", {"line 3", "empty"});
  check_equal(cells(text, {{.skip_empty_rows = true}}, 1), {1, 2, 3, 4});
  CsvReader reader = reader_of(text, {{.skip_empty_rows = true}});
  reader.next(10);
  CHECK(reader.doubtful().empty_left_out.count == 2);
}

TEST_CASE("empty rows keep their places where they can be answered") {
  const CsvOptions answered{.answers_rows = true, .fills_gaps = true};
  CHECK(first_cells("a,b\n,\n1,2\n\n,\n3,4\n,\n\n\n", answered) == Names{"", "1", "", "3", ""});
  CHECK(first_cells("Title,\n,\na,b\n1,2\n", answered) == Names{"1"});
  CHECK(first_cells(",\n1,2\n", answered) == Names{"", "1"});
  CHECK(first_cells("a\n\n1\n\n\n# a note\n2\n\"\"\n\n\n", answered) == Names{"", "1", "", "", "2", ""});
  CHECK(first_cells("a\r\r\n1\r\r\n\r\r\n2\r\r\n", answered) == Names{"1", "", "2"});
  CHECK(first_cells("film\nUp\n# 1 fan\n",
                    {.format = {.header = true}, .answers_rows = true, .fills_gaps = true}) ==
        Names{"Up", "# 1 fan"});
  CHECK(first_cells("# the labels\ncat\ndog\ncat\n") == Names{"cat", "dog", "cat"});
  CHECK(first_cells("a\n1\n\n2\n") == Names{"1", "2"});
}

TEST_CASE("a line that starts like a comment is a row if it has a row's cells in a column of text") {
  CHECK(first_cells("flat,size\n# 1,50\nloft,60\n## 2,70\n% 3,80\n1917,5\n") ==
        Names{"# 1", "loft", "## 2", "% 3", "1917"});
  CHECK(first_cells("# 1,50\nloft,60\nloft,70\n") == Names{"# 1", "loft", "loft"});
  CHECK(first_cells("flat,size\n# 1,50\n# 2,60\n") == Names{"# 1", "# 2"});
  CHECK(first_cells("flat,kind\nloft,big\n# 1,small\n# padded,\n") == Names{"loft", "# 1"});
  CHECK(first_cells("# run, 5\nflat,size\n# by Ann, in May\nloft,60\n# padded,\n") == Names{"loft"});
  CHECK(first_cells("day,size\n2024-01-01,1\n# 2024-01-02,2\n") == Names{"2024-01-01"});
  CHECK(names_in("# of rooms,town\n" + times(5, "few,York\nmany,Ely\n")) == Names{"of rooms", "town"});
  check_equal(cells("# of rooms,2019\n1,2\n3,4\n", {{.header = true}}), {1, 2, 3, 4});
  // These get as far as reading the text as numbers.
  check_refused("flat,size\n\"# 1\",50\nloft,60\n", {"line 2", "'# 1' is not a number"});
  check_refused("# by Ann, in May\nflat,size\n# a note\nloft,60\n", {"line 4", "'loft' is not a number"});
  check_refused("# flat,size\nloft,60\n", {"line 2", "'loft' is not a number"});
  check_equal(cells("a,b\n1,2\n# 5,6\n3,4\n"), {1, 2, 3, 4});
}

TEST_CASE("rows far below the top are read as those in it") {
  // Over 4 MiB, with line breaks in quotes, and a decimal comma that first shows at the very end.
  const std::string top = "note;x\r\n" + times(300'000, "\"two\r\nlines\";7\r\n");
  CsvReader reader = reader_of(top + "last;2,5\r\nworse;2.5\r\n");
  for (int block = 0; block < 30; ++block) CHECK(reader.next(10'000).number(9999, 1) == 7);
  CHECK(reader.next(1).number(0, 1) == 2.5);
  check_error(
      [&] { values(table::Block(reader.next(1)).numbers(std::vector<std::size_t>{1}, DType::f32, true)); },
      {"line 600003", "decimal mark"});
  check_error([&] { reader_of(top + "a;1;2").next(Range::to_end); }, {"line 600002 has 3 fields"});
}

TEST_CASE("input past the limits is refused") {
  check_refused(std::string(longest_row + (1 << 20), '1') + std::string(longest_row, '1'), {"limit"});
  check_refused(times((1 << 20) + 1, "1,"), {"limit", "columns"});
}

TEST_CASE("R's write.table keeps its first row, its empty texts and its quotes") {
  const std::string text = "\"name\" \"x\"\n\"1\" \"Smith, \\\"Al\\\" J\" 5\n\"2\" \"\" NA\n";
  for (const std::optional<bool> header : {std::optional<bool>(), std::optional(true)}) {
    CHECK(names_in(text, {{header}}) == Names{"name", "x"});
    const CsvRows rows = reader_of(text, {{header}}).next(10);
    REQUIRE(rows.rows() == 2);
    CHECK(rows.text(0, 0) == "Smith, \"Al\" J");
    CHECK(rows.text(1, 0).empty());
    CHECK(rows.number(0, 1) == 5);
  }
  check_error([] { cells("a,b\n0.5,1,2\n1.5,3,4\n", {{.header = true}}); },
              {"line 1 has 2 names", "3 fields"});
}

TEST_CASE("a first row is taken for units only where it could be no row") {
  check_refused("a,b\nNA,NA\n1,2\n3,4\n", {"line 2", "missing"});
  check_refused("town,b\nYork,unknown\nEly,2\nBath,4\n", {"line 2", "'York'"});
  check_refused("a,b\n2D4,3\n1,2\n", {"'2D4' is not a number"});
}

TEST_CASE("an encoding is converted as named, and other formats are refused by name") {
  CHECK(names_in("gr\xF6\xDF"
                 "e,\x80\n1,2\n",
                 {{.encoding = "cp1252"}}) == Names{"größe", "€"});
  check_error([] { names_in("a\n1\n", {{.encoding = "klingon"}}); }, {"'klingon'"});
  check_error([] { names_in("a\xE9\n1\n", {{.encoding = "ascii"}}); }, {"not ascii text"});
  check_refused("PAR1\x15\0"s, {"Parquet", "read_parquet"});
  check_refused("PK\3\4\x14\0"s, {"xlsx", "read_excel"});
  check_equal(cells("PAR1,PAR2\n1,2\n"), {1, 2});
}

TEST_CASE("dates and times are the C library's") {
  Random random(20);
  for (const double draw : random.reals(300, -4e9, 8e9)) {
    const auto time = static_cast<std::time_t>(draw);
    std::tm fields{};
    gmtime_r(&time, &fields);
    const auto read = [&](const std::string& text) {
      return parse_date(text).value_or(support::nan) * 86400;
    };
    const auto seconds = static_cast<double>(time);
    const double midnight = std::floor(seconds / 86400) * 86400;
    CHECK(std::abs(read(fmt::format("{:%Y-%m-%d}", fields)) - midnight) < 1e-3);
    CHECK(std::abs(read(fmt::format("{:%Y-%m-%dT%H:%M:%S}Z", fields)) - seconds) < 1e-3);
    CHECK(std::abs(read(fmt::format("{:%Y/%m/%d %H:%M:%S}.25+05:30", fields)) - (seconds + 0.25 - 19800)) <
          1e-3);
    CHECK(std::abs(read(fmt::format("{:%H:%M:%S}", fields)) - (seconds - midnight)) < 1e-3);
  }
  for (const char* text :
       {"2023-02-29", "2024-13", "2024-1", "2024/25", "1990-1995", "25:60", "09:30-10:00", "2024-01-01x"})
    CHECK_MESSAGE(!parse_date(text), std::string(text));
}
