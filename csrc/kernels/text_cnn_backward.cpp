// The gradients of text_cnn.cpp. Only the window that won, for each row and filter, has any:
// B * F * T words, however long the texts are. No sum is split among threads.
#include "text.h"
#include "transpose.h"

namespace fastrec {
namespace {

struct Winners {
  const Texts& texts;
  const View& where;

  Index place(Index row, Index filter) const {
    return data<std::int32_t>(where)[row * where.size[1] + filter];
  }

  // The word under one tap of the winning window, or -1 if there is none.
  FASTREC_INLINE Index word(Index row, Index filter, Index tap) const {
    const Index start = place(row, filter), at = start + tap - texts.left;
    return start < 0 || at < 0 || at >= texts.length(row) ? -1 : texts.word(row, at);
  }
};

// A weighted sum of rows that lie anywhere. They are noted first and then added in registers,
// several at a time, so that their cache misses overlap.
template <class T>
class RowSum {
 public:
  static constexpr Index kMost = 32;

  // `total` has room for two padded rows; the second keeps what rounding took from the first.
  RowSum(T* total, Index channels)
      : total_(total), pitch_(whole_vectors<T>(channels)), channels_(channels) {
    clear(total, 2 * pitch_);
  }
  Index waiting() const { return count_; }

  void add(T scale, const T* row) {
    __builtin_prefetch(row);
    scales_[count_] = scale, rows_[count_] = row;
    if (++count_ == kMost) flush();
  }

  void flush() {
    constexpr int kVectors = 12, lanes = kLanes<T>;
    for (Index c = 0; c < channels_; c += kVectors * lanes) {
      with_constant<kVectors>(ceil_div(channels_ - c, lanes), [&](auto count) FASTREC_INLINE {
        constexpr int V = count;
        Vec<T> sums[V] = {};
        for (Index r = 0; r < count_; ++r) {
          unroll<V>([&](auto v) FASTREC_INLINE {
            const Index at = c + v * lanes;
            sums[v] += scales_[r] * load_some(rows_[r] + at, v + 1 < V ? lanes : channels_ - at);
          });
        }
        unroll<V>([&](auto v) FASTREC_INLINE {
          T* at = total_ + c + v * lanes;
          const Vec<T> before = load(at), step = sums[v] + load(at + pitch_), after = before + step;
          const Vec<T> lost = step - (after - before);
          store(at, after);
          store(at + pitch_, lost - lost == 0 ? lost : Vec<T>{});
        });
      });
    }
    count_ = 0;
  }

