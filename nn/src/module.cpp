#include <cxxabi.h>
#include <reelgrad/nn/module.h>

#include <algorithm>
#include <cstdlib>
#include <ostream>
#include <typeinfo>
#include <unordered_set>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::nn {
namespace {

std::string child_path(const std::string& parent, const std::string& child) {
  return parent.empty() ? child : fmt::format("{}.{}", parent, child);
}

template <class M>
void collect_modules(M& module, const std::string& path, Named<M*>& found,
                     std::unordered_set<const Module*>& seen) {
  if (!seen.insert(&module).second) return;
  found.emplace_back(path, &module);
  for (const auto& [name, child] : module.named_children())
    collect_modules<M>(*child, child_path(path, name), found, seen);
}

template <class M>
Named<M*> modules_of(M& root) {
  Named<M*> found;
  std::unordered_set<const Module*> seen;
  collect_modules(root, "", found, seen);
  return found;
}

std::vector<Tensor> without_names(const Named<Tensor>& named) {
  std::vector<Tensor> tensors;
  tensors.reserve(named.size());
  for (const auto& entry : named) tensors.push_back(entry.second);
  return tensors;
}

template <class T>
auto find_named(const Named<T>& named, std::string_view name) {
  return std::find_if(named.begin(), named.end(), [&](const auto& entry) { return entry.first == name; });
}

bool is_broadcast_view(const Tensor& tensor) {
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.strides()[d] == 0 && tensor.size(d) > 1) return true;
  }
  return false;
}

/// Such as `missing "a", "b" and 3 more`, on a line of its own. Empty if there are no keys.
std::string describe_keys(std::string_view what, const std::vector<std::string>& keys) {
  constexpr std::size_t most_listed = 8;
  if (keys.empty()) return {};
  std::string text = fmt::format("\n  {}", what);
  for (std::size_t i = 0; i < std::min(keys.size(), most_listed); ++i)
    text += fmt::format("{} \"{}\"", i > 0 ? "," : "", keys[i]);
  return keys.size() > most_listed ? fmt::format("{} and {} more", text, keys.size() - most_listed) : text;
}

std::string describe_module(const Module& module, std::size_t indent) {
  std::string inside = module.extra_repr();
  for (const auto& [name, child] : module.named_children())
    inside +=
        fmt::format("\n{}({}): {}", std::string(indent + 2, ' '), name, describe_module(*child, indent + 2));
  if (!module.named_children().empty()) inside.append("\n").append(indent, ' ');
  return fmt::format("{}({})", module.name(), inside);
}

}  // namespace

Tensor Module::forward(const Tensor& /*input*/) const {
  detail::fail("{} has no forward that takes one tensor", name());
}

void Module::check_not_moved() const {
  if (mark_.moved_from)
    detail::fail(
        "this {} has been moved from; use the reference that register_module returns, or share "
        "it through a std::shared_ptr",
        name());
}

const Named<std::shared_ptr<Module>>& Module::named_children() const {
  check_not_moved();
  return children_;
}

bool Module::is_training() const {
  check_not_moved();
  return training_;
}

void Module::collect_slots(const std::string& prefix, std::vector<Slot>& slots) const {
  for (const Slot& slot : slots_)
    slots.push_back({child_path(prefix, slot.name), slot.tensor, slot.is_parameter, slot.options});
  for (const auto& [child_name, child] : named_children())
    child->collect_slots(child_path(prefix, child_name), slots);
}

Named<Tensor> Module::named_tensors(bool parameters) const {
  std::vector<Slot> slots;
  collect_slots("", slots);
  Named<Tensor> named;
  std::unordered_set<const detail::TensorImpl*> seen;
  for (Slot& slot : slots) {
    if (slot.is_parameter == parameters && seen.insert(&detail::impl(slot.tensor)).second)
      named.emplace_back(std::move(slot.name), slot.tensor);
  }
  return named;
}

Named<Tensor> Module::named_parameters() const { return named_tensors(true); }
Named<Tensor> Module::named_buffers() const { return named_tensors(false); }
std::vector<Tensor> Module::parameters() const { return without_names(named_parameters()); }
std::vector<Tensor> Module::buffers() const { return without_names(named_buffers()); }
Named<Module*> Module::named_modules() { return modules_of(*this); }
Named<const Module*> Module::named_modules() const { return modules_of(*this); }

Module& Module::get_submodule(std::string_view path) const {
  const Module* parent = this;
  for (std::string_view rest = path;;) {
    const std::string_view step = rest.substr(0, rest.find('.'));
    const auto child = find_named(parent->named_children(), step);
    if (child == parent->children_.end())
      detail::fail("get_submodule: \"{}\" leads to a {}, which has no child \"{}\"", path, parent->name(),
                   step);
    if (step.size() == rest.size()) return *child->second;
    parent = child->second.get();
    rest.remove_prefix(step.size() + 1);
  }
}

