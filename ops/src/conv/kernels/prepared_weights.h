#pragma once

#include <reelgrad/core/runtime.h>

#include <algorithm>
#include <memory>
#include <string_view>
#include <vector>

#include "core/src/allocator.h"
#include "core/src/arithmetic.h"
#include "core/src/fork_safe_mutex.h"

namespace reelgrad::kernels {

/// Keeps the forms that algorithms make of one weight tensor, such as its Winograd transform, for later
/// calls. Its owner drops it when the weights change. Threads may share it. Results have the same bits with
/// it and without.
class PreparedWeights {
 public:
  /// Names a form: what it is, and every number that its layout depends on.
  struct Key {
    std::string_view form;
    std::vector<int64_t> sizes = {};
    Isa isa = active_isa();

    bool operator==(const Key&) const = default;
  };
  using Form = std::shared_ptr<const detail::Buffer>;

  /// The form that `key` names. If there is none yet, `fill(float*)` writes its `count` floats.
  template <class Fill>
  Form find_or_make(const Key& key, int64_t count, const Fill& fill) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(forms_, key, &Entry::key);
    if (found != forms_.end()) return found->form;
    const Form form = std::make_shared<detail::Buffer>(count * int64_t{sizeof(float)});
    fill(static_cast<float*>(form->data()));
    if (forms_.size() == most_forms) forms_.erase(forms_.begin());
    return forms_.emplace_back(Entry{key, form}).form;
  }

 private:
  static constexpr std::size_t most_forms = 6;  // the bundled weights and two passes, for two shapes
  struct Entry {
    Key key;
    Form form;
  };

  detail::ForkSafeMutex mutex_;
  std::vector<Entry> forms_;
};

/// A form of the weights for the length of one call: the kept one, or without `prepared` one in scratch.
class WeightForm {
 public:
  template <class Fill>
  WeightForm(PreparedWeights* prepared, const PreparedWeights::Key& key, int64_t count, const Fill& fill)
      : scratch_(prepared != nullptr ? 0 : count),
        kept_(prepared != nullptr ? prepared->find_or_make(key, count, fill) : nullptr) {
    if (prepared == nullptr) fill(scratch_.data());
  }

  float* data() const { return kept_ != nullptr ? static_cast<float*>(kept_->data()) : scratch_.data(); }

 private:
  detail::Scratch<float> scratch_;
  PreparedWeights::Form kept_;
};

}  // namespace reelgrad::kernels
