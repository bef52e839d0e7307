#include <reelgrad/io/safetensors.h>
#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/testing.h"

using namespace rg::testing;
namespace optim = rg::optim;

namespace {

using Schedule = std::shared_ptr<optim::LRScheduler>;

optim::SGD two_group_sgd() {
  optim::SGD sgd({rg::zeros({1})}, {.lr = 0.1, .momentum = 0.9});
  sgd.add_param_group({rg::zeros({1})}, {.lr = 0.03, .momentum = 0.9});
  return sgd;
}

/// As in tests/fixtures/make_training.py.
std::map<std::string, std::function<Schedule(optim::Optimizer&)>> fixture_schedules() {
  using namespace optim;
  using std::make_shared;
  return {{"step", [](Optimizer& o) { return make_shared<StepLR>(o, 6, 0.5); }},
          {"cosine", [](Optimizer& o) { return make_shared<CosineAnnealingLR>(o, 15, 0.001); }},
          {"linear", [](Optimizer& o) { return make_shared<LinearLR>(o); }},
          {"warm_cosine",
           [](Optimizer& o) {
             const Schedule warm_up =
                 make_shared<LinearLR>(o, LinearLROptions{.start_factor = 0.1, .total_iters = 4});
             return make_shared<SequentialLR>(
                 SequentialLR(o, {warm_up, make_shared<CosineAnnealingLR>(o, 16)}, {4}));
           }},
          {"one_cycle", [](Optimizer& o) { return make_shared<OneCycleLR>(o, 0.5, 20); }},
          {"one_cycle_linear",
           [](Optimizer& o) {
             return make_shared<OneCycleLR>(
                 o, std::vector{0.5, 0.2}, 20,
                 OneCycleLROptions{
                     .pct_start = 0.25, .anneal_strategy = AnnealStrategy::linear, .cycle_momentum = false});
           }},
          {"one_cycle_three_phase", [](Optimizer& o) {
             return make_shared<OneCycleLR>(
                 o, 0.5, 20,
                 OneCycleLROptions{
                     .pct_start = 0.33, .div_factor = 10, .final_div_factor = 100, .three_phase = true});
           }}};
}

rg::Tensor rates_and_momentum(const optim::LRScheduler& schedule) {
  std::vector<double> row = schedule.get_last_lr();
  row.push_back(schedule.optimizer().param_groups()[0]["momentum"]);
  return rg::tensor(row);
}

}  // namespace

TEST_CASE("schedules give PyTorch's rates and momentum, and resume at any step") {
  const rg::StateDict fixture = rg::load(REELGRAD_FIXTURES "/training.safetensors");
  for (const auto& entry : fixture_schedules()) {
    optim::SGD sgd = two_group_sgd();
    const Schedule schedule = entry.second(sgd);
    for (int step = 0; step < 20; ++step, schedule->step()) {
      INFO(entry.first, " at step ", step);
      const rg::Tensor row = rates_and_momentum(*schedule);
      CHECK(relative_error(row, fixture.at("schedule." + entry.first).select(0, step)) < 1e-14);

      optim::SGD loaded = two_group_sgd();
      loaded.load_state_dict(sgd.state_dict());
      const Schedule resumed = entry.second(loaded);
      resumed->seek(schedule->last_epoch());
      CHECK(same_bits(rates_and_momentum(*resumed), row));
    }
  }
}

TEST_CASE("one cycle moves Adam's first beta") {
  optim::Adam adam({rg::zeros({1})});
  optim::OneCycleLR schedule(adam, 0.5, 10);
  CHECK(adam.param_groups()[0]["beta1"] == 0.95);
  schedule.seek(2);
  CHECK(adam.param_groups()[0]["beta1"] == 0.85);
}

TEST_CASE("one cycle stays between zero and its peak however short it is, and then ends") {
  for (const std::int64_t total : {1, 2, 3, 4, 5}) {
    for (const double pct_start : {0.0, 0.25, 0.5, 1.0}) {
      optim::SGD sgd = two_group_sgd();
      optim::OneCycleLR schedule(sgd, 1, total,
                                 {.pct_start = pct_start, .anneal_strategy = optim::AnnealStrategy::linear});
      for (int step = 0; step <= total; ++step) {
        schedule.seek(step);
        CHECK(schedule.get_last_lr()[0] > 0);
        CHECK(schedule.get_last_lr()[0] <= 1);
      }
      check_error([&] { schedule.step(); }, {"OneCycleLR", "past the"});
    }
  }
}

