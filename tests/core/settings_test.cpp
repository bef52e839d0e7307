#include "core/src/settings.h"

#include <cstdlib>

#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

/// Gives an environment variable a value while it lives.
class ScopedSetting {
 public:
  ScopedSetting(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) before_ = old;
    setenv(name, value, 1);
  }
  ~ScopedSetting() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace

TEST_CASE("a switch takes the usual words for on and off, and refuses any other") {
  constexpr const char* name = "REELGRAD_TEST_SWITCH";
  const auto read = [&](const char* value, bool if_unset) {
    const ScopedSetting setting(name, value);
    return rg::detail::switch_setting(name, if_unset);
  };
  for (const char* on : {"1", "on", "true", "yes", "True", "ON"}) CHECK(read(on, false));
  for (const char* off : {"0", "off", "false", "no", "False", "OFF"}) CHECK(!read(off, true));
  for (const bool if_unset : {false, true}) {
    CHECK(read("", if_unset) == if_unset);
    CHECK(rg::detail::switch_setting(name, if_unset) == if_unset);
  }
  check_error([&] { read("2", true); }, {name, "\"2\"", "off, on"});
}

TEST_CASE("a setting that is one of several words") {
  constexpr std::string_view words[] = {"debug", "warn", "off"};
  const auto read = [&](const char* value) {
    const ScopedSetting setting("REELGRAD_TEST_WORD", value);
    return rg::detail::word_setting("REELGRAD_TEST_WORD", words);
  };
  CHECK(read("WARN") == 1);
  CHECK(read("0") == 2);
  CHECK(!read("").has_value());
  check_error([&] { read("verbose"); }, {"REELGRAD_TEST_WORD", "verbose", "debug, warn, off"});
}

TEST_CASE("the thread count of the environment") {
  const auto read = [](const char* value) {
    const ScopedSetting setting("REELGRAD_NUM_THREADS", value);
    return rg::num_threads_from_environment();
  };
  CHECK(read("12") == 12);
  CHECK(!read("").has_value());
  for (const char* bad : {"0", "-1", "1025", "2x", "on", "99999999999"})
    check_error([&] { read(bad); }, {"REELGRAD_NUM_THREADS", bad, "1 to 1024"});
}