 private:
  T *total_, scales_[kMost];
  const T* rows_[kMost];
  Index pitch_, channels_, count_ = 0;
};

template <class T>
void filter_gradients(const Winners& winners, Source<T> grad, const View& table, const View& weight,
                      const View& dweight, const View& dbias) {
  const Index filters = weight.size[0], taps = weight.size[2], batch = winners.texts.batch;
  const Index channels = given(dweight) ? weight.size[1] : 0, pitch = whole_vectors<T>(channels);
  const double work = kMoveCost * (batch + 8) * filters * (taps * pitch + 1);
  for_tasks<T>(filters, work, (2 + taps + RowSum<T>::kMost) * pitch, [&](Index f, T* total) {
    double bias = 0;
    for (Index b = 0; b < batch; ++b) bias += winners.place(b, f) < 0 ? 0 : grad[b][f];
    const T rounded = bias;
    if (given(dbias)) write_run(&rounded, 1, dbias, f);
    if (channels == 0) return;
    T* result = total + 2 * pitch;
    const Block<T> copies{result + taps * pitch, pitch};
    for (Index t = 0; t < taps; ++t) {
      RowSum<T> sum(total, channels);
      for (Index b = 0; b < batch; ++b) {
        const Index word = winners.word(b, f, t);
        if (word < 0) continue;
        sum.add(grad[b][f],
                borrow(table, {word, word + 1}, {0, channels}, copies[sum.waiting()]).data);
      }
      sum.flush();
      for (Index c = 0; c < channels; ++c) result[c * taps + t] = total[c];
    }
    write_run(result, channels * taps, dweight, f * channels * taps);
  });
}

template <class T>
void table_gradient(const Winners& winners, Source<T> grad, const View& weight, Index frozen_word,
                    const View& dtable) {
  const Index filters = weight.size[0], channels = weight.size[1], taps = weight.size[2];
  const Index batch = winners.texts.batch, pitch = whole_vectors<T>(channels);
  const Buffer<T> by_tap(filters * taps * pitch);
  for_tasks<T>(filters, 4 * kMoveCost * filters * width(weight), width(weight),
               [&](Index f, T* scratch) {
                 const T* row = borrow(weight, {f, f + 1}, all_columns(weight), scratch).data;
                 for (Index t = 0; t < taps; ++t) {
                   for (Index c = 0; c < channels; ++c)
                     by_tap[(f * taps + t) * pitch + c] = row[c * taps + t];
                 }
               });
  // Each word's uses, as a linked list.
  struct Use {
    Index next, filter_tap;
    T grad;
  };
  const Index most = batch * filters * taps;
  const Buffer<Use> uses(most);
  const Buffer<Index> heads(min(most, winners.texts.words));
  Distinct words(most, winners.texts.words);
  Index count = 0;
  for (Index b = 0; b < batch; ++b) {
    for (Index f = 0; f < filters; ++f) {
      for (Index t = 0; t < taps; ++t) {
        const Index word = winners.word(b, f, t);
        if (word < 0 || word == frozen_word) continue;
        const Index known = words.count(), number = words.number(word);
        uses[count] = {number < known ? heads[number] : -1, f * taps + t, grad[b][f]};
        heads[number] = count++;
      }
    }
  }
  write_zeros(dtable);
  constexpr Index kTaskWords = 16;
  const double work = kMoveCost * count * channels;
  for_tasks<T>(ceil_div(words.count(), kTaskWords), work, 2 * pitch, [&](Index task, T* total) {
    for (Index w = task * kTaskWords; w < min(words.count(), (task + 1) * kTaskWords); ++w) {
      RowSum<T> sum(total, channels);
      for (Index use = heads[w]; use >= 0; use = uses[use].next) {
        sum.add(uses[use].grad, by_tap + uses[use].filter_tap * pitch);
      }
      sum.flush();
      write_run(total, channels, dtable, words.id(w) * channels);
    }
  });
}

}  // namespace

template <>
void Kernels<kIsa>::text_cnn_backward(View grad, View tokens, View table, View weight, View lengths,
                                      View where, Index left, Index right, Index frozen_word,
                                      View dtable, View dweight, View dbias) {
  const Texts texts(tokens, lengths, table, weight, left, right);
  const Index filters = weight.size[0];
  expect_floats("grad", grad, {texts.batch, filters});
  expect_contiguous("where", where, {texts.batch, filters}, DType::i32);
  expect_optional_result("dtable", dtable, {table.size[0], table.size[1]});
  expect_optional_result("dweight", dweight, {filters, weight.size[1], weight.size[2]});
  expect_optional_result("dbias", dbias, {filters});
  const auto run = [&]<class T>(T) {
    const Buffer<T> scratch(can_borrow<T>(grad) ? 0 : texts.batch * filters);
    const Block<const T> g = borrow<T>(grad, all_rows(grad), {0, filters}, scratch);
    const Winners winners{texts, where};
    if (given(dweight) || given(dbias))
      filter_gradients<T>(winners, g, table, weight, dweight, dbias);
    if (given(dtable)) table_gradient<T>(winners, g, weight, frozen_word, dtable);
  };
  with_precision(run, table, weight, grad, dtable, dweight, dbias);
}

}  // namespace fastrec
