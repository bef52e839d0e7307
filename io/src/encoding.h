#pragma once

// Numbers as files store them.

#include <reelgrad/core/tensor.h>

#include <optional>
#include <span>

namespace reelgrad::detail {

struct Encoding {
  enum Kind { unsigned_integer, signed_integer, ieee_float, brain_float };

  Kind kind = unsigned_integer;
  int bytes = 1;  // 1, 2, 4 or 8
  bool big_endian = false;

  /// The narrowest dtype that holds the values.
  DType dtype() const;
  /// Whether the stored bytes are those of `dtype()` already.
  bool is_native() const {
    return bytes == element_size(dtype()) && (bytes == 1 || (!big_endian && kind != unsigned_integer));
  }
};

/// Converts `count` stored values, aligned or not, to `encoding.dtype()`. False if that cannot hold one.
bool decode_values(const Encoding& encoding, const void* stored, std::int64_t count, void* out);

/// The unsigned number in 1 to 8 bytes.
std::uint64_t decode_unsigned(const void* stored, int bytes, bool big_endian);

/// The bytes that an array takes, or nothing if a size is negative or the product is absurd.
std::optional<std::int64_t> stored_size(const Shape& shape, const Encoding& encoding);

}  // namespace reelgrad::detail
