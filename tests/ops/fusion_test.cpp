#include <fmt/ranges.h>
#include <reelgrad/reelgrad.h>

#include <cmath>
#include <thread>

#include "autograd/src/trace.h"
#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;

namespace {

class FusionSetting {
 public:
  explicit FusionSetting(bool enabled) { rg::set_fusion_enabled(enabled); }
  ~FusionSetting() { rg::set_fusion_enabled(before_); }
  FusionSetting(const FusionSetting&) = delete;
  FusionSetting& operator=(const FusionSetting&) = delete;

 private:
  bool before_ = rg::is_fusion_enabled();
};

/// Functional layers, which draw their parameters the first time through a network.
struct DrawnLayers {
  Tensor parameter(const rg::Shape& shape, double scale, double shift = 0) {
    if (next == parameters.size()) parameters.push_back((rg::randn(shape) * scale + shift).requires_grad_());
    return parameters[next++];
  }
  Tensor conv(const Tensor& x, int64_t out, int64_t kernel, int64_t groups = 1, int64_t stride = 1) {
    const int64_t in = x.size(1) / groups;
    return conv2d(x, parameter({out, in, kernel, kernel}, 1 / std::sqrt(in * kernel * kernel)), {},
                  {.stride = stride, .padding = kernel / 2, .groups = groups});
  }
  Tensor norm(const Tensor& x) {
    const rg::Shape channels = {x.size(1)};
    const Tensor scale = parameter(channels, 1), shift = parameter(channels, 0.5);
    return batch_norm(x, rg::full(channels, 0.25), rg::full(channels, 1.5), scale, shift,
                      {.training = training});
  }

  bool training = true;
  std::vector<Tensor> parameters = {};
  std::size_t next = 0;
};

using FusedNetwork = std::function<Tensor(DrawnLayers&, const Tensor&)>;

Tensor residual_block(DrawnLayers& f, const Tensor& x) {
  const Tensor hidden = relu(f.norm(f.conv(x, x.size(1), 3)));
  return relu(f.norm(f.conv(hidden, x.size(1), 3)) + x);
}

Tensor inverted_residual_block(DrawnLayers& f, const Tensor& x) {
  const int64_t wide = 4 * x.size(1);
  const Tensor expanded = rg::relu6(f.norm(f.conv(x, wide, 1)));
  const Tensor filtered = silu(f.norm(f.conv(expanded, wide, 3, wide)));
  return x + f.norm(f.conv(filtered, x.size(1), 1));
}

/// The output, and its first and second derivatives.
std::vector<Tensor> all_results(const FusedNetwork& network, const rg::Shape& shape, bool fused,
                                bool training) {
  const FusionSetting setting(fused);
  rg::manual_seed(0);
  DrawnLayers layers = {training};
  const Tensor x = rg::randn(shape, {.requires_grad = true}), output = network(layers, x);
  std::vector<Tensor> inputs = layers.parameters;
  inputs.push_back(x);
  const Tensor loss = rg::sum(output * output * rg::randn(output.shape()));

  std::vector<Tensor> results = rg::autograd::grad({loss}, inputs, {.retain_graph = true});
  const Tensor slope = rg::autograd::grad({loss}, {x}, {.create_graph = true})[0];
  for (const Tensor& second : rg::autograd::grad({rg::sum(slope * slope)}, inputs)) results.push_back(second);
  results.push_back(output);
  const auto guard = rg::no_grad();
  layers.next = 0;
  results.push_back(network(layers, x).clone());
  return results;
}

void check_fusion(std::string_view name, const rg::Shape& shape, const FusedNetwork& network) {
  for (const bool training : {true, false}) {
    const std::vector<Tensor> plain = all_results(network, shape, false, training);
    const std::vector<Tensor> fused =
        same_on_any_thread_count([&] { return all_results(network, shape, true, training); });
    for (std::size_t i = 0; i < plain.size(); ++i) {
      INFO(name, ": result ", i, training ? ", training" : ", evaluation");
      CHECK(relative_error(fused[i], plain[i]) < 1e-5);
    }
  }
}

/// The passes over a whole tensor that are not a convolution's own, in alphabetical order.
std::string passes_beside_convolutions(const std::function<void()>& work) {
  const rg::Profiler profiler;
  work();
  std::vector<std::string> passes;
  for (const auto& row : profiler.rows()) {
    if (row.bytes > 0 && !row.op.starts_with("conv2d")) passes.insert(passes.end(), row.calls, row.op);
  }
  std::ranges::sort(passes);
  return fmt::format("{}", fmt::join(passes, ", "));
}

/// What a block keeps for its backward pass, in tensors of its input's size. The output counts.
double tensors_kept_by(const FusedNetwork& block) {
  DrawnLayers layers;
  const Tensor x = rg::randn({4, 16, 16, 16}, {.requires_grad = true});
  block(layers, x).data_ptr();
  layers.next = 0;
  rg::empty_cache();  // or it may hand out larger blocks than were asked for
  const int64_t before = rg::memory_stats().allocated_bytes;
  const Tensor output = block(layers, x);
  output.data_ptr();
  return static_cast<double>(rg::memory_stats().allocated_bytes - before) /
         static_cast<double>(4 * x.numel());
}

}  // namespace

