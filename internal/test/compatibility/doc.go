// Package compatibility tests that the library keeps its published API. The tests import only public packages, and
// fail to compile if a documented name is removed or changes its type.
package compatibility
