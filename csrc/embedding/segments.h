// The entries of a batch, sorted into one segment for each distinct row of the table.
//
// A row's gradient is then one segment sum, in the order of the batch. It has the same bits at any
// thread count and needs no atomics, and rows that the batch does not touch cost nothing.
#pragma once

#include "embedding/fields.h"
#include "embedding/radix_sort.h"
#include "embedding/table.h"

namespace fastrec {
namespace {

// The segments of one field. `s` is the index of a segment, and `k` that of a sorted entry.
struct Segments {
  FieldLayout layout;
  const SortKey* keys;  // from the high bits down: id, row of the batch, slot in the field
  const Index* starts;  // each segment's first k, and then the number of entries
  Index count;
  int slot_bits, entry_bits;  // the low bits of a key that hold the slot, and all but the id
  bool dense;                 // whether the gradient has a row for each row of the table
  Index first_segment = 0;    // the number of segments in earlier fields
  Index first_task = 0;       // likewise of tasks

  Index entry_count() const { return starts[count]; }
  Range entries(Index s) const { return {starts[s], starts[s + 1]}; }
  Index table_row(Index s) const { return layout.first_row + (keys[starts[s]] >> entry_bits); }
  Index grad_row(Index s) const { return dense ? table_row(s) : first_segment + s; }
  Index batch_row(Index k) const {
    return (keys[k] & ((SortKey{1} << entry_bits) - 1)) >> slot_bits;
  }
  Index column(Index k) const {
    return layout.first_column + (keys[k] & ((SortKey{1} << slot_bits) - 1));
  }

  // Returns the first segment that starts at entry `k` or later.
  Index lower_bound(Index k) const {
    Index low = 0, high = count;
    while (low < high) {
      const Index middle = (low + high) / 2;
      if (starts[middle] < k) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

class SortedEntries {
 public:
  // Sorts each field, and writes the distinct table rows, ascending, to the start of `rows`. If
  // `rows` is None, the gradients are dense.
  SortedEntries(const Fields& fields, const View& rows)
      : fields_(fields),
        rows_(rows),
        keys_(2 * fields.batch * fields.columns),
        starts_(fields.batch * fields.columns + fields.count),
        segments_(fields.count) {
    for (Index e = 0; e < fields.columns; e += fields.layout[e].width) {
      segments_[fields.layout[e].field].layout = fields.layout[e];
    }
    parallel_for(
        fields.count, fields.batch * fields.columns * kLookupCost,
        [&](Index field, Workspace&) { segments_[field] = sort_field(segments_[field].layout); });
    for (Index field = 0; field < fields.count; ++field) {
      Segments& segments = segments_[field];
      segments.first_segment = segment_count_;
      segments.first_task = task_count_;
      segment_count_ += segments.count;
      task_count_ += ceil_div(segments.entry_count(), kTaskEntries);
    }
    if (!given(rows)) return;
    expect_contiguous("rows", rows, {max(rows.size[0], segment_count_)}, DType::i64);
    Index* to = data<Index>(rows);
    for (Index field = 0; field < fields.count; ++field) {
      for (Index s = 0; s < segments_[field].count; ++s) *to++ = segments_[field].table_row(s);
    }
  }

  // Checks the gradient of a table, if it is given, and fills a dense one with zeros.
  void prepare_grad(const char* name, const View& grad, Index dim) const {
    expect_optional_output(name, grad, {given(rows_) ? rows_.size[0] : fields_.table_rows, dim});
    if (!given(rows_)) write_zeros(grad);
  }

  // Returns the number of distinct rows in all fields.
  Index segment_count() const { return segment_count_; }

  // Calls body(segments, range, workspace) in parallel, for ranges of each field's segments that
  // cover them all. A task takes the segments that start among its entries, so none is split.
  template <class Body>
  void parallel_for_segments(double entry_work, Body body) const {
    const double work = entry_work * fields_.batch * fields_.columns;
    parallel_for(task_count_, work, [&](Index task, Workspace& workspace) {
      const Segments segments = segments_[field_of_task(task)];
      const Index first = (task - segments.first_task) * kTaskEntries;
      body(segments, Range{segments.lower_bound(first), segments.lower_bound(first + kTaskEntries)},
           workspace);
    });
  }

 private:
  static constexpr Index kTaskEntries = 4096;  // enough that finding a task's segments costs little

  // Finds the last field whose first task is not after this one, by binary search.
  Index field_of_task(Index task) const {
    Index field = 0;
    for (Index step = Index{1} << bit_width(fields_.count); step > 0; step /= 2) {
      if (field + step < fields_.count && segments_[field + step].first_task <= task) field += step;
    }
    return field;
  }

  Segments sort_field(const FieldLayout layout) const {
    const Index batch = fields_.batch, earlier_entries = batch * layout.first_column;
    const int slot_bits = bit_width(layout.width - 1);
    const int entry_bits = slot_bits + bit_width(max(batch, 1) - 1);
    if (entry_bits + bit_width(layout.size) > 63)
      throw_invalid("ids", "has too many rows for its fields");
    SortKey* keys = keys_ + 2 * earlier_entries;  // followed by as much scratch for the sort
    SortKey id_bits_used = 0;
    Index count = 0;
    fields_.with_ids([&](auto id_at) FASTREC_INLINE {
      const auto make_keys = [&](Index width) FASTREC_INLINE {
        for (Index b = 0; b < batch; ++b) {
          for (Index slot = 0; slot < width; ++slot) {
            const Index id = id_at(b, layout.first_column + slot, layout);
            if (width > 1 && id == kEmpty) continue;
            keys[count++] = id << entry_bits | b << slot_bits | slot;
            id_bits_used |= id;
          }
        }
      };
      if (layout.width == 1) {
        make_keys(1);  // the constant removes the inner loop
      } else {
        make_keys(layout.width);
      }
    });
    Index in_order = 1;
    while (in_order < count && keys[in_order - 1] < keys[in_order]) ++in_order;
    if (in_order < count)
      keys = radix_sort(keys, keys + count, count, entry_bits, bit_width(id_bits_used));

    // Every k is stored, but kept only if its id is new. That needs no branch.
    Index* starts = starts_ + earlier_entries + layout.field;
    Index segment_count = 0, k = 0;
    SortKey last_id = ~SortKey{0};
    for_chunks(keys, count, [&](const auto& chunk) FASTREC_INLINE {
      for_each_key(chunk, [&](auto i) FASTREC_INLINE {
        starts[segment_count] = k++;
        segment_count += chunk[i] >> entry_bits != last_id;
        last_id = chunk[i] >> entry_bits;
      });
    });
    starts[segment_count] = count;
    return {layout, keys, starts, segment_count, slot_bits, entry_bits, !given(rows_)};
  }

  const Fields& fields_;
  const View& rows_;
  Buffer<SortKey> keys_;
  Buffer<Index> starts_;
  Buffer<Segments> segments_;  // by field
  Index segment_count_ = 0, task_count_ = 0;
};

}  // namespace
}  // namespace fastrec
