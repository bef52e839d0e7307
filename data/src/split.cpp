#include <reelgrad/data/split.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "core/src/check.h"
#include "data/src/data_sources.h"
#include "data/src/data_stream.h"

namespace reelgrad {
namespace {

/// The images that must stay together: copies, groups, and whatever those connect.
class Clusters {
 public:
  /// Each image is alone.
  explicit Clusters(int64_t size) : first_(size), next_(size, -1) {
    std::iota(first_.begin(), first_.end(), int64_t{0});
  }

  explicit Clusters(const Dataset& dataset) : Clusters(dataset.size()) {
    for (const std::vector<std::uint64_t>& keys : {dataset.fingerprints(), dataset.groups()}) {
      std::unordered_map<std::uint64_t, int64_t> first_with;
      for (int64_t i = 0; i < std::ssize(keys); ++i) {
        const int64_t a = root(i), b = root(first_with.emplace(keys[i], i).first->second);
        first_[std::max(a, b)] = std::min(a, b);
      }
    }
    for (int64_t i = 0; i < dataset.size(); ++i) {
      first_[i] = first_[first_[i]];
      if (first_[i] != i) next_[i] = std::exchange(next_[first_[i]], i);
    }
  }

  /// The cluster's first image, which stands for it.
  int64_t of(int64_t image) const { return first_[image]; }
  std::vector<int64_t> members(int64_t cluster) const {
    std::vector<int64_t> all;
    for (int64_t i = cluster; i >= 0; i = next_[i]) all.push_back(i);
    return all;
  }
  /// Marks each image whose cluster has a marked one.
  std::vector<bool> spread(std::vector<bool> marks) const {
    for (size_t i = 0; i < marks.size(); ++i) marks[first_[i]] = marks[first_[i]] || marks[i];
    for (size_t i = 0; i < marks.size(); ++i) marks[i] = marks[first_[i]];
    return marks;
  }

 private:
  int64_t root(int64_t i) {
    while (first_[i] != i) i = first_[i] = first_[first_[i]];
    return i;
  }

  std::vector<int64_t> first_, next_;
};

/// For each image its class, or its rarest tag or class of pixels. Those with none share one more number.
std::vector<int64_t> strata_of(const Dataset& dataset) {
  if (dataset.task() == Task::classes) return dataset.labels();
  std::vector<int64_t> sizes = dataset.class_sizes(), strata(dataset.size(), std::ssize(sizes));
  sizes.push_back(INT64_MAX);
  for (int64_t i = 0; i < dataset.size() && dataset.task() != Task::values; ++i) {
    const std::vector<std::uint8_t> values = dataset.target(i).to_vector<std::uint8_t>();
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      const bool is_tag = dataset.task() == Task::tags;
      const int64_t c = is_tag ? at : values[at];
      if (values[at] != (is_tag ? 0 : unlabelled_pixel) && sizes[c] < sizes[strata[i]]) strata[i] = c;
    }
  }
  // A stratum too small for an image of its own to be held out would leave such data with no validation.
  std::vector<int64_t> counts(sizes.size());
  for (const int64_t stratum : strata) ++counts[stratum];
  for (int64_t& stratum : strata) stratum = counts[stratum] < 5 ? std::ssize(sizes) - 1 : stratum;
  return strata;
}

/// Chooses the clusters to hold out.
class HoldOut {
 public:
  HoldOut(const Dataset& dataset, const Clusters& clusters, double fraction)
      : clusters_(clusters),
        strata_(strata_of(dataset)),
        sizes_(dataset.classes().size() + 1),
        held_(sizes_.size()),
        is_held_(dataset.size()) {
    for (const int64_t stratum : strata_) ++sizes_[stratum];
    for (const int64_t size : sizes_) {
      const int64_t share = std::max<int64_t>(1, std::llround(fraction * static_cast<double>(size)));
      quotas_.push_back(std::min(size - 1, share));
    }
  }

