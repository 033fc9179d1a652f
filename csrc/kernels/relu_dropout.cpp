// out[b, d] = relu(x[b, d] + other[b, d] + bias[d]) * (kept[b, d] ? 1 / (1 - p) : 0)
//
// Whether a value is kept is a hash of the seed, b and d, so it needs neither a stored mask nor an
// order of work. The gradient passes where the result is positive.
#include "block.h"

namespace fastrec {
namespace {

constexpr Index kTaskValues = 16384;

// MurmurHash3's finalizer, as in fastrec/ops/relu_dropout/reference.py.
template <class W>
FASTREC_INLINE inline W mix(W bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

template <class T>
FASTREC_INLINE inline auto kept(std::uint32_t row_key, Index d, std::uint32_t threshold) {
  using W = Vec<std::uint32_t, kLanes<T>>;
  constexpr std::uint32_t kGoldenRatio = 0x9e3779b9;
  const W lanes = __builtin_convertvector(lane_numbers<T>(), W) * kGoldenRatio;
  const W bits = mix(row_key ^ (lanes + static_cast<std::uint32_t>(d) * kGoldenRatio));
  using Signed = Vec<std::int32_t, kLanes<T>>;
  return __builtin_convertvector((Signed)(bits >> 1) >= std::int32_t(threshold), Vec<Bits<T>>);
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
    const Index pitch = whole_vectors<T>(units), span = ceil_div(kTaskValues, units);
    const Buffer<T> shift(pitch);
    clear<T>(shift, pitch);
    if (given(bias)) read_all<T>(bias, shift);
    const double work = 4 * kMoveCost * batch * units;
    for_tasks<T>(ceil_div(batch, span), work, 3 * pitch, [&](Index task, T* scratch) {
      const T gain = scale, *added = shift;
      const bool drops = given(seed);
      for (Index b = task * span; b < min(batch, (task + 1) * span); ++b) {
        const Range row{b, b + 1}, all{0, units};
        const T* first = borrow(x, row, all, scratch).data;
        const T* second = given(other) ? borrow(other, row, all, scratch + pitch).data : nullptr;
        const auto result = place(out, row, all, scratch + 2 * pitch);
        const std::uint32_t row_key = mix(mix(std::uint32_t(key + b)) ^ std::uint32_t(key >> 32));
        for_vectors<T>(units, [&](Index d, Index left) FASTREC_INLINE {
          Vec<T> z = load_some(first + d, left) + load(added + d);
          if (second) z += load_some(second + d, left);
          z = z < 0 ? Vec<T>{} : z;
          if (drops) z *= kept<T>(row_key, d, threshold) ? gain - Vec<T>{} : Vec<T>{};
          store_some(result.data + d, z, left);
        });
        write<T>(result, out, row, all);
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
    constexpr Index kTaskRows = 128;
    const Index pitch = padded<T>(units), tasks = ceil_div(batch, kTaskRows);
    const Buffer<T> sums(tasks * pitch);
    for_tasks<T>(tasks, 3 * kMoveCost * batch * units, 3 * pitch, [&](Index task, T* scratch) {
      const T gain = scale;
      T* sum = sums + task * pitch;
      clear(sum, pitch);
      for (Index b = task * kTaskRows; b < min(batch, (task + 1) * kTaskRows); ++b) {
        const Range row{b, b + 1}, all{0, units};
        const T* slope = borrow(grad, row, all, scratch).data;
        const T* value = borrow(out, row, all, scratch + pitch).data;
        const auto result = place(dx, row, all, scratch + 2 * pitch);
        for_vectors<T>(units, [&](Index d, Index left) FASTREC_INLINE {
          const Vec<T> passed =
              load_some(value + d, left) <= 0 ? Vec<T>{} : gain * load_some(slope + d, left);
          store(sum + d, load(sum + d) + passed);
          store_some(result.data + d, passed, left);
        });
        if (given(dx)) write<T>(result, dx, row, all);
      }
    });
    if (!given(dbias)) return;
    add_parts<T>(sums, units, tasks, pitch);
    write_run<T>(sums, units, dbias, 0);
  };
  with_precision(run, out, grad, dx, dbias);
}

}  // namespace fastrec
