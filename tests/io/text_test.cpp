#include "io/src/text.h"

#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

TEST_CASE("each byte that is not UTF-8 is replaced, and nothing else") {
  using namespace std::string_literals;
  for (const std::string& valid : {""s, "a\0\"\\\n"s, "é猫😀\uFFFD\uFFFF"s})
    CHECK(detail::valid_utf8(valid) == valid);
  CHECK(detail::valid_utf8("caf\xe9.png") == "caf\uFFFD.png");
  CHECK(detail::valid_utf8("\xe7\x8c") == "\uFFFD\uFFFD");                      // cut short
  CHECK(detail::valid_utf8("\xc0\xaf") == "\uFFFD\uFFFD");                      // too long a form
  CHECK(detail::valid_utf8("\xed\xa0\x80") == "\uFFFD\uFFFD\uFFFD");            // a surrogate
  CHECK(detail::valid_utf8("\xf4\x90\x80\x80") == "\uFFFD\uFFFD\uFFFD\uFFFD");  // past U+10FFFF
  check_error([] { detail::check_class_name("caf\xe9"); }, {"\"caf\uFFFD\" is not UTF-8"});
}

}  // namespace
}  // namespace reelgrad::testing
