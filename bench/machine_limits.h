#pragma once

// What the machine can do at best, on the library's threads and instruction set.
namespace reelgrad::bench {

/// float32 operations per second in multiply-adds that touch no memory.
double peak_flops();
/// Bytes read and written per second by `a += b` on arrays that outgrow the caches.
double memory_bandwidth();

}  // namespace reelgrad::bench
