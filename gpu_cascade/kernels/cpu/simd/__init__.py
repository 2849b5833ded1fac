"""A vector type for Numba: `LANES` numbers with the usual operators.

LLVM maps it onto whatever the processor has (AVX-512, AVX2, NEON). Unlike automatic
vectorisation it also covers short rows and loops over a variable list of taps. A scalar that
meets a vector is converted to the vector's type.
"""
