// Depthwise convolution has no sum over channels, and so no matrix product. With a channel in each lane and a
// stencil's lists of offsets, every filter size, stride and image width is the same loop over whole vectors.

#include <array>
#include <utility>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/conv.h"
#include "ops/src/conv/kernels/weight_gradient_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/direct-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::depthwise {
namespace {

/// What one phase reads in a band.
struct Windows {
  const float* band;
  Band::Places places;
  const Stencil::Phase& phase;
};

/// For the common case that a row of the filter has `Width` taps on neighbouring pixels, and a row of
/// results has `length`, at least four, whose windows are `Step` apart. Four results then share most loads.
template <int Width, int Step>
HWY_NOINLINE void filter_rows(const Windows& w, int64_t length, const float* filter, float* to) {
  constexpr int run = 4, runs = 2;
  const int64_t taps = std::ssize(w.phase.taps), *const numbers = w.phase.taps.data(),
                *const offsets = w.phase.offsets.data();
  const bool is_turned = offsets[1] < offsets[0];
  const int64_t leftmost = is_turned ? Width - 1 : 0, filter_step = is_turned ? -lanes : lanes;
  const auto [count, reads, writes, row_length] = w.places;
  for (int64_t row = 0, column = 0; row < count;) {
    const float* windows[runs];
    float* results[runs];
    REELGRAD_UNROLL
    for (int r = 0; r < runs; ++r) {  // a last run overlaps the one before
      const int64_t i = std::min(row + std::min(column, length - run), count - run);
      windows[r] = w.band + reads[i], results[r] = to + writes[i];
      column += run;
      if (column >= length) row += length, column = 0;
    }
    Floats sums[runs * run];
    REELGRAD_UNROLL
    for (Floats& sum : sums) sum = zero();
    for (int64_t t = leftmost; t < taps; t += Width) {
      Floats weights[Width];
      REELGRAD_UNROLL
      for (int j = 0; j < Width; ++j) weights[j] = load(filter + numbers[t] * lanes + j * filter_step);
      REELGRAD_UNROLL
      for (int x = 0; x < (run - 1) * Step + Width; ++x) {
        REELGRAD_UNROLL
        for (int r = 0; r < runs; ++r) {
          const Floats value = in_register(load(windows[r] + (offsets[t] + x) * lanes));
          REELGRAD_UNROLL
          for (int m = 0; m < run; ++m) {
            if (const int j = x - m * Step; j >= 0 && j < Width)
              sums[r * run + m] = hn::MulAdd(weights[j], value, sums[r * run + m]);
          }
        }
      }
    }
    REELGRAD_UNROLL
    for (int m = 0; m < runs * run; ++m) {
      fetch_ahead(results[m / run] + m % run * lanes, m, page_floats / 2);
      store(sums[m], results[m / run] + m % run * lanes);
    }
  }
}

/// Null unless it has a form for the stencil.
decltype(&filter_rows<3, 1>) row_filter_for(const Stencil& stencil) {
  const StencilAxis& across = stencil.columns;
  if (stencil.phases.size() != 1 || across.result_step > 1 || stencil.rows.result_step > 1 ||
      across.cell_step > 2)
    return nullptr;
  const std::vector<StencilAxis::Tap>& taps = across.phases[0].taps;
  const int64_t width = std::ssize(taps);
  if (across.strips.size() != 1 || across.overhang != width - 1) return nullptr;
  constexpr std::array by_shape = {filter_rows<3, 1>, filter_rows<3, 2>, filter_rows<5, 1>,
                                   filter_rows<5, 2>, filter_rows<7, 1>, filter_rows<7, 2>};
  return width == 3 || width == 5 || width == 7 ? by_shape[width - 3 + across.cell_step - 1] : nullptr;
}

/// `Count` results at a time, each the sum over the taps. `filter` is [taps, lanes].
template <int Count>
HWY_INLINE int64_t filter_some(const Windows& w, int64_t i, const float* filter, float* to) {
  const int64_t taps = std::ssize(w.phase.taps), *const numbers = w.phase.taps.data(),
                *const offsets = w.phase.offsets.data();
  const auto [count, reads, writes, row_length] = w.places;
  for (; i + Count <= count; i += Count) {
    Floats sums[Count];
    const float* windows[Count];
    REELGRAD_UNROLL
    for (int m = 0; m < Count; ++m) sums[m] = zero(), windows[m] = w.band + reads[i + m];
    for (int64_t t = 0; t < taps; ++t) {
      const Floats weight = load(filter + numbers[t] * lanes);
      const int64_t offset = offsets[t] * lanes;
      REELGRAD_UNROLL
      for (int m = 0; m < Count; ++m) sums[m] = hn::MulAdd(weight, load(windows[m] + offset), sums[m]);
    }
    REELGRAD_UNROLL
    for (int m = 0; m < Count; ++m) store(sums[m], to + writes[i + m]);
  }
  return i;
}

HWY_NOINLINE void filter_all(const Windows& w, const float* filter, float* to) {
  filter_some<1>(w, filter_some<4>(w, filter_some<8>(w, 0, filter, to), filter, to), filter, to);
}

void filter_band(const Stencil& stencil, const Band& band, const float* filter, float* results) {
  if (stencil.has_idle_results) fill_vectors(results, band.results().cells(), zero());
  const auto by_rows = row_filter_for(stencil);
  for (std::size_t i = 0; i < stencil.phases.size(); ++i) {
    const Windows windows = {band.slot(0), band.places(i), stencil.phases[i]};
    by_rows != nullptr&& windows.places.length >= 4 ? by_rows(windows, windows.places.length, filter, results)
                                                    : filter_all(windows, filter, results);
  }
}

/// A backward pass over one phase. Its results make rows, along which the windows move by one pixel.
struct Sweep {
  const Windows& windows;
  int64_t length, step;  // of a row, and between its results in floats
  const float *x, *filter;
  float *gradients, *results;
  const float* final_place;  // of the results, to fetch meanwhile
};

/// Both gradients, from `Rows` rows of `Columns` taps on neighbouring pixels. They start at tap `first` of
/// the phase, whose rows of taps are `pitch` apart.
template <int Rows, int Columns>
HWY_NOINLINE void sweep_taps(const Sweep& s, int64_t first, int64_t pitch) {
  const Stencil::Phase& phase = s.windows.phase;
  Floats sums[Rows][Columns], weights[Rows][Columns];
  const auto for_each_tap = [&](const auto& body) REELGRAD_INLINE {
    REELGRAD_UNROLL
    for (int t = 0; t < Rows * Columns; ++t) body(t / Columns, t % Columns);
  };
  for_each_tap([&](int r, int c) REELGRAD_INLINE {
    sums[r][c] = zero(), weights[r][c] = load(s.filter + phase.taps[first + r * pitch + c] * lanes);
  });
  int64_t rows[Rows];
  REELGRAD_UNROLL
  for (int r = 0; r < Rows; ++r) rows[r] = (phase.offsets[first + r * pitch] - phase.offsets[first]) * lanes;
  const auto places = s.windows.places;
  const float *const band = s.windows.band + phase.offsets[first] * lanes, *const x = s.x,
                     *const final_place = s.final_place;
  float* const results = s.results;
  const int64_t length = s.length, step = s.step;
  const auto sweep = [&](auto adds) REELGRAD_INLINE {
    for (int64_t i = 0; i < places.count; i += length) {
      const float* window = band + places.reads[i];
      for (int64_t at = places.writes[i], end = at + length * step; at != end; at += step, window += lanes) {
        if (!adds) prefetch_past(final_place, at);
        const Floats value = load(x + at);
        Floats chains[2] = {adds ? load(results + at) : zero(), zero()};
        for_each_tap([&](int r, int c) REELGRAD_INLINE {
          const int t = r * Columns + c;
          const Floats gradient = in_register(load(window + rows[r] - c * lanes));
          sums[r][c] = hn::MulAdd(value, gradient, sums[r][c]);
          chains[t % 2] = t == 1 || (t == 0 && !adds) ? weights[r][c] * gradient
                                                      : hn::MulAdd(weights[r][c], gradient, chains[t % 2]);
        });
        store(Rows * Columns > 1 ? chains[0] + chains[1] : chains[0], results + at);
      }
    }
  };
  first > 0 ? sweep(std::true_type()) : sweep(std::false_type());
  for_each_tap([&](int r, int c) REELGRAD_INLINE {
    float* const gradient = s.gradients + phase.taps[first + r * pitch + c] * lanes;
    store(load(gradient) + sums[r][c], gradient);
  });
}

/// Takes as many taps at a time as there are registers for.
void sweep_phase(const Sweep& s) {
  static constexpr decltype(&sweep_taps<1, 1>) by_shape[][3] = {
      {sweep_taps<1, 1>, sweep_taps<2, 1>, sweep_taps<3, 1>},
      {sweep_taps<1, 2>, sweep_taps<2, 2>, sweep_taps<3, 2>},
      {sweep_taps<1, 3>, sweep_taps<2, 3>, sweep_taps<3, 3>},
      {sweep_taps<1, 4>, sweep_taps<2, 4>},
      {sweep_taps<1, 5>, sweep_taps<2, 5>}};
  const std::vector<int64_t>& offsets = s.windows.phase.offsets;
  const int64_t taps = std::ssize(offsets), width = s.windows.phase.width;
  for (int64_t left = 0, columns = 1; left < width; left += columns) {
    const int64_t most = width - left > 5 ? 4 : width - left;
    for (columns = 1; columns < most && offsets[left + columns] == offsets[left] - columns;) ++columns;
    for (int64_t first = left, rows = 1; first < taps; first += rows * width) {
      for (rows = 1; rows < (columns > 3 ? 2 : 3) && first + rows * width < taps;) ++rows;
      by_shape[columns - 1][rows - 1](s, first, width);
    }
  }
}

/// Blocks fit L1 if they can, but have enough rows that few are read twice.
Stencil stencil_of(const ConvGeometry& g, bool adjoint, int64_t times_as_many = 1) {
  const int64_t width = adjoint ? g.columns.input : g.columns.output,
                area = adjoint ? 1 : g.rows.stride * g.columns.stride;
  const int64_t shared_rows = std::max<int64_t>(g.rows.extent() - g.rows.stride, 0);
  const int64_t rows =
      times_as_many * 4 *
      (adjoint ? std::max(shared_rows, g.rows.stride) : ceil_div(shared_rows, g.rows.stride));
  const int64_t least = l1_floats / 2 / lanes / area,
                most = std::max<int64_t>(l2_floats / 4 / std::max<int64_t>(lanes, 8) / area, 1);
  return {g.batch, g.rows, g.columns, adjoint, std::min(std::max({least, rows * width, int64_t{1}}), most)};
}

/// y or dx goes to `out`, unless that is null. With `dw`, the pass is the adjoint one, and reads `x` too.
struct Pass {
  bool adjoint;
  const Input& in;
  const float* w;
  const Output* out;
  const Input& x;
  float* dw;
};

void run(const ConvGeometry& g, const Pass& pass) {
  const Stencil stencil = stencil_of(g, pass.adjoint);
  const int64_t channels = g.in_channels, taps = g.taps(), all_blocks = blocks_of(channels);
  const int64_t parts = std::min(parts_for(stencil.all_results(), stencil.blocks.count()),
                                 std::max<int64_t>(2, 2 * enough_tasks / all_blocks) / 2 * 2);
  const Cut groups(all_blocks, ceil_div(detail::elements_per_task / 16 * parts, stencil.all_results()));
  const Output nowhere;
  const Writer writer(pass.out != nullptr ? *pass.out : nowhere,
                      pass.adjoint ? g.input_layout() : g.output_layout(), parts);
  const WeightGradientParts dw(pass.dw, pass.dw != nullptr ? channels : 0, taps, taps, parts);
  parallel_for(parts * groups.count, [&](int64_t task) {
    const int64_t part = task / groups.count, size = stencil.block_results() * lanes;
    const Range blocks = groups[task % groups.count],
                indices = even_part(stencil.blocks.count(), parts, part);
    Band band(stencil, BandLayout(stencil), 1);
    const Scratch<float> memory(2 * (taps * lanes + size));
    float *const filter = memory.data(), *const gradients = filter + taps * lanes,
                 *const values = gradients + taps * lanes;
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      pass.out != nullptr ? load_pixels(planes_at(pass.w, channels, taps, 0, block * lanes), 0, taps, filter)
                          : fill_vectors(filter, taps, zero());
      if (pass.dw != nullptr) fill_vectors(gradients, taps, zero());
      for (int64_t index = indices.begin; index < indices.end; ++index) {
        if (indices.size() > 1 || block == blocks.begin) band.move_to(stencil.blocks[index]);
        band.read(pass.in, block, 0);
        if (pass.dw != nullptr) band.read_at_results(pass.x, block, values + size);
        float *const final_place = band.place(writer, block, values), *const results = pass.dw != nullptr
                                                                                           ? values
                                                                                           : final_place;
        if (pass.dw == nullptr) filter_band(stencil, band, filter, results);
        if (pass.dw != nullptr && stencil.has_idle_results)
          fill_vectors(results, band.results().cells(), zero());
        for (std::size_t i = 0; pass.dw != nullptr && i < stencil.phases.size(); ++i) {
          sweep_phase({{band.slot(0), band.places(i), stencil.phases[i]},
                       band.places(i).length,
                       stencil.columns.result_step * lanes,
                       values + size,
                       filter,
                       gradients,
                       results,
                       final_place});
        }
        if (pass.out != nullptr) band.write(writer, part, block, results);
      }
      if (pass.dw != nullptr)
        store_pixels(gradients, planes_at(dw.of(part), channels, taps, 0, block * lanes), 0, taps);
    }
  });
  writer.finish();
  dw.total();
}

