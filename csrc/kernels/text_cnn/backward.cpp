// The gradients of forward.cpp. With w(b, f, t) = tokens[b, argmax[b, f] + t]:
//
//     grad_weight[f, :, t] = sum_b grad_out[b, f] * table[w(b, f, t)]
//     grad_table[word] = sum over w(b, f, t) == word of grad_out[b, f] * weight[f, :, t]
//
// Only the window at the argmax has a gradient, so B * F * T words count, however long the texts
// are. The lanes lie along the channels. Threads split the filters, or the words, so no sum crosses
// threads.
#include "core/io.h"
#include "embedding/unique_ids.h"
#include "kernels/text_cnn/texts.h"

namespace fastrec {
namespace {

// The windows that gave the maxima.
struct MaxWindows {
  const Texts& texts;
  const View& argmax;

  // Returns the window's first position, or -1 where ReLU gave zero.
  Index start(Index row, Index filter) const {
    return data<std::int32_t>(argmax)[row * argmax.size[1] + filter];
  }

  // Returns the word under one tap of the window, or -1 if there is none.
  FASTREC_INLINE Index word(Index row, Index filter, Index tap) const {
    const Index first = start(row, filter), at = first + tap - texts.pad_left;
    return first < 0 || at < 0 || at >= texts.length(row) ? -1 : texts.word(row, at);
  }
};

// A weighted sum of rows that may lie anywhere in memory. Rows are queued first, so that their
// cache misses overlap. Each full queue is summed in registers, and added to the total by Kahan
// summation.
template <class T>
class WeightedRowSum {
 public:
  static constexpr Index kQueueRows = 32;

  WeightedRowSum(Index channels, Workspace& workspace)
      : ld_(round_to_vectors<T>(channels)),
        channels_(channels),
        state_(workspace.array<T>(2 * ld_)) {}

  // Starts a new sum.
  void reset() { fill_zero(state_, 2 * ld_); }

  Index queued() const { return count_; }

  // The row must stay valid until the queue is next empty.
  void add(T scale, const T* row) {
    prefetch(row);
    scales_[count_] = scale;
    rows_[count_] = row;
    if (++count_ == kQueueRows) flush();
  }

  const T* total() {
    flush();
    return state_;
  }

 private:
  void flush() {
    constexpr int kVectors = 12;  // accumulators, as in a GEMM tile
    constexpr int lanes = kLanes<T>;
    for (Index c = 0; c < channels_; c += kVectors * lanes) {
      with_constant<kVectors>(ceil_div(channels_ - c, lanes), [&](auto count) FASTREC_INLINE {
        constexpr int V = count;
        Vec<T> sums[V] = {};
        for (Index r = 0; r < count_; ++r) {
          unroll<V>([&](auto v) FASTREC_INLINE {
            const Index at = c + v * lanes;
            sums[v] += scales_[r] * load_partial(rows_[r] + at, v + 1 < V ? lanes : channels_ - at);
          });
        }
        unroll<V>([&](auto v) FASTREC_INLINE {
          T *sum = state_ + c + v * lanes, *compensation = sum + ld_;
          const Vec<T> before = load(sum), step = sums[v] + load(compensation),
                       after = before + step;
          const Vec<T> error = step - (after - before);
          store(sum, after);
          store(compensation,
                error - error == 0 ? error : Vec<T>{});  // keeps an infinite sum from NaN
        });
      });
    }
    count_ = 0;
  }

