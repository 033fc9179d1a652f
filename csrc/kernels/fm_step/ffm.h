// An FFM's step. With x as an entry's scale, entry e's embedding is multiplied in the score by
//
//     partners[e][field j] = sum over the other entries e' of field j of x[e'] * v[e'][field of e]
//
// A row of the batch is scored and differentiated while its long embeddings are in cache. Most
// distinct rows of the table occur once in a batch. No other entry reads such a row, so it is
// updated at once. The others' gradients are summed in slots (slots.h), and applied at the end.
#pragma once

#include "core/reduce.h"
#include "kernels/fm_step/common.h"
#include "kernels/fm_step/slots.h"

namespace fastrec {
namespace {

class FfmStep {
 public:
  explicit FfmStep(const StepInputs& in)
      : in_(in),
        fields_(in.fields),
        ld_(round_to_vectors<float>(in.table.dim)),
        work_(fields_.batch * fields_.columns * (kLookupCost + 4 * kMoveCost * ld_)),
        parts_(split_k_count(fields_.batch, worker_count(work_, fields_.batch))),
        slots_(fields_, parts_),
        slot_grads_(slots_.count() * ld_),
        slot_linear_grads_(slots_.count()) {}

  void run() const {
    parallel_for_parts(fields_.batch, parts_, 1,
                       [&](Index, Range rows, Workspace& workspace) { run_part(rows, workspace); });
    parallel_for(fields_.count, work_ / 4, [&](Index field, Workspace& workspace) {
      update_repeated_rows(field, workspace);
    });
  }

 private:
  // One row of the batch. Each array has a value for each column.
  struct Row {
    Index b;
    const Index* table_rows;
    const float* scales;
    const Index* next_table_rows;  // of the following row, whose weights are prefetched
    const float* const* vectors;   // zeros for an empty entry
    Block<float> partners;         // padded with zeros to a whole vector
  };

  void run_part(Range rows, Workspace& workspace) const {
    const Index columns = fields_.columns;
    UpdateQueue queue(in_, workspace);
    // These two hold the current and the next row of the batch, in turn.
    const Block<Index> table_rows = workspace.matrix<Index>(2, columns);
    const Block<float> scales = workspace.matrix<float>(2, columns);
    const float** vectors = workspace.array<const float*>(columns);
    const Block<float> partners = workspace.matrix<float>(columns + 1, ld_);
    const float* zeros = partners[columns];
    fill_zero(partners.data, (columns + 1) * ld_);
    for (Index k = 0; k < 2 * columns; ++k) scales.data[k] = 1;
    const auto resolve = [&](Index b, Index half) {
      fields_.resolve({b, b + 1}, table_rows[half], scales[half]);
    };
    if (rows.size() > 0) resolve(rows.begin, 0);
    for (Index b = rows.begin, half = 0; b < rows.end; ++b, half = 1 - half) {
      resolve(min(b + 1, rows.end - 1), 1 - half);
      for (Index e = 0; e < columns; ++e) {
        vectors[e] = table_rows[half][e] == kEmpty ? zeros : in_.table.weights(table_rows[half][e]);
      }
      const Row row{b, table_rows[half], scales[half], table_rows[1 - half], vectors, partners};
      with_widest_vector<kLanes<float>>(in_.table.dim / fields_.count,
                                        [&](auto lanes) { find_partners<lanes>(row); });
      distribute(row, in_.loss.differentiate(score(row), b), queue);
    }
    queue.flush();
  }

  // Each entry adds its vectors to the partners of the others. Meanwhile the memory that will
  // receive its gradient is prefetched.
  template <int lanes>
  FASTREC_NOINLINE void find_partners(const Row row) const {
    const Index columns = fields_.columns, dim = in_.table.dim / fields_.count, ld = ld_;
    for (Index other = 0; other < columns; ++other) {
      prefetch_destination(row, other);
      const FieldLayout* layout = fields_.layout;
      const float scale = row.scales[other], *from = row.vectors[other];
      float* to = row.partners.data + layout[other].field * dim;
      if (!fields_.multi_valued()) {  // then this is a transpose
        for (Index m = 0; m < dim; m += lanes) {
          const Index at = min(m, dim - lanes);  // the last vector may overlap the one before it
#pragma GCC unroll 4
          for (Index e = 0; e < columns; ++e) {
            store(to + e * ld + at, scale * load<float, lanes>(from + e * dim + at));
          }
          store(to + other * ld + at, Vec<float, lanes>{});
        }
        continue;
      }
      const bool first = other == layout[other].first_column;
      for (Index e = 0; e < columns; ++e, to += ld) {
        if (first) fill_zero(to, dim);
        if (e == other) continue;
        const float* vector = from + layout[e].field * dim;
        Index m = 0;
        for (; m + lanes <= dim; m += lanes) {
          store(to + m, load<float, lanes>(to + m) + scale * load<float, lanes>(vector + m));
        }
        for (; m < dim; ++m) to[m] += scale * vector[m];
      }
    }
  }

