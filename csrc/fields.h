// A batch of ids [B, E], checked and turned into rows of the table that all fields share.
// A field has one column, or several; in the second case the id -1 is an empty slot.
#pragma once

#include "block.h"
#include "distinct.h"

namespace fastrec {
namespace {

// One row of the layout [E, 5] that fastrec/ops/_fields.py makes.
struct Column {
  Index first_row, size, field, first_column, width;  // all of the column's field
};

constexpr Index kEmpty = -1;

class Fields {
 public:
  Fields(const View& ids, const View& values, const View& layout, bool mean, Index table_rows)
      : batch(ids.size[0]),
        columns(ids.size[1]),
        rows(table_rows),
        column(data<const Column>(layout)),
        ids_(ids),
        values_(values),
        mean_(mean) {
    expect_ids("ids", ids, {batch, columns});
    if (given(values)) expect_floats("values", values, {batch, columns});
    expect_contiguous("layout", layout, {columns, 5}, DType::i64);
    count = columns ? column[columns - 1].field + 1 : 0;
    if (columns && column[columns - 1].first_row + column[columns - 1].size != table_rows) {
      refuse("table", "does not have a row for each id of each field");
    }
  }

  const Index batch, columns, rows;  // the last are the table's
  const Column* const column;
  Index count;  // of fields

  bool wide() const { return count < columns; }
  bool scaled() const { return given(values_) || (mean_ && wide()); }

  // Calls body(id) with a function from (row of the batch, column) to a checked id or kEmpty.
  template <class Body>
  FASTREC_INLINE void with_ids(Body body) const {
    const auto typed = [&](const auto* ids) FASTREC_INLINE {
      body([ids, down = ids_.stride[0], across = ids_.stride[1]](Index b, Index e,
                                                                 const Column& own) FASTREC_INLINE {
        const Index id = ids[b * down + e * across];
        if (__builtin_expect(std::uint64_t(id) >= std::uint64_t(own.size), 0)) {
          if (id != kEmpty || own.width == 1) refuse_id(own.field, own.size, id, b);
        }
        return id;
      });
    };
    ids_.dtype == DType::i64 ? typed(data<std::int64_t>(ids_)) : typed(data<std::int32_t>(ids_));
  }

  // For each entry of these rows, [rows, E]: its row of the table or kEmpty, and its factor.
  // Factors are left alone unless `scaled`.
  template <class T>
  void resolve(Range some, Index* found, T* scales) const {
    with_ids([&](auto id_at) FASTREC_INLINE {
      Index* to = found;
      const Column* const own = column;
      for (Index b = some.begin; b < some.end; ++b) {
        for (Index e = 0, end = columns; e < end; ++e) {
          const Index id = id_at(b, e, own[e]);
          *to++ = __builtin_expect(id == kEmpty, 0) ? id : id + own[e].first_row;
        }
      }
    });
    if (!scaled()) return;
    const Index entries = some.size() * columns;
    if (given(values_)) read(values_, some, {0, columns}, Block<T>{scales, columns});
    for (Index k = 0; k < entries; ++k) {
      scales[k] = found[k] == kEmpty ? 0 : given(values_) ? scales[k] : 1;
    }
    for (Index k = 0; mean_ && wide() && k < entries;) {
      const Index end = k + column[k % columns].width;
      Index filled = 0;
      for (Index i = k; i < end; ++i) filled += found[i] != kEmpty;
      for (; k < end; ++k) scales[k] /= max(filled, 1);
    }
  }

 private:
  const View &ids_, &values_;
  const bool mean_;
};

}  // namespace
}  // namespace fastrec