  /// Takes those that bring the strata closer to their quotas. For any stratum that then has nothing, it
  /// takes the smallest.
  const std::vector<bool>& choose(std::vector<int64_t> candidates) {
    for (const int64_t cluster : candidates) {
      offer(cluster, [&](int64_t stratum, int64_t count) {
        const int64_t wanted = quotas_[stratum] - held_[stratum];
        return std::abs(wanted) - std::abs(wanted - count);
      });
    }
    std::vector<int64_t> cluster_sizes(is_held_.size());
    for (int64_t i = 0; i < std::ssize(is_held_); ++i) ++cluster_sizes[clusters_.of(i)];
    std::ranges::stable_sort(candidates, {}, [&](int64_t cluster) { return cluster_sizes[cluster]; });
    for (const int64_t cluster : candidates)
      offer(cluster, [&](int64_t stratum, int64_t) -> int64_t { return held_[stratum] == 0 ? 1 : 0; });
    return is_held_;
  }

 private:
  /// Takes the cluster if its strata gain in sum, and each keeps an image to train on.
  void offer(int64_t cluster, const std::function<int64_t(int64_t stratum, int64_t count)>& gain_of) {
    if (is_held_[cluster]) return;
    const std::vector<int64_t> members = clusters_.members(cluster);
    std::map<int64_t, int64_t> counts;
    for (const int64_t image : members) ++counts[strata_[image]];
    int64_t gain = 0;
    for (const auto& [stratum, count] : counts) {
      if (held_[stratum] + count == sizes_[stratum]) return;
      gain += gain_of(stratum, count);
    }
    for (size_t i = 0; gain > 0 && i < members.size(); ++i)
      is_held_[members[i]] = true, ++held_[strata_[members[i]]];
  }

  const Clusters& clusters_;
  std::vector<int64_t> strata_, sizes_, quotas_, held_;
  std::vector<bool> is_held_;
};

TrainingData divide(const Dataset& dataset, const Clusters& clusters, double fraction, std::uint64_t seed,
                    const ImageHistory& history) {
  detail::check(fraction > 0 && fraction < 1, "the validation fraction is {}, but must be between 0 and 1",
                fraction);
  const std::vector<bool> trained = clusters.spread(history.find_trained(dataset)),
                          validated = clusters.spread(history.validated.find(dataset));
  std::vector<int64_t> order(dataset.size());
  detail::fill_permutation(detail::data_stream(seed, detail::RandomUse::split), order.data(), dataset.size());
  std::erase_if(order, [&](int64_t i) { return clusters.of(i) != i || trained[i]; });
  detail::check(!order.empty() || dataset.size() == 0,
                "cannot hold out images for validation: the model has been trained on all {} before{}",
                dataset.size(),
                dataset.groups().empty() ? ". Add new images, or a validation split"
                                         : ", or on their groups. Add new groups, or --new-groups if it has "
                                           "trained on none of these, whatever their names");
  detail::check(dataset.size() < 2 || std::ssize(clusters.members(0)) < dataset.size(),
                "cannot hold out images for validation: all {} {}", dataset.size(),
                dataset.groups().empty() ? "come out the same at the model's size" : "belong to one group");
  std::stable_partition(order.begin(), order.end(), [&](int64_t i) { return validated[i]; });
  std::vector<bool> marks = HoldOut(dataset, clusters, fraction).choose(order);
  const Dataset validation = detail::marked_part(dataset, marks);
  detail::check(validation.size() > 0,
                "cannot hold out images for validation: {} more than one, where copies{} count as one",
                dataset.task() == Task::classes ? "no class has" : "the data has no",
                dataset.groups().empty() ? "" : " and groups");
  marks.flip();
  return {detail::marked_part(dataset, marks), validation};
}

}  // namespace

Dataset detail::marked_part(const Dataset& dataset, const std::vector<bool>& marks) {
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    if (marks[i]) indices.push_back(i);
  }
  return dataset.subset(std::move(indices));
}

TrainingData detail::earlier_split(const Dataset& dataset, double fraction, std::uint64_t seed) {
  return divide(dataset, Clusters(dataset.size()), fraction, seed, {});
}

TrainingData stratified_split(const Dataset& dataset, double fraction, std::uint64_t seed,
                              const ImageHistory& history) {
  TrainingData data = divide(dataset, Clusters(dataset), fraction, seed, history);
  data.earlier_split = [=] { return detail::earlier_split(dataset, fraction, seed); };
  return data;
}

Dataset unseen_part(const Dataset& dataset, const ImageHistory& history) {
  std::vector<bool> marks = history.find_trained(dataset);
  if (!dataset.groups().empty()) marks = Clusters(dataset).spread(std::move(marks));
  marks.flip();
  return detail::marked_part(dataset, marks);
}

}  // namespace reelgrad
