#include <array>
#include <thread>

#include "tests/distributed/mpi/world.h"

namespace reelgrad::testing {
namespace {

using distributed::DataParallel;

Tensor own_rows(const Tensor& batch) {
  const distributed::Share share = world()->share(batch.size(0));
  return batch.slice(0, share.begin, share.end);
}

void share_statistics(nn::Module& model) {
  nn::sync_batch_norm(model, [](std::span<double> values) { world()->sum(values); });
}

void check_same_gradients(const nn::Module& actual, const nn::Module& expected, double tolerance) {
  const std::vector<Tensor> parameters = actual.parameters();
  size_t next = 0;
  for (const auto& entry : expected.named_parameters()) {
    INFO(entry.first);
    const Tensor gradient = parameters[next++].grad(), wanted = entry.second.grad();
    REQUIRE(gradient.defined() == wanted.defined());
    if (!wanted.defined()) continue;
    CHECK(relative_error(gradient, wanted, 1e-2) < tolerance);
    check_same_on_all_ranks(gradient);
  }
}

TEST_CASE("shares cover a batch once, and rank 0 has the largest") {
  for (std::int64_t count = 0; count < 8; ++count) {
    const distributed::Share share = world()->share(count);
    std::vector<double> takers(count);
    std::fill(takers.begin() + share.begin, takers.begin() + share.end, 1);
    world()->sum(takers);
    CHECK(takers == std::vector<double>(count, 1));
    CHECK(share.size() == count / world()->size() + (world()->rank() < count % world()->size() ? 1 : 0));
  }
}

TEST_CASE("every rank starts from the state of rank 0") {
  const double rank = world()->rank();
  const Tensor weight = full({2, 3}, rank + 1).transpose(0, 1).requires_grad_();
  const Tensor count = full({}, rank + 5, {.dtype = int64});
  const DataParallel parallel(world(), {weight}, {count});
  CHECK(weight.to_vector<double>() == std::vector<double>(6, 1));
  CHECK(count.item() == 5);
}

TEST_CASE("a backward pass that throws leaves the gradients of earlier passes") {
  const Tensor weight = ones({2}, {.requires_grad = true}), unused = ones({3}, {.requires_grad = true});
  const DataParallel parallel(world(), {weight, unused});
  const Tensor loss = sum(weight * weight);
  parallel.backward(loss, world()->size());
  CHECK_THROWS_AS(parallel.backward(loss, 1), AutogradError);  // its tape has been freed
  CHECK(weight.grad().to_vector<double>() == std::vector<double>{2, 2});
  CHECK_FALSE(unused.grad().defined());
  parallel.backward(sum(weight), world()->size());
  CHECK(weight.grad().to_vector<double>() == std::vector<double>{3, 3});
}

TEST_CASE("models that differ are an error on every rank") {
  const Tensor weight = ones({2}, {.requires_grad = true});
  check_error([] { DataParallel(world(), {ones({is_last_rank() ? 3 : 2})}); },
              {"disagree on the model", "float32 [2] on rank 0, but float32 [3]"});
  check_error([&] { DataParallel(world(), {is_last_rank() ? weight.detach() : weight}); }, {"(trained)"});
  check_error([&] { DataParallel(world(), std::vector(is_last_rank() ? 2 : 1, weight)); },
              {"parameter 1: none"});
  check_error([&] { DataParallel(world(), {weight}, {}, {.bucket_bytes = is_last_rank() ? 0 : 1}); },
              {"bucket_bytes is 0"});
  check_error([] { distributed::mpi_group(MPI_COMM_NULL); }, {"MPI_COMM_NULL"});
}

TEST_CASE("with shared statistics, every model has the gradients of one process, for any shares") {
  const std::vector<std::string> small_models = {"mlp", "lenet", "convnet", "resnet20", "dscnn"};
  for (const std::string& name : small_models) {
    manual_seed(0);
    const auto alone = nn::AnyModule(nn::make_model(name, {2, 16, 16}, 4)).ptr();
    const auto shared = nn::AnyModule(nn::make_model(name, {2, 16, 16}, 4)).ptr();
    // In float32, rounding can tip a ReLU of a deep model.
    alone->to(float64);
    shared->to(float64);
    shared->load_state_dict(alone->state_dict());
    share_statistics(*shared);
    const DataParallel parallel(world(), shared->parameters(), shared->buffers(), {.bucket_bytes = 4096});
    for (const std::int64_t batch : {1, 5}) {
      INFO(name, " with a batch of ", batch);
      const Tensor images = randn({batch, 2, 16, 16}, {.dtype = float64}), labels = randint(0, 4, {batch});
      const Tensor loss = cross_entropy((*alone)(images), labels);
      loss.backward();  // the second pass adds to the first
      const Tensor loss_sum =
          cross_entropy((*shared)(own_rows(images)), own_rows(labels), {.reduction = Reduction::sum});
      CHECK(parallel.backward(loss_sum, batch) == doctest::Approx(loss.item()));
      check_same_gradients(*shared, *alone, 1e-8);
    }
    const StateDict expected = alone->state_dict();
    for (const auto& entry : shared->state_dict())
      CHECK(relative_error(entry.second, expected.at(entry.first)) < 1e-9);
  }
}

TEST_CASE("shared statistics keep their digits far from zero") {
  world();
  manual_seed(0);
  const Tensor values = randn({7, 3, 6, 6}) + 10000;
  nn::BatchNorm2d alone(3), shared(3);
  share_statistics(shared);
  CHECK(relative_error(shared(own_rows(values)), own_rows(alone(values))) < 1e-4);
  CHECK(relative_error(shared.running_var(), alone.running_var()) < 1e-4);
}

/// Has a frozen parameter, one that nobody uses, and one that only the last row of a batch uses.
struct Patchy : nn::Module {
  Tensor unused = register_parameter("unused", ones({3}));
  Tensor frozen = register_parameter("frozen", ones({4})).requires_grad_(false);
  nn::Linear& first = register_module("first", nn::Linear(4, 4));
  nn::BatchNorm1d& norm = register_module("norm", nn::BatchNorm1d(4));
  Tensor rare = register_parameter("rare", ones({4}, {.dtype = float64}));

