// out[b, f] = max over p of ReLU(bias[f] + sum_t <weight[f, :, t], table[tokens[b, p + t]]>)
//
// Text repeats its words, so each distinct word is multiplied with the weights once. A position is
// then the sum of T rows of those projections, with filters across the lanes and a running maximum.
// `where` [B, F] gets the first position that reaches the maximum, or -1 where ReLU gave zero.
#include "product.h"
#include "text.h"
#include "transpose.h"

namespace fastrec {
namespace {

// Texts are taken in groups whose projections hold about this many values, so that memory stays
// bounded when every token differs.
constexpr Index kProjectionBudget = 4 << 20;
constexpr Index kWordBlock = 96, kPanel = 64, kDepth = 128;  // as in pairs.h, and for its reasons
constexpr int kPoolVectors = kIsa == Isa::avx512 ? 7 : 4;    // three registers each

constexpr Index kAhead = 8;  // positions, to cover the wait for a rare word's projection

// The weights as a [C, T * filter_pitch] matrix, in panels of columns.
template <class T>
struct Filters {
  Index count, channels, taps, pitch, columns;
  bool rounds;
  Buffer<T> values;
  explicit Filters(const View& weight)
      : count(weight.size[0]),
        channels(weight.size[1]),
        taps(weight.size[2]),
        pitch(whole_vectors<T>(count)),
        columns(taps * pitch),
        rounds(coarse(weight)),
        values(channels * round_up(columns, kPanel)) {
    const double work = 4 * kMoveCost * channels * columns;
    for_tasks<T>(pitch / kLanes<T>, work, width(weight) * kLanes<T>, [&](Index task, T* scratch) {
      const Block<T> turned{scratch, kLanes<T>};
      const Range some = all_rows(weight).from(task * kLanes<T>, kLanes<T>);
      read_transposed(weight, some, all_columns(weight), turned);
      for (Index t = 0; t < taps; ++t) {
        const Block<T> to = at(t * pitch + some.begin);
        for (Index c = 0; c < channels; ++c) store(to[c], load(turned[c * taps + t]));
      }
    });
  }
  Block<T> at(Index column) const {
    return {values + column / kPanel * channels * kPanel + column % kPanel, kPanel};
  }
};

template <class T>
void project(const View& table, const Distinct& words, const Filters<T>& filters, Block<T> to) {
  const Index count = words.count(), channels = filters.channels, pitch = padded<T>(channels);
  const double work = double(count) * channels * filters.columns;
  const Index height = block_size(count, workers_for(work, count), kWordBlock, kTileRows);
  const Index depth = block_size(channels, 1, kDepth);
  for_tasks<T>(ceil_div(count, height), work, height * pitch, [&](Index task, T* scratch) {
    const Range some = Range{0, count}.from(task * height, height);
    const Block<T> vectors{scratch, pitch};
    for (Index w = some.begin; w < some.end; ++w) {
      read_row(table, words.id(w), vectors[w - some.begin]);
    }
    for (Index column = 0; column < filters.columns; column += kPanel) {
      for (Index c = 0; c == 0 || c < channels; c += depth) {
        multiply(as_is(vectors.at(0, c), filters.rounds), filters.at(column).at(c, 0), some.size(),
                 min(kPanel, filters.columns - column), min(depth, channels - c),
                 to.at(some.begin, column), c > 0);
      }
    }
  });
}

// The maxima of V vectors of filters from `first` on. `rows` has each padded position's projection.
template <int V, class T>
void pool(const T* const* rows, Index first, Index positions, Index taps, Index pitch, T* maxima,
          Bits<T>* places) {
  using Ints = Vec<Bits<T>>;
  Vec<T> best[V];
  Ints where[V] = {}, position{};
  unroll<V>([&](auto v) FASTREC_INLINE { best[v] = -static_cast<T>(__builtin_inf()) - Vec<T>{}; });
  for (Index p = 0; p < positions; ++p, position += 1) {
    for (Index t = 0; t < taps; ++t) {
      unroll<ceil_div(V * kVectorBytes, kLineBytes)>([&](auto line) FASTREC_INLINE {
        const T* next = rows[min(p + kAhead, positions - 1) + t] + t * pitch + first;
        __builtin_prefetch(reinterpret_cast<const char*>(next) + line * kLineBytes);
      });
    }
    Vec<T> sum[V];
    unroll<V>([&](auto v) FASTREC_INLINE { sum[v] = load(rows[p] + first + v * kLanes<T>); });
#pragma GCC unroll 1
    for (Index t = 1; t < taps; ++t) {
      const T* row = rows[p + t] + t * pitch + first;
      unroll<V>([&](auto v) FASTREC_INLINE { sum[v] += load(row + v * kLanes<T>); });
    }
    unroll<V>([&](auto v) FASTREC_INLINE {
      const Ints better = ~(sum[v] <= best[v]) & (best[v] == best[v]);  // the first NaN wins
      best[v] = better ? sum[v] : best[v];
      where[v] = better ? position : where[v];
    });
  }
  unroll<V>([&](auto v) FASTREC_INLINE {
    store(maxima + first + v * kLanes<T>, best[v]);
    store(places + first + v * kLanes<T>, where[v]);
  });
}

// A group of texts, with each token replaced by its row among the projections.
struct Group {
  Range rows;
  const std::int32_t* numbers;  // [rows, columns]
};

template <class T>
void pool_group(const Texts& texts, const Group& group, const Filters<T>& filters,
                Source<T> projections, const T* zeros, const T* bias, const View& out,
                const View& where) {
  const Index taps = filters.taps, longest = max(texts.left + texts.columns + texts.right, taps);
  const double work = kMoveCost * group.rows.size() * longest * filters.columns;
  Tasks tasks(group.rows.size());
  parallel(workers_for(work, group.rows.size()), [&](Index) {
    const Buffer<const T*> rows(longest);
    const Buffer<T> maxima(filters.pitch);
    const Buffer<Bits<T>> places(filters.pitch);
    for (Index task; tasks.take(task);) {
      const Index b = group.rows.begin + task, length = texts.length(b);
      const Index span = max(texts.left + length + texts.right, taps);
      for (Index p = 0; p < span; ++p) {
        const Index at = p - texts.left;
        const bool inside = at >= 0 && at < length;
        rows[p] = inside ? projections[group.numbers[task * texts.columns + at]] : zeros;
      }
      const Index step = block_size(filters.pitch, 1, kPoolVectors * kLanes<T>, kLanes<T>);
      for (Index first = 0; first < filters.pitch; first += step) {
        with_constant<kPoolVectors>(min(step, filters.pitch - first) / kLanes<T>, [&](auto V) {
          pool<V, T>(rows, first, span - taps + 1, taps, filters.pitch, maxima, places);
        });
      }
      for (Index f = 0; f < filters.count; ++f) {
        const T value = maxima[f] + bias[f];
        const bool silent = length == 0 || value <= 0;
        maxima[f] = silent ? 0 : value;
        places[f] = silent ? -1 : places[f];
      }
      for (Index f = 0; given(where) && f < filters.count; ++f) {
        data<std::int32_t>(where)[b * filters.count + f] = static_cast<std::int32_t>(places[f]);
      }
      write_run<T>(maxima, filters.count, out, b * filters.count);
    }
  });
}

template <class T>
void forward(const Texts& texts, const View& table, const View& weight, const View& bias,
             const View& out, const View& where) {
  const Filters<T> filters(weight);
  const Buffer<T> zeros(filters.columns), biases(filters.count);
  clear<T>(zeros, filters.columns);
  clear<T>(biases, filters.count);
  if (given(bias)) read(bias, all_rows(bias), {0, 1}, Block<T>{biases, 1});
  // A group ends before the text that might overfill it, but always takes one.
  const Index pitch = padded<T>(filters.columns), tokens = texts.batch * texts.columns;
  const Index most = min(min(tokens, texts.words), kProjectionBudget / pitch + texts.columns);
  const Index height = min(texts.batch, ceil_div(kProjectionBudget, max(1, texts.columns)));
  Distinct words(most, texts.words);
  const Buffer<std::int32_t> numbers(height * texts.columns);
  const Buffer<T> projections(most * pitch);
  for (Index first = 0, b = 0; first < texts.batch; first = b) {
    if (first > 0) words.reset();
    for (; b < min(first + height, texts.batch); ++b) {
      const Index length = texts.length(b);
      if (min(words.count() + length, texts.words) > most) break;
      std::int32_t* to = numbers + (b - first) * texts.columns;
      for (Index at = 0; at < length; ++at) to[at] = words.number(texts.word(b, at));
    }
    project(table, words, filters, Block<T>{projections, pitch});
    pool_group<T>(texts, {{first, b}, numbers}, filters, {projections, pitch}, zeros, biases, out,
                  where);
  }
}

}  // namespace

template <>
void Kernels<kIsa>::text_cnn_forward(View tokens, View table, View weight, View bias, View lengths,
                                     Index left, Index right, View out, View where) {
  const Texts texts(tokens, lengths, table, weight, left, right);
  const Index filters = weight.size[0];
  if (given(bias)) expect_floats("bias", bias, {filters});
  expect_result("out", out, {texts.batch, filters});
  if (given(where)) expect_contiguous("where", where, {texts.batch, filters}, DType::i32);
  const auto run = [&]<class T>(T) { forward<T>(texts, table, weight, bias, out, where); };
  if (filters > 0) with_precision(run, table, weight, bias, out);
}

}  // namespace fastrec
