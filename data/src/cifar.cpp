// A CIFAR-10 binary batch: records of a label byte and a [3, 32, 32] image.

#include <reelgrad/core/factory.h>

#include "core/src/tensor_impl.h"
#include "data/src/data_sources.h"

namespace reelgrad::detail {

DatasetParts open_cifar(const Paths& batches) {
  constexpr int64_t record_bytes = 1 + 3 * 32 * 32;
  struct Record {
    std::shared_ptr<const InputFile> file;
    int64_t number;
  };
  const auto records = std::make_shared<std::vector<Record>>();
  std::vector<int64_t> labels;
  for (const std::filesystem::path& path : batches) {
    const auto file = std::make_shared<const InputFile>(path);
    check_file(file->size() > 0 && file->size() % record_bytes == 0, path,
               "is truncated or not a CIFAR-10 batch: its {} bytes are not whole records of {}", file->size(),
               record_bytes);
    for (int64_t number = 0; number < file->size() / record_bytes; ++number) {
      std::uint8_t label = 0;
      file->read(number * record_bytes, 1, &label);
      check_file(label < 10, path, "record {} has label {}, but CIFAR-10 has labels 0 to 9", number, label);
      labels.push_back(label);
      records->push_back({file, number});
    }
  }
  const auto image = [records](int64_t index) {
    const Record& record = (*records)[index];
    Tensor pixels = empty({3, 32, 32}, {.dtype = uint8});
    record.file->read(record.number * record_bytes + 1, record_bytes - 1, writable_bytes(pixels));
    return pixels;
  };
  const auto name = [records](int64_t index) {
    const Record& record = (*records)[index];
    return fmt::format("{}[{}]", record.file->path().filename().string(), record.number);
  };
  return {.image_shape = {3, 32, 32}, .labels = std::move(labels), .image = image, .name = name};
}

}  // namespace reelgrad::detail
