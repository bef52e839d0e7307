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

Dataset open_whole_source(const DataSource& source, DataOptions& options) {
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

Dataset open_source(const DataSource& source, DataOptions& options) {
  const Dataset whole = open_whole_source(source, options);
  const std::optional<ImageSet>& only = options.earlier_run;
  return only && !only->empty() ? marked_part(whole, only->find(whole)) : whole;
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
  const Dataset all = detail::open_source(detail::source_of(Split::train, sources, path), remaining);
  remaining.image_size = {all.image_shape()[1], all.image_shape()[2]};
  remaining.task = all.task(), remaining.classes = all.classes();
  std::map<Split, Dataset> given;
  for (const auto& [split, source] : sources) {
    if (split != Split::train && (!options.earlier_run || given.empty()))
      given.emplace(split, detail::open_source(source, remaining).with_classes(all.classes()));
  }
  const auto earlier_split = [all, given, fraction = options.validation_fraction, seed = options.seed] {
    return given.empty() ? detail::earlier_split(all, fraction, seed)
                         : TrainingData{all, given.begin()->second};
  };
  if (options.earlier_run) return earlier_split();

  const bool holds_out = !given.contains(Split::validation);
  ImageSet trained = options.history.trained;
  if (!given.empty()) trained.add(all);
  const auto unseen = [&](Split split) {
    const Dataset &whole = given.at(split), part = unseen_part(whole, trained, all.groups());
    const char* const why = all.groups().empty() ? "the model trains on them, or has before"
                                                 : "the model trains on them or their groups, or has before";
    detail::check_file(part.size() > 0 || split == Split::test, path,
                       "none of its {} {} images can be scored, as {}", whole.size(), to_string(split), why);
    if (options.on_note && part.size() < whole.size()) {
      options.on_note(fmt::format("left out {} of the {} {} images, as {}", whole.size() - part.size(),
                                  whole.size(), to_string(split), why));
    }
    return part;
  };
  TrainingData data = holds_out
                          ? stratified_split(all, options.validation_fraction, options.seed, options.history)
                          : TrainingData{all, unseen(Split::validation)};
  if (given.contains(Split::test)) data.test = unseen(Split::test);
  if (data.test && data.test->size() == 0) data.test.reset();
  data.earlier_split = earlier_split;
  if (options.on_note)
    options.on_note(holds_out ? "validating on a part that is held out of training"
                              : "validating on the validation split");
  return data;
}

}  // namespace reelgrad
