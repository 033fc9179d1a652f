// Finds the rows of the table that occur more than once in a batch, and a slot for their gradients.
//
// The batch is cut into parts, one or more for each thread. A repeated row has a slot in each part
// that it occurs in, so no two threads write to one. Its gradient is the sum of its slots.
#pragma once

#include "kernels/fm_step/batch_index.h"

namespace fastrec {
namespace {

// What to do with an entry's gradient.
class SlotUse {
 public:
  static SlotUse of_single_row() { return SlotUse(-1); }
  static SlotUse of(std::int32_t slot, bool first) { return SlotUse(2 * slot + first); }

  // Whether no other entry has this row, so that it can be updated at once.
  bool is_single() const { return code_ < 0; }
  // Whether the gradient starts the slot's sum, rather than being added to it.
  bool is_first() const { return code_ & 1; }
  Index slot() const { return code_ >> 1; }  // counted from the first slot of the entry's field

 private:
  explicit SlotUse(std::int32_t code) : code_(code) {}
  std::int32_t code_;
};

struct Slot {
  Index table_row;
  std::int32_t next;  // the same row's slot in a later part, or -1
  bool is_head;       // whether no earlier part has the row
};

class Slots {
 public:
  Slots(const Fields& fields, Index parts)
      : index_(fields),
        batch_(fields.batch),
        field_count_(fields.count),
        parts_(parts),
        uses_ld_(padded_ld<SlotUse>(batch_)),
        uses_(uses_ld_ * fields.columns),
        slots_(batch_ * fields.columns),
        starts_(fields.count + 1) {
    const double work = kLookupCost * batch_ * fields.columns;
    parallel_for(fields.count, work, [&](Index field, Workspace& workspace) {
      index_.number_rows(field);
      starts_[field + 1] = assign(field, workspace);
    });
    starts_[0] = 0;
    for (Index field = 0; field < fields.count; ++field) starts_[field + 1] += starts_[field];
  }

  Index count() const { return starts_[field_count_]; }
  // Returns a field's slots among those of all fields.
  Range range_of(Index field) const { return {starts_[field], starts_[field + 1]}; }
  Slot* slots_of(Index field) const { return slots_ + batch_ * index_.columns(field).begin; }
  // The entry must not be empty.
  SlotUse use(Index b, Index column) const { return uses_[column * uses_ld_ + b]; }

 private:
  struct DistinctRow {
    std::int32_t entries;
    std::int32_t part, slot;  // the latest ones, or -1
  };

  // Calls body(index, use) for each entry of a field in these rows of the batch, row by row.
  template <class Body>
  FASTREC_INLINE void for_entries(Index field, Range rows, Body body) const {
    const Range columns = index_.columns(field);
    for (Index b = rows.begin; b < rows.end; ++b) {
      for (Index e = columns.begin; e < columns.end; ++e) {
        const Index index = index_.indices(e)[b];
        if (index != kEmpty) body(index, uses_[e * uses_ld_ + b]);
      }
    }
  }

  // Fills in one field's uses and slots, and returns the number of slots.
  Index assign(Index field, Workspace& workspace) const {
    DistinctRow* rows = workspace.array<DistinctRow>(index_.distinct_count(field));
    for (Index i = 0; i < index_.distinct_count(field); ++i) rows[i] = {0, -1, -1};
    for_entries(field, {0, batch_}, [=](Index i, SlotUse&) FASTREC_INLINE { ++rows[i].entries; });
    const Index* table_rows = index_.distinct_rows(field);
    Slot* slots = slots_of(field);
    std::int32_t slot_count = 0;
    for (std::int32_t part = 0; part < parts_; ++part) {
      for_entries(field, even_part(batch_, part, parts_),
                  [&](Index i, SlotUse& use) FASTREC_INLINE {
                    DistinctRow& row = rows[i];
                    const bool single = row.entries == 1, first = !single && row.part != part;
                    if (first) {
                      slots[slot_count] = {table_rows[i], -1, row.slot < 0};
                      if (row.slot >= 0) slots[row.slot].next = slot_count;
                      row.part = part;
                      row.slot = slot_count++;
                    }
                    use = single ? SlotUse::of_single_row() : SlotUse::of(row.slot, first);
                  });
    }
    return slot_count;
  }

  const BatchIndex index_;
  const Index batch_, field_count_, parts_, uses_ld_;
  Buffer<SlotUse> uses_;  // by column and row of the batch
  Buffer<Slot> slots_;    // each field has room for one for each of its entries
  Buffer<Index> starts_;
};

}  // namespace
}  // namespace fastrec
