// A batch of token rows, with checked access to their lengths and tokens.
#pragma once

#include "core/view.h"

namespace fastrec {
namespace {

inline Index read_id(const View& view, Index row, Index column = 0) {
  const Index at = row * view.stride[0] + column * view.stride[1];
  return view.dtype == DType::i64 ? data<std::int64_t>(view)[at] : data<std::int32_t>(view)[at];
}

struct Texts {
  const View &tokens, &lengths;
  Index vocabulary;           // the number of the table's rows
  Index pad_left, pad_right;  // zero vectors before and after each text
  Index batch = tokens.size[0], columns = tokens.size[1];

  // Checks the inputs that both passes take.
  Texts(const View& token_view, const View& length_view, const View& table, const View& weight,
        Index left, Index right)
      : tokens(token_view),
        lengths(length_view),
        vocabulary(table.size[0]),
        pad_left(left),
        pad_right(right) {
    expect_ids("tokens", tokens, {batch, columns});
    if (given(lengths)) expect_ids("lengths", lengths, {batch});
    expect_floats("table", table, {vocabulary, table.size[1]});
    expect_floats("weight", weight, {weight.size[0], table.size[1], max(1, weight.size[2])});
    if ((left | right) >> 31 || (columns + left + right) >> 31) {
      throw_invalid("tokens", "with its padding, must have from 0 to 2^31 columns");
    }
  }

  Index length(Index row) const {
    const Index value = given(lengths) ? read_id(lengths, row) : columns;
    if (value < 0 || value > columns) {
      throw_out_of_range("text_cnn: tokens has %lld columns, got the length %lld in row %lld",
                         columns, value, row);
    }
    return value;
  }

  Index word(Index row, Index column) const {
    const Index value = read_id(tokens, row, column);
    if (value < 0 || value >= vocabulary) {
      throw_out_of_range("text_cnn: table has %lld rows, got the token %lld in row %lld",
                         vocabulary, value, row);
    }
    return value;
  }
};

}  // namespace
}  // namespace fastrec
