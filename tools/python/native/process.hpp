#pragma once

/// What the engine's runtimes keep for a whole process, and what a fork does to it.
namespace flatnet::python {

/// Ends this thread's OpenMP workers, for which a forked child would wait for ever. They start again on
/// demand.
void stop_workers();
/// Sets how many threads this thread's calls use, and returns how many they used before.
int exchange_threads(int count);
/// Whether OpenCL started before this process was forked. A call into it would then hang.
bool opencl_is_inherited();

}  // namespace flatnet::python