void Module::train(bool training) {
  training_ = training;
  for (const auto& child : named_children()) child.second->train(training);
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

void Module::requires_grad_(bool requires_grad) const {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(requires_grad);
}

void Module::to(DType dtype) {
  detail::check(is_floating_point(dtype), "to: a module cannot be {}, only float32 or float64", dtype);
  std::vector<Slot> slots;
  collect_slots("", slots);
  std::vector<std::pair<Tensor, Tensor>> converted;  // all first, in case memory runs out
  for (const Slot& slot : slots) {
    const Tensor& old = slot.tensor;
    if (!is_floating_point(old.dtype()) || old.dtype() == dtype) continue;
    const Tensor copy = detail::raw_copy(old, dtype).requires_grad_(old.requires_grad());
    if (old.grad().defined()) copy.set_grad(detail::raw_copy(old.grad(), dtype));
    converted.emplace_back(old, copy);
  }
  for (const auto& [old, copy] : converted) detail::replace_leaf(old, copy);
}

StateDict Module::state_dict() const {
  std::vector<Slot> slots;
  collect_slots("", slots);
  StateDict state;
  for (const Slot& slot : slots) {
    if (slot.options.persistent) state[slot.name] = slot.tensor.detach();
  }
  return state;
}

IncompatibleKeys Module::load_state_dict(const StateDict& state, const LoadStateOptions& options) {
  std::vector<Slot> slots;
  collect_slots("", slots);
  IncompatibleKeys keys;
  StateDict unused = state;
  std::string problems;
  std::vector<std::pair<Tensor, Tensor>> loads;
  for (const Slot& slot : slots) {
    if (!slot.options.persistent) continue;
    const auto entry = unused.extract(slot.name);
    if (entry.empty() || !entry.mapped().defined()) {
      if (slot.options.required) keys.missing_keys.push_back(slot.name);
    } else if (entry.mapped().shape() != slot.tensor.shape()) {
      problems += fmt::format("\n  \"{}\" is {} in the state, but {} in the model", slot.name,
                              entry.mapped().shape(), slot.tensor.shape());
    } else if (is_broadcast_view(slot.tensor)) {
      problems +=
          fmt::format("\n  \"{}\" is a broadcast view in the model, so it cannot be written", slot.name);
    } else {
      loads.emplace_back(slot.tensor, entry.mapped());
    }
  }
  for (const auto& entry : unused) keys.unexpected_keys.push_back(entry.first);
  if (options.strict)
    problems +=
        describe_keys("missing", keys.missing_keys) + describe_keys("unexpected", keys.unexpected_keys);
  if (!problems.empty()) detail::fail("load_state_dict: the state does not fit this {}:{}", name(), problems);

  // The state may be this module's own under other keys, so all of it is read before anything is written.
  for (auto& [target, source] : loads) source = detail::raw_copy(source, target.dtype());
  for (const auto& [target, source] : loads) detail::copy_into(target, source);
  return keys;
}

std::string Module::name() const {
  const char* mangled = typeid(*this).name();
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string_view full = readable ? readable.get() : mangled;
  if (full.ends_with('>')) full = full.substr(0, full.find('<'));
  return std::string(full.substr(full.rfind(':') + 1));
}

void Module::claim_name(const std::string& name) {
  check_not_moved();
  detail::check(!name.empty() && name.find('.') == std::string::npos,
                "\"{}\" cannot name a part of a module: a name is not empty and has no dot", name);
  if (!part_names_.insert(name).second)
    detail::fail("{} already has a part named \"{}\"", this->name(), name);
}

Tensor Module::register_parameter(std::string name, const Tensor& parameter) {
  detail::check_floating("register_parameter", name, parameter);
  detail::check(parameter.is_leaf(), "register_parameter: {} {} is the result of an op; use detach()", name,
                parameter.shape());
  claim_name(name);
  slots_.push_back({std::move(name), parameter, true, {}});
  return parameter.requires_grad_();
}

Tensor Module::register_buffer(std::string name, const Tensor& buffer, const BufferOptions& options) {
  detail::check(buffer.defined(), "register_buffer: {} is an undefined tensor", name);
  claim_name(name);
  slots_.push_back({std::move(name), buffer, false, options});
  return buffer;
}

Module& Module::register_module(std::string name, const AnyModule& child) {
  detail::check(child.ptr() != nullptr, "register_module: {} is a null pointer", name);
  for (const auto& descendant : child.ptr()->named_modules())
    detail::check(descendant.second != this, "register_module: {} would make a module a part of itself",
                  name);
  claim_name(name);
  return *children_.emplace_back(std::move(name), child.ptr()).second;
}

Tensor Module::registered(std::string_view name) const {
  check_not_moved();
  const auto slot = std::ranges::find(slots_, name, &Slot::name);
  return slot != slots_.end() ? slot->tensor : Tensor();
}

void Module::replace_tensor(std::string_view name, const Tensor& tensor) {
  if (!registered(name).defined()) detail::fail("replace_tensor: this {} has no \"{}\"", this->name(), name);
  detail::check(tensor.defined(), "replace_tensor: {} is an undefined tensor", name);
  std::ranges::find(slots_, name, &Slot::name)->tensor = tensor;
}

void set_data(const Tensor& leaf, const Tensor& values) {
  detail::check(leaf.is_leaf() || values.dtype() == leaf.dtype(),
                "set_data: tensor {} is the result of an op, so it must stay {}", leaf.shape(), leaf.dtype());
  detail::check(values.shape() == leaf.shape(), "set_data: the values are {}, but the tensor is {}",
                values.shape(), leaf.shape());
  const Tensor view = detail::raw_view(values, values.shape(), values.strides());
  view.requires_grad_(leaf.requires_grad());
  detail::TensorImpl &replacement = detail::impl(view), &original = detail::impl(leaf);
  replacement.producer = original.producer;
  replacement.output_index = original.output_index;
  replacement.retains_grad = original.retains_grad;
  if (const Tensor grad = leaf.grad(); grad.defined())
    view.set_grad(grad.dtype() == view.dtype() ? grad : detail::raw_copy(grad, view.dtype()));
  detail::replace_leaf(leaf, view);
}

std::string to_string(const Module& module) { return describe_module(module, 0); }
std::ostream& operator<<(std::ostream& out, const Module& module) { return out << to_string(module); }

}  // namespace reelgrad::nn