TEST_CASE("fusion changes no value, gradient or second derivative") {
  using F = DrawnLayers&;
  using X = const Tensor&;
  check_fusion("residual", {2, 5, 6, 7}, residual_block);
  check_fusion("inverted residual", {3, 3, 5, 9}, inverted_residual_block);
  check_fusion("projection", {2, 3, 7, 6}, [](F f, X x) {
    const Tensor branch = f.norm(f.conv(x, 4, 3, 1, 2));
    return f.conv(relu(branch + f.norm(f.conv(x, 4, 1, 1, 2))), 2, 1);
  });
  check_fusion("in place", {2, 3, 5, 6}, [](F f, X x) {
    const Tensor y = f.norm(f.conv(x, 3, 3));
    return f.conv(y.add_(x).relu_(), 2, 3);
  });
  check_fusion("squeeze and excite", {3, 4, 5, 5}, [](F f, X x) {
    const Tensor y = rg::hardswish(f.norm(f.conv(x, 4, 5, 4)));
    return f.conv(sigmoid(f.conv(adaptive_avg_pool2d(y, 1), 4, 1)) * y, 3, 1);
  });
  check_fusion("dense", {2, 3, 6, 6}, [](F f, X x) {
    const Tensor joined = rg::cat({x, relu(f.norm(f.conv(x, 2, 3)))}, 1);
    return avg_pool2d(gelu(f.norm(joined)), 2);
  });
  check_fusion("pool last", {2, 3, 7, 6}, [](F f, X x) {
    return max_pool2d(relu(f.norm(f.conv(x, 4, 3))), 3, {.stride = 2, .padding = 1});
  });
  check_fusion("pool first", {2, 3, 6, 6}, [](F f, X x) { return relu(max_pool2d(f.norm(x), 2)); });
  check_fusion("no norm", {2, 2, 8, 8},
               [](F f, X x) { return f.conv(max_pool2d(relu(f.conv(x, 3, 3)), 2), 2, 1); });
  check_fusion("features", {9, 5}, [](F f, X x) { return relu(f.norm(x)); });
  for (const double slope : {0.0, 0.1, 2.0, -0.5}) {
    check_fusion("leaky", {2, 2, 6, 6}, [=](F f, X x) {
      return max_pool2d(leaky_relu(f.conv(leaky_relu(f.norm(x), slope), 3, 3), slope), 2);
    });
  }
}

TEST_CASE("hand-written blocks take few passes over memory") {
  const FusionSetting setting(true);
  // The channels fill the widest vector, or the 3x3 layers would not get the kernel that joins its gradients.
  const Tensor x = rg::randn({2, 16, 12, 12}, {.requires_grad = true});
  const auto passes = [&](const FusedNetwork& block, bool training) {
    DrawnLayers layers = {training};
    const auto network = [&] { return layers.conv(block(layers, x), 8, 1); };
    const Tensor dy = rg::ones_like(network());
    layers.next = 0;
    x.set_grad({});
    return passes_beside_convolutions([&] {
      if (training) return network().backward(dy);
      const auto guard = rg::no_grad();
      block(layers, x).data_ptr();
    });
  };
  on_each_isa([&] {
    CHECK(passes(residual_block, false).empty());
    CHECK(passes(inverted_residual_block, false).empty());
    // In training, the block's output is written once.
    CHECK(passes(residual_block, true) == "batch_norm+add+activation");
    CHECK(passes(inverted_residual_block, true) == "batch_norm+add");
  });
}

