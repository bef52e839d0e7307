#include <algorithm>
#include <chrono>
#include <cstdio>
#include <optional>
#include <ostream>
#include <utility>

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/settings.h"
#include "core/src/threads.h"

namespace reelgrad {
namespace {

thread_local Profiler* current_profiler = nullptr;
thread_local detail::OpTimer* current_timer = nullptr;

/// What `REELGRAD_PROFILE=1` gives each thread that runs an op.
struct PrintingProfiler : Profiler {
  ~PrintingProfiler() { std::fputs(to_string(*this).c_str(), stderr); }
};

Profiler* active_profiler() {
  static const bool always = detail::switch_setting("REELGRAD_PROFILE", false);
  if (always && current_profiler == nullptr) {
    thread_local PrintingProfiler until_the_thread_ends;
  }
  return current_profiler;
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Profiler::Profiler() : outer_(std::exchange(current_profiler, this)) {}
Profiler::Profiler(int imagined_threads) : Profiler() {
  detail::check_thread_count("Profiler", imagined_threads);
  imagined_threads_ = imagined_threads;
}
Profiler::~Profiler() { current_profiler = outer_; }

std::string to_string(const Profiler& profiler) {
  std::vector<Profiler::Row> rows = profiler.rows();
  std::stable_sort(rows.begin(), rows.end(),
                   [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  double total = 0;
  for (const auto& row : rows) total += row.seconds;
  constexpr const char* layout = "{:<28} {:<40} {:>7} {:>10} {:>6} {:>8} {:>6}\n";
  std::string table = fmt::format(layout, "op", "shapes", "calls", "ms", "share", "GFLOP/s", "GB/s");
  for (const auto& row : rows) {
    const auto rate = [&](double work) {
      return work > 0 ? fmt::format("{:.1f}", work / row.seconds / 1e9) : "";
    };
    table += fmt::format(layout, row.op, row.shapes, row.calls, fmt::format("{:.3f}", row.seconds * 1e3),
                         fmt::format("{:.1f}%", 100 * row.seconds / total), rate(row.flops), rate(row.bytes));
  }
  return table + fmt::format("{:<77} {:>10.3f}\n", "total", total * 1e3);
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) { return out << to_string(profiler); }

namespace detail {

bool OpTimer::profiling() { return active_profiler() != nullptr; }

int OpTimer::imagined_threads() {
  return current_profiler != nullptr ? current_profiler->imagined_threads_ : 0;
}

void OpTimer::replay(int64_t count, const void* body, void (*call)(const void*, int64_t)) {
  std::optional<OpTimer> own_row;
  if (current_timer == nullptr) own_row.emplace("loops outside ops", Tensor());
  const double start = seconds_now();
  std::vector<double> task_seconds(count);
  for (int64_t task = 0; task < count; ++task) {
    const double task_start = seconds_now();
    call(body, task);
    task_seconds[task] = seconds_now() - task_start;
  }
  const double replayed = loop_duration(task_seconds, imagined_threads());
  Profiler::Row& row = current_timer->row_;
  ++row.loops;
  row.tasks += count;
  row.saved_seconds += seconds_now() - start - replayed;
}

OpTimer::OpTimer(std::string_view op, const Tensor& first, const Tensor& second, Work work)
    : profiler_(active_profiler()) {
  if (profiler_ != nullptr)
    start(op, first.defined() ? &first.shape() : nullptr, second.defined() ? &second.shape() : nullptr, work);
}

OpTimer::OpTimer(std::string_view op, const Shape& first, const std::optional<Shape>& second, Work work)
    : profiler_(active_profiler()) {
  if (profiler_ != nullptr) start(op, &first, second ? &*second : nullptr, work);
}

void OpTimer::start(std::string_view op, const Shape* first, const Shape* second, Work work) {
  row_ = {.op = std::string(op), .shapes = {}, .calls = 1, .flops = work.flops, .bytes = work.bytes};
  if (first != nullptr) row_.shapes = to_string(*first);
  if (second != nullptr) row_.shapes += fmt::format(" {}", *second);
  outer_ = std::exchange(current_timer, this);
  start_ = seconds_now();
}

OpTimer::~OpTimer() {
  if (profiler_ == nullptr) return;
  const double elapsed = seconds_now() - start_;
  current_timer = outer_;
  if (outer_ != nullptr) outer_->row_.seconds -= elapsed;
  row_.seconds += elapsed;
  auto& rows = profiler_->rows_;
  const auto same = std::find_if(rows.begin(), rows.end(), [&](const auto& row) {
    return row.op == row_.op && row.shapes == row_.shapes;
  });
  if (same == rows.end()) {
    rows.push_back(std::move(row_));
    return;
  }
  ++same->calls;
  same->seconds += row_.seconds;
  same->flops += row_.flops;
  same->bytes += row_.bytes;
  same->loops += row_.loops;
  same->tasks += row_.tasks;
  same->saved_seconds += row_.saved_seconds;
}

}  // namespace detail
}  // namespace reelgrad
