#include <algorithm>
#include <sstream>

#include "data/src/array_dataset.h"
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

/// The splits of the data at a path, which all have one task and one scale.
class SplitOpener {
 public:
  SplitOpener(const std::filesystem::path& path, const DataOptions& given) : options(given), path_(path) {
    // Versions 0.1 and 0.2 knew only classes.
    if (options.earlier_run) options.task = Task::classes, options.classes.clear();
    sources = find_sources(path, options);
  }

  Dataset open(Split split) {
    check_file(sources.contains(split), path_,
               "has no {} split. A word such as train or test in the name of a folder, a file or a table of "
               "labels says which split that is",
               to_string(split));
    const Dataset whole(open_parts(sources.at(split)));
    const std::optional<ImageSet>& only = options.earlier_run;
    return only && !only->empty() ? marked_part(whole, only->find(whole)) : whole;
  }

  /// With what is left of the cache.
  DataOptions options;
  Sources sources;

 private:
  DatasetParts open_parts(const DataSource& source) {
    if (source.kind == DataSource::masks) return open_masks(source, options);
    const bool cifar = source.kind == DataSource::cifar;
    const Task task = options.task.value_or(source.task);
    check_file(
        source.kind == DataSource::arrays || task == source.task || (task == Task::tags && !cifar), path_,
        "has {}, but --task {} needs {}", to_string(source.task), to_string(task),
        task == Task::masks ? "a folder images/ beside a folder masks/" : "a table or an array of them");
    if (source.kind != DataSource::arrays && !cifar) return open_pictures(source, options);
    DatasetParts parts = cifar ? open_cifar(source.paths) : open_array_source(source);
    if (cifar) parts.classes = read_cifar_classes(source.paths[0].parent_path());
    if (const auto& size = options.image_size)
      parts.image_shape = {parts.image_shape[0], (*size)[0], (*size)[1]};
    return parts;
  }

  DatasetParts open_array_source(const DataSource& source) {
    const ArrayFile &images = array(source.paths[0]), &labels = array(source.paths[1]);
    if (!reading_) {
      const std::optional<Task> named = source.task == Task::classes ? options.task : source.task;
      reading_ = find_array_task(arrays_of_all_splits(1), named, std::ssize(options.classes));
    }
    if (is_floating_point(images.encoding.dtype()) && (!has_scale_ || options.earlier_run)) {
      reading_->float_scale =
          find_float_scale(options.earlier_run ? std::vector{images} : arrays_of_all_splits(0));
      has_scale_ = true;
    }
    return open_arrays(images, labels, *reading_);
  }

  /// Those at a position in `DataSource::paths`.
  std::vector<ArrayFile> arrays_of_all_splits(size_t position) {
    std::vector<ArrayFile> all;
    for (const auto& entry : sources) {
      if (entry.second.kind == DataSource::arrays) all.push_back(array(entry.second.paths[position]));
    }
    return all;
  }

  /// Each is unpacked once.
  const ArrayFile& array(const std::filesystem::path& path) {
    if (!arrays_.contains(path)) arrays_.emplace(path, open_array(path));
    return arrays_.at(path);
  }

  std::filesystem::path path_;
  std::map<std::filesystem::path, ArrayFile> arrays_;
  std::optional<ArrayReading> reading_;
  bool has_scale_ = false;
};

}  // namespace
}  // namespace detail

std::string to_string(Split split) {
  return split == Split::train ? "train" : split == Split::validation ? "validation" : "test";
}

std::vector<Split> find_splits(const std::filesystem::path& path, const DataOptions& options) {
  const detail::SplitOpener opener(path, options);
  std::vector<Split> splits;
  for (const auto& found : opener.sources) splits.push_back(found.first);
  return splits;
}

Dataset open_dataset(const std::filesystem::path& path, Split split, const DataOptions& options) {
  return detail::SplitOpener(path, options).open(split);
}

TrainingData open_training_data(const std::filesystem::path& path, const DataOptions& options) {
  detail::SplitOpener opener(path, options);
  const Dataset all = opener.open(Split::train);
  opener.options.image_size = {all.image_shape()[1], all.image_shape()[2]};
  opener.options.task = all.task(), opener.options.classes = all.classes();
  std::map<Split, Dataset> given;
  for (const auto& [split, source] : opener.sources) {
    if (split != Split::train && (!options.earlier_run || given.empty()))
      given.emplace(split, opener.open(split).with_classes(all.classes()));
  }
  const auto earlier_split = [all, given, fraction = options.validation_fraction, seed = options.seed] {
    return given.empty() ? detail::earlier_split(all, fraction, seed)
                         : TrainingData{all, given.begin()->second};
  };
  if (options.earlier_run) return earlier_split();

  const bool holds_out = !given.contains(Split::validation);
  ImageHistory before = options.history;
  for (const auto& entry : given) before.recall_groups(entry.second);
  ImageHistory after = before;
  if (!given.empty()) after.add_trained(all);
  const auto unseen = [&](Split split) {
    const Dataset &whole = given.at(split), part = unseen_part(whole, after);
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
  TrainingData data = holds_out ? stratified_split(all, options.validation_fraction, options.seed, before)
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
