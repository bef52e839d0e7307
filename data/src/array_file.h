#pragma once

#include <algorithm>
#include <functional>

#include "core/src/arithmetic.h"
#include "io/src/encoding.h"
#include "io/src/file.h"

namespace reelgrad::detail {

/// For an array that has to be unpacked into memory.
inline constexpr int64_t max_unpacked_bytes = int64_t{4} << 30;

/// A row-major array whose size has been checked against its file. Threads may read it at once.
struct ArrayFile {
  std::filesystem::path path;
  Shape shape;
  Encoding encoding;
  /// Copies stored bytes, counted from the first value.
  std::function<void(int64_t offset, int64_t count, void* out)> read_bytes;

  /// Values from number `first` on, as a tensor of shape `part`.
  Tensor read(int64_t first, const Shape& part) const;
  /// Calls `visit(position, value)` for all values in order, with few of them in memory.
  template <class Visit>
  void for_each(const Visit& visit) const {
    constexpr int64_t chunk = 1 << 16;
    for (int64_t at = 0; at < shape.numel();) {
      const Tensor part = read(at, {std::min(chunk, shape.numel() - at)});
      for (const double value : part.to_vector<double>()) visit(at++, value);
    }
  }
};

/// The array that fills `file` from `offset` to its end, and stays on disk.
ArrayFile array_on_disk(const std::shared_ptr<const InputFile>& file, int64_t offset, const Shape& shape,
                        const Encoding& encoding);
/// The array whose stored values are `bytes`.
ArrayFile array_in_memory(const std::filesystem::path& path, std::string bytes, const Shape& shape,
                          const Encoding& encoding);

ArrayFile open_idx(const std::filesystem::path& path);
ArrayFile open_npy(const std::filesystem::path& path);
/// The same for the content of a file.
ArrayFile parse_npy(const std::filesystem::path& path, std::string bytes);
/// Such as "x_train.npy". Never empty.
std::vector<std::string> npz_names(const std::filesystem::path& archive);
ArrayFile open_npz(const std::filesystem::path& archive, const std::string& name);

}  // namespace reelgrad::detail
