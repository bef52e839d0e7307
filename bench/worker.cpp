// reelgrad's side of the benchmark. Each line of input is a JSON command, and each line of output its answer:
//   describe                       the library, instruction set and BLAS
//   load {layers, folder, threads} builds the model, and reads its weights and batch from the folder
//   step                           one training step; its loss
//   train {seconds}                the time of each training step in about that long
//   infer {seconds}                the same for evaluating one image
//   profile {imagined_threads}     the time of one training step, and the rows of its `Profiler`
//   limits {threads}               the machine's multiply-add peak and memory bandwidth

#include <reelgrad/reelgrad.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "bench/machine_limits.h"

namespace rg = reelgrad;
namespace nn = reelgrad::nn;
using nlohmann::json;
using std::int64_t;

namespace {

nn::Sequential build(const json& layers);

struct Residual : nn::Module {
  explicit Residual(const json& spec)
      : body(register_module("body", build(spec["body"]))),
        skip(register_module("skip", build(spec["skip"]))) {}
  rg::Tensor forward(const rg::Tensor& x) const override { return rg::relu(body(x) + skip(x)); }

  nn::Sequential& body;
  nn::Sequential& skip;
};

nn::AnyModule build_layer(const json& spec) {
  const std::string type = spec["type"];
  const auto size = [&](const char* key) { return spec.at(key).get<int64_t>(); };
  if (type == "conv") {
    return nn::Conv2d(size("in"), size("out"), size("kernel"),
                      {.stride = size("stride"),
                       .padding = size("padding"),
                       .groups = size("groups"),
                       .bias = spec["bias"]});
  }
  if (type == "batch_norm") return nn::BatchNorm2d(size("channels"));
  if (type == "relu") return nn::ReLU();
  if (type == "max_pool")
    return nn::MaxPool2d(size("kernel"), {.stride = size("stride"), .padding = size("padding")});
  if (type == "avg_pool")
    return nn::AvgPool2d(size("kernel"), {.stride = size("stride"), .padding = size("padding")});
  if (type == "global_pool") return nn::AdaptiveAvgPool2d(1);
  if (type == "flatten") return nn::Flatten();
  if (type == "linear") return nn::Linear(size("in"), size("out"));
  if (type == "residual") return Residual(spec);
  throw rg::ArgumentError("unknown layer type " + type);
}

nn::Sequential build(const json& layers) {
  nn::Sequential model;
  for (const json& spec : layers) model.append(build_layer(spec));
  return model;
}

double seconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The time of each call in about `seconds`, by the rule of serving.py.
std::vector<double> timed(const std::function<void()>& action, double seconds) {
  constexpr double too_long_to_feel_cold_caches = 0.05;
  std::vector<double> times;
  if (const double first = seconds_of(action); first > too_long_to_feel_cold_caches) {
    times.push_back(first);
    seconds -= first;
  }
  while (times.empty() || seconds > 0) seconds -= times.emplace_back(seconds_of(action));
  return times;
}

class Training {
 public:
  Training(const json& layers, const std::filesystem::path& folder)
      : model_(build(layers)),
        batch_(rg::load(folder / "batch.safetensors")),
        sgd_(model_.parameters(), {.lr = 0.01, .momentum = 0.9}) {
    model_.load_state_dict(rg::load(folder / "weights.safetensors"));
  }

  double step() {
    sgd_.zero_grad();
    const rg::Tensor loss = rg::cross_entropy(model_(batch_["images"]), batch_["labels"]);
    loss.backward();
    sgd_.step();
    return loss.item();
  }

  std::vector<double> train(double seconds) {
    return timed([&] { step(); }, seconds);
  }

  std::vector<double> infer(double seconds) {
    const auto guard = rg::no_grad();
    const rg::Tensor image = batch_["images"].slice(0, 0, 1);
    model_.eval();
    std::vector<double> times = timed([&] { model_(image); }, seconds);
    model_.train();
    return times;
  }

  json profile(int imagined_threads) {
    const rg::Profiler profiler = imagined_threads > 0 ? rg::Profiler(imagined_threads) : rg::Profiler();
    const double seconds = seconds_of([&] { step(); });
    json rows = json::array();
    for (const auto& row : profiler.rows()) {
      rows.push_back({row.op, row.shapes, row.calls, row.seconds, row.flops, row.bytes, row.loops, row.tasks,
                      row.saved_seconds});
    }
    return {seconds, rows};
  }

 private:
  nn::Sequential model_;
  rg::StateDict batch_;
  rg::optim::SGD sgd_;
};

json answer(const json& request, std::unique_ptr<Training>& training) {
  const std::string command = request["command"];
  if (command == "describe") {
    return "reelgrad " + std::string(rg::version()) + " on " + rg::to_string(rg::active_isa()) + " with " +
           rg::blas_info();
  }
  if (command == "load") {
    rg::set_num_threads(request["threads"]);
    training = std::make_unique<Training>(request["layers"], request["folder"].get<std::string>());
    rg::empty_cache();  // or training would get the memory of the file's tensors for free
    return nullptr;
  }
  if (command == "limits") {
    rg::set_num_threads(request["threads"]);
    return {{"flops", rg::bench::peak_flops()}, {"bytes", rg::bench::memory_bandwidth()}};
  }
  if (!training) throw rg::ArgumentError(command + " came before load");
  if (command == "step") return training->step();
  if (command == "train") return training->train(request["seconds"]);
  if (command == "infer") return training->infer(request["seconds"]);
  if (command == "profile") return training->profile(request["imagined_threads"]);
  throw rg::ArgumentError("unknown command " + command);
}

}  // namespace

int main() try {
  std::unique_ptr<Training> training;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << answer(json::parse(line), training) << '\n' << std::flush;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
