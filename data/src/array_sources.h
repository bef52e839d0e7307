#pragma once

// Arrays and CIFAR-10 batches, whose names say which are images, which are labels, and of which split.

#include "data/src/data_sources.h"

namespace reelgrad::detail {

bool is_array_or_batch(const std::filesystem::path& file);
/// The arrays of the .npz files. An archive of one array stands for it.
Paths arrays_in_archives(const Paths& files);
/// Empty if there are no images among the files.
Sources find_file_sources(const Paths& files, std::optional<Task> task);
/// For a batch, an archive, or an array of images that has its labels in `folder`. Never empty.
Sources find_sources_of_file(const std::filesystem::path& path, const std::filesystem::path& folder,
                             std::optional<Task> task);

}  // namespace reelgrad::detail
