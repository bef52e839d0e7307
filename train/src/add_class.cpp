#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/random.h>
#include <reelgrad/ops.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>

#include "train/src/graph_head.h"
#include "train/src/pretrained.h"
#include "train/src/rng_guard.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {
namespace {

/// The head's weight and any bias, as views that have a row for each class.
std::vector<Tensor> head_rows(const Classifier& classifier) {
  const StateDict state = classifier.model->state_dict();
  std::vector<Tensor> rows;
  for (const std::string& key : detail::output_keys(*classifier.model)) {
    bool has_columns = false;
    if (const auto* imported = dynamic_cast<const OnnxModel*>(classifier.model.get())) {
      has_columns = std::ranges::any_of(imported->graph().nodes, [&](const detail::onnx::Node& node) {
        return node.is_one_of({"Gemm", "MatMul", "ConvTranspose"}) && node.inputs.size() > 1 &&
               node.inputs[1] == key && node.integer("transB", 0) == 0;
      });
    }
    rows.push_back(!rows.empty() ? state.at(key).view({-1})
                   : has_columns ? state.at(key).transpose(0, 1)
                                 : state.at(key));
  }
  return rows;
}

}  // namespace

void add_class(Classifier& classifier, const std::string& name) {
  detail::check_classifier("add_class", classifier);
  const detail::RngGuard keep_random_numbers;
  const auto guard = no_grad();
  const std::int64_t count = std::ssize(classifier.classes);
  Classifier grown = classifier;
  std::vector<std::string> classes = classifier.classes;
  classes.push_back(name);
  replace_head(grown, classes, classifier.task);
  detail::check_classifier("add_class", grown);
  *grown.learnt = *classifier.learnt;
  if (!grown.learnt->value_mean.empty())
    grown.learnt->value_mean.push_back(0), grown.learnt->value_std.push_back(1);

  // The mean of the logits is never the largest, and the bias makes it unlikely too.
  constexpr double unlikely = -4;
  const bool competes = classifier.task == Task::classes || classifier.task == Task::masks;
  const std::vector<Tensor> from = head_rows(classifier), to = head_rows(grown);
  bool fits = !from.empty() && from[0].dim() > 1 && from.size() <= to.size();
  for (std::size_t i = 0; fits && i < to.size(); ++i) {
    to[i].zero_();
    // A mask of two classes may have had one logit, that of the second.
    const Tensor kept = to[i].slice(0, i < from.size() && from[i].size(0) == count - 1 ? 1 : 0, count);
    fits = i >= from.size() || from[i].numel() == kept.numel();
    if (fits && i < from.size()) kept.copy_(from[i].reshape(kept.shape()));
    if (competes) to[i].select(0, count).copy_(mean(to[i].slice(0, 0, count), 0));
    if (i == 1 && classifier.task != Task::values) add_(to[i].select(0, count), unlikely);
  }
  detail::ensure_evaluation_mode(*classifier.model);
  const Tensor probe = randn(detail::blank_batch(classifier, 1).shape()), before = (*classifier.model)(probe);
  detail::check(fits && allclose((*grown.model)(probe).slice(1, 0, count), before, 1e-3, 1e-3),
                "add_class: the model does not end in a plain linear layer, so a new head would change what "
                "it predicts");
  classifier = std::move(grown);
}

}  // namespace reelgrad::nn
