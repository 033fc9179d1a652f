// Reads blocks of a GEMM's operand, whatever its dtype and strides, for the micro-kernels.
//
// They take 32-bit words. A word is a float, or with `bf16_dot` two bfloat16 values that are
// neighbours along K. Every range along K counts words.
#pragma once

#include "core/transpose.h"
#include "gemm/blocked/prefetcher.h"

namespace fastrec {
namespace {

// A matrix [outer, K], which is A or the transpose of B.
class Operand {
 public:
  // With `bf16_dot`, the view must pass `can_pair`.
  Operand(const View& view, bool bf16_dot)
      : outer_size(view.size[0]),
        k_size(bf16_dot ? ceil_div(view.size[1], 2) : view.size[1]),
        k_major_(view.stride[0] == 1 && view.stride[1] != 1),
        paired_(bf16_dot),
        stored_(k_major_ ? transpose_of(view) : view) {}

  static bool can_pair(const View& view) {
    return view.dtype == DType::bf16 && (view.stride[0] == 1 || view.stride[1] == 1);
  }

  const Index outer_size, k_size;

  // Returns the block [outer][k]. It is in place if possible, and in `scratch` otherwise.
  Block<const float> outer_major(Range outer, Range k, Block<float> scratch) const {
    if (k_major_) {
      read_words_transposed(k, outer, scratch);
    } else if (!paired_ && can_read_in_place<float>(stored_)) {
      return input_block<float>(stored_, outer, k, nullptr);
    } else if (paired_ && has_whole_words()) {
      return Block<const float>{data<float>(stored_), stored_.stride[0] / 2}.at(outer.begin,
                                                                                k.begin);
    } else {
      read_words(outer, k, scratch);
    }
    return scratch;
  }

  // Writes the block [k][outer], with each row padded with zeros to a whole vector.
  void pack_k_major(Range outer, Range k, Block<float> to) const {
    if (!k_major_) return read_words_transposed(outer, k, to);
    if (paired_) return read_words(k, outer, to);
    read_padded(stored_, k, outer, to);
  }

  // Queues part `part` of `parts` of a block.
  void prefetch(BlockPrefetcher& prefetcher, Range outer, Range k, Index part = 0,
                Index parts = 1) const {
    const Range values = paired_ ? Range{2 * k.begin, 2 * k.end} : k;
    const Range rows = k_major_ ? values : outer, share = even_part(rows.size(), part, parts);
    prefetcher.add(stored_, {rows.begin + share.begin, rows.begin + share.end},
                   k_major_ ? outer : values);
  }

 private:
  // Returns whether each row of bfloat16 values is an array of aligned words as it stands.
  bool has_whole_words() const {
    const bool aligned = reinterpret_cast<std::uintptr_t>(stored_.data) % sizeof(float) == 0;
    return aligned && stored_.stride[0] % 2 == 0 && stored_.size[1] % 2 == 0;
  }

  // Copies a block of words as it lies in memory.
  void read_words(Range rows, Range columns, Block<float> to) const {
    if (!paired_) return read(stored_, rows, columns, to);
    const Block<const std::uint16_t> values{data<std::uint16_t>(stored_), stored_.stride[0]};
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (k_major_) {
        const bool has_second = 2 * row + 1 < stored_.size[0];
        interleave(values[2 * row] + columns.begin,
                   has_second ? values[2 * row + 1] + columns.begin : nullptr, columns.size(),
                   to[row - rows.begin]);
      } else {
        const Index count = min(2 * columns.end, stored_.size[1]) - 2 * columns.begin;
        to[row - rows.begin][columns.size() - 1] = 0;  // an odd K leaves half of this word empty
        std::memcpy(to[row - rows.begin], values[row] + 2 * columns.begin, 2 * count);
      }
    }
  }

  void read_words_transposed(Range rows, Range columns, Block<float> to) const {
    if (!paired_) return read_transposed(stored_, rows, columns, to);
    for_stack_tiles<float>(rows, columns, [&](Range r, Range c, float* scratch) {
      const Block<float> words{scratch, round_to_vectors<float>(c.size())};
      read_words(r, c, words);
      transpose(words, r.size(), c.size(), to.at(c.begin - columns.begin, r.begin - rows.begin),
                Padding::zeros);
    });
  }

  // to[i] = (first[i], second[i]), padded with zeros to a whole vector. A null row counts as zeros.
  static void interleave(const std::uint16_t* first, const std::uint16_t* second, Index count,
                         float* to) {
    for_vectors<float>(count, [=](Index i, Index valid) FASTREC_INLINE {
      const auto widened = [=](const std::uint16_t* row) FASTREC_INLINE {
        Halves halves{};
        if (row) std::memcpy(&halves, row + i, 2 * valid);
        return widen(halves);
      };
      store(to + i, (Floats)(widened(first) | widened(second) << 16));
    });
  }

  const bool k_major_;  // whether each index along K has a row of memory
  const bool paired_;
  const View stored_;  // the view or its transpose, whichever is row-major
};

}  // namespace
}  // namespace fastrec
