#include <zlib.h>

#include <algorithm>

#include "core/src/random_stream.h"
#include "data/src/data_sources.h"

namespace reelgrad::detail {

std::uint64_t hash_of_text(std::string_view text) {
  std::uint64_t hash = 0;  // checksums would collide on short texts
  for (const char c : text) hash = RandomStream(hash).bits(static_cast<std::uint8_t>(c));
  return hash;
}

std::uint64_t hash_of_file(const std::filesystem::path& path) {
  constexpr int64_t chunk = 1 << 20;
  const InputFile file(path);
  uLong crc = 0, adler = 1;
  for (int64_t at = 0; at < file.size(); at += chunk) {
    const std::string part = file.read(at, std::min(chunk, file.size() - at));
    const auto* bytes = reinterpret_cast<const Bytef*>(part.data());
    crc = crc32_z(crc, bytes, part.size()), adler = adler32_z(adler, bytes, part.size());
  }
  return RandomStream(std::uint64_t{crc} << 32 | adler).bits(file.size());
}

}  // namespace reelgrad::detail
