#pragma once

// How many threads there are, and how they share a loop.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

namespace reelgrad::detail {

inline constexpr int max_threads = 1024;
/// A loop is dealt out in at most this many shares. Further threads start on the share of another.
inline constexpr std::int64_t max_shares = 64;

void check_thread_count(std::string_view caller, int count);

/// `REELGRAD_NUM_THREADS`, or else the cores that the process may use, within its CPU quota.
int default_thread_count();

/// The cores' worth of time that the process's control groups allow, if they limit it: the least quota of
/// its own group and those above, in either version of cgroups. /proc and /sys are read under `root`.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// How long a loop of such tasks takes when `threads` share it as `parallel_for`'s do.
double loop_duration(std::span<const double> task_seconds, int threads);

}  // namespace reelgrad::detail
