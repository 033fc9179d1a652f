// An FM's step. With x as an entry's scale, v its embedding and s[b] = sum x v over row b:
//
//     score[b] = |s[b]|^2 / 2 + sum (x w - x^2 |v|^2 / 2)
//     grad v   = sum over v's entries of grad_score[b] * x * (s[b] - x v)
//
// Both passes take one field at a time, so that its few thousand distinct rows are fetched once and
// stay in L2, beside s. The sums are in float64, which keeps enough digits where one term dominates
// and the differences above cancel.
#pragma once

#include "core/reduce.h"
#include "kernels/fm_step/common.h"

namespace fastrec {
namespace {

using Doubles = Vec<double>;
constexpr Index kDoubleLanes = kLanes<double>;
constexpr Index kRowsAhead = 16;  // the prefetch distance, in distinct rows

// Loads up to a vector of doubles from `count` floats. Other lanes are zero.
FASTREC_INLINE inline Doubles load_widened(const float* from, Index count) {
  if (count >= kDoubleLanes) {
    return __builtin_convertvector(load<float, kDoubleLanes>(from), Doubles);
  }
  Doubles widened{};
  for (Index i = 0; i < count; ++i) widened[i] = from[i];
  return widened;
}

class FmStep {
 public:
  explicit FmStep(const StepInputs& in)
      : in_(in),
        index_(in.fields),
        batch_(in.fields.batch),
        ld_(round_to_vectors<double>(in.table.dim)),
        work_(batch_ * in.fields.columns * (kLookupCost + 2 * kMoveCost * ld_)),
        sums_(worker_count(work_, min(in.fields.count, kMaxParts)), batch_ * (ld_ + 1)) {}

  void run() const {
    const Index fields = in_.fields.count, parts = sums_.count();
    parallel_workers(parts, [&](Index part) {
      Workspace workspace;
      fill_zero(sums_[part], sums_.size());
      for (Index field = part; field < fields; field += parts) {
        index_.number_rows(field);
        add_field(field, sums_[part], workspace);
        workspace.reset();
      }
    });
    constexpr Index kTaskRows = 256;  // enough that scheduling a task costs little
    parallel_for_blocks(batch_, kLookupCost * batch_ * ld_, kTaskRows,
                        [&](Range rows, Workspace&) { score_rows(rows); });
    parallel_for(fields, work_,
                 [&](Index field, Workspace& workspace) { update_field(field, workspace); });
  }

 private:
  static constexpr Index kMaxParts = 8;  // each takes a sum for every row of the batch

  // Two sums that go with an embedding: one has each entry's x as a factor, and the other its x^2.
  struct Scalars {
    double by_scale, by_square;
  };

  // A partial holds s [B, ld], and then the rest of each score.
  double* rest_of_scores(double* partial) const { return partial + batch_ * ld_; }

  // Calls body(b, index, x) for each entry of a field.
  template <class Body>
  FASTREC_INLINE void for_entries(Index field, Body body) const {
    const Range columns = index_.columns(field);
    for (Index e = columns.begin; e < columns.end; ++e) {
      const Index* indices = index_.indices(e);
      const float* scales = index_.scales(e);
      for (Index b = 0, batch = batch_; b < batch; ++b) {
        if (indices[b] != kEmpty) body(b, indices[b], scales ? double(scales[b]) : 1.0);
      }
    }
  }

  FASTREC_NOINLINE void add_field(Index field, double* partial, Workspace& workspace) const {
    const Index count = index_.distinct_count(field), dim = in_.table.dim, ld = ld_;
    const Index* rows = index_.distinct_rows(field);
    const Block<double> vectors = workspace.matrix<double>(count, ld);
    Scalars* scalars = workspace.array<Scalars>(count);
    for (Index i = 0; i < count; ++i) {
      const Index ahead = rows[min(i + kRowsAhead, count - 1)];
      prefetch_bytes(in_.table.weights(ahead), dim * sizeof(float));
      prefetch(in_.linear.weights(ahead));
      const float* weights = in_.table.weights(rows[i]);
      Doubles squares{};
      for (Index m = 0; m < ld; m += kDoubleLanes) {
        const Doubles v = load_widened(weights + m, dim - m);
        store(vectors[i] + m, v);
        squares += v * v;
      }
      scalars[i] = {*in_.linear.weights(rows[i]), -sum_lanes(squares) / 2};
    }
    double* rest = rest_of_scores(partial);
    for_entries(field, [=](Index b, Index i, double x) FASTREC_INLINE {
      double* sum = partial + b * ld;
      for (Index m = 0; m < ld; m += kDoubleLanes) {
        store(sum + m, load(sum + m) + x * load(vectors[i] + m));
      }
      rest[b] += x * (scalars[i].by_scale + x * scalars[i].by_square);
    });
  }

  // Adds up the partials into the first, and differentiates the loss.
  void score_rows(Range rows) const {
    double* rest = rest_of_scores(sums_[0]);
    sums_.reduce(sums_[0] + rows.begin * ld_, rows.size() * ld_);
    sums_.reduce(rest + rows.begin, rows.size());
    for (Index b = rows.begin; b < rows.end; ++b) {
      const double* sum = sums_[0] + b * ld_;
      in_.loss.differentiate(dot(sum, sum, ld_) / 2 + rest[b], b);
    }
  }

  FASTREC_NOINLINE void update_field(Index field, Workspace& workspace) const {
    const Index count = index_.distinct_count(field), dim = in_.table.dim, ld = ld_;
    const Index* rows = index_.distinct_rows(field);
    const Block<double> grads = workspace.matrix<double>(count, ld);
    Scalars* scalars = workspace.array<Scalars>(count);
    fill_zero(grads.data, count * ld);
    fill_zero(scalars, count);
    const Block<const double> sums{sums_[0], ld};
    const float* grad_scores = in_.loss.grad_scores;
    for_entries(field, [=](Index b, Index i, double x) FASTREC_INLINE {
      const double factor = grad_scores[b] * x;
      for (Index m = 0; m < ld; m += kDoubleLanes) {
        store(grads[i] + m, load(grads[i] + m) + factor * load(sums[b] + m));
      }
      scalars[i].by_scale += factor;
      scalars[i].by_square += factor * x;
    });
    UpdateQueue queue(in_, workspace);
    for (Index i = 0; i < count; ++i) {
      prefetch_bytes(in_.table.weights(rows[min(i + kRowsAhead, count - 1)]), dim * sizeof(float));
      const float* weights = in_.table.weights(rows[i]);
      float* to = queue.add(rows[i], scalars[i].by_scale);
      for (Index m = 0; m < ld; m += kDoubleLanes) {
        const Doubles own = scalars[i].by_square * load_widened(weights + m, dim - m);
        store(to + m, __builtin_convertvector(load(grads[i] + m) - own, Vec<float, kDoubleLanes>));
      }
    }
    queue.flush();
  }

  const StepInputs& in_;
  const BatchIndex index_;
  const Index batch_, ld_;
  const double work_;
  const Partials<double> sums_;
};

}  // namespace
}  // namespace fastrec
