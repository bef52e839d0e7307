#include <reelgrad/reelgrad.h>

#include <random>
#include <thread>

#include "onnx/src/graph.h"
#include "tests/support/files.h"
#include "tests/support/op_catalog.h"
#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

rg::nn::Sequential small_onnx_source() {
  using namespace rg::nn;
  rg::manual_seed(0);
  Sequential model{
      Conv2d(2, 3, 3, {.padding = 1}), BatchNorm2d(3), SiLU(), MaxPool2d(2), Flatten(), Linear(12, 2)};
  model(rg::randn({4, 2, 4, 4}));  // moves the running statistics
  model.eval();
  return model;
}

std::filesystem::path exported_for_one(const TempFolder& folder, const rg::nn::Module& model) {
  rg::export_onnx(std::cref(model), rg::zeros({1, 2, 4, 4}), folder / "model.onnx",
                  {.names = model.state_dict(), .dynamic_batch = false});
  return folder / "model.onnx";
}

}  // namespace

TEST_CASE("ONNX import: every exported op comes back with its values") {
  const TempFolder folder;
  const rg::StateDict tensors = catalog_tensors(rg::load(REELGRAD_FIXTURES "/ops.safetensors"), rg::float32);
  for (const CatalogEntry& entry : exportable_ops()) {
    INFO(entry.name);
    const auto op = [&](const rg::Tensor& x) { return entry.op(x, tensors); };
    const rg::Tensor& x = tensors.at(entry.input);
    rg::export_onnx(op, x, folder / "op.onnx", {.names = tensors});
    CHECK(relative_error(rg::import_onnx(folder / "op.onnx")(x), op(x)) < 1e-5);
  }
}

TEST_CASE("ONNX import: a model trains like the one that it was exported from") {
  const TempFolder folder;
  rg::nn::Sequential source = small_onnx_source();
  rg::OnnxModel imported = rg::import_onnx(exported_for_one(folder, source));
  CHECK_FALSE(imported.is_training());
  CHECK(imported.layers() == std::vector<std::vector<std::string>>{
                                 {"0.weight", "0.bias"}, {"1.weight", "1.bias"}, {"5.weight", "5.bias"}});
  CHECK(imported.description().inputs[0].shape == std::vector<std::int64_t>{1, 2, 4, 4});

  const rg::Tensor x = rg::randn({5, 2, 4, 4});
  for (rg::nn::Module* model : std::initializer_list<rg::nn::Module*>{&source, &imported}) {
    model->train();
    rg::sum(rg::pow((*model)(x), 2)).backward();
    rg::optim::SGD(model->parameters(), {.lr = 0.1}).step();
  }
  for (const auto& entry : imported.state_dict()) {
    INFO(entry.first);
    // The file has the momentum and the epsilon as float32.
    CHECK(relative_error(entry.second, source.state_dict().at(entry.first)) < 1e-5);
  }

  imported.freeze("1.");
  const rg::Tensor statistics = imported.state_dict().at("1.running_mean").clone();
  imported(x);
  CHECK(same_bits(imported.state_dict().at("1.running_mean"), statistics));
  check_error([&] { imported.freeze("fc"); }, {"no parameter", "fc"});
  check_error([&] { imported(rg::zeros({1, 3, 4, 4})); }, {"ONNX node Conv", "[1, 3, 4, 4]"});
}

TEST_CASE("ONNX import: it has second derivatives, and threads may share it") {
  const TempFolder folder;
  rg::OnnxModel model = rg::import_onnx(exported_for_one(folder, small_onnx_source()));
  const rg::Tensor x = rg::randn({3, 2, 4, 4});
  std::vector<rg::Tensor> results(3);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (rg::Tensor& result : results) threads.emplace_back([&] { result = model(x).clone(); });
  }
  for (const rg::Tensor& result : results) CHECK(same_bits(result, model(x)));
  model.to(rg::float64);
  rg::autograd::gradgradcheck([&](const std::vector<rg::Tensor>& in) { return model(in[0]); },
                              {rg::randn({2, 2, 4, 4}, {.dtype = rg::float64, .requires_grad = true})});
}

TEST_CASE("ONNX import: several inputs and outputs, and inner values") {
  const TempFolder folder;
  const auto model = [](const std::vector<rg::Tensor>& in) {
    return std::vector{rg::relu(in[0] + in[1]), in[0] * 2};
  };
  rg::export_onnx_many(model, {rg::zeros({1, 3}), rg::zeros({3})}, folder / "two.onnx",
                       {.input_names = {"x", "shift"}, .output_names = {"y"}});
  const rg::OnnxModel imported = rg::import_onnx(folder / "two.onnx");
  const std::vector<rg::Tensor> inputs = {rg::randn({4, 3}), rg::randn({3})};
  CHECK(imported.description().outputs[1].name == "output_1");
  for (const int i : {0, 1}) CHECK(same_bits(imported.run(inputs)[i], model(inputs)[i]));
  CHECK(same_bits(imported.run(inputs, {imported.value_names()[0]})[0], inputs[0] + inputs[1]));
  check_error([&] { imported(inputs[0]); }, {"2 inputs and 2 outputs"});
  check_error([&] { imported.run({inputs[0], inputs[0]}); }, {"\"shift\" must have 1 dimensions"});
}

TEST_CASE("ONNX import: a damaged file is refused, or else runs or says why not") {
  const TempFolder folder;
  const std::string whole = read_file(exported_for_one(folder, small_onnx_source()));
  CHECK(rg::is_onnx_file(folder / "model.onnx"));
  for (std::size_t size = 0; size < whole.size(); size += 7)
    CHECK_THROWS_AS(rg::import_onnx(folder.write("cut.onnx", whole.substr(0, size))), rg::FileError);

  std::mt19937 random(whole.size());
  int refused = 0;
  for (int attempt = 0; attempt < 400; ++attempt) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random() % 32);
    try {
      rg::OnnxModel(rg::detail::onnx::read_graph(bytes, {})).run({rg::zeros({2, 2, 4, 4})});
    } catch (const rg::ArgumentError&) {
      ++refused;
    }
  }
  CHECK(refused > 100);
}
