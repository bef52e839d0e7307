#pragma once

// A module of your own registers its parts and overrides `forward`:
//
//   struct Block : nn::Module {
//     nn::Conv2d& conv = register_module("conv", nn::Conv2d(8, 8, 3, {.padding = 1}));
//     Tensor gain = register_parameter("gain", ones({8, 1, 1}));
//     Tensor forward(const Tensor& x) const override { return relu(x + gain * conv(x)); }
//   };

#include <reelgrad/core/hook.h>
#include <reelgrad/core/state_dict.h>
#include <reelgrad/nn/backward_hooks.h>

#include <concepts>
#include <functional>
#include <iosfwd>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace reelgrad::detail {
struct ModuleHooks;

/// Remembers that it has been the source of a move.
struct MoveMark {
  MoveMark() = default;
  MoveMark(MoveMark&& source) noexcept : moved_from(std::exchange(source.moved_from, true)) {}
  MoveMark& operator=(MoveMark&& source) noexcept {
    moved_from = source.moved_from;
    source.moved_from = true;
    return *this;
  }
  bool moved_from = false;
};
}  // namespace reelgrad::detail

namespace reelgrad::nn {

class Module;

/// Values with their dotted paths, such as "features.0.weight".
template <class T>
using Named = std::vector<std::pair<std::string, T>>;

/// Shared ownership of a module. A temporary module of any type converts to it, as does a `shared_ptr`.
class AnyModule {
 public:
  template <std::derived_from<Module> M>
  AnyModule(M module) : module_(std::make_shared<M>(std::move(module))) {}
  template <std::derived_from<Module> M>
  AnyModule(std::shared_ptr<M> module) : module_(std::move(module)) {}

  const std::shared_ptr<Module>& ptr() const { return module_; }

 private:
  std::shared_ptr<Module> module_;
};

struct BufferOptions {
  /// Whether the buffer is part of the state dict.
  bool persistent = true;
  /// Whether a state dict that lacks it counts as incomplete.
  bool required = true;
};

struct LoadStateOptions {
  /// Whether missing and unexpected keys are errors. A wrong shape always is.
  bool strict = true;
};

struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

// A hook may replace the tensors in the list that it gets by mutable reference.
using ForwardPreHook = std::function<void(std::vector<Tensor>& inputs)>;
using ForwardHook = std::function<void(const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs)>;

/// A tree of parameters, buffers and child modules, each kept in the order of registration. Children live on
/// the heap, so references to them survive a move. Using the module that was moved from throws. In evaluation
/// mode, threads may share a module.
class Module {
 public:
  Module() = default;
  Module(Module&&) = default;
  Module& operator=(Module&&) = default;
  virtual ~Module() = default;

  /// Throws unless overridden.
  virtual Tensor forward(const Tensor& input) const;
  /// What a module with several inputs or outputs overrides. By default, `forward` of the only input.
  virtual std::vector<Tensor> forward_many(const std::vector<Tensor>& inputs) const;
  // The same two, with the hooks.
  Tensor operator()(const Tensor& input) const;
  std::vector<Tensor> call_many(const std::vector<Tensor>& inputs) const;

  // Hooks run in the order of registration. Register them while no other thread runs the module.
  HookHandle register_forward_pre_hook(ForwardPreHook hook);
  HookHandle register_forward_hook(ForwardHook hook);
  /// For the backward passes of the calls that follow: when one reaches the outputs.
  HookHandle register_full_backward_pre_hook(BackwardPreHook hook);
  /// The same, when it has the gradients of the inputs, or at the outputs if no input requires one.
  HookHandle register_full_backward_hook(BackwardHook hook);

  // Of the whole tree. What is registered twice is listed once.
  std::vector<Tensor> parameters() const;
  Named<Tensor> named_parameters() const;
  std::vector<Tensor> buffers() const;
  Named<Tensor> named_buffers() const;
  /// This module under the name "", then each descendant before its own children.
  Named<Module*> named_modules();
  Named<const Module*> named_modules() const;

  const Named<std::shared_ptr<Module>>& named_children() const;
  /// The descendant at a path such as "layer1.0.conv1".
  Module& get_submodule(std::string_view path) const;

  /// A new module is in training mode.
  bool is_training() const;
  /// Sets the mode of the whole tree.
  virtual void train(bool training = true);
  void eval() { train(false); }

  /// Drops the gradients of all parameters.
  void zero_grad() const;
  /// With false, freezes all parameters.
  void requires_grad_(bool requires_grad = true) const;
  /// Converts floating-point parameters, gradients and buffers. Handles to them stay valid.
  void to(DType dtype);

  /// Parameters and persistent buffers, detached. They share the module's memory.
  StateDict state_dict() const;
  /// Copies the values in, converting dtypes. If it throws, nothing has changed.
  IncompatibleKeys load_state_dict(const StateDict& state, const LoadStateOptions& options = {});

  /// For printing; the name of the class by default.
  virtual std::string name() const;
  /// For printing; the settings that go in brackets after the name.
  virtual std::string extra_repr() const { return {}; }

  // A name is not empty, has no dot, and is used once in a module.

  /// Makes a floating-point leaf require a gradient, and returns it.
  Tensor register_parameter(std::string name, const Tensor& parameter);
  /// For state that is not trained. Returns it.
  Tensor register_buffer(std::string name, const Tensor& buffer, const BufferOptions& options = {});
  /// Returns the child, which lives at least as long as this module.
  Module& register_module(std::string name, const AnyModule& child);
  template <std::derived_from<Module> M>
  M& register_module(std::string name, M child) {
    return static_cast<M&>(register_module(std::move(name), AnyModule(std::move(child))));
  }

 protected:
  /// This module's parameter or buffer `name`, or an undefined tensor.
  Tensor registered(std::string_view name) const;
  /// Makes `tensor` itself what `registered(name)` gives from now on, as when two layers share a weight.
  void replace_tensor(std::string_view name, const Tensor& tensor);

 private:
  struct Slot {
    std::string name;
    Tensor tensor;
    bool is_parameter;
    BufferOptions options;
  };

  void check_not_moved() const;
  detail::ModuleHooks& hooks();
  void claim_name(const std::string& name);
  /// Appends those of the whole tree, repeats included.
  void collect_slots(const std::string& prefix, std::vector<Slot>& slots) const;
  Named<Tensor> named_tensors(bool parameters) const;

  std::vector<Slot> slots_;
  Named<std::shared_ptr<Module>> children_;
  std::set<std::string> part_names_;            // of both
  std::shared_ptr<detail::ModuleHooks> hooks_;  // null until the first
  bool training_ = true;
  detail::MoveMark mark_;
};

/// Points every handle of `leaf` at the memory of `values`, which must have its shape. Modules and optimisers
/// that hold it follow, and its gradient takes the new dtype.
void set_data(const Tensor& leaf, const Tensor& values);

/// The tree of modules with their settings, one to a line.
std::string to_string(const Module& module);
std::ostream& operator<<(std::ostream& out, const Module& module);

}  // namespace reelgrad::nn
