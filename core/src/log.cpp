#include "core/src/logger.h"

#include <pthread.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <mutex>

#include "core/src/settings.h"

namespace reelgrad {
namespace {

using HostSink = std::function<void(LogLevel, std::string_view)>;

/// Writes to the host's function if it gave one, or else to standard error.
class RoutingSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void route_to(HostSink sink) {
    const std::scoped_lock lock(mutex_);
    host_ = std::move(sink);
  }
  /// For a forked child, which lacks the thread that may have held the lock.
  void forget_lock() { new (&mutex_) std::mutex; }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (!host_) return standard_error_.log(message);
    host_(static_cast<LogLevel>(message.level), {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  HostSink host_;
  spdlog::sinks::stderr_sink_st standard_error_;
};

/// Kept out of spdlog's registry, so that the host's loggers and its default logger stay as they are.
struct Logging {
  Logging() {
    constexpr std::string_view levels[] = {"trace", "debug", "info", "warn", "error", "critical", "off"};
    const int level = detail::word_setting("REELGRAD_LOG", levels).value_or(spdlog::level::off);
    logger.set_level(static_cast<spdlog::level::level_enum>(level));
    logger.set_error_handler([](const std::string&) {});  // spdlog would print what the host's sink throws
    pthread_atfork(nullptr, nullptr, [] { instance().sink->forget_lock(); });
  }
  static Logging& instance() {
    static Logging* const logging = new Logging;
    return *logging;
  }

  std::shared_ptr<RoutingSink> sink = std::make_shared<RoutingSink>();
  spdlog::logger logger{"reelgrad", sink};
};

spdlog::level::level_enum to_spdlog(LogLevel level) { return static_cast<spdlog::level::level_enum>(level); }

}  // namespace

void set_log_level(LogLevel level) { Logging::instance().logger.set_level(to_spdlog(level)); }

void set_log_sink(HostSink sink) { Logging::instance().sink->route_to(std::move(sink)); }

bool detail::log_enabled(LogLevel level) { return Logging::instance().logger.should_log(to_spdlog(level)); }

void detail::log_message(LogLevel level, std::string_view message) {
  Logging::instance().logger.log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace reelgrad
