#include <reelgrad/io/safetensors.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>

#include "core/src/tensor_impl.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

using namespace std::string_literals;

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data;
}

std::string one_tensor(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"w":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}";
}

TEST_CASE("tensors and metadata survive a round trip") {
  const TempFolder folder;
  const StateDict saved = {{"bytes", randint(0, 256, {3}, {.dtype = uint8})},
                           {"count", full({}, 7, {.dtype = int64})},
                           {"empty", zeros({0, 4})},
                           {"transposed", detail::raw_view(randn({2, 3}), {3, 2}, {1, 3})},
                           {"веса \"x\"", randn({5}, {.dtype = float64})}};
  const Metadata written = {{"note", "line\n猫 [[[[[[[[[[[[[[[[[[[[\\"}};
  save(saved, folder / "new/folder/m.safetensors", written);

  Metadata read;
  const StateDict loaded = load(folder / "new/folder/m.safetensors", read);
  CHECK(read == written);
  REQUIRE(loaded.size() == saved.size());
  for (const auto& [name, tensor] : saved) CHECK(same_bits(loaded.at(name), tensor));
}

TEST_CASE("narrow types are widened, at any alignment") {
  const TempFolder folder;
  for (int spaces = 0; spaces < 8; ++spaces) {
    const auto values = [&](const std::string& dtype, int count, const std::string& data) {
      const std::string header =
          one_tensor(dtype, "[" + std::to_string(count) + "]", "[0," + std::to_string(data.size()) + "]");
      const auto path = folder.write("w", safetensors_bytes(header + std::string(spaces, ' '), data));
      return load(path).at("w").to_vector<double>();
    };
    CHECK(values("F16", 5, "\x00\x3c\x00\xc1\x01\x00\xff\x7b\x00\x7c"s) ==
          std::vector<double>{1, -2.5, 0x1p-24, 65504, INFINITY});
    CHECK(values("BF16", 2, "\x80\x3f\x20\xc0"s) == std::vector<double>{1, -2.5});
    CHECK(values("F64", 1, "\0\0\0\0\0\0\x04\xc0"s) == std::vector<double>{-2.5});
    CHECK(values("I32", 2, "\xfe\xff\xff\xff\0\1\0\0"s) == std::vector<double>{-2, 256});
  }
}

TEST_CASE("a damaged safetensors file is an error that names the cause") {
  const TempFolder folder;
  const auto refused = [&](const std::string& bytes, std::string_view cause) {
    check_error([&] { load(folder.write("bad.safetensors", bytes)); }, {"bad.safetensors", cause});
  };
  const std::string four(4, '\0');
  refused("", "truncated");
  refused("PK\3\4 and the rest", "torch.save");
  refused("\x08\x08\x12\x07pytorch", "but an ONNX model");
  refused("<!DOCTYPE html>", "a web page");
  refused(
      safetensors_bytes(R"({"w":{"dtype":"U64","shape":[],"data_offsets":[0,8]}})", std::string(8, '\xff')),
      "U64");
  refused("version https://", "Git LFS");
  refused("some text, not tensors", "not a safetensors file");
  refused(safetensors_bytes("{\"w\":", ""), "not valid JSON");
  refused(safetensors_bytes("[]", ""), "not a JSON object");
  refused(safetensors_bytes(std::string(100000, '['), ""), "nested");
  refused(safetensors_bytes(R"({"w":3})", ""), "no dtype");
  refused(safetensors_bytes(R"({"__metadata__":{"a":1}})", ""), "not a string");
  refused(safetensors_bytes(one_tensor("F8_E4M3", "[4]", "[0,4]"), four), "F8_E4M3");
  refused(safetensors_bytes(one_tensor("F32", "[2]", "[0,4]"), four), "F32 [2]");
  refused(safetensors_bytes(one_tensor("F32", "[-1]", "[0,4]"), four), "-1");
  refused(safetensors_bytes(one_tensor("F32", "[0,4294967296,4294967296]", "[0,0]"), ""), "does not fit");
  refused(safetensors_bytes(one_tensor("F32", "[1000000000000]", "[0,4000000000000]"), four), "truncated");
  refused(safetensors_bytes(one_tensor("F32", "[1]", "[4,8]"), four + four), "starts at byte 4");
  refused(safetensors_bytes(one_tensor("F32", "[1]", "[0,4]"), four + four), "4 bytes after");
  check_error([&] { load(folder / "absent"); }, {"absent", "No such file"});
  check_error([&] { load(folder.path()); }, {"a folder"});

  save({{"w", ones({3})}}, folder / "whole");
  const std::string whole = read_file(folder / "whole");
  for (size_t size = 0; size < whole.size(); ++size) refused(whole.substr(0, size), "truncated");
}

TEST_CASE("a save that fails leaves the old file and nothing else") {
  const TempFolder folder;
  save({{"w", ones({3})}}, folder / "m");
  const std::string before = read_file(folder / "m");

  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  CHECK_THROWS_AS(save({{"w", ones({1000})}}, folder / "m"), FileError);
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  check_error([&] { save({{"w", Tensor()}}, folder / "m"); }, {"\"w\" is undefined"});
  check_error([&] { save({{"\xff", ones({1})}}, folder / "m"); }, {"UTF-8"});
  check_error([&] { save({}, folder.path()); }, {"not a regular file"});
  CHECK(read_file(folder / "m") == before);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("saving through a link keeps the link") {
  const TempFolder folder;
  std::filesystem::create_symlink(folder.write("real", "old"), folder / "link");
  save({{"w", ones({3})}}, folder / "link");
  CHECK(std::filesystem::is_symlink(folder / "link"));
  CHECK(load(folder / "real").contains("w"));
}

}  // namespace
}  // namespace reelgrad::testing
