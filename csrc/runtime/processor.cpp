#include "runtime/processor.h"

#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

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

bool has_amx() {
#ifdef __x86_64__
  // Older compilers have no name for this feature. The answer is kept, as `cpuid` is slow.
  static const bool found = [] {
    constexpr unsigned kAmxBf16 = 1u << 22;
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & kAmxBf16);
  }();
  return found;
#else
  return false;
#endif
}

bool has_fast_bf16_dot() {
#if defined(__x86_64__) && !defined(FASTREC_EMULATE_AVX512)
  return __builtin_cpu_supports("avx512bf16") && !has_amx();
#else
  return false;
#endif
}

long l1_cache_bytes() {
  constexpr long kSmallest = 32 << 10;  // also the answer where the system does not know
#ifdef _SC_LEVEL1_DCACHE_SIZE
  static const long reported = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  if (reported > kSmallest) return reported;
#endif
  return kSmallest;
}

}  // namespace fastrec
