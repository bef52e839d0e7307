#include "ops/src/conv/kernels/fingerprint.h"

#include <array>
#include <atomic>
#include <cstring>

#include "core/src/parallel.h"

namespace reelgrad::kernels {

std::uint64_t fingerprint(const float* values, std::int64_t count) {
  __extension__ using Wide = unsigned __int128;
  constexpr std::int64_t step = 4;
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio
  const auto mixed = [values](std::int64_t at, std::int64_t floats) {
    std::array<std::uint64_t, 2> words = {};
    std::memcpy(words.data(), values + at, floats * sizeof(float));
    const std::uint64_t place = (at + 1) * odd;
    const Wide product = Wide{words[0] ^ place} * (words[1] + place);
    return static_cast<std::uint64_t>(product >> 64) ^ static_cast<std::uint64_t>(product);
  };
  const std::int64_t whole = count / step * step;
  std::atomic<std::uint64_t> total = mixed(whole, count - whole);
  detail::parallel_ranges(whole, detail::elements_per_task, [&](std::int64_t begin, std::int64_t end) {
    std::uint64_t sum = 0;
    for (std::int64_t at = begin; at < end; at += step) sum += mixed(at, step);
    total += sum;
  });
  return total;
}

}  // namespace reelgrad::kernels
