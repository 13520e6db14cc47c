// Package advise reasons about a job's input pipeline from measured costs: what limits it, what a
// change would gain, and how to divide the cache between copies, decoded and prepared samples. It does no I/O.
package advise
