// Scratch memory. All of it is uninitialised and starts on a cache line.
#pragma once

#include "core/block.h"

namespace fastrec {
namespace {

// An array with an allocation of its own, for what the workers of a call share.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index count) : data_(static_cast<T*>(allocate(count * sizeof(T)))) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { release(data_); }
  operator T*() const { return data_; }

 private:
  T* data_;
};

// Hands out one thread's scratch, piece by piece. The loops of parallel.h give each task a
// workspace and reset it afterwards, so a worker's tasks reuse memory that is already in cache.
// Under AddressSanitizer the gaps between pieces are poisoned, so an overrun of any is reported.
class Workspace {
 public:
  template <class T>
  T* array(Index count) {
    return static_cast<T*>(arena_.take(count * sizeof(T)));
  }

  template <class T>
  Block<T> matrix(Index rows, Index ld) {
    return {array<T>(rows * ld), ld};
  }

  // Takes back every piece.
  void reset() { arena_.reset(); }

 private:
  Arena arena_;
};

}  // namespace
}  // namespace fastrec
