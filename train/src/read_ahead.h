#pragma once

#include <reelgrad/core/runtime.h>
#include <reelgrad/data/data_loader.h>

#include <future>

#include "distributed/src/collectives.h"

namespace reelgrad::detail {

/// This process's share of each batch of an epoch, in order. Where images stream from disk, the next batch is
/// made while the caller computes on this one.
class ReadAhead {
 public:
  /// No batch from `end` on will be asked for.
  ReadAhead(const DataLoader& loader, std::int64_t epoch, std::int64_t end, const ProcessGroup& processes,
            bool streams)
      : loader_(loader),
        batches_(loader.epoch(epoch)),
        end_(streams && get_num_threads() > 1 ? end : 0),
        processes_(processes) {}

  distributed::Share share(std::int64_t index) const { return processes_.share(loader_.batch_size(index)); }

  /// The positions in the data set of that share's images.
  std::vector<std::int64_t> indices(std::int64_t index) const {
    const std::vector<std::int64_t> all = batches_.indices(index);
    return {all.begin() + share(index).begin, all.begin() + share(index).end};
  }

  Batch batch(std::int64_t index) {
    Batch ready = next_.valid() && next_index_ == index ? next_.get() : read(index, share(index));
    next_index_ = index + 1;
    if (next_index_ < end_) next_ = std::async(&ReadAhead::read, this, next_index_, share(next_index_));
    return ready;
  }

 private:
  Batch read(std::int64_t index, distributed::Share part) const {
    return batches_.batch(index, part.begin, part.end);
  }

  const DataLoader& loader_;
  const DataLoader::Epoch batches_;
  const std::int64_t end_;
  const ProcessGroup& processes_;
  std::int64_t next_index_ = 0;
  std::future<Batch> next_;  // last, as destroying it waits for the thread
};

}  // namespace reelgrad::detail
