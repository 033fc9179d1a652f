// What the processor can run.
#pragma once

namespace fastrec {

bool has_avx2();
bool has_avx512();

// Returns whether there are matrix units for bfloat16, which only torch's own GEMM uses.
bool has_amx();
// Returns whether AVX-512's bf16 dot products exist, and are the fastest way to multiply bfloat16.
// A processor with AMX has them too, but issues them at half the rate of float multiply-adds.
bool has_fast_bf16_dot();

// Returns the size of a core's L1 data cache.
long l1_cache_bytes();

}  // namespace fastrec
