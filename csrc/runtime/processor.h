// What the processor can run.
#pragma once

namespace fastrec {

bool has_avx2();
bool has_avx512();

// Returns whether AVX-512's bf16 dot products exist, and issue as fast as float multiply-adds.
bool has_fast_bf16_dot();

}  // namespace fastrec
