// Finding the images on which a model can be scored honestly.

#include <reelgrad/train/evaluation.h>

#include <algorithm>

#include "data/src/data_sources.h"
#include "io/src/file.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {

ScoredData open_data_to_score(const Classifier& classifier, const std::filesystem::path& path,
                              std::optional<Split> split, DataOptions options) {
  detail::check_classifier("open_data_to_score", classifier);
  const Preprocessing& input = classifier.preprocessing;
  ImageHistory& history = options.history = classifier.learnt->images;
  options.image_size = {input.image_shape[1], input.image_shape[2]};
  options.fit = input.fit, options.task = classifier.task, options.classes = classifier.classes;
  const std::vector<Split> splits = find_splits(path, options);
  const auto has = [&](Split one) { return std::ranges::count(splits, one) > 0; };
  const auto open = [&](Split one) {
    Dataset dataset = open_dataset(path, one, options);
    detail::check_file(input.pixel_scale == dataset.has_pixel_scale(), path,
                       "{} pixels from 0 to 255 or 0 to 1, but {} values of another scale",
                       input.pixel_scale ? "the model was trained on" : "the data has",
                       input.pixel_scale ? "the data has" : "the model was trained on");
    return dataset;
  };
  if (split == Split::train) {
    const Dataset whole = open(Split::train);
    const std::vector<bool> held_out = history.validated.find(whole);
    std::vector<bool> marks = history.trained.find(whole);
    for (size_t i = 0; i < marks.size(); ++i) marks[i] = marks[i] || !held_out[i];
    detail::check_file(std::ranges::count(marks, true) > 0, path,
                       "has only images that the model has held out");
    return {detail::marked_part(whole, marks), "train"};
  }

  if (split == Split::validation && !has(Split::validation)) {
    for (const Split source : splits) {
      const Dataset unseen = unseen_part(open(source), history);
      const Dataset held_out = detail::marked_part(unseen, history.validated.find(unseen));
      if (held_out.size() > 0) return {held_out, "validation"};
    }
    detail::fail_file(path, "has no validation split, and no image that the model is known to have held out");
  }

  const Split source = split.value_or(splits[splits.size() > 1 && has(Split::train) ? 1 : 0]);
  const Dataset whole = open(source);
  if (source != Split::train && has(Split::train) && !whole.groups().empty())
    history.recall_groups(open(Split::train));
  const Dataset unseen = unseen_part(whole, history);
  detail::check_file(
      unseen.size() > 0, path, "the model has trained on all its {} images{}", whole.size(),
      whole.groups().empty()
          ? "; --split train scores a training split all the same"
          : " or their groups. --split train scores a training split all the same, and "
            "--new-groups is for data of which it has trained on no group, whatever the names");
  const bool is_whole = unseen.size() == whole.size();
  if (!is_whole && options.on_note) {
    options.on_note(fmt::format("left out {} of the {} images, as the model has trained on them{}",
                                whole.size() - unseen.size(), whole.size(),
                                whole.groups().empty() ? "" : " or their groups"));
  }
  return {unseen, source != Split::train ? to_string(source) : is_whole ? "all" : "unseen"};
}

}  // namespace reelgrad::nn
