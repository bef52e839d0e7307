#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Settings of the whole process. None of them but the instruction set and fusion changes a result.
namespace reelgrad {

/// "major.minor.patch".
std::string_view version();

/// How many threads share an op, the caller included: 1 to 1024. The default is `REELGRAD_NUM_THREADS`,
/// or else the cores that the process may use, within its CPU quota.
void set_num_threads(int count);
int get_num_threads();
/// The count that `REELGRAD_NUM_THREADS` asks for, if it is set.
std::optional<int> num_threads_from_environment();

/// Threads of the host's own, such as an OpenMP team.
struct ThreadPool {
  int size = 1;
  /// Calls `work` at most once with each number below `size`, each on a thread of its own, and returns when
  /// they all have. One call is enough to finish the work, and none throws.
  std::function<void(const std::function<void(int thread)>& work)> run;
};

/// While it lives, the calling thread's ops run on that pool in place of the library's threads, so that two
/// sets of waiting threads do not compete for the cores.
class ThreadPoolGuard {
 public:
  explicit ThreadPoolGuard(ThreadPool pool);
  ThreadPoolGuard(const ThreadPoolGuard&) = delete;
  ThreadPoolGuard& operator=(const ThreadPoolGuard&) = delete;
  ~ThreadPoolGuard();

 private:
  ThreadPool pool_;
  const ThreadPool* previous_;
};

/// Instruction sets, in rising order on each architecture.
enum class Isa { scalar, neon, sse4, avx2, avx512 };

std::string to_string(Isa isa);
/// Those that this build has and this processor runs, in rising order.
std::vector<Isa> supported_isas();
/// The one that kernels use: the best supported, up to `REELGRAD_MAX_ISA` or `set_max_isa`.
Isa active_isa();
/// Call it while no op is running.
void set_max_isa(Isa limit);

/// Whether an op may leave its work to the op that reads its result, which saves passes over memory. It is on
/// unless `REELGRAD_FUSION=0`. Sums then run in another order, so results can differ in their last bits.
void set_fusion_enabled(bool enabled);
bool is_fusion_enabled();

struct MemoryStats {
  std::int64_t allocated_bytes = 0;       ///< held by tensors and scratch
  std::int64_t peak_allocated_bytes = 0;  ///< the most since the start or `empty_cache`
  std::int64_t cached_bytes = 0;          ///< freed, and kept for reuse
  std::int64_t system_allocations = 0;    ///< requests that the cache could not serve
};

MemoryStats memory_stats();
/// Returns cached memory to the system.
void empty_cache();
/// The cache never holds more than this; 4 GiB by default.
void set_cache_limit(std::int64_t bytes);

enum class LogLevel { trace, debug, info, warn, error, critical, off };

/// The default is `REELGRAD_LOG`, or else `off`.
void set_log_level(LogLevel level);
/// Sends messages to `sink`, one call at a time. An empty function restores standard error.
void set_log_sink(std::function<void(LogLevel level, std::string_view message)> sink);

}  // namespace reelgrad
