// Ops over the spatial dimensions: convolution, pooling and resizing.

#include "nn_binding.h"

namespace reelgrad::python {
namespace {

/// `3` or `(3, 5)`.
using Sizes = std::variant<int64_t, Ints>;
/// `1`, `(1, 2)`, `((top, bottom), (left, right))`, "same" or "valid".
using Padding = std::variant<int64_t, std::string, std::vector<Sizes>>;

/// `count` values, of which a single one stands for all.
Ints expand_sizes(const char* name, const Sizes& sizes, std::size_t count) {
  Ints values = sizes.index() == 0 ? Ints{std::get<int64_t>(sizes)} : std::get<Ints>(sizes);
  if (values.size() == 1) values.resize(count, int64_t{values[0]});
  if (values.size() != count) {
    throw ArgumentError(std::string(name) + " has " + std::to_string(values.size()) +
                        " values, but must be a number or have " + std::to_string(count));
  }
  return values;
}

std::vector<Padding1d> padding_per_dimension(const Padding& padding, std::size_t count) {
  std::vector<Padding1d> ends;
  if (const auto* all = std::get_if<int64_t>(&padding)) {
    ends.emplace_back(*all);
  } else if (const auto* word = std::get_if<std::string>(&padding)) {
    ends.push_back(choose("padding", *word, {"valid", "same"}) == 0 ? Padding1d(0) : same_padding);
  } else {
    for (const Sizes& entry : std::get<std::vector<Sizes>>(padding)) {
      const Ints pair = expand_sizes("the padding of a dimension", entry, 2);
      ends.emplace_back(pair[0], pair[1]);
    }
  }
  if (ends.size() == 1) ends.resize(count, Padding1d(ends[0]));
  if (ends.size() != count) {
    throw ArgumentError("padding has " + std::to_string(ends.size()) + " entries for " +
                        std::to_string(count) + " dimensions; each is a number or a pair (before, after)");
  }
  return ends;
}

/// The library's form of a value for each of `N` dimensions.
template <int N, class ForTwo, class ForThree, class T>
auto per_dimension(const std::vector<T>& values) {
  if constexpr (N == 1) {
    return values[0];
  } else if constexpr (N == 2) {
    return ForTwo(values[0], values[1]);
  } else {
    return ForThree(values[0], values[1], values[2]);
  }
}

template <int N>
auto size_of(const char* name, const Sizes& sizes) {
  return per_dimension<N, Size2d, Size3d>(expand_sizes(name, sizes, N));
}

template <int N>
auto padding_of(const Padding& padding) {
  return per_dimension<N, Padding2d, Padding3d>(padding_per_dimension(padding, N));
}

std::vector<Tensor> both(const ValuesAndIndices& result) { return {result.values, result.indices}; }

// With these types, a name picks the op rather than its deleted overload.
template <class Options>
using Convolution = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, const Options&);
template <int N, class Options, class Result = Tensor>
using Pooling = Result (*)(const Tensor&, decltype(size_of<N>("", Sizes())), const Options&);

template <int N, class Options, class Transposed, Convolution<Options> convolve,
          Convolution<Transposed> convolve_transposed>
void bind_convolutions(nb::module_& m) {
  const std::string suffix = std::to_string(N) + "d";
  m.def(
      ("conv" + suffix).c_str(),
      [](const Tensor& input, const Tensor& weight, const MaybeTensor& bias, const Sizes& stride,
         const Padding& padding, const Sizes& dilation, int64_t groups) {
        return convolve(
            input, weight, or_undefined(bias),
            {size_of<N>("stride", stride), padding_of<N>(padding), size_of<N>("dilation", dilation), groups});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1,
      "Beyond PyTorch, padding may be a pair for each dimension. See set_winograd_enabled for the algorithm.",
      Unlocked());
  m.def(("conv_transpose" + suffix).c_str(),
        [](const Tensor& input, const Tensor& weight, const MaybeTensor& bias, const Sizes& stride,
           const Padding& padding, const Sizes& output_padding, int64_t groups, const Sizes& dilation) {
          return convolve_transposed(
              input, weight, or_undefined(bias),
              {size_of<N>("stride", stride), padding_of<N>(padding),
               size_of<N>("output_padding", output_padding), groups, size_of<N>("dilation", dilation)});
        },
        "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
        "groups"_a = 1, "dilation"_a = 1, Unlocked());
}

template <int N, class Options, Pooling<N, Options> pool,
          Pooling<N, Options, ValuesAndIndices> pool_with_indices, auto adapt, auto adapt_with_indices>
void bind_max_pools(nb::module_& m) {
  const std::string name = "max_pool" + std::to_string(N) + "d";
  m.def(
      name.c_str(),
      [](const Tensor& input, const Sizes& kernel, const std::optional<Sizes>& stride, const Padding& padding,
         const Sizes& dilation, bool ceil_mode, bool return_indices) {
        const auto size = size_of<N>("kernel_size", kernel);
        const Options options = {size_of<N>("stride", stride.value_or(kernel)), padding_of<N>(padding),
                                 size_of<N>("dilation", dilation), ceil_mode};
        return return_indices ? both(pool_with_indices(input, size, options))
                              : std::vector{pool(input, size, options)};
      },
      "input"_a, "kernel_size"_a, "stride"_a.none(), "padding"_a, "dilation"_a, "ceil_mode"_a,
      "return_indices"_a, Unlocked());
  m.def(("adaptive_" + name).c_str(),
        [](const Tensor& input, const Sizes& output_size, bool return_indices) {
          const auto size = size_of<N>("output_size", output_size);
          return return_indices ? both(adapt_with_indices(input, size)) : std::vector{adapt(input, size)};
        },
        Unlocked());
}

template <int N, class Options, Pooling<N, Options> pool, auto adapt>
void bind_average_pools(nb::module_& m) {
  const std::string name = "avg_pool" + std::to_string(N) + "d";
  m.def(
      name.c_str(),
      [](const Tensor& input, const Sizes& kernel, const std::optional<Sizes>& stride, const Padding& padding,
         bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor) {
        Options options = {size_of<N>("stride", stride.value_or(kernel)), padding_of<N>(padding), ceil_mode,
                           count_include_pad};
        if constexpr (N > 1) {
          options.divisor_override = divisor;
        } else if (divisor) {
          throw ArgumentError("avg_pool1d has no divisor_override");
        }
        return pool(input, size_of<N>("kernel_size", kernel), options);
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "divisor_override"_a = nb::none(), Unlocked());
  m.def(("adaptive_" + name).c_str(),
        [](const Tensor& input, const Sizes& size) { return adapt(input, size_of<N>("output_size", size)); },
        Unlocked());
}

void bind_resizing(nb::module_& m) {
  m.def(
      "pad",
      [](const Tensor& input, const Ints& amounts, const std::string& mode, std::optional<double> value) {
        return pad(
            input, amounts,
            {static_cast<PadMode>(choose("mode", mode, {"constant", "reflect", "replicate", "circular"})),
             value.value_or(0)});
      },
      "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none(),
      "Every mode takes any leading dimensions. Those other than constant take only floats.", Unlocked());
  m.def(
      "interpolate",
      [](const Tensor& input, const Ints& size, const std::vector<double>& scale_factor,
         const std::string& mode, bool align_corners, bool recompute_scale_factor) {
        const int chosen = choose(
            "mode", mode, {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"});
        return interpolate(input, {size, scale_factor, static_cast<InterpolateMode>(chosen), align_corners,
                                   recompute_scale_factor});
      },
      Unlocked());
  m.def("pixel_shuffle", pixel_shuffle, "input"_a, "upscale_factor"_a, Unlocked());
  m.def("pixel_unshuffle", pixel_unshuffle, "input"_a, "downscale_factor"_a, Unlocked());
}

}  // namespace

void bind_windows(nb::module_& m) {
  bind_convolutions<1, Conv1dOptions, ConvTranspose1dOptions, conv1d, conv_transpose1d>(m);
  bind_convolutions<2, Conv2dOptions, ConvTranspose2dOptions, conv2d, conv_transpose2d>(m);
  bind_convolutions<3, Conv3dOptions, ConvTranspose3dOptions, conv3d, conv_transpose3d>(m);
  bind_max_pools<1, MaxPool1dOptions, max_pool1d, max_pool1d_with_indices, adaptive_max_pool1d,
                 adaptive_max_pool1d_with_indices>(m);
  bind_max_pools<2, MaxPool2dOptions, max_pool2d, max_pool2d_with_indices, adaptive_max_pool2d,
                 adaptive_max_pool2d_with_indices>(m);
  bind_max_pools<3, MaxPool3dOptions, max_pool3d, max_pool3d_with_indices, adaptive_max_pool3d,
                 adaptive_max_pool3d_with_indices>(m);
  bind_average_pools<1, AvgPool1dOptions, avg_pool1d, adaptive_avg_pool1d>(m);
  bind_average_pools<2, AvgPool2dOptions, avg_pool2d, adaptive_avg_pool2d>(m);
  bind_average_pools<3, AvgPool3dOptions, avg_pool3d, adaptive_avg_pool3d>(m);
  bind_resizing(m);
}

}  // namespace reelgrad::python
