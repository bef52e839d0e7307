#include "bindings/c/src/boundary.h"

#include <reelgrad/core/random.h>
#include <reelgrad/core/runtime.h>

#include <array>
#include <cstdio>

namespace reelgrad::c_api {
namespace {

// A fixed buffer, so that running out of memory can be reported.
thread_local std::array<char, 2048> last_error = {};

}  // namespace

rg_status status_of_exception(const char* function) noexcept {
  const auto report = [&](rg_status status, const char* message) {
    std::snprintf(last_error.data(), last_error.size(), "%s: %s", function, message);
    return status;
  };
  try {
    throw;
  } catch (const ArgumentError& error) {
    return report(RG_ERROR_ARGUMENT, error.what());
  } catch (const FileError& error) {
    return report(RG_ERROR_FILE, error.what());
  } catch (const OutOfMemoryError& error) {
    return report(RG_ERROR_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return report(RG_ERROR_OUT_OF_MEMORY, "out of memory");
  } catch (const DivergenceError& error) {
    return report(RG_ERROR_DIVERGENCE, error.what());
  } catch (const std::exception& error) {
    return report(RG_ERROR_OTHER, error.what());
  } catch (...) {
    return report(RG_ERROR_OTHER, "an exception of an unknown type");
  }
}

// C linkage gives these the same symbols as the global declarations.
extern "C" {

const char* rg_last_error() { return last_error.data(); }

const char* rg_version() { return REELGRAD_VERSION; }

rg_status rg_set_num_threads(int count) {
  return guarded(__func__, [&] { set_num_threads(count); });
}

rg_status rg_get_num_threads(int* count) {
  return guarded(__func__, [&] { *given(count, "count") = get_num_threads(); });
}

rg_status rg_manual_seed(uint64_t seed) {
  return guarded(__func__, [&] { manual_seed(seed); });
}

rg_status rg_set_cache_limit(int64_t bytes) {
  return guarded(__func__, [&] { set_cache_limit(bytes); });
}

rg_status rg_set_log_level(rg_log_level level) {
  static_assert(RG_LOG_OFF == static_cast<int>(LogLevel::off));
  return guarded(__func__, [&] {
    require(level >= RG_LOG_TRACE && level <= RG_LOG_OFF, "there is no log level {}", level);
    set_log_level(static_cast<LogLevel>(level));
  });
}

rg_status rg_set_log_sink(rg_log_sink sink, void* context) {
  return guarded(__func__, [&] {
    if (sink == nullptr) return set_log_sink({});
    set_log_sink([sink, context](LogLevel level, std::string_view message) {
      sink(static_cast<rg_log_level>(level), std::string(message).c_str(), context);
    });
  });
}

}  // extern "C"
}  // namespace reelgrad::c_api
