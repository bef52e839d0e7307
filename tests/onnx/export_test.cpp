// With REELGRAD_ONNX_SAMPLES set to a folder, the models and their expected results are also left there, for
// check_onnx.py to run in ONNX Runtime.

#include <reelgrad/reelgrad.h>

#include <cstdlib>
#include <protozero/pbf_reader.hpp>
#include <set>

#include "tests/support/files.h"
#include "tests/support/op_catalog.h"
#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

using OnnxModel = std::function<rg::Tensor(const rg::Tensor&)>;
using Texts = std::vector<std::string>;

/// Each string or nested message in field `number` of a protobuf message.
Texts proto_fields(const std::string& message, std::uint32_t number) {
  Texts found;
  for (protozero::pbf_reader reader(message); reader.next(number);) found.push_back(reader.get_string());
  return found;
}

struct OnnxFile {
  std::string graph;
  Texts nodes;
  Texts op_types;
  std::set<std::string> initializers;
};

/// Also checks that each value is made once, and before it is read.
OnnxFile read_onnx(const std::filesystem::path& path) {
  OnnxFile file;
  file.graph = proto_fields(read_file(path), 7).at(0);
  file.nodes = proto_fields(file.graph, 1);
  std::set<std::string> known = {"", proto_fields(proto_fields(file.graph, 11).at(0), 1).at(0)};
  for (const std::string& tensor : proto_fields(file.graph, 5)) {
    const std::string name = proto_fields(tensor, 8).at(0);
    CHECK(known.insert(name).second);
    file.initializers.insert(name);
  }
  for (const std::string& node : file.nodes) {
    for (const std::string& input : proto_fields(node, 1)) CHECK(known.contains(input));
    for (const std::string& output : proto_fields(node, 2)) CHECK(known.insert(output).second);
    file.op_types.push_back(proto_fields(node, 4).at(0));
  }
  CHECK(known.contains(proto_fields(proto_fields(file.graph, 12).at(0), 1).at(0)));
  return file;
}

OnnxFile export_sample(const std::string& name, const OnnxModel& model, const rg::Tensor& example,
                       const rg::OnnxOptions& options = {}) {
  INFO(name);
  const TempFolder temporary;
  const char* samples = std::getenv("REELGRAD_ONNX_SAMPLES");
  const std::filesystem::path folder = samples != nullptr ? samples : temporary.path();
  rg::export_onnx(model, example, folder / (name + ".onnx"), options);
  if (samples != nullptr) {
    rg::StateDict results = {{"input.example", example}, {"output.example", model(example)}};
    for (const std::int64_t batch : {1, 7}) {
      if (!options.dynamic_batch) break;
      rg::Shape shape = example.shape();
      shape[0] = batch;
      const rg::Tensor input =
          (rg::randn(shape) * (example.dtype() == rg::uint8 ? 50 : 1)).to(example.dtype());
      results["input." + std::to_string(batch)] = input;
      results["output." + std::to_string(batch)] = model(input);
    }
    rg::save(results, folder / (name + ".safetensors"));
  }
  return read_onnx(folder / (name + ".onnx"));
}

rg::Tensor no_gradient_function(const char* name, const rg::Tensor& input, const rg::Tensor& output) {
  return rg::autograd::record({.name = name, .inputs = {input}}, output, nullptr);
}

}  // namespace

TEST_CASE("ONNX: every op of inference is exported as a well-formed graph") {
  const rg::StateDict tensors = catalog_tensors(rg::load(REELGRAD_FIXTURES "/ops.safetensors"), rg::float32);
  for (const CatalogEntry& entry : exportable_ops()) {
    const auto model = [&](const rg::Tensor& x) { return entry.op(x, tensors); };
    CHECK(export_sample(entry.name, model, tensors.at(entry.input), {.names = tensors}).nodes.size() > 1);
  }
}

