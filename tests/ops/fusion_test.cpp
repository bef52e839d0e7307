#include <fmt/ranges.h>
#include <reelgrad/reelgrad.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "autograd/src/trace.h"
#include "core/src/tensor_impl.h"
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
    if (row.bytes > 0 && !row.op.starts_with("conv2d") && !row.op.starts_with("conversion"))
      passes.insert(passes.end(), row.calls, row.op);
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
  check_fusion("whole blocks joined", {2, 16, 4, 5}, [](F f, X x) {
    const Tensor first = f.conv(x, 16, 1), second = f.conv(relu(f.norm(first)), 16, 3);
    const Tensor third = f.conv(relu(f.norm(rg::cat({first, second}, 1))), 5, 3);
    return f.conv(relu(f.norm(rg::cat({first, second, third}, 1))), 3, 1);
  });
  check_fusion("shuffle", {3, 3, 4, 5}, [](F f, X x) {
    Tensor y = f.conv(x, 22, 1);
    for (int unit = 0; unit < 2; ++unit) {
      const std::vector<Tensor> halves = y.chunk(2, 1);
      y = rg::cat({halves[0], relu(f.norm(f.conv(halves[1], 11, 3, 11)))}, 1);
      y = y.view({3, 2, 11, 4, 5}).transpose(1, 2).contiguous().view({3, 22, 4, 5});
    }
    return rg::mean(y, {2, 3}) + rg::sum(y.slice(1, 1, 22, 3));
  });
  check_fusion("layers on each pixel", {2, 3, 5, 4}, [](F f, X x) {
    const Tensor y = f.conv(x, 19, 1), pixels = f.conv(y, 19, 5, 19).permute({0, 2, 3, 1});
    const Tensor normal = rg::layer_norm(pixels, {19}, f.parameter({19}, 1), f.parameter({19}, 1));
    const Tensor hidden = gelu(rg::linear(normal, f.parameter({35, 19}, 0.2), f.parameter({35}, 1)));
    const Tensor branch = rg::linear(hidden, f.parameter({19, 35}, 0.2)).permute({0, 3, 1, 2});
    return y + f.parameter({19, 1, 1}, 1) * branch * f.parameter({2, 1, 1, 1}, 1);
  });
  check_fusion("up and down", {2, 3, 6, 5}, [](F f, X x) {
    const Tensor y = relu(f.norm(f.conv(x, 18, 3)));
    const Tensor smooth = interpolate(avg_pool2d(y, 3, {.stride = 2, .padding = 1}),
                                      {.size = {6, 5}, .mode = rg::InterpolateMode::bilinear});
    const Tensor grown =
        conv_transpose2d(smooth + y, f.parameter({18, 18, 2, 2}, 0.2), f.parameter({18}, 1), {.stride = 2});
    return f.conv(rg::cat({grown, interpolate(y, {.size = {12, 10}})}, 1), 2, 1);
  });
  check_fusion("other functions", {2, 3, 4, 5}, [](F f, X x) {
    const Tensor y = f.conv(x, 18, 3);
    return f.conv(rg::mish(y) * sigmoid(y) - 0.5 * rg::elu(f.norm(y)), 2, 1);
  });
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
  const Tensor pictures = rg::randn({2, 3, 12, 12}), stem = rg::randn({16, 3, 1, 1}, {.requires_grad = true});
  const auto passes = [&](const FusedNetwork& block, bool training) {
    const Tensor x = conv2d(pictures, stem);
    DrawnLayers layers = {training};
    const auto network = [&] { return layers.conv(block(layers, x), 8, 1); };
    const Tensor dy = rg::ones_like(network());
    layers.next = 0;
    stem.set_grad({});
    return passes_beside_convolutions([&] {
      if (training) return network().backward(dy);
      const auto guard = rg::no_grad();
      block(layers, x).data_ptr();
    });
  };
  on_each_isa([&] {
    CHECK(passes(residual_block, false).empty());
    // A layer that narrows does not wait, and the pass over its small result is the one that writes planes.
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
      const Tensor expected = compute(), late = compute();
      expected.data_ptr();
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

TEST_CASE("pooling in the lanes treats ties, zeros, infinities and NaN as plain pooling does") {
  const Tensor x =
      rg::tensor({-3.0, -1.0, -1.0, 0.0, 2.0, 2.0, 1.0, NAN, -INFINITY, -INFINITY}).reshape({1, 1, 1, 10});
  x.requires_grad_();
  const auto results = [&](bool fused) {
    const FusionSetting setting(fused);
    const Tensor y = max_pool2d(
        relu(batch_norm(conv2d(x, rg::ones({1, 1, 1, 1})), rg::zeros({1}), rg::ones({1}), {}, {})), {1, 2});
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

TEST_CASE("a result that nobody has read holds little more than its own size") {
  const auto guard = rg::no_grad();
  const Tensor x = rg::randn({1, 3, 32, 32}), first = rg::randn({64, 3, 1, 1});
  for (const rg::Shape& last : {rg::Shape{1, 64, 1, 1}, {4, 64, 31, 31}}) {
    const auto model = [&] { return conv2d(relu(conv2d(x, first)), rg::randn(last)); };
    std::vector<Tensor> results = {model()};
    const int threads = rg::get_num_threads();
    rg::set_num_threads(1);  // or the scratch of a helper would count as kept
    model();
    const int64_t before = rg::memory_stats().allocated_bytes;
    for (int i = 0; i < 4; ++i) results.push_back(model());
    CHECK(rg::memory_stats().allocated_bytes - before <= 4 * (8 * results[0].numel() + 512));
    rg::set_num_threads(threads);
  }
}

TEST_CASE("a result that nobody has read does not hold the tensors that its operands were cut from") {
  const auto guard = rg::no_grad();
  const auto first_of_many = [](rg::Shape shape) {
    const int64_t count = shape[0];
    shape[0] *= 1000;
    return rg::ones(shape).slice(0, 0, count);
  };
  const auto layer = [&] {
    return conv2d(first_of_many({1, 3, 8, 8}), first_of_many({16, 3, 1, 1}), first_of_many({16}));
  };
  const int64_t before = rg::memory_stats().allocated_bytes;
  const Tensor y = layer();
  CHECK(rg::memory_stats().allocated_bytes - before <= 8 * y.numel());
  CHECK(min(y).item() == 4);
}

TEST_CASE("a change that the tape does not hear of gives the gradient that it gives without fusion") {
  const auto gradient = [](bool fused, const std::function<Tensor(const Tensor&)>& activation) {
    const FusionSetting setting(fused);
    rg::manual_seed(2);
    DrawnLayers f;
    const Tensor x = rg::randn({2, 3, 6, 6}, {.requires_grad = true}),
                 a = activation(f.norm(f.conv(x, 5, 1)));
    a.variable_data().relu_();
    return rg::autograd::grad({rg::sum(max_pool2d(a, 2) * rg::randn({2, 5, 3, 3}))}, {x})[0];
  };
  for (const std::function<Tensor(const Tensor&)>& activation :
       {std::function<Tensor(const Tensor&)>(rg::silu), {rg::relu}, {rg::relu6}, {[](const Tensor& y) {
          return y;
        }}})
    CHECK(relative_error(gradient(true, activation), gradient(false, activation)) < 1e-5);
}

TEST_CASE("pending values do not nest, through any operand") {
  const auto guard = rg::no_grad();
  const Tensor x = rg::ones({1, 1, 1, 1}), w = rg::ones({1, 1, 1, 1}), wide = rg::ones({1, 1, 4, 4});
  Tensor as_bias = x, as_input = wide, as_addend = wide;
  for (int i = 0; i < 20000; ++i) {
    as_bias = conv2d(x, w, as_bias.view({1}));
    as_input = conv2d(as_input, w);
    as_addend = conv2d(wide, w) + as_addend;
  }
  CHECK(as_bias.item() == 20001);
  CHECK(max(as_input).item() == 1);
  CHECK(max(as_addend).item() == 20001);
}

TEST_CASE("settings count at the call") {
  const Tensor x = rg::randn({4, 16, 16, 16}), w = rg::randn({32, 16, 3, 3});
  const auto call = [&](bool winograd) {
    rg::set_winograd_enabled(winograd);
    return conv2d(x, w, {}, {.padding = 1});
  };
  const Tensor direct = call(false), late = call(false), late_isa = call(false);
  direct.data_ptr();
  CHECK(!same_bits(call(true), direct));
  CHECK(same_bits(late, direct));
  const rg::Isa isa = rg::active_isa();
  rg::set_max_isa(rg::Isa::scalar);
  CHECK(same_bits(relu(late_isa), relu(direct)));
  rg::set_max_isa(isa);
}

TEST_CASE("changing a pending tensor again and again keeps nothing") {
  const Tensor w = rg::ones({2, 2, 1, 1}), y = conv2d(rg::ones({1, 2, 4, 4}), w);
  for (int i = 0; i < 1000; ++i) y += 1;
  CHECK(rg::detail::impl(y).storage->readers.size() + rg::detail::impl(w).storage->readers.size() < 4);
  CHECK(max(y).item() == 1002);
}

TEST_CASE("a child of a fork can read what another thread was writing") {
  const auto guard = rg::no_grad();
  const Tensor x = rg::ones({2, 16, 24, 24}), w = rg::ones({32, 16, 1, 1});
  for (int round = 0; round < 20; ++round) {
    const Tensor y = conv2d(x, w);
    const std::jthread writer([&] { y.data_ptr(); });
    std::this_thread::sleep_for(std::chrono::microseconds(10 * round));
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(*y.data<float>() == 16 ? 0 : 1);
    }
    int status = 1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
}
