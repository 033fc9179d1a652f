// out[b, d] = relu(x[b, d] + other[b, d] + bias[d]) * (kept[b, d] ? 1 / (1 - p) : 0)
//
// Whether a value is kept is a hash of the seed, b and d, so it needs neither a stored mask nor an
// order of work. The gradient passes where the result is positive.
#include "block.h"

namespace fastrec {
namespace {

// A block of rows is one run of values, so that short rows waste no lanes.
constexpr Index kBlockValues = 1024, kTaskBlocks = 16;

// MurmurHash3's finalizer, as in fastrec/ops/relu_dropout/reference.py.
template <class W>
FASTREC_INLINE inline W mix(W bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

// What is hashed for each value of these rows; `keys` has a vector to spare.
void fill_keys(std::uint64_t seed, Range rows, Index units, std::uint32_t* keys) {
  constexpr std::uint32_t kGoldenRatio = 0x9e3779b9;
  constexpr int lanes = kLanes<float>;
  const Words numbers = (Words)lane_numbers<float>();
  for (Index first = rows.begin; first < rows.end; first += lanes) {
    const Words by_row =
        mix(mix(numbers + std::uint32_t(seed + first)) ^ std::uint32_t(seed >> 32));
    for (Index r = 0; r < min(lanes, rows.end - first); ++r, keys += units) {
      Words by_unit = numbers * kGoldenRatio;
      for (Index d = 0; d < units; d += lanes, by_unit += lanes * kGoldenRatio) {
        store(keys + d, by_row[r] ^ by_unit);
      }
    }
  }
}

template <class T>
FASTREC_INLINE inline auto kept(const std::uint32_t* keys, std::uint32_t threshold) {
  using Signed = Vec<std::int32_t, kLanes<T>>;
  const auto bits = mix(load<std::uint32_t, kLanes<T>>(keys));
  return __builtin_convertvector((Signed)(bits >> 1) >= std::int32_t(threshold), Vec<Bits<T>>);
}

// These rows, contiguous.
template <class T>
const T* run_of(const View& view, Range rows, T* scratch) {
  if (can_borrow<T>(view) && (rows.size() == 1 || view.stride[0] == width(view))) {
    return data<T>(view) + rows.begin * view.stride[0];
  }
  read(view, rows, all_columns(view), Block<T>{scratch, width(view)});
  return scratch;
}

}  // namespace

template <>
void Kernels<kIsa>::relu_dropout_forward(View x, View other, View bias, View seed, Index threshold,
                                         double scale, View out) {
  const Index batch = x.size[0], units = x.size[1];
  expect_floats("x", x, {batch, units});
  if (given(other)) expect_floats("other", other, {batch, units});
  if (given(bias)) expect_floats("bias", bias, {units});
  if (given(seed)) expect_contiguous("seed", seed, {1}, DType::i64);
  expect_result("out", out, {batch, units});
  if (units == 0) return;
  const std::uint64_t key = given(seed) ? *data<Index>(seed) : 0;
  const auto run = [&]<class T>(T) {
    const Index height = max(1, min(batch, kBlockValues / units)), span = kTaskBlocks * height;
    const Index pitch = whole_vectors<T>(height * units);
    const Buffer<T> shift(pitch);
    clear<T>(shift, pitch);
    if (given(bias)) read_all<T>(bias, shift);
    for (Index done = units; done < height * units; done *= 2) {
      copy<T>(shift, min(done, height * units - done), shift + done);
    }
    const double work = 4 * kMoveCost * batch * units;
    const Index size = 4 * pitch + kLanes<float>;
    for_tasks<T>(ceil_div(batch, span), work, size, [&](Index task, T* scratch) {
      const T gain = scale, *added = shift;
      std::uint32_t* keys =
          given(seed) ? reinterpret_cast<std::uint32_t*>(scratch + 3 * pitch) : nullptr;
      for (Index b = task * span; b < min(batch, (task + 1) * span); b += height) {
        const Range rows = all_rows(x).from(b, height);
        const T* first = run_of(x, rows, scratch);
        const T* second = given(other) ? run_of(other, rows, scratch + pitch) : nullptr;
        const auto result = place(out, rows, {0, units}, scratch + 2 * pitch);
        if (keys) fill_keys(key, rows, units, keys);
        for_vectors<T>(rows.size() * units, [=](Index i, Index left) FASTREC_INLINE {
          Vec<T> z = load_some(first + i, left) + load(added + i);
          if (second) z += load_some(second + i, left);
          z = z < 0 ? Vec<T>{} : z;
          if (keys) z *= kept<T>(keys + i, threshold) ? gain - Vec<T>{} : Vec<T>{};
          store_some(result.data + i, z, left);
        });
        write<T>(result, out, rows, {0, units});
      }
    });
  };
  with_precision(run, x, other, bias, out);
}

template <>
void Kernels<kIsa>::relu_dropout_backward(View grad, View out, double scale, View dx, View dbias) {
  const Index batch = out.size[0], units = out.size[1];
  expect_floats("out", out, {batch, units});
  expect_floats("grad", grad, {batch, units});
  expect_optional_result("dx", dx, {batch, units});
  expect_optional_result("dbias", dbias, {units});
  if (units == 0 || batch == 0) return write_zeros(dbias);
  const auto run = [&]<class T>(T) {
    // Each task sums its own rows, so that the bits do not depend on who takes it.
    const Index height = max(1, min(batch, kBlockValues / units));
    const Index span = max(128 / height, kTaskBlocks) * height, tasks = ceil_div(batch, span);
    const Index pitch = padded<T>(height * units);
    const Buffer<T> sums(tasks * pitch);
    for_tasks<T>(tasks, 3 * kMoveCost * batch * units, 3 * pitch, [&](Index task, T* scratch) {
      const T gain = scale;
      T* sum = sums + task * pitch;
      clear(sum, pitch);
      for (Index b = task * span; b < min(batch, (task + 1) * span); b += height) {
        const Range rows = all_rows(out).from(b, height);
        const T *slope = run_of(grad, rows, scratch), *value = run_of(out, rows, scratch + pitch);
        const auto result = place(dx, rows, {0, units}, scratch + 2 * pitch);
        for_vectors<T>(rows.size() * units, [=](Index i, Index left) FASTREC_INLINE {
          const Vec<T> passed =
              load_some(value + i, left) <= 0 ? Vec<T>{} : gain * load_some(slope + i, left);
          store(sum + i, load(sum + i) + passed);
          store_some(result.data + i, passed, left);
        });
        if (given(dx)) write<T>(result, dx, rows, {0, units});
      }
      for (Index left = height; left > 1; left -= left / 2) {
        add_parts(sum, left / 2 * units, 2, (left - left / 2) * units);
      }
    });
    if (!given(dbias)) return;
    add_parts<T>(sums, units, tasks, pitch);
    write_run<T>(sums, units, dbias, 0);
  };
  with_precision(run, out, grad, dx, dbias);
}

}  // namespace fastrec