TEST_CASE("hand-written blocks keep one tensor for each convolution") {
  const FusionSetting setting(true);
  const int threads = rg::get_num_threads();
  rg::set_num_threads(1);  // or the scratch of a helper would count as kept
  CHECK(tensors_kept_by(residual_block) == doctest::Approx(2 + 1).epsilon(0.01));
  CHECK(tensors_kept_by(inverted_residual_block) == doctest::Approx(4 + 4 + 1 + 1).epsilon(0.01));
  rg::set_num_threads(threads);
}

TEST_CASE("a write between an op and its first reader does not reach the result") {
  rg::manual_seed(1);
  const std::vector<std::function<void(const Tensor&)>> writes = {
      [](const Tensor& t) { t.zero_(); }, [](const Tensor& t) { t.detach().flatten().slice(0, 1).mul_(3); },
      [](const Tensor& t) { *t.mutable_data<float>() = 9; }};
  for (const auto& write : writes) {
    for (std::size_t changed = 0; changed < 5; ++changed) {
      const std::vector<Tensor> in = {rg::randn({2, 3, 4, 4}), rg::randn({3, 3, 1, 1}), rg::randn({3}),
                                      rg::randn({3}), rg::randn({2, 3, 4, 4})};
      const auto compute = [&] {
        return relu(batch_norm(conv2d(in[0], in[1], in[2]), in[3], rg::ones({3}), in[3], in[3]) + in[4]);
      };
      const Tensor expected = compute().clone(), late = compute();
      write(in[changed]);
      CHECK(same_bits(late, expected));
      const Tensor after = compute().clone();
      const FusionSetting unfused(false);
      CHECK(relative_error(after, compute()) < 1e-6);
    }
  }
}

TEST_CASE("memory that can change unseen is read at once") {
  std::vector<float> values(32, 2);
  const Tensor kept = rg::ones({1, 2, 4, 4}), w = rg::ones({2, 2, 1, 1});
  float* pointer = kept.mutable_data<float>();
  const Tensor from_caller = conv2d(rg::from_blob(values.data(), {1, 2, 4, 4}), w),
               from_kept = conv2d(kept, w);
  values[0] = *pointer = 100;
  CHECK(max(from_caller).item() == 4);
  CHECK(max(from_kept).item() == 2);
}

TEST_CASE("threads may share a result that is not written yet") {
  const auto guard = rg::no_grad();
  DrawnLayers layers = {false};
  const Tensor x = rg::randn({2, 4, 8, 8}), expected = residual_block(layers, x).clone();
  for (int round = 0; round < 10; ++round) {
    layers.next = 0;
    const Tensor shared = residual_block(layers, x);
    std::array<Tensor, 3> seen;
    {
      const std::jthread plain([&] { seen[0] = shared.clone(); });
      const std::jthread extending([&] { seen[1] = relu(shared).clone(); });
      const std::jthread pooling([&] { seen[2] = max_pool2d(shared, 1); });
    }
    for (const Tensor& result : seen) CHECK(same_bits(result, expected));
  }
}

TEST_CASE("pooling before ReLU treats ties, zeros, infinities and NaN as the plain order does") {
  const Tensor x =
      rg::tensor({-3.0, -1.0, -1.0, 0.0, 2.0, 2.0, 1.0, NAN, -INFINITY, -INFINITY}).reshape({1, 1, 1, 10});
  x.requires_grad_();
  const auto results = [&](bool fused) {
    const FusionSetting setting(fused);
    const Tensor y = max_pool2d(relu(batch_norm(x, rg::zeros({1}), rg::ones({1}), {}, {})), {1, 2});
    return std::pair(y, rg::autograd::grad({rg::sum(y)}, {x})[0]);
  };
  const auto fused = results(true), plain = results(false);
  CHECK(relative_error(fused.first, plain.first) == 0);
  CHECK(relative_error(fused.second, plain.second) == 0);
}

TEST_CASE("a trace sees the ops as they were written") {
  DrawnLayers layers = {false};
  const Tensor x = rg::randn({2, 3, 4, 4});
  residual_block(layers, x);
  layers.next = 0;
  const rg::detail::Trace trace;
  residual_block(layers, x);
  std::string names;
  for (const auto& traced : trace.ops) names += traced.op.name + " ";
  CHECK(names == "conv2d batch_norm relu conv2d batch_norm add relu ");
}