void forward(const ConvPlan& plan, const Input& x, ConvWeights w, const Output& y) {
  run(plan.geometry, {false, x, w.data, &y, x, nullptr});
}

void backward(const ConvPlan& plan, const ConvGradients& pass) {
  run(plan.geometry, {true, pass.dy, pass.w.data, pass.dx, pass.x, pass.dw});
}

}  // namespace

/// A task takes a panel of the expansion through both layers, a block of rows at a time.
void expand_and_filter(const Expansion& first, const ConvPlan& plan, ConvWeights w, const Output& y) {
  const ConvGeometry& g = plan.geometry;
  const int64_t channels = g.in_channels, depth = first.plan.geometry.in_channels, taps = g.taps();
  const Stencil stencil = stencil_of(g, false, 2), pixels = direct::stencil_of(first.plan.geometry, false, 1);
  const direct::PackedWeights weights(first.plan, pixels, first.w, false, true);
  const Panels panels(blocks_of(channels));
  const int64_t parts = parts_for(stencil.all_results(), stencil.blocks.count());
  const int64_t pitch =
      spread_pitch(stencil.blocks.images.size *
                   std::min(g.rows.input, g.rows.span(stencil.blocks.rows.size)) * g.columns.input * lanes);
  const Writer writer(y, g.output_layout(), parts);
  parallel_for(parts * panels.count, [&](int64_t task) {
    const int64_t part = task / panels.count;
    const Range blocks = panels[task % panels.count];
    constexpr int64_t piece = 64, piece_pitch = spread_pitch(piece * lanes);
    Band band(stencil, BandLayout(stencil), 1);
    const Scratch<float> x(blocks_of(depth) * piece_pitch), expanded(blocks.size() * pitch),
        filters(blocks.size() * taps * lanes), spare(stencil.block_results() * lanes);
    const Scratch<float*> table(blocks.end);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      table[block] = &expanded[(block - blocks.begin) * pitch];
      load_pixels(planes_at(w.data, channels, taps, 0, block * lanes), 0, taps,
                  &filters[(block - blocks.begin) * taps * lanes]);
    }
    Lookahead nothing;
    for (auto [index, end] = even_part(stencil.blocks.count(), parts, part); index < end; ++index) {
      const Block cells = stencil.blocks[index];
      const Range sources = stencil.sources_of(cells);
      for (int64_t p = sources.begin; p < sources.end; p += piece) {
        const Range some = {p, std::min(sources.end, p + piece)};
        for (int64_t block = 0; block < blocks_of(depth); ++block)
          read(first.x, block, some, &x[block * piece_pitch]);
        multiply(Product{.form = Product::by_pixels,
                         .rows = some.size(),
                         .depth = depth,
                         .vectors = blocks.size(),
                         .a = x.data(),
                         .a_block = piece_pitch,
                         .b = weights.get({0, blocks, {0, depth}}, nullptr).data}
                     .into(&expanded[(p - sources.begin) * lanes], pitch),
                 nothing);
      }
      band.move_to(cells);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        band.read({{g.input_layout(), table.data()}, first.transform}, block, 0, 0, sources.begin);
        float* const results = band.place(writer, block, spare.data());
        filter_band(stencil, band, &filters[(block - blocks.begin) * taps * lanes], results);
        band.write(writer, part, block, results);
      }
    }
  });
  writer.finish();
}

