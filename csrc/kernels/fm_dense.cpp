// out[b] = sum_{i < j} <v_i, v_j> z[b, i] z[b, j]; z is [B, n] and v is [n, k].
//
// With t_i = z_i v_i this is (||sum t||^2 - sum ||t_i||^2) / 2, which is one matrix product, but
// cancels when one t dwarfs the rest. So each row's largest t is set apart:
//     out = (||rest||^2 - sum_{i != largest} ||t_i||^2) / 2 + <t_largest, rest>
// What still cancels is no larger than the pairs that the largest t takes part in.
// The backward pass gets `rest` [B, k] and `largest` [B] from the forward one.
#include "product.h"
#include "transpose.h"

namespace fastrec {
namespace {

constexpr Index kBlockRows = 24;   // four register tiles; their z stays in the first-level cache
constexpr Index kCoarseRows = 96;  // where v is rounded for each block
constexpr Index kDepth = 256;      // features that one float sum runs over before it is set aside
constexpr Index kSumBlocks = 4;    // of rows, likewise, in the sums for dv

// v in padded rows, and each row's squared length.
template <class T>
struct Factors {
  Index features, rank, pitch;
  Buffer<T> values, squares;
  explicit Factors(const View& v)
      : features(v.size[0]),
        rank(v.size[1]),
        pitch(whole_vectors<T>(rank)),
        values(features * pitch),
        squares(whole_vectors<T>(features)) {
    read_padded(v, all_rows(v), all_columns(v), rows());
    clear<T>(squares, whole_vectors<T>(features));
    for (Index i = 0; i < features; ++i) squares[i] = dot(rows()[i], rows()[i], pitch);
  }
  Block<T> rows() const { return {values, pitch}; }
};

// Copies a row of z to `others` with a zero for its largest term, and returns that term's place.
// Adds the squared lengths of the other terms to `total`, lane by lane.
template <class T>
Index set_largest_apart(const T* z, const T* lengths, Index features, T* others, Vec<T>& total) {
  // Sizes are compared by their bits, which order as the values do and put NaN above all.
  using Ints = Vec<Bits<T>>;
  constexpr Bits<T> magnitude = std::make_unsigned_t<Bits<T>>(-1) >> 1;
  Ints best{}, where{}, at = lane_numbers<T>();
  Vec<T> sums[2] = {};
  const auto step = [&](Index i, Index count, Vec<T>& sum) FASTREC_INLINE {
    const Vec<T> value = load_some(z + i, count);
    store(others + i, value);
    const Ints size = (Ints)(value * load(lengths + i)) & magnitude;
    const Vec<T> loser = (Vec<T>)lesser(size, best);
    sum += loser * loser;
    where = greater<Ints>(where, (size > best) & at);
    best = greater(size, best);
    at += kLanes<T>;
  };
  Index i = 0;
  for (; i + 2 * kLanes<T> <= features; i += 2 * kLanes<T>) {
    step(i, kLanes<T>, sums[0]);
    step(i + kLanes<T>, kLanes<T>, sums[1]);
  }
  for (; i < features; i += kLanes<T>) step(i, features - i, sums[0]);
  const Ints top = fold(best, greater<Ints>);
  const Ints largest = fold((best == top) & where, greater<Ints>);
  const Vec<T> runners_up = (Vec<T>)(best & ((where != largest) | (best != top)));
  total = sums[0] + sums[1] + runners_up * runners_up;
  others[largest[0]] = 0;
  return largest[0];
}

template <class T>
void forward(const View& z, const View& v, const View& out, const View& rest, const View& largest) {
  const Index batch = z.size[0], features = z.size[1], rank = v.size[1];
  const Factors<T> factors(v);
  for (Index i = 0; i < features; ++i) factors.squares[i] = root(factors.squares[i]);
  const T* lengths = factors.squares;
  const double work = double(batch) * features * (factors.pitch + kMoveCost);
  const Index span = block_size(batch, workers_for(work, batch), 8 * kBlockRows, kTileRows);
  const Index pitch = padded<T>(features), height = min(span, coarse(v) ? kCoarseRows : kBlockRows);
  const Index size = height * (pitch + factors.pitch) + features;
  for_tasks<T>(ceil_div(batch, span), work, size, [&](Index task, T* scratch) {
    const Range own = all_rows(z).from(task * span, span);
    const Block<T> others{scratch, pitch}, sums{others[height], factors.pitch};
    for (Index first = own.begin; first < own.end; first += height) {
      const Range rows = own.from(first, height);
      Index places[kCoarseRows];
      Vec<T> squares[kCoarseRows];
      T apart[kCoarseRows], result[kCoarseRows];
      for (Index r = 0; r < rows.size(); ++r) {
        const T* row = borrow(z, {first + r, first + r + 1}, {0, features}, sums[height]).data;
        places[r] = set_largest_apart(row, lengths, features, others[r], squares[r]);
        apart[r] = row[places[r]];
      }
      for (Index i = 0; i < features; i += kDepth) {
        multiply(as_is(others.at(0, i), coarse(v)), factors.rows().at(i, 0), rows.size(), rank,
                 min(kDepth, features - i), sums, i > 0);
      }
      for (Index r = 0; r < rows.size(); ++r) {
        Vec<T> among = -squares[r], across{};
        for (Index c = 0; c < rank; c += kLanes<T>) {
          const Vec<T> sum = load(sums[r] + c);
          among += sum * sum;
          across += sum * load(factors.rows()[places[r]] + c);
        }
        result[r] = sum_lanes(among) / 2 + apart[r] * sum_lanes(across);
      }
      write_run(result, rows.size(), out, first);
      if (!given(rest)) continue;
      write<T>(sums, rest, rows, {0, rank});
      copy(places, rows.size(), data<Index>(largest) + first);
    }
  });
}

// With s = rest + t_largest, for every feature but the largest:
//     dz_i = grad * (<v_i, s> - z_i ||v_i||^2)      dv_i = sum_b grad * z_i * (s - z_i v_i)
// and for the largest, `rest` stands in for the difference.
template <class T>
void backward(const View& grad, const View& z, const View& v, const View& rest, const View& largest,
              const View& dz, const View& dv) {
  const Index batch = z.size[0], features = z.size[1], rank = v.size[1];
  const Factors<T> factors(v);
  const Index pitch = padded<T>(features);
  const Buffer<T> by_rank(given(dz) ? rank * pitch : 0);
  if (given(dz)) transpose(factors.rows(), features, rank, Block<T>{by_rank, pitch}, true);
  const double work = 2.0 * batch * features * (rank + kMoveCost);
  const Index workers = workers_for(work, ceil_div(batch, kBlockRows));
  // A worker's share of dv: its transpose, a row of sum_b grad z_i^2, and the largest terms' part.
  const Index apart_at = (rank + 1) * pitch;
  const Index part_size = given(dv) ? apart_at + features * factors.pitch : 0;
  const Buffer<T> parts(workers * part_size);
  parallel(workers, [&](Index worker) {
    const Range own = share(batch, worker, workers, kTileRows);
    const Index height = min(2 * kBlockRows, own.size());
    const Buffer<T> scratch(height * (2 * pitch + factors.pitch) + part_size);
    const Block<T> others{scratch, pitch}, dz_copy{others[height], pitch};
    const Block<T> scaled{dz_copy[height], factors.pitch};
    const Block<T> dv_by_rank{scaled[height], pitch};
    T* total = parts + worker * part_size;
    clear(total, part_size);
    clear(dv_by_rank.data, part_size);
    for (Index first = own.begin, blocks = 1; first < own.end; first += height, ++blocks) {
      const Range rows = own.from(first, height);
      const Index* places = data<Index>(largest) + first;
      T g[2 * kBlockRows], dz_apart[2 * kBlockRows];
      read(grad, rows, {0, 1}, Block<T>{g, 1});
      read_padded(z, rows, {0, features}, others);
      read_padded(rest, rows, {0, rank}, scaled);
      for (Index r = 0; r < rows.size(); ++r) {
        const Index i = places[r];
        if (i < 0 || i >= features) refuse("largest", "holds a place outside z");
        const T apart = others[r][i];
        others[r][i] = 0;
        Vec<T> across{};
        for (Index c = 0; c < rank; c += kLanes<T>) {
          const Vec<T> sum = g[r] * load(scaled[r] + c), factor = load(factors.rows()[i] + c);
          across += sum * factor;
          store(scaled[r] + c, sum + g[r] * apart * factor);
          if (!given(dv)) continue;
          T* to = dv_by_rank.data + apart_at + i * factors.pitch + c;
          store(to, load(to) + apart * sum);
        }
        dz_apart[r] = sum_lanes(across);
      }
      if (given(dz)) {
        const Block<T> to = place_padded(dz, rows, {0, features}, dz_copy);
        product(as_is(scaled, coarse(v)), Block<T>{by_rank, pitch}, rows.size(), features, rank, to,
                [=, scale = &g[0], squares = &factors.squares[0]](const auto& tile) FASTREC_INLINE {
                  tile.each([&](Index r, Index i, Vec<T> sum) FASTREC_INLINE {
                    store(to[r] + i, sum - scale[r] * load(others[r] + i) * load(squares + i));
                  });
                });
        for (Index r = 0; r < rows.size(); ++r) to[r][places[r]] = dz_apart[r];
        write<T>(to, dz, rows, {0, features});
      }
      if (!given(dv)) continue;
      multiply(transposed(scaled, coarse(v)), others, rank, features, rows.size(), dv_by_rank,
               true);
      for (Index i = 0; i < features; i += 4 * kLanes<T>) {
        with_constant<4>(ceil_div(features - i, kLanes<T>), [&](auto count) FASTREC_INLINE {
          constexpr int V = count;
          Vec<T> sums[V] = {};
          for (Index r = 0; r < rows.size(); ++r) {
            unroll<V>([&](auto c) FASTREC_INLINE {
              const Vec<T> value = load(others[r] + i + c * kLanes<T>);
              sums[c] += g[r] * value * value;
            });
          }
          unroll<V>([&](auto c) FASTREC_INLINE {
            T* to = dv_by_rank[rank] + i + c * kLanes<T>;
            store(to, load(to) + sums[c]);
          });
        });
      }
      if (blocks % kSumBlocks && rows.end < own.end) continue;
      for (Index i = 0; i < part_size; ++i) total[i] += std::exchange(dv_by_rank.data[i], 0);
    }
  });
  if (!given(dv)) return;
  add_parts<T>(parts, part_size, workers, part_size);
  const Buffer<T> turned(features * factors.pitch);
  const Block<T> result{turned, factors.pitch}, apart{parts + apart_at, factors.pitch};
  transpose(Block<T>{parts, pitch}, rank, features, result, true);
  for (Index i = 0; i < features; ++i) {
    for (Index c = 0; c < rank; c += kLanes<T>) {
      const Vec<T> own = parts[rank * pitch + i] * load(factors.rows()[i] + c);
      store(result[i] + c, load(result[i] + c) - own + load(apart[i] + c));
    }
  }
  write<T>(result, dv, {0, features}, {0, rank});
}

// The same for a few rows, where turning v and its gradient would take longer than the products.
// The limits are where the two routes were measured to cross.
bool has_few_rows(const View& z, const View& v) {
  const Index factors = v.size[0] * v.size[1];
  return factors >= 1024 && z.size[0] <= min(64, 12 + factors / 4096);
}

template <class T>
void backward_by_features(const View& grad, const View& z, const View& v, const View& rest,
                          const View& largest, const View& dz, const View& dv) {
  const Index batch = z.size[0], features = z.size[1], rank = v.size[1];
  const Index pitch = whole_vectors<T>(rank), *places = data<Index>(largest);
  const Buffer<T> memory(batch * (2 * pitch + features + 1));
  const Block<T> rests{memory, pitch}, wholes{rests[batch], pitch}, values{wholes[batch], features};
  T* g = values[batch];
  read_all<T>(grad, g), read_all<T>(z, values.data);
  read_padded(rest, {0, batch}, {0, rank}, rests);
  for (Index b = 0; b < batch; ++b) {
    if (places[b] < 0 || places[b] >= features) refuse("largest", "holds a place outside z");
    read_padded(v, {places[b], places[b] + 1}, {0, rank}, wholes.at(b, 0));
    for (Index c = 0; c < rank; ++c)
      wholes[b][c] = rests[b][c] + values[b][places[b]] * wholes[b][c];
  }
  const Index span = ceil_div(16384, pitch);
  const double work = (4 * batch + 2 * kMoveCost) * features * pitch;
  for_tasks<T>(ceil_div(features, span), work, 2 * pitch, [&](Index task, T* factor) {
    T* sum = factor + pitch;
    for (Index i = task * span; i < min(features, (task + 1) * span); ++i) {
      read_padded(v, {i, i + 1}, {0, rank}, Block<T>{factor, pitch});
      for (Index b = 0; b < batch; ++b) {
        const bool apart = i == places[b];
        const T *all = apart ? rests[b] : wholes[b], own = apart ? 0 : values[b][i];
        const T scale = g[b] * values[b][i];
        Vec<T> across{};
        for (Index c = 0, end = rank; c < end; c += kLanes<T>) {
          const Vec<T> others = load(all + c) - own * load(factor + c);
          across += others * load(factor + c);
          store(sum + c, (b ? load(sum + c) : Vec<T>{}) + scale * others);
        }
        values[b][i] = g[b] * sum_lanes(across);
      }
      if (given(dv)) write_run(sum, rank, dv, i * rank);
    }
  });
  if (given(dz)) write_run(values.data, batch * features, dz, 0);
}

void expect_operands(const View& z, const View& v) {
  expect_floats("z", z, {z.size[0], z.size[1]});
  expect_floats("v", v, {z.size[1], v.size[1]});
  if (z.size[1] >> 31) refuse("z", "has 2^31 features or more");
}

void expect_saved(const View& z, const View& v, const View& rest, const View& largest) {
  const Index batch = z.size[0], rank = v.size[1];
  expect_contiguous("rest", rest, {batch, rank}, z.dtype == DType::f64 ? DType::f64 : DType::f32);
  expect_contiguous("largest", largest, {batch}, DType::i64);
}

bool has_pairs(const View& z, const View& v) {
  return z.size[0] > 0 && z.size[1] > 1 && v.size[1] > 0;
}

}  // namespace

template <>
void Kernels<kIsa>::fm_dense_forward(View z, View v, View out, View rest, View largest) {
  expect_operands(z, v);
  if (given(rest) || given(largest)) expect_saved(z, v, rest, largest);
  expect_result("out", out, {z.size[0]});
  if (!has_pairs(z, v)) return write_zeros(out), write_zeros(rest), write_zeros(largest);
  with_precision([&]<class T>(T) { forward<T>(z, v, out, rest, largest); }, z, v, out);
}

template <>
void Kernels<kIsa>::fm_dense_backward(View grad, View z, View v, View rest, View largest, View dz,
                                      View dv) {
  expect_operands(z, v);
  expect_saved(z, v, rest, largest);
  expect_floats("grad", grad, {z.size[0]});
  expect_optional_result("dz", dz, {z.size[0], z.size[1]});
  expect_optional_result("dv", dv, {v.size[0], v.size[1]});
  if (!has_pairs(z, v)) return write_zeros(dz), write_zeros(dv);
  const auto run = [&]<class T>(T) {
    (has_few_rows(z, v) ? backward_by_features<T> : backward<T>)(grad, z, v, rest, largest, dz, dv);
  };
  with_precision(run, z, v, grad, dz, dv);
}

}  // namespace fastrec
