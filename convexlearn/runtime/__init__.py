"""Worker threads, cancellation, the BLAS thread limit, JIT settings and the memory limit."""
