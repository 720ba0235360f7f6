// Package benchmark prints the tables in docs/performance.md. The benchmarks are tests, behind the build tag
// "benchmark", because only a test can run on simulated time. They assert nothing about the measured values.
package benchmark
