// As it is loaded, OpenBLAS starts a thread for each core, which this program never uses. Each maps 128 MiB,
// and under a limit on memory retries for ever and keeps the process from ending. Only the environment
// prevents that, so under a limit the program starts again with the setting, before any library has begun.

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstring>

#ifdef __GLIBC__

namespace reelgrad::cli {
namespace {

bool is_limited(decltype(RLIMIT_AS) resource) {
  rlimit limit = {};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

void restart_without_blas_threads(int /*count*/, char** arguments, char** environment) {
  static char pthread_setting[] = "OPENBLAS_NUM_THREADS=1", openmp_setting[] = "OMP_NUM_THREADS=1";
  if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA)) return;
  if (environment[0] != nullptr && std::strcmp(environment[0], pthread_setting) == 0) return;
  static std::array<char*, 4096> changed;
  std::size_t length = 0;
  changed[length++] = pthread_setting;  // the first setting of a name counts
  changed[length++] = openmp_setting;
  for (; *environment != nullptr; ++environment) {
    if (length + 1 == changed.size()) return;
    changed[length++] = *environment;
  }
  static std::array<char, 4096> program;  // by its own name, which `ps` and `top` then show
  if (readlink("/proc/self/exe", program.data(), program.size() - 1) > 0)
    execve(program.data(), arguments, changed.data());
}

[[gnu::section(".preinit_array"), gnu::used]] const auto before_the_libraries = &restart_without_blas_threads;

}  // namespace
}  // namespace reelgrad::cli

#endif
