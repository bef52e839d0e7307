#include <bit>

#include "binding.h"

namespace reelgrad::python {
namespace {

void raise_as(const char* name, const std::exception& error) {
  const std::string_view text = error.what();  // may quote a file that is not UTF-8
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  PyErr_SetObject(nb::module_::import_("reelgrad._errors").attr(name).ptr(), message.ptr());
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ArgumentError& error) {
    raise_as("ArgumentError", error);
  } catch (const AutogradError& error) {
    raise_as("AutogradError", error);
  } catch (const FileError& error) {
    raise_as("FileError", error);
  } catch (const OutOfMemoryError& error) {
    raise_as("OutOfMemoryError", error);
  } catch (const Error& error) {
    raise_as("Error", error);
  }
}

/// The rows of a profile of `action`, as tuples.
nb::list profile(const nb::callable& action, int imagined_threads) {
  const Profiler profiler = imagined_threads > 0 ? Profiler(imagined_threads) : Profiler();
  action();
  nb::list rows;
  for (const Profiler::Row& row : profiler.rows()) {
    rows.append(nb::make_tuple(row.op, row.shapes, row.calls, row.seconds, row.flops, row.bytes, row.loops,
                               row.tasks, row.saved_seconds));
  }
  return rows;
}

/// Calls `action` with its ops on the host's OpenMP threads. The addresses are those of `GOMP_parallel`,
/// which every OpenMP library for Linux has, and of `omp_get_thread_num`.
nb::object call_on_openmp(const nb::callable& action, int threads, std::uintptr_t parallel,
                          std::uintptr_t thread_number) {
  using Parallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  const auto run = [=](const std::function<void(int)>& work) {
    auto body = [&] { work(std::bit_cast<int (*)()>(thread_number)()); };
    std::bit_cast<Parallel>(parallel)([](void* data) { (*static_cast<decltype(body)*>(data))(); }, &body,
                                      threads, 0);
  };
  const ThreadPoolGuard guard({threads, run});
  return action();
}

void bind_runtime(nb::module_& m) {
  m.def(
      "call_on_openmp", call_on_openmp,
      nb::sig("def call_on_openmp(action: collections.abc.Callable[[], object], threads: int, parallel: int, "
              "thread_number: int, /) -> typing.Any"));
  m.def("profile", profile,
        nb::sig("def profile(action: collections.abc.Callable[[], object], imagined_threads: int, /) -> "
                "list[typing.Any]"));
  m.def("version", [] { return std::string(version()); });
  m.def("set_num_threads", set_num_threads, "num"_a, Unlocked());
  m.def("get_num_threads", get_num_threads);
  m.def("set_winograd_enabled", set_winograd_enabled, "enabled"_a,
        "On by default. Its error is within 2e-5 of the largest result, and it spreads a NaN to neighbours.");
  m.def("is_winograd_enabled", is_winograd_enabled);
  m.def("set_fusion_enabled", set_fusion_enabled, "enabled"_a,
        "Whether ops share their passes over memory, which is faster and changes last bits. On by default.");
  m.def("is_fusion_enabled", is_fusion_enabled);
  m.def("memory_allocated", [] { return memory_stats().allocated_bytes; });
  m.def("empty_cache", empty_cache, Unlocked());
  m.def("manual_seed", manual_seed);
  m.def("get_rng_state", [] { return std::pair(get_rng_state().seed, get_rng_state().draws); });
  m.def("set_rng_state", [](std::uint64_t seed, std::uint64_t draws) { set_rng_state({seed, draws}); });
}

// Paths come as the bytes of `os.fsencode`.
void bind_files(nb::module_& m) {
  m.def("save", [](const StateDict& tensors, const nb::bytes& path, const Metadata& metadata) {
    const std::string file = path.c_str();
    const nb::gil_scoped_release unlocked;
    save(tensors, file, metadata);
  });
  m.def("load", [](const nb::bytes& path) {
    const std::string file = path.c_str();
    const nb::gil_scoped_release unlocked;
    std::pair<StateDict, Metadata> contents;
    contents.first = load(file, contents.second);
    return contents;
  });
}

}  // namespace

NB_MODULE(_C, m) {
  // Daemon threads and other packages' caches hold tensors at exit, which is no fault to report to a user.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  for (const auto bind : {bind_tensor, bind_arrays, bind_indexing, bind_math, bind_autograd, bind_nn,
                          bind_optim, bind_runtime, bind_files, bind_onnx})
    bind(m);
}

}  // namespace reelgrad::python
