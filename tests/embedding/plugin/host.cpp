// A host with TBB and spdlog of its own loads a plug-in that holds the library, and finds nothing changed.
// Any output fails the test.

#include <dlfcn.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <spdlog/spdlog.h>

#include <cfenv>
#include <csignal>
#include <cstdio>
#include <locale>
#include <map>
#include <thread>

namespace {

std::map<std::string, std::intptr_t> process_settings() {
  using Limits = tbb::global_control;
  std::map<std::string, std::intptr_t> settings = {
      {"TBB's threads", Limits::active_value(Limits::max_allowed_parallelism)},
      {"TBB's stack size", Limits::active_value(Limits::thread_stack_size)},
      {"TBB's arena", tbb::this_task_arena::max_concurrency()},
      {"the default logger", reinterpret_cast<std::intptr_t>(spdlog::default_logger_raw())},
      {"the log level", spdlog::get_level()},
      {"the rounding mode", std::fegetround()},
      {"the locale " + std::locale().name(), 1},
      {"the terminate handler", reinterpret_cast<std::intptr_t>(std::get_terminate())},
      {"the new handler", reinterpret_cast<std::intptr_t>(std::get_new_handler())}};
  spdlog::apply_all([&](const auto& logger) { settings["the logger " + logger->name()] = 1; });
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    settings["the handler of signal " + std::to_string(signal)] =
        reinterpret_cast<std::intptr_t>(action.sa_handler);
    settings["the mask of signal " + std::to_string(signal)] = sigismember(&blocked, signal);
  }
  return settings;
}

/// Unloads the plug-in at once, while its helper threads still wait for more work.
void use_plugin(const char* path, const char* function) {
  void* plugin = dlopen(path, RTLD_NOW);
  if (plugin == nullptr) throw std::runtime_error(dlerror());
  if (reinterpret_cast<int (*)()>(dlsym(plugin, function))() != 0) std::puts("the plug-in failed");
  dlclose(plugin);
}

}  // namespace

int main(int, char** argv) {
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, 3);
  std::fesetround(FE_DOWNWARD);
  auto before = process_settings();
  for (int round = 0; round < 5; ++round) {
    use_plugin(argv[1], "plugin_fill");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  use_plugin(argv[1], "plugin_train");
  for (const auto& [name, value] : process_settings()) {
    if (before[name] != value) std::printf("%s has changed\n", name.c_str());
  }
  use_plugin(argv[1], "plugin_train");  // and the program ends while helpers linger
}
