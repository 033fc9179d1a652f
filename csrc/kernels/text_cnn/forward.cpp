// out[b, f] = max over p of ReLU(bias[f] + sum_t <weight[f, :, t], table[tokens[b, p + t]]>)
// tokens is [B, L], table is [V, C] and weight is [F, C, T], for F filters of T taps.
//
// Text repeats its words, so each distinct word is multiplied by the weights once, in one GEMM. A
// position is then the sum of T rows of those projections. Filters lie across the lanes, and keep a
// running maximum. `argmax` [B, F] gets the first position of the maximum, or -1 where ReLU gave
// zero.
#include "core/transpose.h"
#include "embedding/unique_ids.h"
#include "gemm/gemm.h"
#include "gemm/panels.h"
#include "kernels/text_cnn/texts.h"

namespace fastrec {
namespace {

// The weights as a GEMM's B, [C, T * tap_stride], packed in panels.
template <class T>
struct PackedFilters {
  Index count, channels, taps;
  Index tap_stride;  // F, rounded up to whole vectors
  Index columns;
  bool bf16_dot;
  PanelLayout<T> layout;
  Buffer<T> values;

  explicit PackedFilters(const View& weight)
      : count(weight.size[0]),
        channels(weight.size[1]),
        taps(weight.size[2]),
        tap_stride(round_to_vectors<T>(count)),
        columns(taps * tap_stride),
        bf16_dot(prefers_bf16_dot(weight)),
        layout(channels, columns),
        values(layout.size) {
    const double work = 4 * kMoveCost * channels * columns;
    parallel_for_blocks(count, work, kLanes<T>, [&](Range filters, Workspace& workspace) {
      const Block<T> weight_t = workspace.matrix<T>(row_size(weight), kLanes<T>);
      read_transposed(weight, filters, all_columns(weight), weight_t);
      for (Index t = 0; t < taps; ++t) {
        const Block<T> to = at(t * tap_stride + filters.begin);
        for (Index c = 0; c < channels; ++c) store(to[c], load(weight_t[c * taps + t]));
      }
    });
  }

