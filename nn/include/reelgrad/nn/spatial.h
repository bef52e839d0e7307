#pragma once

// What the layers share that exist for one, two and three spatial dimensions.

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/window.h>

#include <tuple>

namespace reelgrad::detail {

template <int Dims, class For1d, class For2d, class For3d>
using ForDims = std::tuple_element_t<Dims - 1, std::tuple<For1d, For2d, For3d>>;
template <int Dims>
using SizeNd = ForDims<Dims, std::int64_t, Size2d, Size3d>;
template <int Dims>
using PaddingNd = ForDims<Dims, Padding1d, Padding2d, Padding3d>;

/// Prints a `Conv<2>` as "Conv2d".
template <int Dims, class Base = nn::Module>
struct Spatial : Base {
  using Base::Base;
  std::string name() const override { return Base::name() + std::to_string(Dims) + "d"; }
};

}  // namespace reelgrad::detail
