// Independent multiply-adds in registers. Their rate is the roof that the benchmarks compare with.
#include "core/parallel.h"
#include "gemm/bfloat16.h"

namespace fastrec {
namespace {

// Enough to cover the latency of the FMA units, where there are registers for that.
#ifdef __x86_64__
constexpr int kAccumulators = kIsa == Isa::avx512 ? 24 : 12;
#else
constexpr int kAccumulators = 24;
#endif

template <bool bf16_dot>
FASTREC_NOINLINE void run_loop(Index multiply_adds) {
  volatile float unknown = 1;  // the compiler can neither fold nor drop what depends on this
  const float factor = unknown;
  Floats sums[kAccumulators];
  unroll<kAccumulators>([&](auto i) FASTREC_INLINE { sums[i] = broadcast<float>(unknown); });
  const Floats zeros = broadcast<float>(unknown - factor);
  constexpr Index kPerRound = kAccumulators * kLanes<float> * (bf16_dot ? 2 : 1);
  for (Index round = multiply_adds / kPerRound; round > 0; --round) {
    unroll<kAccumulators>([&](auto i) FASTREC_INLINE {
      // The sum is a factor where it can be, so that no product can be moved out of the loop.
      sums[i] = bf16_dot ? add_product<true>(sums[i], factor, zeros)
                         : add_product<false>(zeros, factor, sums[i]);
    });
  }
  unroll<kAccumulators>([&](auto i) FASTREC_INLINE { unknown = sum_lanes(sums[i]); });
}

}  // namespace

template <>
void Kernels<kIsa>::fma_loop(Index multiply_adds, bool bf16_dot) {
  expect_bf16_dot(bf16_dot);
  const auto run = bf16_dot ? run_loop<true> : run_loop<false>;
  parallel_workers(thread_count(), [&](Index) { run(multiply_adds); });
}

}  // namespace fastrec