  Block<T> at(Index column) const { return layout.at(values, column); }
};

// projections[w] = table[words.id(w)] @ filters
template <class T>
void project(const View& table, const UniqueIdMap& words, const PackedFilters<T>& filters,
             Block<T> projections) {
  constexpr Index kBlockWords = 96;  // each panel of the filters serves this many while it is in L1
  constexpr Index kBlockK = 128;     // a panel this deep fits in L1
  const Index channels = filters.channels;
  const double work = double(words.size()) * channels * filters.columns;
  const Index k = balanced_block_size(channels, 1, {.limit = kBlockK});
  const auto run_task = [&](Range block, Workspace& workspace) {
    const Block<T> embeddings = workspace.matrix<T>(block.size(), padded_ld<T>(channels));
    for (Index w = block.begin; w < block.end; ++w)
      read_row(table, words.id(w), embeddings[w - block.begin]);
    for (Range panel : Blocks{{0, filters.columns}, kPanelColumns}) {
      Index c = 0;
      do {  // with no channels, the one GEMM writes zeros
        gemm(row_major(embeddings.at(0, c), filters.bf16_dot), filters.at(panel.begin).at(c, 0),
             {block.size(), panel.size(), min(k, channels - c)},
             projections.at(block.begin, panel.begin), add_if(c > 0));
        c += k;
      } while (c < channels);
    }
  };
  parallel_for_rows(words.size(), work, {.limit = kBlockWords, .multiple = kTileRows}, run_task);
}

// Finds the maximum over a text's positions, and its argmax, for V vectors of filters from `first`
// on. `rows` points at the projection of each token of the padded text.
template <int V, class T>
void max_pool(const T* const* rows, Index first, Index positions, Index taps, Index tap_stride,
              T* maxima, Int<T>* argmax) {
  constexpr Index kPositionsAhead = 8;  // covers the cache miss on a rare word's projection
  using Ints = Vec<Int<T>>;
  Vec<T> best[V];
  Ints best_position[V] = {}, position{};
  unroll<V>([&](auto v) FASTREC_INLINE { best[v] = broadcast(-static_cast<T>(__builtin_inf())); });
  for (Index p = 0; p < positions; ++p, position += 1) {
    for (Index t = 0; t < taps; ++t) {
      unroll<ceil_div(V * kVectorBytes, kLineBytes)>([&](auto line) FASTREC_INLINE {
        const T* next = rows[min(p + kPositionsAhead, positions - 1) + t] + t * tap_stride + first;
        prefetch(reinterpret_cast<const char*>(next) + line * kLineBytes);
      });
    }
    Vec<T> sum[V];
    unroll<V>([&](auto v) FASTREC_INLINE { sum[v] = load(rows[p] + first + v * kLanes<T>); });
#pragma GCC unroll 1
    for (Index t = 1; t < taps; ++t) {
      const T* row = rows[p + t] + t * tap_stride + first;
      unroll<V>([&](auto v) FASTREC_INLINE { sum[v] += load(row + v * kLanes<T>); });
    }
    unroll<V>([&](auto v) FASTREC_INLINE {
      const Ints better = ~(sum[v] <= best[v]) & (best[v] == best[v]);  // the first NaN wins
      best[v] = better ? sum[v] : best[v];
      best_position[v] = better ? position : best_position[v];
    });
  }
  unroll<V>([&](auto v) FASTREC_INLINE {
    store(maxima + first + v * kLanes<T>, best[v]);
    store(argmax + first + v * kLanes<T>, best_position[v]);
  });
}

// Texts whose words have been projected together.
template <class T>
struct TextGroup {
  Range rows;
  const std::int32_t* word_indices;  // [rows, L]: each token's row of `projections`
  Block<const T> projections;
  const T* zeros;  // the projection of padding
};

template <class T>
void pool_group(const Texts& texts, const TextGroup<T>& group, const PackedFilters<T>& filters,
                const T* bias, const View& out, const View& argmax) {
  constexpr int kPoolVectors = kIsa == Isa::avx512 ? 7 : 4;  // each takes three registers
  const Index taps = filters.taps, tap_stride = filters.tap_stride;
  const Index longest = max(texts.pad_left + texts.columns + texts.pad_right, taps);
  const Index tile = balanced_block_size(
      tap_stride, 1, {.limit = kPoolVectors * kLanes<T>, .multiple = kLanes<T>});
  const double work = kMoveCost * group.rows.size() * longest * filters.columns;
  parallel_for(group.rows.size(), work, [&](Index text, Workspace& workspace) {
    const T** rows = workspace.array<const T*>(longest);
    T* maxima = workspace.array<T>(tap_stride);
    Int<T>* positions = workspace.array<Int<T>>(tap_stride);
    const Index b = group.rows.begin + text, length = texts.length(b);
    const Index padded_length = max(texts.pad_left + length + texts.pad_right, taps);
    for (Index p = 0; p < padded_length; ++p) {
      const Index at = p - texts.pad_left;
      const bool inside = at >= 0 && at < length;
      rows[p] =
          inside ? group.projections[group.word_indices[text * texts.columns + at]] : group.zeros;
    }
    for (Range columns : Blocks{{0, tap_stride}, tile}) {
      with_constant<kPoolVectors>(columns.size() / kLanes<T>, [&](auto V) {
        max_pool<V, T>(rows, columns.begin, padded_length - taps + 1, taps, tap_stride, maxima,
                       positions);
      });
    }
    for (Index f = 0; f < filters.count; ++f) {
      const T value = maxima[f] + bias[f];
      const bool inactive = length == 0 || value <= 0;
      maxima[f] = inactive ? 0 : value;
      positions[f] = inactive ? -1 : positions[f];
    }
    if (given(argmax)) {
      std::int32_t* to = data<std::int32_t>(argmax) + b * filters.count;
      for (Index f = 0; f < filters.count; ++f) to[f] = static_cast<std::int32_t>(positions[f]);
    }
    write_values<T>(maxima, filters.count, out, b * filters.count);
  });
}

template <class T>
void forward(const Texts& texts, const View& table, const View& weight, const View& bias,
             const View& out, const View& argmax) {
  // Texts are taken in groups whose projections hold about this many values, so that memory stays
  // bounded when every token differs.
  constexpr Index kProjectionBudget = 4 << 20;
  const PackedFilters<T> filters(weight);
  const Buffer<T> zeros(filters.columns), biases(filters.count);
  fill_zero<T>(zeros, filters.columns);
  fill_zero<T>(biases, filters.count);
  if (given(bias)) read(bias, all_rows(bias), {0, 1}, Block<T>{biases, 1});
  const Index ld = padded_ld<T>(filters.columns), tokens = texts.batch * texts.columns;
  // There is always room for the words of one text.
  const Index max_words =
      min(min(tokens, texts.vocabulary), kProjectionBudget / ld + texts.columns);
  const Index max_texts = min(texts.batch, ceil_div(kProjectionBudget, max(1, texts.columns)));
  UniqueIdMap words(max_words, texts.vocabulary);
  const Buffer<std::int32_t> word_indices(max_texts * texts.columns);
  const Buffer<T> projections(max_words * ld);
  for (Index first = 0, b = 0; first < texts.batch; first = b) {
    if (first > 0) words.clear();
    for (; b < min(first + max_texts, texts.batch); ++b) {
      const Index length = texts.length(b);
      if (min(words.size() + length, texts.vocabulary) > max_words) break;  // it might not fit
      std::int32_t* to = word_indices + (b - first) * texts.columns;
      for (Index at = 0; at < length; ++at) to[at] = words.insert(texts.word(b, at));
    }
    project(table, words, filters, Block<T>{projections, ld});
    const TextGroup<T> group{{first, b}, word_indices, {projections, ld}, zeros};
    pool_group<T>(texts, group, filters, biases, out, argmax);
  }
}

}  // namespace

template <>
void Kernels<kIsa>::text_cnn_forward(View tokens, View table, View weight, View bias, View lengths,
                                     Index pad_left, Index pad_right, View out, View argmax) {
  const Texts texts(tokens, lengths, table, weight, pad_left, pad_right);
  const Index filters = weight.size[0];
  if (given(bias)) expect_floats("bias", bias, {filters});
  expect_output("out", out, {texts.batch, filters});
  if (given(argmax)) expect_contiguous("argmax", argmax, {texts.batch, filters}, DType::i32);
  const auto run = [&]<class T>(T) { forward<T>(texts, table, weight, bias, out, argmax); };
  if (filters > 0) with_compute_type(run, table, weight, bias, out);
}

}  // namespace fastrec
