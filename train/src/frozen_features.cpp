#include "train/src/frozen_features.h"

#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/nn/batch_norm.h>
#include <reelgrad/nn/sequential.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>
#include <typeinfo>

#include "core/src/check.h"
#include "core/src/parallel.h"
#include "core/src/tensor_impl.h"
#include "train/src/rng_guard.h"

namespace reelgrad::detail {
namespace {

using LayerChain = std::vector<std::shared_ptr<nn::Module>>;

void append_chain(const std::shared_ptr<nn::Module>& module, LayerChain& chain) {
  const nn::Module& layer = *module;
  if (typeid(layer) != typeid(nn::Sequential)) return chain.push_back(module);
  for (const auto& child : layer.named_children()) append_chain(child.second, chain);
}

bool learns(const nn::Module& layer) {
  const std::vector<Tensor> parameters = layer.parameters();
  const auto modules = layer.named_modules();
  return std::any_of(parameters.begin(), parameters.end(), std::mem_fn(&Tensor::requires_grad)) ||
         std::any_of(modules.begin(), modules.end(), [](const auto& entry) {
           const auto* norm = dynamic_cast<const nn::BatchNorm*>(entry.second);
           const bool has_state = !entry.second->buffers().empty();
           return (norm != nullptr && !has_state) || (entry.second->is_training() && has_state);
         });
}

std::function<Tensor(const Tensor&)> in_sequence(LayerChain::const_iterator first,
                                                 LayerChain::const_iterator last) {
  const auto layers = std::make_shared<nn::Sequential>();
  for (; first != last; ++first) layers->append(*first);
  return [layers](const Tensor& x) { return (*layers)(x); };
}

}  // namespace

std::optional<FrozenSplit> split_frozen(const nn::Classifier& classifier) {
  nn::enter_training_mode(*classifier.model);
  const RngGuard keep_random_numbers;
  const auto guard = no_grad();
  Tensor x = zeros(classifier.preprocessing.image_shape).unsqueeze(0);
  if (const auto parts = nn::split_at_head(classifier)) {
    if (!nn::fine_tuning_groups(*classifier.model).backbone.empty()) return {};
    const auto draws = get_rng_state().draws;
    parts->features(x);
    if (get_rng_state().draws != draws) return {};
    return FrozenSplit{parts->features, parts->head};
  }

  LayerChain chain;
  append_chain(classifier.model, chain);
  bool has_weights = false;
  auto cut = chain.cbegin();
  for (; cut != chain.cend() && !learns(**cut); ++cut) {
    const auto draws = get_rng_state().draws;
    x = (**cut)(x);
    if (get_rng_state().draws != draws || x.dtype() != float32 || x.dim() == 0 || x.size(0) != 1) break;
    has_weights = has_weights || !(*cut)->parameters().empty();
  }
  if (!has_weights) return {};
  return FrozenSplit{in_sequence(chain.cbegin(), cut), in_sequence(cut, chain.cend())};
}

FrozenFeatures::FrozenFeatures(FrozenSplit split, Dataset dataset, Preprocessing preprocessing,
                               int64_t& cache_bytes)
    : split_(std::move(split)), dataset_(std::move(dataset)), preprocessing_(std::move(preprocessing)) {
  shape_ = features_of(zeros(preprocessing_.image_shape).unsqueeze(0)).shape();
  const auto bytes = static_cast<int64_t>(shape_.numel() * sizeof(float) + sizeof(std::vector<float>));
  kept_.resize(std::clamp<int64_t>(cache_bytes / bytes, 0, dataset_.size()));
  cache_bytes -= std::ssize(kept_) * bytes;
}

Tensor FrozenFeatures::features_of(const Tensor& input) const {
  const auto guard = no_grad();
  return split_.fixed(input);
}

Tensor FrozenFeatures::logits(const std::vector<int64_t>& indices) {
  const int64_t size = shape_.numel();
  Shape shape = shape_;
  shape[0] = std::ssize(indices);
  const Tensor batch = empty(shape);
  auto* rows = writable<float>(batch);
  std::vector<int64_t> missing;
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (indices[i] < std::ssize(kept_) && !kept_[indices[i]].empty()) {
      std::copy_n(kept_[indices[i]].data(), size, rows + i * size);
    } else {
      missing.push_back(i);
    }
  }
  parallel_for(std::ssize(missing), [&](int64_t task) {
    const int64_t i = missing[task];
    const Tensor features = features_of(preprocess(dataset_.image(indices[i]), preprocessing_));
    check(features.shape() == shape_, "train: the frozen layers give {} for one image, and {} for another",
          shape_, features.shape());
    std::copy_n(features.to_vector<float>().data(), size, rows + i * size);
  });
  for (const int64_t i : missing) {
    if (indices[i] < std::ssize(kept_)) kept_[indices[i]].assign(rows + i * size, rows + (i + 1) * size);
  }
  return split_.rest(batch);
}

}  // namespace reelgrad::detail
