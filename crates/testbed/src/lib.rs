//! Installs and starts real servers for tests, the demo and benchmarks.
