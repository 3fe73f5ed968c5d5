"""Quick looks at many values, with kernels of our own where those of torch cost the host too much."""
