#pragma once

// Layers that change only the shape or the size.

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/resize.h>

namespace reelgrad::nn {

class Identity final : public Module {
 public:
  Tensor forward(const Tensor& input) const override { return input; }
};

/// By default keeps the batch dimension and merges the others.
class Flatten final : public Module {
 public:
  explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1)
      : start_dim_(start_dim), end_dim_(end_dim) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  std::int64_t start_dim_, end_dim_;
};

/// `Upsample({.scale_factor = {2}, .mode = InterpolateMode::bilinear})`.
class Upsample final : public Module {
 public:
  explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  InterpolateOptions options_;
};

class PixelShuffle final : public Module {
 public:
  explicit PixelShuffle(std::int64_t upscale_factor) : factor_(upscale_factor) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  std::int64_t factor_;
};

class PixelUnshuffle final : public Module {
 public:
  explicit PixelUnshuffle(std::int64_t downscale_factor) : factor_(downscale_factor) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  std::int64_t factor_;
};

/// What the padding layers share.
class Pad2d : public Module {
 public:
  /// Written as `1` or `{left, right, top, bottom}`.
  struct Sides {
    Sides(std::int64_t all) : Sides(all, all, all, all) {}
    Sides(std::int64_t left, std::int64_t right, std::int64_t top, std::int64_t bottom)
        : amounts{left, right, top, bottom} {}
    std::vector<std::int64_t> amounts;
  };

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 protected:
  Pad2d(const Sides& padding, const PadOptions& options) : padding_(padding.amounts), options_(options) {}

 private:
  std::vector<std::int64_t> padding_;
  PadOptions options_;
};

class ZeroPad2d final : public Pad2d {
 public:
  explicit ZeroPad2d(const Sides& padding) : Pad2d(padding, {}) {}
};

class ConstantPad2d final : public Pad2d {
 public:
  ConstantPad2d(const Sides& padding, double value) : Pad2d(padding, {.value = value}) {}
};

class ReflectionPad2d final : public Pad2d {
 public:
  explicit ReflectionPad2d(const Sides& padding) : Pad2d(padding, {.mode = PadMode::reflect}) {}
};

class ReplicationPad2d final : public Pad2d {
 public:
  explicit ReplicationPad2d(const Sides& padding) : Pad2d(padding, {.mode = PadMode::replicate}) {}
};

class CircularPad2d final : public Pad2d {
 public:
  explicit CircularPad2d(const Sides& padding) : Pad2d(padding, {.mode = PadMode::circular}) {}
};

}  // namespace reelgrad::nn
