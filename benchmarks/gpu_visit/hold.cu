// One thread keeps its stream busy for a number of clock cycles.
extern "C" __global__ void hold(long long cycles) {
    const long long end = clock64() + cycles;
    while (clock64() < end) {
    }
}
