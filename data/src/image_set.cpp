#include <reelgrad/data/split.h>

#include <algorithm>

#include "core/src/check.h"
#include "io/src/text.h"

namespace reelgrad {
namespace {

constexpr int hash_bytes = 6;

}  // namespace

std::uint64_t ImageSet::remembered_part(std::uint64_t fingerprint) {
  return fingerprint & ~std::uint64_t{0} << (64 - 8 * hash_bytes);
}

ImageSet::ImageSet(std::string_view text) {
  const std::string bytes = detail::from_base64(text);
  detail::check(bytes.size() % hash_bytes == 0, "its list of images is damaged");
  hashes_.resize(bytes.size() / hash_bytes);
  for (size_t i = 0; i < bytes.size(); ++i)
    hashes_[i / hash_bytes] |= std::uint64_t{static_cast<std::uint8_t>(bytes[i])}
                               << (56 - 8 * (i % hash_bytes));
  std::ranges::sort(hashes_);
}

void ImageSet::add(const Dataset& dataset) {
  add(dataset.fingerprints());
  add(dataset.file_fingerprints());
}

void ImageSet::add(std::span<const std::uint64_t> fingerprints) {
  std::ranges::transform(fingerprints, std::back_inserter(hashes_), remembered_part);
  std::ranges::sort(hashes_);
  hashes_.erase(std::unique(hashes_.begin(), hashes_.end()), hashes_.end());
  detail::check(std::ssize(hashes_) <= max_hashes,
                "a model remembers the images that it has met, up to {} pictures or {} images of arrays, and "
                "these are more",
                max_hashes / 2, max_hashes);
}

std::vector<bool> ImageSet::find(const Dataset& dataset) const {
  std::vector<bool> found(dataset.size());
  if (empty()) return found;
  for (const std::vector<std::uint64_t>& all : {dataset.fingerprints(), dataset.file_fingerprints()}) {
    for (size_t i = 0; i < all.size(); ++i)
      found[i] = found[i] || std::ranges::binary_search(hashes_, remembered_part(all[i]));
  }
  return found;
}

std::string ImageSet::text() const {
  std::string bytes;
  for (const std::uint64_t hash : hashes_) {
    for (int i = 0; i < hash_bytes; ++i) bytes += static_cast<char>(hash >> (56 - 8 * i));
  }
  return detail::to_base64(bytes);
}

}  // namespace reelgrad