  FASTREC_INLINE void prefetch_destination(const Row& row, Index e) const {
    if (row.table_rows[e] == kEmpty) return;
    const SlotUse use = slots_.use(row.b, e);
    if (use.is_single()) {
      in_.table.prefetch_states(row.table_rows[e]);
      in_.linear.prefetch_states(row.table_rows[e]);
    } else {
      prefetch_bytes(slot_grads_ + slot_of(use, e) * ld_, ld_ * sizeof(float));
    }
  }

  Index slot_of(SlotUse use, Index column) const {
    return slots_.range_of(fields_.layout[column].field).begin + use.slot();
  }

  FASTREC_NOINLINE float score(const Row row) const {
    Floats pairs{};
    float linear = 0;
    for (Index e = 0; e < fields_.columns; ++e) {
      if (row.table_rows[e] == kEmpty) continue;
      Floats sum{};
      for_vectors<float>(in_.table.dim, [&](Index m, Index valid) FASTREC_INLINE {
        sum += load_partial(row.vectors[e] + m, valid) * load(row.partners[e] + m);
      });
      pairs += row.scales[e] * sum;
      linear += row.scales[e] * *in_.linear.weights(row.table_rows[e]);
    }
    return linear + sum_lanes(pairs) / 2;  // each pair was counted from both of its sides
  }

  // Hands each entry's gradient, grad_score * x * partners, to the queue or to its slot.
  FASTREC_NOINLINE void distribute(const Row row, float grad_score, UpdateQueue& queue) const {
    const Index ld = ld_;
    for (Index e = 0; e < fields_.columns; ++e) {
      if (const Index next = row.next_table_rows[e]; next != kEmpty) {
        prefetch_bytes(in_.table.weights(next), in_.table.dim * sizeof(float));
        prefetch(in_.linear.weights(next));
      }
      if (row.table_rows[e] == kEmpty) continue;
      const float factor = grad_score * row.scales[e], *partner = row.partners[e];
      const SlotUse use = slots_.use(row.b, e);
      const auto write_to = [=](float* to) FASTREC_INLINE {
        for (Index m = 0; m < ld; m += kLanes<float>) store(to + m, factor * load(partner + m));
      };
      if (use.is_single()) {
        write_to(queue.add(row.table_rows[e], factor));
        continue;
      }
      const Index slot = slot_of(use, e);
      float* sum = slot_grads_ + slot * ld;
      if (use.is_first()) {
        slot_linear_grads_[slot] = factor;
        write_to(sum);
        continue;
      }
      slot_linear_grads_[slot] += factor;
      for (Index m = 0; m < ld; m += kLanes<float>) {
        store(sum + m, load(sum + m) + factor * load(partner + m));
      }
    }
  }

  void update_repeated_rows(Index field, Workspace& workspace) const {
    const Range range = slots_.range_of(field);
    const Slot* slots = slots_.slots_of(field);
    const Block<const float> grads{slot_grads_ + range.begin * ld_, ld_};
    const float* linear_grads = slot_linear_grads_ + range.begin;
    UpdateQueue queue(in_, workspace);
    for (Index head = 0; head < range.size(); ++head) {
      if (!slots[head].is_head) continue;
      float linear_grad = 0;
      for (Index s = head; s >= 0; s = slots[s].next) linear_grad += linear_grads[s];
      float* to = queue.add(slots[head].table_row, linear_grad);
      copy(grads[head], ld_, to);
      for (Index s = slots[head].next; s >= 0; s = slots[s].next) add_into(to, grads[s], ld_);
    }
    queue.flush();
  }

  const StepInputs& in_;
  const Fields& fields_;
  const Index ld_;
  const double work_;
  const Index parts_;
  const Slots slots_;
  Buffer<float> slot_grads_, slot_linear_grads_;
};

}  // namespace
}  // namespace fastrec
