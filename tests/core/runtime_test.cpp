#include <thread>

#include "core/src/log.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"
#include "tests/support/testing.h"

using namespace rg::testing;

TEST_CASE("the log sends the host what reaches its level, layout copies included") {
  std::vector<std::pair<rg::LogLevel, std::string>> messages;
  rg::set_log_sink([&](rg::LogLevel level, std::string_view text) { messages.emplace_back(level, text); });
  const rg::Tensor strided = rg::detail::raw_view(rg::zeros({6}), {3}, {2});
  rg::set_log_level(rg::LogLevel::info);
  rg::detail::packed("some_op", strided);
  rg::detail::log(rg::LogLevel::warn, "{} is text", "{}");
  rg::set_log_level(rg::LogLevel::debug);
  rg::detail::packed("some_op", strided);
  rg::set_log_level(rg::LogLevel::off);
  rg::detail::log(rg::LogLevel::critical, "unheard");
  rg::set_log_sink({});
  CHECK(messages ==
        decltype(messages){{rg::LogLevel::warn, "{} is text"},
                           {rg::LogLevel::debug, "some_op: layout copy of [3] with strides [2]"}});
}

TEST_CASE("the active instruction set is the best one up to the limit") {
  const rg::Isa before = rg::active_isa();
  rg::set_max_isa(rg::Isa::scalar);
  CHECK(to_string(rg::active_isa()) == "scalar");
  rg::set_max_isa(rg::Isa::avx512);
  CHECK(rg::active_isa() == rg::supported_isas().back());
#ifdef __aarch64__
  CHECK(rg::active_isa() == rg::Isa::neon);  // or the tests of the kernels would pass on scalar code alone
#endif
  rg::set_max_isa(before);
}

TEST_CASE("the profiler has a row for each op and shape of its own thread") {
  using rg::detail::OpTimer;
  const rg::Tensor small = rg::empty({2}), large = rg::empty({3, 4});
  const rg::Profiler profiler;
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < 2; ++call) {
    const OpTimer outer("outer", large, small, {.flops = 10, .bytes = 3});
    const OpTimer inner("inner", call == 0 ? small : large);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::thread([&] { const OpTimer timer("elsewhere", small); }).join();

  const auto& rows = profiler.rows();
  REQUIRE(rows.size() == 3);
  CHECK(rows[0].op == "inner");
  CHECK(rows[0].seconds >= 0.002);
  CHECK(rows[1].shapes == "[3, 4] [2]");
  CHECK(rows[1].calls == 2);
  CHECK(rows[1].flops == 20);
  CHECK(rows[0].seconds + rows[1].seconds + rows[2].seconds <= elapsed.count());  // no time counts twice
  CHECK(to_string(profiler).find("[3, 4] [2]") != std::string::npos);
}