  Tensor loss_sum(const Tensor& x, bool has_last_row) const {
    const Tensor y = exp(norm(first(x * frozen)));
    return has_last_row ? sum(y) + sum(y.select(0, -1) * rare.to(float32)) : sum(y);
  }
};

TEST_CASE("ranks may use different parameters while they share statistics") {
  world();
  for (const std::int64_t bucket_bytes : {1, 40, 1 << 20}) {
    manual_seed(0);
    Patchy alone, shared;
    shared.load_state_dict(alone.state_dict());
    share_statistics(shared);
    const DataParallel parallel(world(), shared.parameters(), shared.buffers(),
                                {.bucket_bytes = bucket_bytes});
    const Tensor x = randn({7, 4});
    (alone.loss_sum(x, true) / 7).backward();
    parallel.backward(shared.loss_sum(own_rows(x), is_last_rank()), 7);
    // The bias before a batch norm has a gradient of 0, of which only rounding is left.
    for (const Patchy* model : {&alone, &shared}) model->first.bias().set_grad({});
    check_same_gradients(shared, alone, 1e-5);
    CHECK(shared.rare.grad().defined());
    CHECK(!shared.unused.grad().defined());
  }
}

TEST_CASE("a bucket is summed while the backward pass goes on") {
  /// Lets the test see the bucket.
  struct Watched final : distributed::ProcessGroup {
    std::vector<Tensor> started;
    int advances = 0;
    int rank() const override { return world()->rank(); }
    int size() const override { return world()->size(); }
    void sum(std::span<double> values) override { world()->sum(values); }
    void broadcast(std::span<std::byte> bytes, int root) override { world()->broadcast(bytes, root); }
    void start_sum(const Tensor& values) override { world()->start_sum(started.emplace_back(values)); }
    void advance_sums() override { ++advances, world()->advance_sums(); }
    void finish_sums() override { world()->finish_sums(); }
  };
  const auto group = std::make_shared<Watched>();
  const Tensor early = ones({1}, {.requires_grad = true}), late = ones({1}, {.requires_grad = true});
  const DataParallel parallel(group, {early, late}, {}, {.bucket_bytes = 1});
  const auto rule = [&](const autograd::BackwardContext& context) -> autograd::Gradients {
    CHECK(group->started.size() == 1);
    CHECK(group->advances == 1);
    // Advancing alone must finish the sum, or else the test times out.
    const auto done = static_cast<float>(group->size());
    for (int round = 0; round < 100 || group->started[0].data<float>()[0] != done; ++round)
      group->advance_sums();
    return {context.grad()};
  };
  parallel.backward(autograd::record({.name = "probe", .inputs = {early}}, ones({1}), rule) * late, 1);
  CHECK(early.grad().item() == group->size());
}

TEST_CASE("the host's communicator may be a part of its job") {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world()->rank() % 2, 0, &half);
  const auto group = distributed::mpi_group(half);
  MPI_Comm_free(&half);
  const Tensor weight = ones({1}, {.requires_grad = true});
  CHECK(DataParallel(group, {weight}).backward(weight * 3, 1) == 3 * group->size());
  CHECK(group->size() == (world()->size() + 1 - world()->rank() % 2) / 2);
}

TEST_CASE("ranks on one host share its cores") {
  const int ranks = world()->size();
  std::array threads = {static_cast<double>(distributed::share_cores(MPI_COMM_WORLD))};
  CHECK(threads[0] >= 1);
  world()->sum(threads);
  CHECK(threads[0] <= std::max<int>(ranks, std::thread::hardware_concurrency()));
}

}  // namespace
}  // namespace reelgrad::testing
