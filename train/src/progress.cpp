#include <fmt/format.h>
#include <reelgrad/train/train.h>

#include <chrono>
#include <cmath>
#include <ostream>

namespace reelgrad::nn {
namespace {

std::string clock_text(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

class ProgressPrinter {
 public:
  ProgressPrinter(std::ostream& out, bool is_terminal) : out_(&out), is_terminal_(is_terminal) {}

  void operator()(const TrainProgress& progress) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::milliseconds interval(is_terminal_ ? 100 : 5000);
    if (!progress.metrics && last_shown_ && now - *last_shown_ < interval) return;
    last_shown_ = now;
    const std::string line = fmt::format("epoch {}/{}  {}", progress.epoch, progress.epochs,
                                         progress.metrics ? summary(progress) : status(progress));
    *out_ << (is_terminal_ ? "\r\33[K" : "") << line << (is_terminal_ && !progress.metrics ? "" : "\n")
          << std::flush;
  }

 private:
  static std::string summary(const TrainProgress& progress) {
    const EpochMetrics& metrics = *progress.metrics;
    return fmt::format("loss {:.4f}  val loss {:.4f}  val {}  {:.1f} s", metrics.train_loss, metrics.val_loss,
                       score_text(progress.task, metrics.val_score, metrics.val_accuracy), metrics.seconds);
  }

  /// Fits 80 columns.
  std::string status(const TrainProgress& progress) const {
    constexpr int width = 16;
    const std::string place =
        is_terminal_ ? fmt::format("[{:<{}}] {:3}%", std::string(width * progress.step / progress.steps, '='),
                                   width, 100 * progress.step / progress.steps)
                     : fmt::format("step {}/{}", progress.step, progress.steps);
    return fmt::format("{}  loss {:#.4g}  {:.0f} images/s  {} left", place, progress.loss,
                       progress.images_per_second, clock_text(progress.seconds_left));
  }

  std::ostream* out_;
  bool is_terminal_;
  std::optional<std::chrono::steady_clock::time_point> last_shown_;
};

}  // namespace

std::function<void(const TrainProgress&)> progress_printer(std::ostream& out, bool is_terminal) {
  return ProgressPrinter(out, is_terminal);
}

}  // namespace reelgrad::nn