  Index ld_, channels_, count_ = 0;
  T* state_;  // two rows: the sum, and Kahan's compensation
  T scales_[kQueueRows];
  const T* rows_[kQueueRows];
};

template <class T>
void filter_gradients(const MaxWindows& windows, ConstBlock<T> grad_out, const View& table,
                      const View& weight, const View& grad_weight, const View& grad_bias) {
  const Index filters = weight.size[0], taps = weight.size[2], batch = windows.texts.batch;
  const Index channels = given(grad_weight) ? weight.size[1] : 0,
              ld = round_to_vectors<T>(channels);
  const double work = kMoveCost * (batch + 8) * filters * (taps * ld + 1);
  parallel_for(filters, work, [&](Index f, Workspace& workspace) {
    double bias_sum = 0;
    for (Index b = 0; b < batch; ++b) bias_sum += windows.start(b, f) < 0 ? 0 : grad_out[b][f];
    const T rounded = bias_sum;
    if (given(grad_bias)) write_values(&rounded, 1, grad_bias, f);
    if (channels == 0) return;
    WeightedRowSum<T> sum(channels, workspace);
    T* result = workspace.array<T>(channels * taps);
    const Block<T> copies = workspace.matrix<T>(WeightedRowSum<T>::kQueueRows, ld);
    for (Index t = 0; t < taps; ++t) {
      sum.reset();
      for (Index b = 0; b < batch; ++b) {
        const Index word = windows.word(b, f, t);
        if (word < 0) continue;
        sum.add(grad_out[b][f],
                input_block(table, {word, word + 1}, {0, channels}, copies[sum.queued()]).data);
      }
      const T* total = sum.total();
      for (Index c = 0; c < channels; ++c) result[c * taps + t] = total[c];
    }
    write_values(result, channels * taps, grad_weight, f * channels * taps);
  });
}

// The word `padding_idx` gets no gradient.
template <class T>
void table_gradient(const MaxWindows& windows, ConstBlock<T> grad_out, const View& weight,
                    Index padding_idx, const View& grad_table) {
  const Index filters = weight.size[0], channels = weight.size[1], taps = weight.size[2];
  const Index batch = windows.texts.batch, ld = round_to_vectors<T>(channels);
  const Buffer<T> weight_by_tap(filters * taps * ld);  // [f][t][c]
  const auto run_task = [&](Index f, Workspace& workspace) {
    T* scratch = workspace.array<T>(row_size(weight));
    const T* filter = input_block(weight, {f, f + 1}, all_columns(weight), scratch).data;
    for (Index t = 0; t < taps; ++t) {
      for (Index c = 0; c < channels; ++c)
        weight_by_tap[(f * taps + t) * ld + c] = filter[c * taps + t];
    }
  };
  parallel_for(filters, 4 * kMoveCost * filters * row_size(weight), run_task);

  // Each distinct word gets a linked list of its uses.
  struct Use {
    Index next;  // or -1
    Index filter_tap;
    T grad;
  };
  const Index max_uses = batch * filters * taps;
  const Buffer<Use> uses(max_uses);
  const Buffer<Index> heads(min(max_uses, windows.texts.vocabulary));
  UniqueIdMap words(max_uses, windows.texts.vocabulary);
  Index use_count = 0;
  for (Index b = 0; b < batch; ++b) {
    for (Index f = 0; f < filters; ++f) {
      for (Index t = 0; t < taps; ++t) {
        const Index word = windows.word(b, f, t);
        if (word < 0 || word == padding_idx) continue;
        const Index known = words.size(), w = words.insert(word);
        uses[use_count] = {w < known ? heads[w] : -1, f * taps + t, grad_out[b][f]};
        heads[w] = use_count++;
      }
    }
  }

  write_zeros(grad_table);
  constexpr Index kTaskWords = 16;  // few, since a common word has far more uses than a rare one
  const double work = kMoveCost * use_count * channels;
  parallel_for_blocks(words.size(), work, kTaskWords, [&](Range block, Workspace& workspace) {
    WeightedRowSum<T> sum(channels, workspace);
    for (Index w = block.begin; w < block.end; ++w) {
      sum.reset();
      for (Index use = heads[w]; use >= 0; use = uses[use].next) {
        sum.add(uses[use].grad, weight_by_tap + uses[use].filter_tap * ld);
      }
      write_values(sum.total(), channels, grad_table, words.id(w) * channels);
    }
  });
}

}  // namespace

template <>
void Kernels<kIsa>::text_cnn_backward(View grad_out, View tokens, View table, View weight,
                                      View lengths, View argmax, Index pad_left, Index pad_right,
                                      Index padding_idx, View grad_table, View grad_weight,
                                      View grad_bias) {
  const Texts texts(tokens, lengths, table, weight, pad_left, pad_right);
  const Index filters = weight.size[0];
  expect_floats("grad_out", grad_out, {texts.batch, filters});
  expect_contiguous("argmax", argmax, {texts.batch, filters}, DType::i32);
  expect_optional_output("grad_table", grad_table, {table.size[0], table.size[1]});
  expect_optional_output("grad_weight", grad_weight, {filters, weight.size[1], weight.size[2]});
  expect_optional_output("grad_bias", grad_bias, {filters});
  const auto run = [&]<class T>(T) {
    const Buffer<T> scratch(can_read_in_place<T>(grad_out) ? 0 : texts.batch * filters);
    const Block<const T> grad = input_block<T>(grad_out, all_rows(grad_out), {0, filters}, scratch);
    const MaxWindows windows{texts, argmax};
    if (given(grad_weight) || given(grad_bias)) {
      filter_gradients<T>(windows, grad, table, weight, grad_weight, grad_bias);
    }
    if (given(grad_table)) table_gradient<T>(windows, grad, weight, padding_idx, grad_table);
  };
  with_compute_type(run, table, weight, grad_out, grad_table, grad_weight, grad_bias);
}

}  // namespace fastrec
