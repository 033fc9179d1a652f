// A batch of token rows as the text encoder sees it, in both directions.
#pragma once

#include "block.h"
#include "distinct.h"

namespace fastrec {
namespace {

struct Texts {
  const View &tokens, &lengths;
  Index words;        // rows of the table
  Index left, right;  // zero vectors before and after each text
  Index batch = tokens.size[0], columns = tokens.size[1];

  Texts(const View& token_view, const View& length_view, const View& table, const View& weight,
        Index before, Index after)
      : tokens(token_view), lengths(length_view), words(table.size[0]), left(before), right(after) {
    expect_ids("tokens", tokens, {batch, columns});
    if (given(lengths)) expect_ids("lengths", lengths, {batch});
    expect_floats("table", table, {words, table.size[1]});
    expect_floats("weight", weight, {weight.size[0], table.size[1], max(1, weight.size[2])});
    if ((left | right) >> 31 || (columns + left + right) >> 31) {
      refuse("tokens", "with its padding, must have from 0 to 2^31 columns");
    }
  }

  Index length(Index row) const {
    const Index value = given(lengths) ? read_id(lengths, row) : columns;
    if (value < 0 || value > columns) {
      refuse_index("text_cnn: tokens has %lld columns, got the length %lld in row %lld", columns,
                   value, row);
    }
    return value;
  }

  Index word(Index row, Index column) const {
    const Index value = read_id(tokens, row, column);
    if (value < 0 || value >= words) {
      refuse_index("text_cnn: table has %lld rows, got the token %lld in row %lld", words, value,
                   row);
    }
    return value;
  }
};

}  // namespace
}  // namespace fastrec
