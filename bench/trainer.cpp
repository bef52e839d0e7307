// Times a step of nn::train against the same step in a bare loop, whose batch is ready and never changes.

#include <fmt/format.h>
#include <reelgrad/reelgrad.h>

#include <algorithm>
#include <chrono>

namespace rg = reelgrad;
namespace nn = reelgrad::nn;
using rg::Task, rg::Tensor;

namespace {

constexpr std::int64_t batch_size = 64, steps = 16, side = 32, classes = 10;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

class StepClock {
 public:
  void tick() {
    const auto now = std::chrono::steady_clock::now();
    laps_.push_back(std::chrono::duration<double, std::milli>(now - std::exchange(last_, now)).count());
  }
  double milliseconds() const { return median(laps_); }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::vector<double> laps_;
};

Tensor random_targets(Task task, std::int64_t count) {
  if (task == Task::values) return rg::randn({count, classes});
  if (task == Task::tags) return rg::randint(0, 2, {count, classes}).to(rg::float32);
  return rg::randint(0, classes, task == Task::masks ? rg::Shape{count, side, side} : rg::Shape{count});
}

double bare_step(const nn::Classifier& classifier) {
  const Task task = classifier.task;
  const Tensor images = rg::randn({batch_size, 3, side, side}), targets = random_targets(task, batch_size);
  nn::Module& model = *classifier.model;
  model.train();
  rg::optim::SGD sgd(model.parameters(),
                     {.lr = 1e-3, .momentum = 0.9, .weight_decay = 5e-4, .nesterov = true});
  StepClock clock;
  for (std::int64_t step = 0; step < steps; ++step) {
    sgd.zero_grad();
    const Tensor outputs = model(images);
    (task == Task::tags     ? rg::binary_cross_entropy_with_logits(outputs, targets)
     : task == Task::values ? rg::huber_loss(outputs, targets)
                            : rg::cross_entropy(outputs, targets, {.label_smoothing = 0.1}))
        .backward();
    sgd.step();
    clock.tick();
  }
  return clock.milliseconds();
}

double trainer_step(const nn::Classifier& classifier, const rg::TrainingData& data) {
  StepClock clock;
  nn::train(
      classifier, data,
      {.epochs = 1, .batch_size = batch_size, .lr = 1e-3, .on_progress = [&](const auto&) { clock.tick(); }});
  return clock.milliseconds();
}

}  // namespace

int main() try {
  fmt::print("| Task | Model | Trainer, ms | Bare loop, ms | Ratio |\n|---|---|---|---|---|\n");
  for (const Task task : {Task::classes, Task::tags, Task::values, Task::masks}) {
    const auto random_data = [&](std::int64_t count) {
      return rg::Dataset(task, rg::randint(0, 256, {count, 3, side, side}).to(rg::uint8),
                         random_targets(task, count), rg::numbered_classes(classes));
    };
    const rg::TrainingData data = {random_data(batch_size * steps), random_data(2)};
    const char* const name = task == Task::masks ? "unet" : "convnet";
    const nn::Classifier classifier = nn::make_classifier(name, data.train);
    std::vector<double> trainer, bare, ratios;
    for (int round = 0; round < 5; ++round) {
      trainer.push_back(trainer_step(classifier, data));
      bare.push_back(bare_step(classifier));
      ratios.push_back(trainer.back() / bare.back());
    }
    fmt::print("| {} | `{}` | {:.1f} | {:.1f} | {:.2f} |\n", to_string(task), name, median(trainer),
               median(bare), median(ratios));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
