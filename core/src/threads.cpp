#include "core/src/threads.h"

#include <oneapi/tbb/info.h>
#include <reelgrad/core/runtime.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "core/src/arithmetic.h"
#include "core/src/check.h"

namespace reelgrad::detail {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(const std::string& comma_separated) {
  return ("," + comma_separated + ",").find(",cpu,") != std::string::npos;
}

/// The process's group in the hierarchy of version 2, or in that of version 1's CPU controller.
std::optional<fs::path> own_cgroup(const fs::path& root, bool version_2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return group;
  }
  return std::nullopt;
}

/// mountinfo writes spaces and backslashes in a path as a backslash and three octal digits.
fs::path mountinfo_path(std::string text) {
  for (std::size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 1)) {
    unsigned char code = '\\';
    std::from_chars(text.data() + at + 1, text.data() + std::min(at + 4, text.size()), code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

/// The quota of one group. Version 2 writes "max" for none, and version 1 writes -1.
std::optional<double> quota_in(const fs::path& folder, bool version_2) {
  int64_t quota = 0, period = 0;
  const auto read = [&](const char* name, auto&... numbers) {
    std::ifstream file;
    file.imbue(std::locale::classic());
    file.open(folder / name);
    static_cast<void>((file >> ... >> numbers));
  };
  if (version_2) {
    read("cpu.max", quota, period);
  } else {
    read("cpu.cfs_quota_us", quota);
    read("cpu.cfs_period_us", period);
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<double>(quota) / static_cast<double>(period);
}

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> least;
  std::ifstream mounts(root / "proc/self/mountinfo");
  // A line is: id, parent, device, the group that is mounted, where, ..., "-", type, source, options.
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, top, mount_point, type, options;
    fields >> skipped >> skipped >> skipped >> top >> mount_point;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;
    const bool version_2 = type == "cgroup2";
    if (!version_2 && !(type == "cgroup" && lists_cpu(options))) continue;
    const std::optional<fs::path> group = own_cgroup(root, version_2);
    const fs::path below_top = group.value_or("").lexically_relative(mountinfo_path(top));
    if (below_top.empty() || *below_top.begin() == "..") continue;  // this mount shows other groups
    fs::path folder = root / mountinfo_path(mount_point).relative_path();
    for (const fs::path& step : "." / below_top) {
      folder /= step;
      if (const auto quota = quota_in(folder, version_2)) least = std::min(*quota, least.value_or(*quota));
    }
  }
  return least;
}

void check_thread_count(std::string_view caller, int count) {
  check(count >= 1 && count <= max_threads, "{}: {} is not from 1 to {}", caller, count, max_threads);
}

int default_thread_count() {
  const double cores = std::min(tbb::info::default_concurrency(), max_threads);
  return num_threads_from_environment().value_or(std::min(cores, std::ceil(cpu_quota().value_or(cores))));
}

double loop_duration(std::span<const double> task_seconds, int threads) {
  const int64_t count = std::ssize(task_seconds);
  const int64_t share_count = std::min<int64_t>({count, threads, max_shares});
  std::vector<Range> shares(share_count);
  for (int64_t i = 0; i < share_count; ++i) shares[i] = even_part(count, share_count, i);
  std::vector<double> busy_until(threads);
  for (int64_t done = 0; done < count; ++done) {
    const auto first_free = std::min_element(busy_until.begin(), busy_until.end());
    int64_t share = (first_free - busy_until.begin()) % share_count;
    while (shares[share].size() == 0) share = (share + 1) % share_count;
    *first_free += task_seconds[shares[share].begin++];
  }
  return *std::max_element(busy_until.begin(), busy_until.end());
}

}  // namespace reelgrad::detail
