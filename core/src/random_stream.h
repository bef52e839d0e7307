#pragma once

#include <cstdint>

namespace reelgrad::detail {

/// Counter-based random numbers: value `i` is SplitMix64's output function of the key and `i`, so any thread
/// can compute any part of a stream.
class RandomStream {
 public:
  explicit constexpr RandomStream(std::uint64_t seed) : key_(mix(seed + golden_ratio)) {}

  /// An independent stream for each `id`: an epoch, a sample, a draw.
  constexpr RandomStream child(std::uint64_t id) const { return RandomStream(key_ ^ mix(id)); }

  constexpr std::uint64_t bits(std::uint64_t i) const { return mix(key_ + i * golden_ratio); }
  /// Uniform on [0, 1).
  constexpr double uniform(std::uint64_t i) const { return static_cast<double>(bits(i) >> 11) * 0x1p-53; }
  /// Uniform on 0, ..., bound - 1, with a bias below bound / 2^64.
  constexpr std::uint64_t below(std::uint64_t i, std::uint64_t bound) const { return bits(i) % bound; }

 private:
  static constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;

  static constexpr std::uint64_t mix(std::uint64_t z) {
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  std::uint64_t key_;
};

/// The stream of the calling thread's next draw.
RandomStream next_random_stream();

/// Fills `order` with 0, ..., count - 1 in the random order that `stream` gives.
void fill_permutation(RandomStream stream, std::int64_t* order, std::int64_t count);

}  // namespace reelgrad::detail
