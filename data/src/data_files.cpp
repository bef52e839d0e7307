#include <algorithm>
#include <sstream>

#include "data/src/data_sources.h"

namespace reelgrad {
namespace detail {
namespace {

ArrayFile open_array(const std::filesystem::path& path) {
  if (is_npz(path)) return open_npz(path, npz_names(path)[0]);
  if (is_npz(path.parent_path())) return open_npz(path.parent_path(), path.filename().string());
  return lower_case(path.extension().string()) == ".npy" ? open_npy(path) : open_idx(path);
}

/// The lines of CIFAR-10's list of names, if the folder has one.
std::vector<std::string> read_cifar_classes(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "batches.meta.txt";
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return {};
  const InputFile file(path);
  std::istringstream words(file.read(0, std::min<int64_t>(file.size(), 1 << 16)));
  std::vector<std::string> names;
  for (std::string word; std::getline(words >> std::ws, word);) {
    names.push_back(word.substr(0, word.find_last_not_of(" \t\r") + 1));
  }
  return names;
}

Dataset open_source(const DataSource& source, DataOptions& options) {
  const Paths& paths = source.paths;
  if (source.kind == DataSource::class_folders || source.kind == DataSource::listed_pictures) {
    return Dataset(open_pictures(source, options));
  }
  const bool cifar = source.kind == DataSource::cifar;
  DatasetParts parts = cifar ? open_cifar(paths) : open_arrays(open_array(paths[0]), open_array(paths[1]));
  if (cifar) parts.classes = read_cifar_classes(paths[0].parent_path());
  if (const auto& size = options.image_size)
    parts.image_shape = {parts.image_shape[0], (*size)[0], (*size)[1]};
  return Dataset(std::move(parts));
}

const DataSource& source_of(Split split, const Sources& sources, const std::filesystem::path& path) {
  check_file(sources.contains(split), path, "has no {} split", to_string(split));
  return sources.at(split);
}

}  // namespace
}  // namespace detail

std::string to_string(Split split) {
  return split == Split::train ? "train" : split == Split::validation ? "validation" : "test";
}

std::vector<Split> find_splits(const std::filesystem::path& path, const DataOptions& options) {
  std::vector<Split> splits;
  for (const auto& found : detail::find_sources(path, options)) splits.push_back(found.first);
  return splits;
}

Dataset open_dataset(const std::filesystem::path& path, Split split, const DataOptions& options) {
  DataOptions remaining = options;
  return detail::open_source(detail::source_of(split, detail::find_sources(path, options), path), remaining);
}

TrainingData open_training_data(const std::filesystem::path& path, const DataOptions& options) {
  const auto sources = detail::find_sources(path, options);
  DataOptions remaining = options;
  const Dataset train = detail::open_source(detail::source_of(Split::train, sources, path), remaining);
  if (sources.size() == 1) return stratified_split(train, options.validation_fraction, options.seed);
  remaining.image_size = {train.image_shape()[1], train.image_shape()[2]};
  const Dataset validation = detail::open_source(std::next(sources.begin())->second, remaining);
  return {train, validation.with_classes(train.classes())};
}

}  // namespace reelgrad
