"""What the processor can do."""

cdef extern from *:
    """
    #if defined(_MSC_VER)
    #include <windows.h>
    #define MRF_HAS_AVX2 IsProcessorFeaturePresent(40 /* PF_AVX2_INSTRUCTIONS_AVAILABLE */)
    #elif defined(__x86_64__)
    #define MRF_HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #else
    #define MRF_HAS_AVX2 0
    #endif
    """
    bint MRF_HAS_AVX2


def has_avx2():
    """Whether the AVX2 build can run here."""
    return MRF_HAS_AVX2
