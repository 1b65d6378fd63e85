"""Servers, clients and clocks for the tests and the benchmarks. All traffic stays on loopback."""
