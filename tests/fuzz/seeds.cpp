// Writes valid files for the fuzzers to start from. Usage: fuzz_seeds FOLDER

#include <reelgrad/reelgrad.h>
#include <zlib.h>

#include "io/src/file.h"
#include "onnx/src/graph.h"
#include "tests/support/pictures/pictures.h"

namespace rg = reelgrad;
using namespace std::string_literals;
using namespace rg::testing;

namespace {

void write_onnx_seeds(const std::filesystem::path& folder) {
  using namespace rg::nn;
  Sequential model{Conv2d(1, 2, 2), BatchNorm2d(2), GELU(), MaxPool2d(2), Flatten(), Linear(2, 2)};
  model.eval();
  rg::export_onnx(std::cref(model), rg::zeros({1, 1, 3, 3}), folder / "layers",
                  {.names = model.state_dict()});

  // Import computes nodes that read only constants.
  using rg::detail::onnx::Attribute;
  rg::detail::onnx::Graph graph;
  graph.inputs = {{"x"}};
  graph.outputs = {{"y"}};
  graph.initializers = {{"sizes", rg::arange(2) + 2}, {"zero", rg::arange(1)}, {"one", rg::arange(1) + 1}};
  graph.nodes = {{"ConstantOfShape", {"sizes"}, {"a"}, {Attribute("value", rg::ones({1}))}},
                 {"Transpose", {"a"}, {"b"}, {{"perm", rg::Shape{1, 0}}}},
                 {"Reshape", {"b", "sizes"}, {"c"}},
                 {"Slice", {"c", "zero", "one", "one", "one"}, {"d"}},
                 {"Gather", {"d", "one"}, {"e"}},
                 {"Concat", {"d", "e"}, {"f"}, {{"axis", std::int64_t{0}}}},
                 {"Unsqueeze", {"f", "zero"}, {"g"}},
                 {"Cast", {"g"}, {"h"}, {{"to", std::int64_t{7}}}},
                 {"Div", {"h", "sizes"}, {"i"}},
                 {"Add", {"x", "i"}, {"y"}}};
  rg::detail::write_file(folder / "constants", write_graph(graph));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::filesystem::path folder = argv[1];
  const auto write = [&](const std::string& name, const std::string& bytes) {
    rg::detail::write_file(folder / name, bytes);
  };

  rg::save({{"w", rg::ones({2, 1})}, {"n", rg::arange(1)}}, folder / "safetensors/plain", {{"key", "value"}});
  write("safetensors/half",
        "\x36\0\0\0\0\0\0\0"s + R"({"w":{"dtype":"F16","shape":[1],"data_offsets":[0,2]}})" + "ab");

  write_onnx_seeds(folder / "onnx");

  const std::string idx = "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2abcd"s;
  write("idx/images", idx);
  write("idx/labels", "\0\0\x0b\1\0\0\0\1\0\7"s);
  gzFile packed = gzopen((folder / "idx/packed").c_str(), "wb");
  gzwrite(packed, idx.data(), idx.size());
  gzclose(packed);

  const auto npy = [](const std::string& header, const std::string& values) {
    return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + values;
  };
  write("npy/images", npy("{'descr':'<f2','fortran_order':True,'shape':(1,2,1,3)}", "abcdefghijkl"));
  write("npy/labels", npy("{'descr':'|u1','fortran_order':False,'shape':(1,2)}", "\0\1"s));

  write("cifar/records", std::string(2 * 3073, '\1'));

  write("image/alpha",
        png_bytes(plain_picture(3, 2, {1, 2, 3, 4}), {.channels = 4, .interlaced = true, .orientation = 7}));
  write("image/palette", png_bytes(plain_picture(3, 2, {0}), {.palette = {1, 2, 3}, .palette_alpha = {9}}));
  write("image/turned", jpeg_bytes(plain_picture(9, 5, {1, 2, 3}), {.progressive = true, .orientation = 6}));
  write("image/cmyk", jpeg_bytes(plain_picture(9, 5, {1, 2, 3, 4}), {.channels = 4}));
}