TEST_CASE("wrong schedules are refused") {
  optim::SGD sgd = two_group_sgd(), other = two_group_sgd();
  const Schedule step = std::make_shared<optim::StepLR>(sgd, 1);
  check_error([&] { optim::StepLR(sgd, 0); }, {"step_size 0"});
  check_error([&] { optim::CosineAnnealingLR(sgd, 0); }, {"t_max 0"});
  check_error([&] { optim::LinearLR(sgd, {.total_iters = 0}); }, {"total_iters 0"});
  check_error([&] { optim::OneCycleLR(sgd, 1, 10, {.pct_start = 30}); }, {"pct_start is 30"});
  check_error([&] { optim::OneCycleLR(sgd, {1, 2, 3}, 10); }, {"3 peak rates for 2"});
  check_error([&] { optim::SequentialLR(sgd, {step, step}, {}); }, {"2 schedules and 0 milestones"});
  check_error([&] { optim::SequentialLR(sgd, {step, step, step}, {5, 3}); }, {"milestone 3", "5"});
  check_error([&] { optim::SequentialLR(other, {step}, {}); }, {"not one of this optimiser"});
  check_error([&] { step->seek(-1); }, {"-1"});
}

TEST_CASE("the rate falls on a plateau, rests, stops at its floor, and resumes") {
  rg::optim::SGD sgd({rg::ones({1})}, {.lr = 1});
  const rg::optim::ReduceLROnPlateauOptions options = {
      .factor = 0.5, .patience = 1, .cooldown = 1, .min_lr = 0.3};
  rg::StateDict saved = rg::optim::ReduceLROnPlateau(sgd, options).state_dict();
  std::vector<double> rates;
  for (const double loss : {3, 2, 2, 2, 2, 2, 2, 2, 2, 2}) {
    rg::optim::ReduceLROnPlateau plateau(sgd, options);
    plateau.load_state_dict(saved);
    plateau.step(loss);
    saved = plateau.state_dict();
    rates.push_back(sgd.param_groups()[0]["lr"]);
  }
  CHECK(rates == std::vector<double>{1, 1, 1, 0.5, 0.5, 0.5, 0.3, 0.3, 0.3, 0.3});
  rg::testing::check_error([&] { rg::optim::ReduceLROnPlateau(sgd, {.factor = 1}); }, {"factor is 1"});
}

TEST_CASE("a warm-up carries a drop on a plateau along") {
  optim::SGD sgd({rg::ones({1})}, {.lr = 1});
  optim::LinearLR warm_up(sgd, {.start_factor = 0.25, .total_iters = 3});
  optim::ReduceLROnPlateau plateau(sgd, {.factor = 0.5, .patience = 0});
  for (const auto& [loss, rate] : {std::pair{2, 0.5}, {2, 0.375}, {1, 0.5}, {0, 0.5}}) {
    plateau.step(loss);
    warm_up.step();
    CHECK(warm_up.get_last_lr()[0] == doctest::Approx(rate).epsilon(1e-14));
  }
}

TEST_CASE("a schedule takes up a group that is added later, and a warm-up may start from zero") {
  optim::SGD sgd({rg::ones({1})}, {.lr = 1});
  optim::StepLR schedule(sgd, 2, 0.5);
  sgd.add_param_group({rg::ones({1})}, {.lr = 1});
  for (int step = 0; step < 6; ++step) schedule.step();
  CHECK(schedule.get_last_lr() == std::vector{0.125, 0.125});

  optim::SGD fresh({rg::ones({1})}, {.lr = 2});
  optim::LinearLR warm_up(fresh, {.start_factor = 0, .total_iters = 4});
  for (const int step : {0, 1, 3, 9, 2}) {
    warm_up.seek(step);
    CHECK(warm_up.get_last_lr()[0] == std::min(step, 4) * 0.5);
  }
}

TEST_CASE("schedules that multiply resume bit for bit, with a rate that was set by hand") {
  struct Run {
    optim::SGD sgd = two_group_sgd();
    optim::LinearLR warm_up = optim::LinearLR(sgd);
    optim::CosineAnnealingLR cosine = optim::CosineAnnealingLR(sgd, 9);
  } first;
  first.sgd.param_groups()[1]["lr"] = 0.7;
  for (int step = 1; step < 9; ++step) {
    const rg::StateDict before = first.sgd.state_dict();
    first.warm_up.step();
    first.cosine.step();
    CHECK(first.cosine.get_last_lr()[0] ==
          doctest::Approx(optim::linear_lr(optim::cosine_annealing_lr(0.1, step, 9), step)).epsilon(1e-14));
    for (const rg::StateDict& state : {before, first.sgd.state_dict()}) {
      Run resumed;
      resumed.sgd.load_state_dict(state);
      resumed.warm_up.seek(step);
      resumed.cosine.seek(step);
      CHECK(resumed.cosine.get_last_lr() == first.cosine.get_last_lr());
    }
  }
}

TEST_CASE("a schedule resumes from an optimiser's state that does not say its step") {
  optim::SGD sgd = two_group_sgd(), loaded = two_group_sgd();
  optim::StepLR schedule(sgd, 2, 0.5), resumed(loaded, 2, 0.5);
  schedule.seek(5);
  rg::StateDict state = sgd.state_dict();
  REQUIRE(state.erase("schedules.0.updates") == 1);
  loaded.load_state_dict(state);
  resumed.seek(5);
  CHECK(resumed.get_last_lr() == std::vector{0.1 / 4, 0.03 / 4});
}
