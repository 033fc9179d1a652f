// A batch of ids [B, E], checked and turned into rows of the one table that all fields share.
//
// Each (b, e) is called an entry. A field has one column of ids, or is multi-valued and has
// several. In a multi-valued field, the id -1 marks an empty slot.
#pragma once

#include "core/io.h"

namespace fastrec {
namespace {

// One row of the int64 tensor `layout` [E, 5], which describes the field of each column of ids.
struct FieldLayout {
  Index first_row;     // of the field, in the table
  Index size;          // the number of its ids
  Index field;         // its index among the fields
  Index first_column;  // of the field, among the ids
  Index width;         // the number of its columns
};

constexpr Index kEmpty = -1;

class Fields {
 public:
  Fields(const View& ids, const View& values, const View& layout_view, bool mean, Index rows)
      : batch(ids.size[0]),
        columns(ids.size[1]),
        table_rows(rows),
        layout(data<const FieldLayout>(layout_view)),
        ids_(ids),
        values_(values),
        mean_(mean) {
    expect_ids("ids", ids, {batch, columns});
    if (given(values)) expect_floats("values", values, {batch, columns});
    expect_contiguous("layout", layout_view, {columns, sizeof(FieldLayout) / sizeof(Index)},
                      DType::i64);
    if (columns == 0) return;
    const FieldLayout& last = layout[columns - 1];
    count = last.field + 1;
    if (last.first_row + last.size != table_rows) {
      throw_invalid("table", "does not have a row for each id of each field");
    }
  }

  const Index batch, columns, table_rows;
  const FieldLayout* const layout;  // by column
  Index count = 0;                  // of fields

  bool multi_valued() const { return count < columns; }
  // Returns whether an entry's vector can have a scale other than 1.
  bool scaled() const { return given(values_) || (mean_ && multi_valued()); }

  // Calls body(id_at), where id_at(b, e, layout[e]) returns a checked id or kEmpty. The test of the
  // ids' dtype is thereby outside the body's loops.
  template <class Body>
  FASTREC_INLINE void with_ids(Body body) const {
    const auto typed = [&](const auto* ids) FASTREC_INLINE {
      body([ids, row_stride = ids_.stride[0], column_stride = ids_.stride[1]](
               Index b, Index e, const FieldLayout& field) FASTREC_INLINE {
        const Index id = ids[b * row_stride + e * column_stride];
        if (__builtin_expect(std::uint64_t(id) >= std::uint64_t(field.size), 0)) {
          if (id != kEmpty || field.width == 1) throw_bad_id(field.field, field.size, id, b);
        }
        return id;
      });
    };
    if (ids_.dtype == DType::i64) {
      typed(data<std::int64_t>(ids_));
    } else {
      typed(data<std::int32_t>(ids_));
    }
  }

  // For each entry of these rows of the batch, writes its row of the table or kEmpty, and its
  // scale. Both arrays are [rows, E]. The scales are not written unless `scaled`.
  template <class T>
  void resolve(Range rows, Index* table_row, T* scales) const {
    with_ids([&](auto id_at) FASTREC_INLINE {
      Index* to = table_row;
      const FieldLayout* const by_column = layout;
      for (Index b = rows.begin; b < rows.end; ++b) {
        for (Index e = 0, end = columns; e < end; ++e) {
          const Index id = id_at(b, e, by_column[e]);
          *to++ = __builtin_expect(id == kEmpty, 0) ? id : id + by_column[e].first_row;
        }
      }
    });
    if (!scaled()) return;
    const Index entries = rows.size() * columns;
    if (given(values_)) read(values_, rows, {0, columns}, Block<T>{scales, columns});
    for (Index k = 0; k < entries; ++k) {
      scales[k] = table_row[k] == kEmpty ? 0 : given(values_) ? scales[k] : 1;
    }
    if (!mean_ || !multi_valued()) return;
    for (Index k = 0; k < entries;) {
      const Index end = k + layout[k % columns].width;
      Index filled = 0;
      for (Index i = k; i < end; ++i) filled += table_row[i] != kEmpty;
      for (; k < end; ++k) scales[k] /= max(filled, 1);
    }
  }

 private:
  const View &ids_, &values_;
  const bool mean_;
};

}  // namespace
}  // namespace fastrec
