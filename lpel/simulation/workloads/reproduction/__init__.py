"""The experiments of Karavadara et al. (2016), on the emulated SCC. docs/paper.md describes them."""
