// A batch's entries by column, each as an index among the distinct table rows of its field.
#pragma once

#include "embedding/fields.h"
#include "embedding/table.h"
#include "embedding/unique_ids.h"

namespace fastrec {
namespace {

class BatchIndex {
 public:
  // It checks every id, so a bad one is refused before any weight changes.
  explicit BatchIndex(const Fields& fields)
      : fields_(fields),
        ld_(padded_ld<float>(fields.batch)),
        indices_(fields.columns * ld_),
        scales_(fields.scaled() ? fields.columns * ld_ : 0),
        distinct_rows_(fields.batch * fields.columns),
        distinct_counts_(fields.count),
        layouts_(fields.count) {
    for (Index e = 0; e < fields.columns; ++e) layouts_[fields.layout[e].field] = fields.layout[e];
    constexpr Index kTaskRows = 64;  // they fill whole cache lines of each column
    const double work = 2 * kMoveCost * fields.batch * fields.columns;
    parallel_for_blocks(fields.batch, work, kTaskRows,
                        [&](Range rows, Workspace& workspace) { transpose_rows(rows, workspace); });
  }

  // Numbers a field's distinct rows. The members below need that, and threads may share it out.
  void number_rows(Index field) const {
    const FieldLayout layout = layouts_[field];
    UniqueIdMap map(fields_.batch * layout.width, layout.size);
    for (Index e = layout.first_column; e < layout.first_column + layout.width; ++e) {
      for (Index *entry = indices(e), *end = entry + fields_.batch; entry < end; ++entry) {
        if (*entry != kEmpty) *entry = map.insert(*entry - layout.first_row);
      }
    }
    Index* rows = distinct_rows(field);
    for (Index i = 0; i < map.size(); ++i) rows[i] = layout.first_row + map.id(i);
    distinct_counts_[field] = map.size();
  }

  Range columns(Index field) const {
    return {layouts_[field].first_column, layouts_[field].first_column + layouts_[field].width};
  }
  Index distinct_count(Index field) const { return distinct_counts_[field]; }
  Index* distinct_rows(Index field) const {
    return distinct_rows_ + fields_.batch * layouts_[field].first_column;
  }
  // Returns each entry's index in a column, or kEmpty.
  Index* indices(Index column) const { return indices_ + column * ld_; }
  // Returns each entry's scale in a column, or null if all are 1.
  float* scales(Index column) const { return fields_.scaled() ? scales_ + column * ld_ : nullptr; }

 private:
  // Writes the entries' table rows in place of their indices, and their scales.
  void transpose_rows(Range rows, Workspace& workspace) const {
    const Index columns = fields_.columns;
    const Block<Index> table_rows = workspace.matrix<Index>(rows.size(), columns);
    const Block<float> row_scales = workspace.matrix<float>(rows.size(), columns);
    fields_.resolve(rows, table_rows.data, row_scales.data);
    for (Index e = 0; e < columns; ++e) {
      Index* to = indices(e) + rows.begin;
      for (Index r = 0; r < rows.size(); ++r) to[r] = table_rows[r][e];
      if (float* scale = scales(e)) {
        for (Index r = 0; r < rows.size(); ++r) scale[rows.begin + r] = row_scales[r][e];
      }
    }
  }

  const Fields& fields_;
  const Index ld_;
  Buffer<Index> indices_;
  Buffer<float> scales_;
  Buffer<Index> distinct_rows_;  // each field has room for one for each of its entries
  Buffer<Index> distinct_counts_;
  Buffer<FieldLayout> layouts_;  // by field
};

}  // namespace
}  // namespace fastrec
