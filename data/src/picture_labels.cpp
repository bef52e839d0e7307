// From the names that folders and tables give pictures to numbered classes and targets.

#include "data/src/picture_labels.h"

#include <reelgrad/core/factory.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "data/src/cells.h"
#include "io/src/text.h"

namespace reelgrad::detail {
namespace {

/// Numbers classes in the order in which they come. Each is spelled as the model has it, or else as it first
/// came.
class ClassNames {
 public:
  explicit ClassNames(const DataOptions& options) : options_(options) {
    for (const std::string& name : options.classes) known_.emplace(key(name), name);
    for (const std::string& name : options.classes) known_as_written_.emplace(composed(name), name);
  }

  int64_t number(const std::string& name) {
    const auto [entry, is_new] = by_spelling_.try_emplace(name);
    if (is_new) entry->second = number_of_new_spelling(name);
    return entry->second;
  }

  std::vector<std::string> names;

 private:
  std::string key(const std::string& name) const {
    return options_.earlier_run ? composed(name) : name_key(name);
  }

  int64_t number_of_new_spelling(const std::string& name) {
    const auto as_written = known_as_written_.find(composed(name));
    const std::string& spelled = as_written != known_as_written_.end()
                                     ? as_written->second
                                     : known_.try_emplace(key(name), name).first->second;
    const auto [entry, is_new] = numbers_.emplace(spelled, std::ssize(names));
    if (is_new) names.push_back(spelled);
    if (options_.on_note && composed(spelled) != composed(name))
      options_.on_note(fmt::format("\"{}\" counts as \"{}\"", name, spelled));
    return entry->second;
  }

  const DataOptions& options_;
  std::unordered_map<std::string, std::string> known_, known_as_written_;
  std::unordered_map<std::string, int64_t> numbers_, by_spelling_;
};

void add_tags(DatasetParts& parts, const std::vector<LabelledPicture>& pictures, ClassNames& classes) {
  std::set<std::string> sorted;
  for (const LabelledPicture& picture : pictures)
    sorted.insert(picture.classes.begin(), picture.classes.end());
  for (const std::string& name : sorted) classes.number(name);
  const auto tags = std::make_shared<std::vector<std::vector<int64_t>>>();
  for (const LabelledPicture& picture : pictures) {
    std::vector<int64_t>& numbers = tags->emplace_back();
    for (const std::string& name : picture.classes) numbers.push_back(classes.number(name));
  }
  parts.target = [tags, count = classes.names.size()](int64_t index) {
    std::vector<float> marks(count);
    for (const int64_t tag : (*tags)[index]) marks[tag] = 1;
    return tensor(marks);
  };
}

}  // namespace

std::vector<LabelledPicture> pictures_of(const DataSource& source) {
  std::vector<LabelledPicture> pictures = source.pictures;
  if (source.kind == DataSource::class_folders) {
    for (const std::filesystem::path& name : find_pictures(source.paths[0])) {
      if (name.has_parent_path() && source.has(name.string()))
        pictures.push_back({name.string(), {name.begin()->string()}});
    }
    return pictures;
  }
  std::erase_if(pictures, [&](const LabelledPicture& picture) { return !source.has(picture.name); });
  // By class, and within it by name, however they were listed.
  std::sort(pictures.begin(), pictures.end(), [&](const LabelledPicture& a, const LabelledPicture& b) {
    return source.task == Task::classes && a.classes != b.classes ? a.classes < b.classes : a.name < b.name;
  });
  return pictures;
}

void add_picture_labels(DatasetParts& parts, const DataSource& source, std::vector<LabelledPicture> pictures,
                        const DataOptions& options) {
  const bool folders_as_tags = source.task == Task::classes && options.task == Task::tags;
  parts.task = folders_as_tags ? Task::tags : source.task, parts.size = std::ssize(pictures);
  if (source.groups) parts.group_title = source.groups->title;
  ClassNames classes(options);
  for (const std::string& title : source.columns) classes.number(title);
  for (const LabelledPicture& picture : pictures) {
    if (picture.group) parts.groups.push_back(*picture.group);
    if (parts.task == Task::classes) parts.labels.push_back(classes.number(picture.classes[0]));
  }
  if (parts.task == Task::tags) add_tags(parts, pictures, classes);
  if (parts.task == Task::values) {
    parts.target = [all = std::make_shared<const std::vector<LabelledPicture>>(std::move(pictures))](
                       int64_t index) { return tensor((*all)[index].values, {.dtype = float64}); };
  }
  check_file(!classes.names.empty(), source.paths[0], "none of its pictures has a tag");
  parts.classes = std::move(classes.names);
}

}  // namespace reelgrad::detail