ConvKernels all_kernels() {
  return {forward, backward, [](const ConvPlan&) { return true; }};
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::depthwise
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

bool can_run_together(const ConvPlan& first, const ConvPlan& second) {
  const ConvGeometry &g = second.geometry, &expansion = first.geometry;
  const auto is_dense = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride <= axis.kernel && axis.pad_before < axis.kernel &&
           axis.pad_after < axis.kernel && axis.input >= axis.kernel;
  };
  constexpr int64_t widest = 256;  // whose blocks are whole rows
  // A deeper sum would be taken in slices when it runs alone, and so round otherwise.
  return second.algorithm == ConvAlgorithm::depthwise && first.algorithm == ConvAlgorithm::direct &&
         expansion.is_pointwise() && expansion.groups == 1 && expansion.in_channels <= deepest_slice &&
         g.in_channels % lanes_on(active_isa()) == 0 && is_dense(g.rows) && is_dense(g.columns) &&
         g.columns.input <= widest && g.input_layout().size() >= l2_floats / 2;
}

void expand_and_filter(const Expansion& first, const ConvPlan& plan, ConvWeights w, const Output& y) {
  REELGRAD_DISPATCH(depthwise::expand_and_filter)(first, plan, w, y);
}

ConvKernels depthwise_kernels() { return REELGRAD_DISPATCH(depthwise::all_kernels)(); }

}  // namespace reelgrad::kernels
#endif