TEST_CASE("ONNX: the ready-made models keep their state-dict keys") {
  rg::manual_seed(0);
  for (const std::string& name : rg::nn::model_names()) {
    if (name == "resnet34" || name == "resnet50") continue;  // large, and made of the layers of resnet18
    rg::nn::Sequential model = rg::nn::make_model(name, {3, 32, 32}, 7);
    model(rg::randn({2, 3, 32, 32}));  // moves the running statistics
    model.eval();
    const OnnxFile file = export_sample("model_" + name, std::cref(model), rg::randn({1, 3, 32, 32}),
                                        {.names = model.state_dict()});
    for (const auto& entry : model.state_dict()) {
      CHECK(file.initializers.contains(entry.first) != entry.first.ends_with("num_batches_tracked"));
    }
  }
}

TEST_CASE("ONNX: batch-norm momentum weighs the other side") {
  const auto model = [](const rg::Tensor& x) { return batch_norm(x, rg::zeros({3}), rg::ones({3})); };
  const OnnxFile file = export_sample("momentum", model, rg::randn({2, 3}));
  const auto node = std::find(file.op_types.begin(), file.op_types.end(), "BatchNormalization");
  const std::string attribute = proto_fields(file.nodes.at(node - file.op_types.begin()), 5).at(1);
  CHECK(proto_fields(attribute, 1) == Texts{"momentum"});
  protozero::pbf_reader reader(attribute);
  REQUIRE(reader.next(2));
  CHECK(reader.get_float() == 0.9F);
}

TEST_CASE("ONNX: sizes, numbers and fills that follow the batch are computed in the file") {
  const auto model = [](const rg::Tensor& x) {
    const std::int64_t n = x.size(0);
    rg::Tensor y = rg::cat({x / 255, rg::ones({n, 2})}, 1).reshape({2 * n, 3});
    y += rg::zeros({3}).expand({2 * n, 3});
    return y.slice(0, 0, n) / n;
  };
  const rg::Tensor example = rg::randint(0, 256, {1, 4}, {.dtype = rg::uint8});
  const OnnxFile dynamic = export_sample("batch_dynamic", model, example);
  CHECK(std::count(dynamic.op_types.begin(), dynamic.op_types.end(), "Shape") == 1);
  CHECK(proto_fields(dynamic.graph, 12).at(0).find("batch") != std::string::npos);
  const OnnxFile fixed = export_sample("batch_fixed", model, example, {.dynamic_batch = false});
  CHECK(std::count(fixed.op_types.begin(), fixed.op_types.end(), "Shape") == 0);
}

TEST_CASE("ONNX: a custom function is the ops that computed it, and unused ops are left out") {
  const auto model = [](const rg::Tensor& x) {
    dropout(x);
    return no_gradient_function("relu", x, tanh(x * x));
  };
  CHECK(export_sample("custom", model, rg::randn({2, 3})).op_types == Texts{"Mul", "Tanh", "Identity"});
}

TEST_CASE("ONNX: what cannot be exported is named, and the old file stays") {
  const TempFolder folder;
  const std::filesystem::path path = folder.write("model.onnx", "old");
  const auto refuses = [&](const OnnxModel& model, std::initializer_list<std::string_view> parts) {
    check_error([&] { rg::export_onnx(model, rg::randn({1, 3}), path); }, parts);
  };
  using rg::Tensor;
  refuses([](const Tensor& x) { return dropout(x); }, {"dropout", "evaluation mode"});
  refuses([](const Tensor& x) { return cross_entropy(x, argmax(x, 1)); }, {"nll_loss", "cannot be exported"});
  refuses([](const Tensor& x) { return no_gradient_function("mine", x, rg::ones_like(x)); },
          {"mine", "cannot be exported"});
  refuses([](const Tensor& x) { return rg::nonzero(x); }, {"nonzero", "depends on the values"});
  refuses([](const Tensor& x) { return x * max(x).item(); }, {"input 1 of mul", "no op computed it"});
  refuses([](const Tensor& x) { return x.size(0) > 2 ? relu(x) : x; }, {"other ops", "dynamic_batch"});
  refuses([](const Tensor& x) { return x.slice(0, 0, x.size(0) / 2); }, {"slice", "depends on the batch"});

  const rg::nn::BatchNorm1d training(3);
  check_error(
      [&] {
        rg::export_onnx(std::cref(training), rg::randn({1, 3}), path, {.names = training.state_dict()});
      },
      {"batch_norm", "evaluation mode"});
  CHECK(same_bits(training.state_dict().at("running_mean"), rg::zeros({3})));
  CHECK(read_file(path) == "old");
}
