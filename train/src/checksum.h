#pragma once

#include <reelgrad/core/state_dict.h>
#include <zlib.h>

#include "core/src/tensor_impl.h"

namespace reelgrad::detail {

/// A CRC-32, to tell whether values have changed.
class Checksum {
 public:
  Checksum& add(const void* bytes, size_t count) {
    if (count > 0) value_ = crc32_z(value_, static_cast<const Bytef*>(bytes), count);
    return *this;
  }
  Checksum& add(const std::string& text) { return add(text.c_str(), text.size() + 1); }
  Checksum& add(const Tensor& tensor) {
    return add(packed("checksum", tensor).data_ptr(), tensor.numel() * element_size(tensor.dtype()));
  }
  Checksum& add(const StateDict& tensors) {
    for (const auto& [name, tensor] : tensors) add(name).add(tensor);
    return *this;
  }
  std::string text() const { return fmt::format("{:08x}", value_); }

 private:
  uLong value_ = 0;
};

}  // namespace reelgrad::detail
