#include "runtime/processor.h"

namespace fastrec {

bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

bool has_avx512() {
#if defined(FASTREC_EMULATE_AVX512)
  return has_avx2();
#elif defined(__x86_64__)
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#else
  return false;
#endif
}

bool has_fast_bf16_dot() {
#if defined(__x86_64__) && !defined(FASTREC_EMULATE_AVX512)
  // Intel's processors have the instruction too, but issue it at half the rate.
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace fastrec
