#include <zlib.h>

#include <bit>

#include "device/disk_cache.hpp"
#include "formats/file.hpp"
#include "formats/safetensors.hpp"
#include "support/faults.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

/// Writes every cut of a file, and every byte with a bit changed, in its place.
void for_each_damage(const Folder& folder, const std::string& name, const std::function<void()>& check) {
  const std::string whole = folder.read(name);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    INFO("byte ", at);
    std::string changed = whole;
    changed[at] = static_cast<char>(changed[at] ^ (1 << at % 8));
    for (const std::string& damaged : {whole.substr(0, at), changed}) {
      folder.write(name, damaged);
      check();
    }
  }
}

std::string gzipped(const Folder& folder, const std::string& bytes) {
  gzFile file = gzopen((folder / "packed").c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  return folder.read("packed");
}

/// `start`, then 8 GiB of `unit`, as gzip members one after another.
std::string gzip_bomb(const Folder& folder, const std::string& start, const std::string& unit) {
  std::string block;
  while (block.size() < (1U << 20)) block += unit;
  const std::string member = gzipped(folder, block);
  std::string bomb = gzipped(folder, start);
  for (int i = 0; i < 8192; ++i) bomb += member;
  return bomb;
}

/// Within a second of the processor's time and 1 GiB.
void check_refused_quickly(const Shell& shell, const std::string& arguments, const std::string& cause) {
  shell.flatnet(arguments, 1, sanitized ? "" : "ulimit -t 1 && ulimit -v 1048576 && OMP_NUM_THREADS=2");
  CHECK_MESSAGE(has(shell.read("err"), cause), arguments, ": ", shell.read("err"));
}

std::string with_length(const std::string& header) {
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.data(), length.size()) + header;
}

std::string npy_start(const std::string& shape) {
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (" + shape + "), }";
  header.resize(117, ' ');
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + header + "\n";
}

}  // namespace

TEST_CASE("no cut or changed bit gives a different checkpoint") {
  const Folder folder;
  Trainer trainer(line_network(), {}, Device::host());
  trainer.fit({tensor({1}, {1, 1}), tensor({0}, {1, 1})}, {.epochs = 2});
  save_checkpoint(trainer, folder / "point", {{"note", "text"}});
  Archive later = parse_archive(read_file(folder / "point"));
  for_each_damage(folder, "point",
                  [&] { check_error([&] { load_checkpoint(folder / "point"); }, {"point"}); });
  later.metadata["version"] = "99";
  write_archive(later, folder / "point");
  check_error([&] { load_checkpoint(folder / "point"); }, {"version is '99'"});
}

TEST_CASE("a cache entry that is damaged, foreign or of another format is not read") {
  namespace fs = std::filesystem;
  const Folder folder;
  const Setting cache("FLATNET_CACHE_DIR", folder.path());
  const auto read = [] { return disk_cache::read(disk_cache::Shelf::programs, "key"); };
  disk_cache::write(disk_cache::Shelf::programs, "key", "content");
  CHECK(read() == "content");
  CHECK(!disk_cache::read(disk_cache::Shelf::schedules, "key"));
  fs::permissions(folder / "programs", fs::perms::others_write, fs::perm_options::add);
  CHECK(!read());
  check_error([] { disk_cache::write(disk_cache::Shelf::programs, "key", ""); }, {"only you can write"});
  fs::permissions(folder / "programs", fs::perms::owner_all);
  // The bytes that are changed include those of the format's version and of the key.
  for_each_damage(folder, "programs" / files_in(folder / "programs")[0].filename(), [&] { CHECK(!read()); });
}

TEST_CASE("a full cache drops the programs that were used longest ago") {
  namespace fs = std::filesystem;
  const Folder folder;
  const Setting cache("FLATNET_CACHE_DIR", folder.path());
  disk_cache::write(disk_cache::Shelf::programs, "used", "content");
  const auto now = fs::file_time_type::clock::now();
  fs::last_write_time(files_in(folder / "programs")[0], now - std::chrono::hours(3));
  for (const int hours : {1, 2}) {
    const std::string name = "programs/" + std::to_string(hours) + ".entry";
    folder.write(name, "");
    fs::resize_file(folder / name, 200 << 20);
    fs::last_write_time(folder / name, now - std::chrono::hours(hours));
  }
  CHECK(disk_cache::read(disk_cache::Shelf::programs, "used") == "content");
  disk_cache::write(disk_cache::Shelf::programs, "new", "content");
  CHECK(!fs::exists(folder / "programs/2.entry"));
  CHECK(files_in(folder / "programs").size() == 3);
}

