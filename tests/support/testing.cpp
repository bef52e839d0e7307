#include "tests/support/testing.h"

#include <cmath>
#include <cstring>

#include "core/src/tensor_impl.h"

namespace reelgrad::testing {
namespace {

/// Puts the instruction set and the thread count back, also after a failed REQUIRE.
struct RestoreRuntime {
  ~RestoreRuntime() {
    set_max_isa(isa);
    set_num_threads(threads);
  }
  Isa isa = active_isa();
  int threads = get_num_threads();
};

}  // namespace

double relative_error(const Tensor& actual, const Tensor& expected, double floor) {
  REQUIRE(actual.shape() == expected.shape());
  const std::vector<double> got = actual.to_vector<double>(), wanted = expected.to_vector<double>();
  double error = 0, scale = floor;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      error = std::max(error, std::abs(got[i] - wanted[i]));
      scale = std::max(scale, std::abs(wanted[i]));
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return INFINITY;
    }
  }
  return error / scale;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  return std::memcmp(detail::raw_copy(a).data_ptr(), detail::raw_copy(b).data_ptr(),
                     a.numel() * element_size(a.dtype())) == 0;
}

void on_each_isa(const std::function<void()>& body) {
  const RestoreRuntime restore;
  for (const Isa isa : supported_isas()) {
    INFO("instruction set: ", to_string(isa));
    set_max_isa(isa);
    body();
  }
}

std::vector<Tensor> same_on_any_thread_count(const std::function<std::vector<Tensor>()>& compute) {
  const RestoreRuntime restore;
  set_num_threads(1);
  std::vector<Tensor> alone = compute();
  for (const int threads : {2, 5}) {
    set_num_threads(threads);
    const std::vector<Tensor> shared = compute();
    REQUIRE(shared.size() == alone.size());
    for (std::size_t i = 0; i < alone.size(); ++i) {
      CHECK_MESSAGE(same_bits(shared[i], alone[i]), "result ", i, " differs on ", threads, " threads");
    }
  }
  return alone;
}

void check_error(const std::function<void()>& action, std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string_view part : parts) {
      CHECK_MESSAGE(message.find(part) != std::string::npos, "\"", message, "\" lacks \"", std::string(part),
                    "\"");
    }
    return;
  }
  FAIL_CHECK("no error was thrown; expected one with \"", std::string(parts.size() > 0 ? *parts.begin() : ""),
             "\"");
}

}  // namespace reelgrad::testing
