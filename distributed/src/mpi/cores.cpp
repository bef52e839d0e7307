#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <string>
#include <thread>

#include "core/src/threads.h"
#include "distributed/src/mpi/status.h"

namespace reelgrad {
namespace detail {
namespace {

/// For each core of a host, how many of some processes may run on it.
using CoreUsers = std::array<int, 1024>;

#ifdef __linux__

/// Of the calling thread if `process` is 0.
CoreUsers allowed_cores(pid_t process) {
  CoreUsers cores{};
  cpu_set_t set;
  if (sched_getaffinity(process, sizeof set, &set) != 0) return cores;
  for (std::size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET(core, &set) ? 1 : 0;
  return cores;
}

/// A text about the whole job from PMIx, which Open MPI has loaded, or an empty one. The two types are those
/// of PMIx's standard binary interface, so building needs none of its headers.
std::string job_text(const char* key) {
  struct Process {
    std::array<char, 256> job = {};
    std::uint32_t rank = UINT32_MAX - 1;  // all of them
  };
  struct Value {
    std::uint16_t type;
    const char* text;
  };
  constexpr std::uint16_t text_type = 3;
  const auto get = reinterpret_cast<int (*)(const Process*, const char*, const void*, std::size_t, Value**)>(
      dlsym(RTLD_DEFAULT, "PMIx_Get"));
  const auto release =
      reinterpret_cast<void (*)(Value*, std::size_t)>(dlsym(RTLD_DEFAULT, "PMIx_Value_free"));
  const char* job = std::getenv("PMIX_NAMESPACE");
  if (get == nullptr || release == nullptr || job == nullptr) return "";
  Process all;
  std::string_view(job).copy(all.job.data(), all.job.size() - 1);
  Value* value = nullptr;
  if (get(&all, key, nullptr, 0, &value) != 0) return "";
  std::string text = value->type == text_type ? value->text : "";
  release(value, 1);
  return text;
}

/// Whether mpirun has bound this process although the user gave it no placement.
bool has_default_binding() {
  if (std::getenv("PRTE_LAUNCHED") != nullptr) {
    // Open MPI 5 binds by default to the unit that it maps by, as in CORE:IF-SUPPORTED and BYCORE.
    const std::string binding = job_text("pmix.bindto");
    return binding.find(":IF-SUPPORTED") != std::string::npos &&
           job_text("pmix.mapby").starts_with("BY" + binding.substr(0, binding.find(':')));
  }
  const auto is_set = [](const char* name) {
    return std::getenv((std::string("OMPI_MCA_") + name).c_str()) != nullptr;
  };
  constexpr std::array placements = {"hwloc_base_binding_policy", "hwloc_base_cpu_set",
                                     "hwloc_base_cpu_list",       "rmaps_base_mapping_policy",
                                     "rmaps_base_cpus_per_rank",  "orte_rankfile"};
  return is_set("orte_bound_at_launch") && std::none_of(placements.begin(), placements.end(), is_set);
}

/// mpirun binds each of one or two ranks to a single core, however many the host has.
void lift_wasteful_binding(const CoreUsers& users) {
  if (!has_default_binding()) return;
  const CoreUsers offered = allowed_cores(getppid());
  cpu_set_t set;
  CPU_ZERO(&set);
  bool some_unused = false;
  for (std::size_t core = 0; core < offered.size(); ++core) {
    if (offered[core] == 0) continue;
    CPU_SET(core, &set);
    some_unused |= users[core] == 0;
  }
  if (some_unused) sched_setaffinity(0, sizeof set, &set);  // if it fails, the binding stays and is counted
}

#else

CoreUsers allowed_cores(pid_t) {
  CoreUsers cores{};
  std::fill_n(cores.begin(), std::min<std::size_t>(std::thread::hardware_concurrency(), cores.size()), 1);
  return cores;
}

void lift_wasteful_binding(const CoreUsers&) {}

#endif

CoreUsers users_on(MPI_Comm host) {
  CoreUsers users = allowed_cores(0);
  check_mpi(
      MPI_Allreduce(MPI_IN_PLACE, users.data(), static_cast<int>(users.size()), MPI_INT, MPI_SUM, host));
  return users;
}

}  // namespace
}  // namespace detail

int distributed::share_cores(MPI_Comm communicator) {
  detail::check_communicator("share_cores", communicator);
  MPI_Comm host = MPI_COMM_NULL;
  detail::check_mpi(MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
  detail::lift_wasteful_binding(detail::users_on(host));
  const detail::CoreUsers users = detail::users_on(host), own = detail::allowed_cores(0);
  int ranks_here = 1;
  MPI_Comm_size(host, &ranks_here);
  MPI_Comm_free(&host);
  double cores = 1e-6;  // so that three thirds make one
  for (std::size_t core = 0; core < own.size(); ++core) cores += own[core] > 0 ? 1.0 / users[core] : 0;
  if (const auto quota = detail::cpu_quota()) cores = std::min(cores, std::ceil(*quota) / ranks_here);
  return std::max(static_cast<int>(cores), 1);
}

}  // namespace reelgrad