TEST_CASE("sizes that lie in a header are refused quickly") {
  const Shell shell;
  save(line_network(), shell / "line.flatnet");
  const std::string few_values(64, '\0');
  for (const std::string& bytes :
       {npy_start("1000000000, 2") + few_values, npy_start("4611686018427387904, 4") + few_values,
        npy_start("1, 1000000000") + few_values,
        std::string("\0\0\x08\x03\x7f\xff\xff\xff\0\0\0\x1c\0\0\0\x1c", 16) + few_values}) {
    for (const std::string& file : {bytes, gzipped(shell, bytes)}) {
      shell.write("liar", file);
      check_refused_quickly(
          shell,
          bytes[0] == 0 ? "train liar --labels liar -o m.flatnet" : "train liar --target 1 -o m.flatnet",
          "liar");
      check_refused_quickly(shell, "predict line.flatnet liar", "liar");
    }
  }
  for (const std::string& length :
       {std::string("\xff\xff\xff\xff\xff\xff\xff\x7f"), std::string("\0\0\0\x04\0\0\0\0", 8)}) {
    shell.write("liar", length + shell.read("line.flatnet").substr(8));
    check_refused_quickly(shell, "inspect liar", "cannot load");
  }
  Archive archive = parse_archive(shell.read("line.flatnet"));
  archive.metadata["input"] = "[16000,1,1]";
  archive.metadata["layers"] =
      R"([{"kind":"input","sources":[]},{"kind":"dense","bias":true,"parameters":{},"sources":[0],"units":16000,"activation":"relu"}])";
  write_archive(archive, shell / "liar");
  check_refused_quickly(shell, "inspect liar", "weights");
}

TEST_CASE("an array's place and size are whole numbers") {
  const Folder folder;
  save(line_network(), folder / "line.flatnet");
  const std::string whole = folder.read("line.flatnet");
  const std::size_t data = whole.size() - 2 * sizeof(float);
  // The checksum does not cover these.
  for (const auto& [sound, damaged] :
       {std::pair("[2]", "[1e67]"), std::pair("[2]", "[2.5]"), std::pair("[0,8]", "[0,-8]")}) {
    std::string header = whole.substr(8, data - 8);
    header.replace(header.rfind(sound), std::string_view(sound).size(), damaged);
    folder.write("odd", with_length(header) + whole.substr(data));
    check_error([&] { load(folder / "odd"); }, {"where a count belongs"});
  }
}

TEST_CASE("a model's description costs no more than its length") {
  const Shell shell;
  const auto list_of = [](const std::string& entry, std::size_t count) {
    std::string list = "[" + entry;
    for (std::size_t i = 1; i < count; ++i) list.append(",").append(entry);
    return list + "]";
  };
  shell.write("long", with_length(R"({"a":)" + list_of("0", 100000) + "}"));
  check_refused_quickly(shell, "inspect long", "more than 65536 values");

  save(line_network(), shell / "line.flatnet");
  Archive archive = parse_archive(shell.read("line.flatnet"));
  archive.metadata["layers"] = list_of("{}", 300000);
  write_archive(archive, shell / "long");
  check_refused_quickly(shell, "inspect long", "damaged");
  // Valid pools over long rows, and then the weights do not fit.
  archive.metadata["input"] = "[1,1,50000000]";
  archive.metadata["layers"] = R"([{"kind":"input","sources":[]})";
  for (const char* source : {"0", "1", "2", "3"}) {
    archive.metadata["layers"] += std::string(R"(,{"kind":"max_pool","sources":[)") + source +
                                  R"(],"size":[1,2],"stride":[1,1],"dilation":[1,1],)"
                                  R"("padding":[0,0,0,0],"padding_mode":"given","ceil":false})";
  }
  archive.metadata["layers"] += "]";
  write_archive(archive, shell / "long");
  check_refused_quickly(shell, "inspect long", "0 weights");
}

TEST_CASE("gzip bombs are refused quickly") {
  const Shell shell;
  save(line_network(), shell / "line.flatnet");
  const std::string zero(1, '\0');
  for (const auto& [start, unit] : std::vector<std::pair<std::string, std::string>>{
           {"x\n", "1\n"}, {"x\n1\n", "\n"}, {"x\n", "1"}, {npy_start("1000000000, 1"), zero}}) {
    INFO(start);
    shell.write("bomb", gzip_bomb(shell, start, unit));
    for (const char* command :
         {"train bomb --target 1 -o m.flatnet", "predict line.flatnet bomb -o p.csv", "inspect bomb"})
      check_refused_quickly(shell, command, "500 times its size");
  }
}

TEST_CASE("deep and long formulas are refused quickly") {
  const Shell shell;
  const auto nested = [](const std::string& open, const std::string& close, int depth) {
    std::string formula = "y";
    for (int level = 0; level < depth; ++level) formula.insert(0, open).append(close);
    return formula;
  };
  for (const std::string& formula :
       {nested("(", ")", 2000), nested("-", "", 4000), nested("sin(", ")", 800), nested("y^", "", 2000),
        nested("y?y:", "", 1000), nested("(", ")", 30000)}) {
    shell.write("formula", formula);
    check_refused_quickly(shell,
                          "train boxes.csv --target price -o m.flatnet --loss-formula=\"$(cat formula)\"",
                          formula.size() > 4096 ? "4096" : "64");
  }
}
